//! The leave record, which is stored on a Service so that it outlives its Activation.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::model::{Name, WorkloadRef};

/// Holds a [`LeaveRecord`] as JSON.
pub const LEAVE_ANNOTATION: &str = "wakegate.dev/leave";

/// What it takes to undo wakegate's changes to a Service and its workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaveRecord {
    pub install: String,
    pub activation: Name,
    /// For a front, the Service whose selector it is to get.
    pub backend: Option<Name>,
    /// The numbers that the front leads to. Nobody else gets them while the record is there.
    #[serde(default)]
    pub ports: Vec<u16>,
    pub workload: Option<WorkloadRef>,
    pub replicas: Option<NonZeroU32>,
    /// The Service keeps its selector, and may have wakegate's slices and its key in that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// An Environment wakes its pods, so they are waited for though it names no workload.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_environment: bool,
}

impl LeaveRecord {
    pub fn is_needed(&self) -> bool {
        self.backend.is_some() || self.workload.is_some() || self.in_place
    }
}

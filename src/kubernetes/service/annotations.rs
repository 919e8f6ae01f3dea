//! The annotations that wakegate reads and writes on a Service.

use std::fmt::Debug;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::model::{Name, WorkloadRef};

/// Names the Activation that a Service is the front of. It is also the owner's consent.
pub const FRONT_FOR: &str = "wakegate.dev/front-for";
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
}

impl LeaveRecord {
    pub fn is_needed(&self) -> bool {
        self.backend.is_some() || self.workload.is_some()
    }
}

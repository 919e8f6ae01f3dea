//! The figures about a service that replicas exchange.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// An endpoint's name among replicas.
pub type PodKey = String;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub active: u32,
    pub waiting: u32,
    pub last_used: Moment,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            active: self.active.saturating_add(other.active),
            waiting: self.waiting.saturating_add(other.waiting),
            last_used: self.last_used.max(other.last_used),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodShare {
    pub quota: u32,
    pub in_flight: u32,
    pub in_service: bool,
}

/// One replica's usage of a service, and its quotas.
#[derive(Clone, Debug, Default)]
pub struct Share {
    pub usage: Usage,
    pub first_waiter: Option<Moment>,
    pub limit: Option<NonZeroU32>,
    /// Empty unless the service is limited or autoscaled.
    pub pods: BTreeMap<PodKey, PodShare>,
}

/// The usage of a service through all the other replicas.
#[derive(Debug, Default)]
pub struct PeerUsage {
    pub usage: Usage,
    pub in_flight: BTreeMap<PodKey, u32>,
}

//! The state through which this replica shares its pods' slots with the other replicas.
//!
//! With several replicas, a limited pod's slots are handed out as quotas. A quota is good only
//! until `valid_until`, so a replica that is frozen or cut off stops using what may have been given
//! to another.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::AtomicMoment;
use crate::model::ServiceId;

#[derive(Debug, Default)]
pub struct QuotaSync {
    pub valid_until: AtomicMoment,
    changed: Mutex<HashSet<ServiceId>>,
    has_changes: Notify,
}

impl QuotaSync {
    /// The other replicas should hear about this service now.
    pub fn note(&self, service: &ServiceId) {
        if self.changed.lock().insert(service.clone()) {
            self.has_changes.notify_one();
        }
    }

    pub async fn changes(&self) -> HashSet<ServiceId> {
        self.has_changes.notified().await;
        std::mem::take(&mut self.changed.lock())
    }
}

//! Timers on the wall clock, for the windows of schedules.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::ServiceId;

/// The longest single sleep. The wall clock may be set during one, which the runtime's timers do
/// not notice.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// The objects to reconcile again, each at its time.
#[derive(Default)]
pub struct Timers(BTreeSet<(Timestamp, ServiceId)>);

impl Timers {
    pub fn set(&mut self, id: &ServiceId, at: Option<Timestamp>) {
        self.0.extend(at.map(|at| (at, id.clone())));
    }

    /// Waits for the next that is due. It may be dropped at any time.
    pub async fn next(&mut self) -> ServiceId {
        loop {
            let Some((at, _)) = self.0.first() else { return std::future::pending().await };
            match Duration::try_from(at.duration_since(Timestamp::now())) {
                Ok(left) => tokio::time::sleep(left.min(MAX_SLEEP)).await,
                Err(_) if let Some((_, id)) = self.0.pop_first() => return id,
                Err(_) => {}
            }
        }
    }
}

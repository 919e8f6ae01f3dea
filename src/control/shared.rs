//! What all service controllers share.

use tokio::sync::{Semaphore, broadcast};

use super::demand::WakeSignal;
use crate::probe::Prober;
use crate::tasks::Tasks;

const MAX_ROUTINE_CALLS: usize = 16;
const MAX_UNREAD_SIGNALS: usize = 256;

pub struct Shared {
    pub tasks: Tasks,
    pub prober: Prober,
    /// Limits concurrent calls to the platform. A call that requests wait for needs no permit.
    pub routine_calls: Semaphore,
    pub wake_signals: broadcast::Sender<WakeSignal>,
}

impl Shared {
    pub fn new(tasks: Tasks) -> Self {
        let routine_calls = Semaphore::new(MAX_ROUTINE_CALLS);
        let wake_signals = broadcast::Sender::new(MAX_UNREAD_SIGNALS);
        Self { tasks, prober: Prober::default(), routine_calls, wake_signals }
    }
}

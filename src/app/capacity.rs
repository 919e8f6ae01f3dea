//! The process's limits, from the flags or else from the container's own.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::budget::{self, Budgets};
use crate::pool::Limits;

const MAX_FILES: u64 = 262_144;
const MAX_HELD_BY_DEFAULT: u64 = 58_983;

pub struct Capacity {
    pub memory: Option<NonZeroU64>,
    pub connections: Option<NonZeroU32>,
    pub held_requests: Option<NonZeroU32>,
    pub held_bytes: NonZeroU64,
}

impl Capacity {
    /// Returns the limit of connections, and the limits that services share.
    pub fn limits(&self, workers: NonZeroUsize) -> (usize, Limits) {
        let files = raise_file_limit();
        // Descriptors for the admin port, the API, other replicas, probes and each worker's own.
        let reserve = ((files / 16).max(64) + 8 * workers.get() as u64).min(files / 2);
        // An eighth is headroom for growth between two measurements.
        let memory = self.memory.map_or_else(budget::memory_limit, NonZeroU64::get) / 8 * 7;
        let budgets = Budgets::new(memory, files - reserve);

        // Held requests must leave descriptors for pods, without which none could ever leave.
        let connections = self.connections.map(|limit| u64::from(limit.get()));
        let by_default = connections
            .map_or((files * 27 / 40).min(MAX_HELD_BY_DEFAULT), |it| (it * 9).div_ceil(10));
        let held = self.held_requests.map_or(by_default, |it| it.get().into());
        tracing::debug!("the budgets are {memory} bytes and {} descriptors", files - reserve);
        let limits = Limits::new(budgets, held, self.held_bytes.get());
        (connections.unwrap_or(files) as usize, limits)
    }
}

fn raise_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MAX_FILES);
    let current = limit.current.unwrap_or(u64::MAX).min(MAX_FILES);
    let raised = Rlimit { current: Some(wanted), ..limit };
    if current < wanted && setrlimit(Resource::Nofile, raised).is_ok() { wanted } else { current }
}

//! What one service holds in the queues of all its ports.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::limits::{Held, Limits};
use super::sync::AtomicU32;

#[derive(Debug)]
pub struct Backlog {
    waiting: AtomicU32,
    held: Mutex<Held>,
    limits: Arc<Limits>,
}

/// Counts one request in a backlog, until dropped.
#[derive(Debug)]
pub struct Counted {
    backlog: Arc<Backlog>,
    bytes: u64,
}

impl Backlog {
    pub fn new(limits: Arc<Limits>) -> Arc<Self> {
        Arc::new(Self { waiting: AtomicU32::new(0), held: Mutex::default(), limits })
    }

    pub fn waiting(&self) -> u32 {
        self.waiting.load(SeqCst)
    }

    /// Counts a request in the backlog. `None` if the process has no room for it, unless it is
    /// `exempt`.
    pub fn admit(self: &Arc<Self>, bytes: u64, exempt: bool) -> Option<Counted> {
        let is_admitted = self.limits.admit(&mut self.held.lock(), bytes, exempt);
        is_admitted.then(|| {
            self.waiting.fetch_add(1, SeqCst);
            Counted { backlog: self.clone(), bytes }
        })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.backlog.limits.release(&mut self.backlog.held.lock(), self.bytes);
        self.backlog.waiting.fetch_sub(1, SeqCst);
    }
}

//! A pod's idle connections that every thread can take or close.
//!
//! Most idle connections stay with their worker. These are the ones that count against the pod's
//! limit, or that only one user may have back. Dropping one closes it.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::model::Moment;

/// How long an idle connection is kept.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for a request that cannot be repeated, since the pod may be closing the connection just
/// then. It is shorter than any common server's keep-alive timeout; the shortest is two seconds.
pub const RECENT: Duration = Duration::from_secs(1);

/// Who may take an idle connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleKey {
    pub port: u16,
    pub owner: Owner,
}

/// The most recently used is last.
#[derive(Debug, Default)]
pub struct IdleConnections(Mutex<Vec<Idle>>);

#[derive(Debug)]
struct Idle {
    key: IdleKey,
    last_used: Moment,
    connection: Box<dyn Any + Send>,
}

impl Owner {
    pub const ANYONE: Self = Self(0);

    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl IdleConnections {
    pub(super) fn put(&self, key: IdleKey, last_used: Moment, connection: Box<dyn Any + Send>) {
        self.0.lock().push(Idle { key, last_used, connection });
    }

    pub fn take<T: 'static>(&self, key: IdleKey) -> Option<Box<T>> {
        let mut idle = self.0.lock();
        let newest = idle.iter().rposition(|it| it.key == key && it.connection.is::<T>())?;
        idle.remove(newest).connection.downcast().ok()
    }

    /// Closes those that were last used before `moment`. Returns whether any is left.
    pub fn close_older_than(&self, moment: Moment) -> bool {
        let mut idle = self.0.lock();
        idle.retain(|it| moment <= it.last_used);
        !idle.is_empty()
    }

    pub fn close_all_to(&self, port: u16) {
        self.0.lock().retain(|it| it.key.port != port);
    }

    pub fn close_all_of(&self, owner: Owner) {
        self.0.lock().retain(|it| it.key.owner != owner);
    }

    /// Closes the oldest. `room` is asked under the lock, so that no connection slips in after it.
    pub(super) fn truncate(&self, room: impl FnOnce() -> usize) {
        let mut idle = self.0.lock();
        let excess = idle.len().saturating_sub(room());
        idle.drain(..excess);
    }
}

//! One port of one pod, and whether it can be reached.
//!
//! A pod that refuses connections on one port may serve well on another. An unreachable target is
//! skipped for a while, and then half-open: one request, the trial, finds out whether it is back.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::endpoint::Endpoint;
use super::slow_start::SlowStart;
use crate::clock::{self, AtomicMoment};
use crate::model::{Backoff, Moment};

/// How long a pod that refuses connections is left alone while others can serve.
const UNREACHABLE: Backoff = Backoff::millis(10, 2_000);
/// Between two trials in one pool. It is short, since a pod with no readiness probe is called
/// ready before it listens.
const TRIAL_SPACING: Duration = Duration::from_millis(4);

#[derive(Debug)]
pub struct Target {
    pub endpoint: Arc<Endpoint>,
    pub port: u16,
    failures: AtomicU32,
    failed_at: AtomicMoment,
    /// A trial is under way.
    half_open: AtomicBool,
    /// Shared by the pool, so that many dead pods cost no more retries than one.
    next_trial: Arc<AtomicMoment>,
    pub(super) slow_start: SlowStart,
}

/// How soon an unreachable pod may be tried again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// After its back-off.
    Normal,
    /// At the pool's pace, because no pod is reachable.
    Panic,
}

impl Target {
    pub(super) fn new(endpoint: Arc<Endpoint>, port: u16, next_trial: Arc<AtomicMoment>) -> Self {
        Self {
            endpoint,
            port,
            failures: AtomicU32::new(0),
            failed_at: AtomicMoment::default(),
            half_open: AtomicBool::new(false),
            next_trial,
            slow_start: SlowStart::default(),
        }
    }

    pub fn is_reachable(&self) -> bool {
        self.failures.load(Relaxed) == 0
    }

    pub(super) fn begin_trial(&self, mode: Mode) -> bool {
        let mut due = self.next_trial.get();
        if mode == Mode::Normal {
            due = due.max(self.failed_at.get() + UNREACHABLE.after(self.failures.load(Relaxed)));
        }
        due <= clock::now() && !self.half_open.swap(true, SeqCst)
    }

    /// Puts off the pool's next trial.
    pub(super) fn pace_trials(&self) {
        self.next_trial.set(clock::now() + TRIAL_SPACING);
    }

    pub(super) fn end_trial(&self) {
        self.half_open.store(false, SeqCst);
    }

    /// Returns whether it had been unreachable.
    pub(super) fn mark_reachable(&self) -> bool {
        let is_back = !self.is_reachable() && self.failures.swap(0, Relaxed) > 0;
        if is_back {
            // Pods that failed together often return together.
            self.next_trial.set(Moment::START);
        }
        is_back
    }

    /// Requests that fail together count as one failure; only trials lengthen the back-off.
    pub(super) fn mark_unreachable(&self, half_open: bool) {
        if half_open || self.is_reachable() {
            self.failed_at.set(clock::now());
            self.failures.store(self.failures.load(Relaxed).saturating_add(1), Relaxed);
        }
        self.slow_start.narrow();
    }
}

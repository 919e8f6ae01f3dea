//! One port of one pod: whether it can be reached, and how well it answers.
//!
//! A pod that refuses connections on one port may serve well on another. An unreachable target is
//! skipped for a while, and then half-open: one request, the trial, finds out whether it is back.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::endpoint::Endpoint;
use super::health::{EjectionState, Health};
use super::latency::Latency;
use super::slow_start::SlowStart;
use crate::clock::{self, AtomicMoment};
use crate::model::{Backoff, Moment, PodTls};

/// How long a pod that refuses connections is left alone while others can serve.
const UNREACHABLE: Backoff = Backoff::millis(10, 2_000);
/// The time between two trials in one pool. It is short, since a pod with no readiness probe is
/// called ready before it listens.
const TRIAL_SPACING: Duration = Duration::from_millis(4);
/// The same after a handshake has failed, which costs both sides far more.
const TLS_TRIAL_SPACING: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Target {
    pub endpoint: Arc<Endpoint>,
    pub port: u16,
    /// Set if the port speaks TLS. With other settings, the pod is another target.
    pub tls: Option<Arc<PodTls>>,
    /// Why its latest handshake failed, if that is why it is unreachable.
    tls_failure: Mutex<Option<Box<str>>>,
    /// Tells it from the target that the same pod had before it left and came back.
    pub(super) serial: u32,
    failures: AtomicU32,
    failed_at: AtomicMoment,
    /// A trial is under way.
    half_open: AtomicBool,
    /// Its open requests on this port, which are counted only with affinity.
    load: AtomicU32,
    pub(super) pool: Arc<PoolState>,
    pub(super) slow_start: SlowStart,
    pub(super) latency: Latency,
    pub(super) health: Health,
}

/// What the targets of one pool share.
#[derive(Debug, Default)]
pub(super) struct PoolState {
    /// With one time for all, many dead pods cost no more retries than one.
    next_trial: AtomicMoment,
    /// The sum of their loads.
    load: AtomicU32,
    serials: AtomicU32,
    pub ejected: AtomicU32,
    /// Tells the service that the ejector has something to review.
    pub needs_review: Arc<Notify>,
}

impl PoolState {
    pub fn new(needs_review: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { needs_review, ..Self::default() })
    }

    /// The mean load of those among so many pods that are not ejected.
    pub fn mean_load(&self, pods: usize) -> f32 {
        let serving = pods.saturating_sub(self.ejected.load(Relaxed) as usize).max(1);
        self.load.load(Relaxed) as f32 / serving as f32
    }
}

/// Why a pod cannot be reached.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreachable {
    #[error("it does not accept connections")]
    Refuses,
    #[error("its TLS handshake failed: {0}")]
    Tls(Box<str>),
}

/// How soon an unreachable pod may be tried again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// After its back-off.
    Normal,
    /// At the pool's pace, and even if it is ejected, because no other pod can serve.
    Panic,
}

impl Target {
    pub(super) fn new(
        endpoint: Arc<Endpoint>,
        port: u16,
        tls: Option<Arc<PodTls>>,
        pool: Arc<PoolState>,
    ) -> Self {
        Self {
            endpoint,
            port,
            tls,
            tls_failure: Mutex::default(),
            serial: pool.serials.fetch_add(1, Relaxed),
            failures: AtomicU32::new(0),
            failed_at: AtomicMoment::default(),
            half_open: AtomicBool::new(false),
            load: AtomicU32::new(0),
            pool,
            slow_start: SlowStart::default(),
            latency: Latency::default(),
            health: Health::default(),
        }
    }

    /// Whether it is the better pod for a request. One that is due for its trial always is.
    pub(super) fn contend(&self, other: &Self) -> bool {
        match (self.health.state(), other.health.state()) {
            (EjectionState::InService, EjectionState::InService) => self.latency.contend(
                self.endpoint.in_flight(),
                &other.latency,
                other.endpoint.in_flight(),
            ),
            (own, _) => own == EjectionState::Due || other.health.is_out(),
        }
    }

    pub(super) fn can_serve(&self) -> bool {
        self.is_reachable() && !self.health.is_out()
    }

    pub(super) fn load(&self) -> u32 {
        self.load.load(Relaxed)
    }

    pub(super) fn add_load(&self) {
        self.load.fetch_add(1, Relaxed);
        self.pool.load.fetch_add(1, Relaxed);
    }

    pub(super) fn remove_load(&self) {
        self.load.fetch_sub(1, Relaxed);
        self.pool.load.fetch_sub(1, Relaxed);
    }

    pub fn is_reachable(&self) -> bool {
        self.failures.load(Relaxed) == 0
    }

    pub(super) fn begin_trial(&self, mode: Mode) -> bool {
        let mut due = self.pool.next_trial.get();
        if mode == Mode::Normal {
            due = due.max(self.failed_at.get() + UNREACHABLE.after(self.failures.load(Relaxed)));
        }
        due <= clock::now() && !self.half_open.swap(true, SeqCst)
    }

    /// Puts off the pool's next trial.
    pub(super) fn pace_trials(&self) {
        self.pool.next_trial.set(clock::now() + TRIAL_SPACING);
    }

    pub(super) fn end_trial(&self) {
        self.half_open.store(false, SeqCst);
    }

    /// Marks it as reachable. Returns whether it had been unreachable.
    pub(super) fn mark_reachable(&self) -> bool {
        let is_back = !self.is_reachable() && self.failures.swap(0, Relaxed) > 0;
        if is_back {
            self.set_tls_failure(None);
            // Pods that failed together often return together.
            self.pool.next_trial.set(Moment::START);
        }
        is_back
    }

    /// Marks it as unreachable. Requests that fail together count as one failure; only trials
    /// lengthen the back-off.
    pub(super) fn mark_unreachable(&self, half_open: bool) {
        if half_open || self.is_reachable() {
            self.failed_at.set(clock::now());
            self.failures.store(self.failures.load(Relaxed).saturating_add(1), Relaxed);
        }
        self.slow_start.narrow();
    }

    pub(super) fn unreachable(&self) -> Option<Unreachable> {
        let why = || self.tls_failure.lock().clone().map_or(Unreachable::Refuses, Unreachable::Tls);
        (!self.is_reachable()).then(why)
    }

    /// Records why its handshake failed. Returns whether that has changed.
    pub(super) fn set_tls_failure(&self, cause: Option<&str>) -> bool {
        if cause.is_some() {
            self.pool.next_trial.set(clock::now() + TLS_TRIAL_SPACING);
        }
        let former = std::mem::replace(&mut *self.tls_failure.lock(), cause.map(Into::into));
        former.is_some() != cause.is_some()
    }
}

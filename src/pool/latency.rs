//! A pod's recent time to respond, as a peak EWMA, and which of two pods is the better bet.
//!
//! An estimate ages with each choice that it loses and not with time. That reads no clock, and suits
//! a pod that answers in a millisecond as well as one that takes a minute.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Added to each sample, in seconds, so that differences far below it do not count.
const FLOOR: f32 = 0.001;
/// The weight of a sample that is below the estimate. One above it replaces the estimate.
const WEIGHT: f32 = 1.0 / 8.0;
/// Pods within this factor are alike. Otherwise chance would rank them, and the last get nothing.
const TOLERANCE: f32 = 2.0;
/// What is left of an estimate after a lost choice, so that the pod is measured again.
const AGEING: f32 = 63.0 / 64.0;
/// After so many errors in a row, a pod also loses the requests that would rather have it.
const FAILING_AFTER: u8 = 3;
/// Beyond so many, the penalty grows no further.
const MAX_ERRORS: u8 = 5;

/// A pod's latency estimate and its penalty for errors. Threads may overwrite each other's updates,
/// which only loses a sample.
#[derive(Debug, Default)]
pub struct Latency {
    /// The bits of an `f32` of seconds, or zero before the first response.
    estimate: AtomicU32,
    /// Since the last good response.
    errors: AtomicU8,
    /// The choices that it has yet to lose for those. A pod that fails at once has no open requests,
    /// and would win them all.
    penalty: AtomicU8,
}

impl Latency {
    pub fn observe(&self, took: Duration) {
        let (sample, estimate) = (took.as_secs_f32() + FLOOR, self.get());
        self.set(sample.max(estimate + (sample - estimate) * WEIGHT));
        self.errors.store(0, Relaxed);
    }

    /// Takes the time after which a request was given up with no response.
    pub fn observe_at_least(&self, waited: Duration) {
        self.set(self.get().max(waited.as_secs_f32() + FLOOR));
    }

    pub fn penalise(&self) {
        let errors = (self.errors.load(Relaxed) + 1).min(MAX_ERRORS);
        self.errors.store(errors, Relaxed);
        self.penalty.store(1 << errors, Relaxed);
    }

    /// Whether a session or a zone has to do without it this time, which counts as a lost choice.
    pub fn pass_over(&self) -> bool {
        self.errors.load(Relaxed) >= FAILING_AFTER && self.take_penalty()
    }

    /// Makes one choice between this pod and the other, each with so many open requests, and says
    /// whether this one won. The loser's penalty or estimate shrinks.
    pub fn contend(&self, open: u32, other: &Self, others_open: u32) -> bool {
        let (is_penalised, others_is) = (self.take_penalty(), other.take_penalty());
        if is_penalised != others_is {
            return others_is;
        }
        let (own, others) = (self.get(), other.get());
        if own.min(others) == 0.0 || own.max(others) <= own.min(others) * TOLERANCE {
            return open <= others_open;
        }
        let wins = own * (open as f32 + 1.0) <= others * (others_open as f32 + 1.0);
        match (wins, own < others) {
            (true, true) => other.set(others * AGEING),
            (false, false) => self.set(own * AGEING),
            _ => {}
        }
        wins
    }

    fn take_penalty(&self) -> bool {
        let left = self.penalty.load(Relaxed).checked_sub(1);
        left.inspect(|left| self.penalty.store(*left, Relaxed)).is_some()
    }

    fn get(&self) -> f32 {
        f32::from_bits(self.estimate.load(Relaxed))
    }

    fn set(&self, seconds: f32) {
        self.estimate.store(seconds.to_bits(), Relaxed);
    }
}

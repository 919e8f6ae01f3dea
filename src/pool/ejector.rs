//! Ejects the pods of one pool that fail far more than their peers. It reads no clock.
//!
//! From a pod's first error on, its responses are compared with its peers' over the same span. It is
//! ejected once chance cannot explain the difference, so errors that hit all pods alike eject none.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::time::Duration;

use super::health::{EjectionState, Health, PodError};
use crate::model::{Backoff, Moment};

/// How long successive ejections last. The longest still lets a pod be back within a minute of its
/// recovery.
const EJECTION: Backoff = Backoff::millis(10_000, 40_000);
/// A pod returns if its trial has no result for so long. No request may come for it, or one may hang.
const TRIAL_WITHIN: Duration = Duration::from_secs(10);
/// After so long in service, a pod's next ejection is a short one again.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(120);
const MIN_ERRORS: f64 = 5.0;
/// By how much a pod's share of errors has to exceed that of its peers.
const MIN_EXCESS: f64 = 0.25;
/// The evidence that an ejection needs: minus the logarithm of a chance of one in a million.
const MIN_EVIDENCE: f64 = 13.8;
/// Peers count as having had this many errors in one more response, so that few prove little.
const PRIOR_ERRORS: f64 = 0.1;
/// How many responses a pod's history stands for.
const HISTORY: f64 = 100.0;
/// How long after an error the peers' responses are waited for, which may be slower.
const PEERS_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Ejector<K> {
    pods: BTreeMap<K, Record>,
    last_error_at: Moment,
}

#[derive(Debug, Default)]
struct Record {
    /// The pod's counts at the last review.
    seen: (u32, u32),
    latest: Tally,
    history: Tally,
    /// Set while it is under suspicion.
    window: Option<Window>,
    ejection: Option<Ejection>,
    /// When its ejection ends, or else the time for its trial.
    until: Moment,
    awaits_trial: bool,
    ejections: u32,
    returned_at: Moment,
}

/// A pod's responses and those of its peers, since an error of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Window {
    own: Tally,
    peers: Tally,
}

/// Why a pod was ejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ejection {
    pub last_error: PodError,
    window: Window,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    responses: f64,
    errors: f64,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Ejected(Ejection),
    Returned,
}

impl<K> Default for Ejector<K> {
    fn default() -> Self {
        Self { pods: BTreeMap::new(), last_error_at: Moment::START }
    }
}

impl<K: Copy + Ord> Ejector<K> {
    /// Takes in the pods' counts and sets their state, with at most `max_out` ejected.
    pub fn review(
        &mut self,
        pods: &[(K, &Health)],
        max_out: usize,
        now: Moment,
    ) -> Vec<(K, Change)> {
        let mut former = std::mem::take(&mut self.pods);
        let read =
            |&(key, health): &(K, _)| (key, former.remove(&key).unwrap_or_default().read(health));
        let mut records: Vec<_> = pods.iter().map(read).collect();
        let serving = || records.iter().map(|(_, it)| it).filter(|it| it.ejection.is_none());
        let latest = serving().map(|it| it.latest).fold(Tally::default(), Add::add);
        let history = serving().map(|it| it.history).fold(Tally::default(), Add::add);
        if latest.errors > 0.0 {
            self.last_error_at = now;
        }

        let (mut out, mut changes) = (records.len() - serving().count(), Vec::new());
        for ((key, record), (_, health)) in records.iter_mut().zip(pods) {
            if record.ejection.is_some() {
                let peers_fail_alike = history.rate() > 1.0 - MIN_EXCESS;
                let is_over =
                    health.state() == EjectionState::InService || record.advance(health, now);
                if is_over || peers_fail_alike || out > max_out {
                    record.restore(health, now);
                    out -= 1;
                    changes.push((*key, Change::Returned));
                }
            } else if let Some(window) = record.outlying(latest, history).filter(|_| out < max_out)
            {
                let ejection = Ejection { last_error: health.last_error(), window };
                record.eject(ejection, health, now);
                out += 1;
                changes.push((*key, Change::Ejected(ejection)));
            }
            if record.window.is_none() {
                health.forget_sessions();
            }
        }
        self.pods = records.into_iter().collect();
        changes
    }

    /// When the next review is due, if no error comes before.
    pub fn due(&self, now: Moment) -> Moment {
        let is_undecided = self.pods.values().any(|it| it.window.is_some());
        match is_undecided && now < self.last_error_at + PEERS_WITHIN {
            true => now,
            false => self
                .pods
                .values()
                .filter_map(|it| it.ejection.map(|_| it.until))
                .min()
                .unwrap_or(Moment::NEVER),
        }
    }

    pub fn ejected(&self) -> impl Iterator<Item = (K, Ejection)> {
        self.pods.iter().filter_map(|(key, it)| Some((*key, it.ejection?)))
    }
}

impl Record {
    fn read(mut self, health: &Health) -> Self {
        let (before, now) = (self.seen, health.counts());
        let (responses, errors) = (now.0.wrapping_sub(before.0), now.1.wrapping_sub(before.1));
        (self.seen, self.latest) =
            (now, Tally { responses: responses.into(), errors: errors.into() });
        let all = self.history + self.latest;
        let share = (HISTORY / all.responses.max(all.errors)).min(1.0);
        self.history = Tally { responses: all.responses * share, errors: all.errors * share };
        self
    }

    /// Extends its window, and gives that if it shows an outlier. The tallies are those of all pods in
    /// service. A window that has stopped being suspicious is dropped.
    fn outlying(&mut self, latest: Tally, history: Tally) -> Option<Window> {
        let window @ Window { own, peers } = match self.window.take() {
            Some(it) => {
                Window { own: it.own + self.latest, peers: it.peers + (latest - self.latest) }
            }
            // The rest of the latest counts may be from long before the error.
            None if self.latest.errors > 0.0 => {
                Window { own: Tally { responses: 1.0, errors: 1.0 }, peers: Tally::default() }
            }
            None => return None,
        };
        let in_window = (peers.errors + PRIOR_ERRORS) / (peers.responses + 1.0);
        let (rate, expected) = (own.rate(), in_window.max((history - self.history).rate()));
        if rate - expected < MIN_EXCESS {
            return None;
        }
        self.window = Some(window);
        let evidence = own.responses * divergence(rate, expected);
        let has_better_peer = peers.responses > peers.errors;
        (own.errors >= MIN_ERRORS && has_better_peer && evidence >= MIN_EVIDENCE).then_some(window)
    }

    fn eject(&mut self, ejection: Ejection, health: &Health, now: Moment) {
        if self.returned_at + BACKOFF_RESET_AFTER <= now {
            self.ejections = 0;
        }
        (self.ejection, self.window) = (Some(ejection), None);
        health.set_state(EjectionState::Ejected);
        self.keep_out(now);
    }

    fn keep_out(&mut self, now: Moment) {
        self.ejections = self.ejections.saturating_add(1);
        (self.until, self.awaits_trial) = (now + EJECTION.after(self.ejections), false);
    }

    /// Moves an ejection on to its trial, or from a failed trial to the next ejection. Returns whether
    /// the time for the trial has run out.
    fn advance(&mut self, health: &Health, now: Moment) -> bool {
        if self.awaits_trial && health.state() == EjectionState::Ejected {
            self.keep_out(now);
        } else if !self.awaits_trial && self.until <= now {
            (self.until, self.awaits_trial) = (now + TRIAL_WITHIN, true);
            health.set_state(EjectionState::Due);
        }
        self.until <= now
    }

    fn restore(&mut self, health: &Health, now: Moment) {
        *self = Self {
            seen: self.seen,
            ejections: self.ejections,
            returned_at: now,
            ..Self::default()
        };
        health.set_state(EjectionState::InService);
    }
}

/// How far one rate of errors is from another: their Kullback-Leibler divergence.
fn divergence(found: f64, expected: f64) -> f64 {
    let term =
        |found: f64, expected: f64| if found > 0.0 { found * (found / expected).ln() } else { 0.0 };
    term(found, expected) + term(1.0 - found, 1.0 - expected)
}

impl Tally {
    fn rate(self) -> f64 {
        (self.errors / self.responses.max(1.0)).clamp(0.0, 1.0)
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { responses: self.responses + other.responses, errors: self.errors + other.errors }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { responses: self.responses - other.responses, errors: self.errors - other.errors }
    }
}

impl std::fmt::Display for Ejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { last_error, window: Window { own, peers } } = self;
        write!(
            f,
            "it failed {} of {} requests, the last with {}, while its peers failed {} of {}",
            own.errors,
            own.responses.max(own.errors),
            last_error.describe(),
            peers.errors,
            peers.responses
        )
    }
}

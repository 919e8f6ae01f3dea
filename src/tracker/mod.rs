//! The life of a service's endpoints, as a state machine with no I/O and no clock.
//!
//! An endpoint that has served as ready, or was ever terminating, is never probed, and nothing but
//! the platform brings an unready one back. A pod that is being deleted still passes its probe, so
//! a proxy that believed the probe would send requests to a pod that is about to die.

mod merge;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{
    Condition, EndpointId, EndpointReport, EndpointState, Location, Moment, PortName,
};

/// How long requests may go on at an endpoint that is no longer listed.
pub const DEPARTURE_GRACE: Duration = Duration::from_secs(30);
/// How long a departed pod is remembered, in case a stale slice mentions it again. An address is
/// forgotten after its grace, because it will be given to something new.
const POD_MEMORY: Duration = Duration::from_secs(600);
/// Bounds that memory when pods churn.
const MAX_DEPARTED: usize = 1024;
/// How long an announced pod may go without being listed.
const ANNOUNCEMENT_LIFE: Duration = Duration::from_secs(10);

/// One spell of probing. A result from an earlier round is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Round(u32);

impl Round {
    fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Passed { confirm_within: Duration },
    Failed,
}

/// Another endpoint of the service is listed there.
#[derive(Debug)]
pub struct AddressTaken;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Starting(Round),
    Early {
        round: Round,
        confirm_by: Moment,
    },
    /// The platform calls it ready, but it has yet to pass the probe that is required.
    Unverified(Round),
    Ready,
    Unready,
    Terminating,
}

#[derive(Debug)]
pub struct Tracked {
    life: Life,
    has_served: bool,
    /// It has served as ready, so only the platform is believed from then on.
    is_established: bool,
    pub first_seen: Moment,
    left_at: Option<Moment>,
    /// When word came, from the pod or from a watch of it, that it is starting.
    pub announced_at: Option<Moment>,
    /// Only that word says that it exists.
    is_unconfirmed: bool,
    pub location: Location,
}

impl Tracked {
    fn starting(round: Round, location: Location, now: Moment) -> Self {
        Self {
            life: Life::Starting(round),
            has_served: false,
            is_established: false,
            first_seen: now,
            left_at: None,
            announced_at: None,
            is_unconfirmed: false,
            location,
        }
    }

    pub fn is_unverified(&self) -> bool {
        matches!(self.life, Life::Unverified(_))
    }

    pub fn state(&self) -> EndpointState {
        match self.life {
            _ if self.left_at.is_some() => EndpointState::Draining,
            Life::Starting(_) | Life::Unverified(_) => EndpointState::Starting,
            Life::Early { .. } => EndpointState::Early,
            Life::Ready => EndpointState::Ready,
            Life::Unready => EndpointState::Unready,
            Life::Terminating => EndpointState::Draining,
        }
    }

    /// The round to probe it in, if it may be probed.
    pub fn round(&self) -> Option<Round> {
        match self.life {
            Life::Starting(round) | Life::Early { round, .. } | Life::Unverified(round) => {
                Some(round)
            }
            Life::Ready | Life::Unready | Life::Terminating => None,
        }
    }

    /// When requests that are still open at it are cut.
    pub fn cut_at(&self) -> Moment {
        self.left_at.map_or(Moment::NEVER, |left| left + DEPARTURE_GRACE)
    }

    fn forget_at(&self, id: &EndpointId) -> Moment {
        match (self.left_at, id) {
            (Some(left), EndpointId::Pod(_)) => left + POD_MEMORY,
            _ => self.cut_at(),
        }
    }

    fn expires_at(&self) -> Moment {
        let announced_at = self.announced_at.filter(|_| self.is_unconfirmed);
        announced_at.map_or(Moment::NEVER, |announced| announced + ANNOUNCEMENT_LIFE)
    }

    fn depart(&mut self, now: Moment) {
        (self.left_at, self.is_unconfirmed) = (Some(now), false);
        if self.life != Life::Terminating {
            self.life = Life::Unready;
        }
    }

    /// Ends the life of one that was never listed. Returns whether to remember it: if it was never
    /// admitted, a late slice finds it as new as any other.
    fn lapse(&mut self, now: Moment) -> bool {
        self.depart(now);
        self.has_served
    }

    /// Returns whether this is the first time that it can serve.
    fn enter(&mut self, life: Life) -> bool {
        self.life = life;
        self.is_established |= life == Life::Ready;
        self.state().takes_requests() && !std::mem::replace(&mut self.has_served, true)
    }
}

#[derive(Debug, Default)]
pub struct Tracker {
    endpoints: BTreeMap<EndpointId, Tracked>,
    last_round: Round,
    stale_since: Option<Moment>,
    last_rollout: Moment,
    /// The port on which an endpoint has to pass a probe, even if the platform calls it ready.
    probed_port: Option<PortName>,
}

impl Tracker {
    /// Takes in everything that the platform lists for the service now.
    pub fn observe<'a>(
        &mut self,
        reports: impl IntoIterator<Item = &'a EndpointReport>,
        now: Moment,
    ) {
        self.advance(now);
        let listed = merge::by_endpoint(reports);
        for (id, tracked) in &mut self.endpoints {
            if tracked.left_at.is_none() && !tracked.is_unconfirmed && !listed.contains_key(id) {
                tracked.depart(now);
            }
        }
        for (id, (condition, location)) in listed {
            let tracked = self.endpoints.entry(id.clone()).or_insert_with(|| {
                self.last_round.advance();
                self.last_rollout = now;
                Tracked::starting(self.last_round, location.clone(), now)
            });
            let needs_probe = !tracked.is_established
                && self.probed_port.as_ref().is_some_and(|port| location.port(port).is_some());
            let has_moved = !location.covers(&tracked.location);
            let mut life = match (tracked.life, condition) {
                (_, Condition::Terminating) => Life::Terminating,
                (Life::Terminating, _) if matches!(id, EndpointId::Pod(_)) => Life::Terminating,
                (_, Condition::Ready) if !needs_probe => Life::Ready,
                (Life::Early { .. }, Condition::Ready) if !has_moved => Life::Ready,
                (life @ Life::Unverified(_), Condition::Ready) if tracked.location == location => {
                    life
                }
                (_, Condition::Ready) => {
                    self.last_round.advance();
                    Life::Unverified(self.last_round)
                }
                (life @ (Life::Starting(_) | Life::Early { .. }), Condition::NotReady) => life,
                (_, Condition::NotReady) => Life::Unready,
            };
            (tracked.left_at, tracked.is_unconfirmed) = (None, false);
            if tracked.location != location {
                // What was probed, perhaps on the pod's own word, is not what would get requests.
                if matches!(life, Life::Starting(_) | Life::Early { .. }) && has_moved {
                    self.last_round.advance();
                    life = Life::Starting(self.last_round);
                }
                tracked.location = location;
            }
            if tracked.enter(life) {
                self.last_rollout = now;
            }
        }
        self.bound_memory();
    }

    /// Sets the port on which new endpoints have to pass a probe. With none, those that wait for
    /// that serve at once.
    pub fn require_probe(&mut self, port: Option<PortName>) {
        for tracked in self.endpoints.values_mut().filter(|it| it.is_unverified()) {
            if port.as_ref().is_none_or(|port| tracked.location.port(port).is_none()) {
                tracked.enter(Life::Ready);
            }
        }
        self.probed_port = port;
    }

    /// Takes early word that a pod is starting. That makes it a candidate for probing and no
    /// more, and changes nothing that the platform has listed.
    pub fn expect(
        &mut self,
        id: &EndpointId,
        location: Location,
        now: Moment,
    ) -> Result<(), AddressTaken> {
        self.advance(now);
        let mut present = self.endpoints.iter().filter(|(_, it)| it.left_at.is_none());
        let shares_address = |other: &Tracked| {
            other.location.addresses.iter().any(|address| location.addresses.contains(address))
        };
        if present.any(|(other_id, other)| other_id != id && shares_address(other)) {
            return Err(AddressTaken);
        }
        self.last_round.advance();
        let tracked = self.endpoints.entry(id.clone()).or_insert_with(|| {
            self.last_rollout = now;
            Tracked { is_unconfirmed: true, ..Tracked::starting(self.last_round, location, now) }
        });
        if tracked.announced_at.is_none() && matches!(tracked.life, Life::Starting(_)) {
            // A new round, since what held its probe back may be over.
            (tracked.announced_at, tracked.life) = (Some(now), Life::Starting(self.last_round));
        }
        Ok(())
    }

    /// Takes such word back, unless the platform has listed the pod by now.
    pub fn withdraw(&mut self, id: &EndpointId, now: Moment) {
        if self.endpoints.get_mut(id).is_some_and(|it| it.is_unconfirmed && !it.lapse(now)) {
            self.endpoints.remove(id);
        }
    }

    pub fn is_unconfirmed(&self, id: &EndpointId) -> bool {
        self.endpoints.get(id).is_some_and(|it| it.is_unconfirmed)
    }

    pub fn probed(&mut self, id: &EndpointId, round: Round, verdict: Verdict, now: Moment) {
        self.advance(now);
        let Some(tracked) = self.endpoints.get_mut(id).filter(|it| it.round() == Some(round))
        else {
            return;
        };
        let life = match (tracked.life, verdict) {
            (Life::Unverified(_), Verdict::Failed) => return,
            (Life::Unverified(_), Verdict::Passed { .. }) => Life::Ready,
            (_, Verdict::Failed) => Life::Starting(round),
            (Life::Starting(_), Verdict::Passed { confirm_within }) => {
                Life::Early { round, confirm_by: self.stale_since.unwrap_or(now) + confirm_within }
            }
            (life, Verdict::Passed { .. }) => life,
        };
        if tracked.enter(life) {
            self.last_rollout = now;
        }
    }

    /// The platform can no longer be heard, so its silence says nothing about early endpoints.
    pub fn mark_stale(&mut self, now: Moment) {
        self.stale_since.get_or_insert(now);
    }

    pub fn mark_fresh(&mut self, now: Moment) {
        let Some(since) = self.stale_since.take() else { return };
        for tracked in self.endpoints.values_mut() {
            if let Life::Early { confirm_by, .. } = &mut tracked.life {
                *confirm_by = *confirm_by + (now - since);
            }
        }
        // A pod may have been ready, unseen, in the meantime: each has to be looked at anew.
        self.renew_rounds();
    }

    pub fn is_stale(&self) -> bool {
        self.stale_since.is_some()
    }

    /// Voids the probes that are under way.
    pub fn renew_rounds(&mut self) {
        for tracked in self.endpoints.values_mut() {
            if let Life::Starting(round) | Life::Early { round, .. } | Life::Unverified(round) =
                &mut tracked.life
            {
                self.last_round.advance();
                *round = self.last_round;
            }
        }
    }

    /// Applies what the passing of time alone changes.
    pub fn advance(&mut self, now: Moment) {
        let seen_until = self.stale_since.unwrap_or(now);
        self.endpoints.retain(|id, tracked| {
            if matches!(tracked.life, Life::Early { confirm_by, .. } if confirm_by <= seen_until) {
                tracked.life = Life::Unready;
            }
            if tracked.expires_at() <= now {
                return tracked.lapse(now);
            }
            now < tracked.forget_at(id)
        });
    }

    /// When time alone next changes something.
    pub fn next_deadline(&self, now: Moment) -> Moment {
        let deadline = |(id, tracked): (_, &Tracked)| match tracked.life {
            Life::Early { confirm_by, .. } if !self.is_stale() => confirm_by,
            _ if now < tracked.cut_at() => tracked.cut_at(),
            _ => tracked.forget_at(id),
        };
        let expiries = self.endpoints.values().map(Tracked::expires_at);
        self.endpoints.iter().map(deadline).chain(expiries).min().unwrap_or(Moment::NEVER)
    }

    /// The endpoints that are listed, or that left within their grace.
    pub fn endpoints(&self, now: Moment) -> impl Iterator<Item = (&EndpointId, &Tracked)> {
        self.endpoints.iter().filter(move |(_, tracked)| now < tracked.cut_at())
    }

    /// When an endpoint last appeared, or first became able to serve.
    pub fn last_rollout(&self) -> Moment {
        self.last_rollout
    }

    fn bound_memory(&mut self) {
        if self.endpoints.len() <= MAX_DEPARTED {
            return;
        }
        let mut departures: Vec<_> = self.endpoints.values().filter_map(|it| it.left_at).collect();
        departures.sort_unstable_by(|a, b| b.cmp(a));
        if let Some(&oldest_kept) = departures.get(MAX_DEPARTED - 1) {
            self.endpoints.retain(|_, it| it.left_at.is_none_or(|left| left >= oldest_kept));
        }
    }
}

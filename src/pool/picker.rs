//! The picker: chooses the better of two random pods, or failing that any pod with room.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::endpoint::EndpointKey;
use super::health::EjectionState;
use super::maglev::Maglev;
use super::target::{Mode, Target};
use crate::model::StableHash;

/// How far down a session's order of pods is followed, before any pod will do.
const MAX_SESSION_STEPS: usize = 32;
/// A pod passes a session on if it has 1.25 times the mean load and this many requests more. Without
/// them, the parallel requests of one browser would scatter over an idle service.
const LOAD_SLACK: u32 = 6;

/// The pods of one pool, at one moment.
#[derive(Debug, Default)]
pub struct Members {
    pub targets: Vec<Arc<Target>>,
    /// Those in this replica's zone, if it prefers them.
    pub in_zone: Vec<Arc<Target>>,
    /// Set if the service has affinity.
    pub sessions: Option<Arc<Maglev>>,
    /// For each pod, over all its ports.
    pub limit: Option<NonZeroU32>,
}

/// Which pod a request would rather have. It takes any other before it waits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Preference {
    #[default]
    Any,
    /// Not this one, which has just failed it.
    Avoid(EndpointKey),
    /// This one, where its caller has logged in.
    Prefer(EndpointKey),
    /// The one that every replica picks for this session.
    Session(StableHash),
}

/// Where the request comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Straight from its caller, or from a pod that just failed it.
    Direct,
    Queue,
}

/// A place at a pod, already counted in its load.
pub struct Pick<'a> {
    pub target: &'a Arc<Target>,
    /// It is the one request that finds out whether an unreachable pod is back.
    pub half_open: bool,
    /// The same for an ejected pod.
    pub tries_ejected: bool,
}

impl Members {
    pub fn pick<'a>(&'a self, source: Source, preference: Preference) -> Option<Pick<'a>> {
        let claim = |target| self.claim(target, source, Mode::Normal);
        // Otherwise a failing pod would keep its callers, and no peer would show that it is failing.
        let claim_unless_failing =
            |it: &'a Arc<Target>| (!it.latency.pass_over()).then(|| claim(it))?;
        let is_eligible = |it: &&Arc<Target>| preference != Preference::Avoid(it.endpoint.key());
        let preferred = match preference {
            Preference::Prefer(key) => self.find(key).and_then(claim),
            Preference::Session(session) => self.of_session(session).find_map(claim_unless_failing),
            Preference::Any | Preference::Avoid(_) => None,
        };
        preferred
            .or_else(|| {
                best_first(&self.in_zone)?.filter(is_eligible).find_map(claim_unless_failing)
            })
            .or_else(|| best_first(&self.targets)?.filter(is_eligible).find_map(claim))
            .or_else(|| self.last_resort(source, preference))
    }

    fn find(&self, key: EndpointKey) -> Option<&Arc<Target>> {
        self.targets.iter().find(|it| it.endpoint.key() == key)
    }

    /// A session's pods in its order, without those that have much more than their share.
    fn of_session(&self, session: StableHash) -> impl Iterator<Item = &Arc<Target>> {
        let order = self.sessions.iter().flat_map(move |it| it.pods_for(session));
        let targets = order.take(MAX_SESSION_STEPS).filter_map(|index| self.targets.get(index));
        targets.filter(|it| {
            let mean = it.pool.mean_load(self.targets.len());
            (it.load() as f32) < 1.25 * mean + LOAD_SLACK as f32
        })
    }

    /// The pod that the request wanted to avoid or, if all are ejected or unreachable, any.
    fn last_resort(&self, source: Source, preference: Preference) -> Option<Pick<'_>> {
        if !self.targets.iter().any(|it| it.can_serve()) {
            return best_first(&self.targets)?.find_map(|it| self.claim(it, source, Mode::Panic));
        }
        let Preference::Avoid(key) = preference else { return None };
        self.claim(self.find(key)?, source, Mode::Normal)
    }

    fn claim<'a>(&self, target: &'a Arc<Target>, source: Source, mode: Mode) -> Option<Pick<'a>> {
        if source == Source::Queue && !target.slow_start.has_room() {
            return None;
        }
        let health = &target.health;
        let tries_ejected = match health.state() {
            EjectionState::InService => false,
            EjectionState::Due
                if health.change_state(EjectionState::Due, EjectionState::HalfOpen) =>
            {
                true
            }
            _ if mode == Mode::Panic => false,
            _ => return None,
        };
        let half_open = !target.is_reachable();
        if !half_open || target.begin_trial(mode) {
            if target.endpoint.take_slot(self.limit) {
                if half_open {
                    target.pace_trials();
                }
                return Some(Pick { target, half_open, tries_ejected });
            }
            if half_open {
                target.end_trial();
            }
        }
        if tries_ejected {
            health.change_state(EjectionState::HalfOpen, EjectionState::Due);
        }
        None
    }
}

/// The better of two random pods, and then all from the other on.
fn best_first(targets: &[Arc<Target>]) -> Option<impl Iterator<Item = &Arc<Target>>> {
    let (first, second) = two_choices(targets)?;
    let (before, after) = targets.split_at(second);
    Some(std::iter::once(&targets[first]).chain(after).chain(before))
}

/// The indices of two different pods, where there are two, the better first.
fn two_choices(targets: &[Arc<Target>]) -> Option<(usize, usize)> {
    let count = targets.len();
    if count < 2 {
        return (count == 1).then_some((0, 0));
    }
    // One draw gives both: each half, scaled to the range.
    let draw = fastrand::u64(..);
    let scale = |bits: u64, range: usize| ((bits * range as u64) >> 32) as usize;
    let a = scale(draw >> 32, count);
    let b = scale(draw & u64::from(u32::MAX), count - 1);
    let b = if b >= a { b + 1 } else { b };
    Some(if targets[a].contend(&targets[b]) { (a, b) } else { (b, a) })
}

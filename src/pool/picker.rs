//! The picker: chooses the less loaded of two random pods, or failing that any pod with room.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::endpoint::EndpointKey;
use super::target::{Mode, Target};

/// Which pod a request would rather have. It takes any other before it waits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Preference {
    #[default]
    Any,
    /// Not this one, which has just failed it.
    Avoid(EndpointKey),
    /// This one, where its caller has logged in.
    Prefer(EndpointKey),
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
    pub half_open: bool,
}

pub fn pick(
    targets: &[Arc<Target>],
    limit: Option<NonZeroU32>,
    source: Source,
    preference: Preference,
) -> Option<Pick<'_>> {
    let (mut first, second) = two_choices(targets)?;
    let mut avoid = None;
    match preference {
        Preference::Any => {}
        Preference::Avoid(key) => avoid = Some(key),
        Preference::Prefer(key) => {
            first = targets.iter().position(|it| it.endpoint.key() == key).unwrap_or(first);
        }
    }
    let claim = |target, mode| claim(target, limit, source, mode);
    let (before, after) = targets.split_at(second);
    let mut candidates = std::iter::once(&targets[first]).chain(after).chain(before);
    let found = candidates.find_map(|target| {
        let welcome = Some(target.endpoint.key()) != avoid;
        welcome.then(|| claim(target, Mode::Normal)).flatten()
    });
    found.or_else(|| {
        let some_reachable = targets.iter().any(|target| target.is_reachable());
        let mode = if some_reachable { Mode::Normal } else { Mode::Panic };
        let worth_a_look = avoid.is_some() || !some_reachable;
        worth_a_look.then(|| after.iter().chain(before).find_map(|it| claim(it, mode)))?
    })
}

/// The indices of two different pods, where there are two, the less loaded first.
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
    let load = |index: usize| targets[index].endpoint.in_flight();
    Some(if load(a) <= load(b) { (a, b) } else { (b, a) })
}

fn claim(
    target: &Arc<Target>,
    limit: Option<NonZeroU32>,
    source: Source,
    mode: Mode,
) -> Option<Pick<'_>> {
    if source == Source::Queue && !target.slow_start.has_room() {
        return None;
    }
    let half_open = !target.is_reachable();
    if half_open && !target.begin_trial(mode) {
        return None;
    }
    if target.endpoint.take_slot(limit) {
        if half_open {
            target.pace_trials();
        }
        return Some(Pick { target, half_open });
    }
    if half_open {
        target.end_trial();
    }
    None
}

//! The parts of status that describe what a service is doing, as opposed to how it is set up.

use std::time::{Duration, SystemTime};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::crd::{Activity, Explanation, PodNote, RequestNote};
use super::install::Install;
use crate::clock::{self, AtomicMoment};
use crate::control::ServiceController;
use crate::model::{Backoff, EndpointState, Moment, Readable, RequestSample};

pub const SPACING: Duration = Duration::from_secs(5);
/// How soon a write that got no turn asks again. The jitter lets each have its chance.
pub const NEXT_TURN: Backoff = Backoff::millis(5_000, 5_000);
/// A busy service would otherwise be written all the time.
const LAST_REQUEST_SPACING: Duration = Duration::from_secs(60);
/// Caps such writes at 20 a second for the whole install, however many services are busy.
const OVERALL_SPACING: Duration = Duration::from_millis(50);
const MAX_PODS: usize = 20;

pub fn whole_seconds(time: SystemTime) -> Time {
    let seconds = Timestamp::try_from(time).unwrap_or_default().as_second();
    Time(Timestamp::from_second(seconds).unwrap_or_default())
}

/// What this process has not seen for itself is kept from `stored`.
pub fn current(controller: &ServiceController, stored: Option<&Activity>) -> Activity {
    let (usage, counts) = (controller.total_usage(), controller.count_endpoints());
    let count = |state| counts[state as usize];
    let recorded = stored.and_then(|it| it.last_request.clone());
    let seen = (usage.last_used > Moment::START)
        .then(|| whole_seconds(SystemTime::now() - (clock::now() - usage.last_used)));
    // The same moment can fall into either of two seconds, from one reading of the clocks to the next.
    let is_later =
        |seen: &Time| recorded.as_ref().is_none_or(|it| seen.0.as_second() > it.0.as_second() + 1);
    let last_cold_start =
        controller.service.counters.starts.progress().1.map(|it| Readable(it).to_string());
    Activity {
        pods: count(EndpointState::Ready) + count(EndpointState::Early),
        starting: count(EndpointState::Starting),
        held: usage.waiting,
        last_request: seen.filter(is_later).or(recorded.clone()),
        last_cold_start: last_cold_start.or_else(|| stored?.last_cold_start.clone()),
    }
}

/// How long after the last write this change is worth one of its own. `None` if there is no change.
pub fn spacing(stored: Option<&Activity>, current: Option<&Activity>) -> Option<Duration> {
    let Some((stored, current)) = stored.zip(current) else {
        return current.map(|_| Duration::ZERO);
    };
    let is_only_later = stored.last_request.is_some()
        && *stored == Activity { last_request: stored.last_request.clone(), ..current.clone() };
    (stored != current).then_some(if is_only_later { LAST_REQUEST_SPACING } else { SPACING })
}

/// The turns for writes that change nothing but activity.
#[derive(Default)]
pub struct Pace(AtomicMoment);

impl Pace {
    /// Whoever gets no turn tries again at its next look.
    pub fn take_turn(&self, now: Moment) -> bool {
        // Up to a second's worth may be taken at once.
        let next = self.0.get().max(now.before(Duration::from_secs(1)));
        let is_free = next <= now;
        if is_free {
            self.0.set(next + OVERALL_SPACING);
        }
        is_free
    }
}

pub async fn explain(
    token: String,
    controller: Option<&ServiceController>,
    install: &Install,
) -> Explanation {
    let Some(controller) = controller else {
        return Explanation { token, ..Explanation::default() };
    };
    let mut samples = controller.service.sampler.samples();
    if let Some(fleet) = install.fleet() {
        samples = samples.merge(fleet.samples_elsewhere(&controller.service.id).await);
    }
    let note = |it: RequestSample| RequestNote {
        method: it.method,
        path: it.path,
        user_agent: it.user_agent,
        since: whole_seconds(it.since),
    };
    let mut pods = controller.report().endpoints;
    pods.sort_by_key(|pod| pod.state.takes_requests());
    let pods = pods.into_iter().take(MAX_PODS).map(|it| PodNote {
        name: it.name,
        state: format!("{:?}", it.state),
        note: it.note,
    });
    Explanation {
        token,
        last_request: samples.last.map(note),
        open_requests: samples.open.into_iter().map(note).collect(),
        pods: pods.collect(),
        notes: controller.explain(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_busy_services_share_twenty_writes_a_second() {
        let pace = Pace::default();
        let at = |millis| Moment::START + Duration::from_millis(millis);
        let turns = (5_000..15_000).filter(|millis| pace.take_turn(at(*millis))).count();
        assert_eq!(turns, 220);
    }
}

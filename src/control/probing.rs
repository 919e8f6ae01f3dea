//! Admits one starting endpoint by its probe: ahead of its platform, or with `probe.path` after it.
//!
//! The controller drops this task the moment that the endpoint may no longer be probed.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Candidate, Inspection, ServiceController};
use crate::clock;
use crate::model::{Backoff, Check, EndpointId, Moment, ProbePlan};
use crate::probe::Subject;
use crate::tracker::{Round, Verdict};

const INSPECT_WHILE_WAITED_FOR: Backoff = Backoff::millis(50, 500);
const INSPECT_OTHERWISE: Backoff = Backoff::millis(100, 30_000);
/// A pod that had been ready for this long when it was first seen is taken to have served.
const LONG_READY: Duration = Duration::from_secs(15 * 60);
/// Nothing else admits such a pod, so a slow answer has to count.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);
/// Most pods pass at once, so after a restart few have to be asked about.
const BEFORE_ASKING: Duration = Duration::from_millis(100);

pub async fn run(controller: Arc<ServiceController>, candidate: Candidate, round: Round) {
    let id = &candidate.id;
    let judge =
        |verdict| controller.update(|state, now| state.tracker.probed(id, round, verdict, now));
    // After a failure the container may have restarted, so each turn looks at the pod again.
    while let Some(plan) = inspect(&controller, &candidate).await {
        let addresses = addresses(&controller, id);
        let note = |note| controller.note(id, Some(note));
        let subject = Subject { addresses: &addresses, service: &controller.service, note: &note };
        if plan.startup.iter().chain([&plan.readiness]).any(|probe| clock::now() < probe.not_before)
        {
            note("its probe has an initial delay, which probe.mode eager would skip".to_owned());
        }
        controller.common.prober.until_serving(&plan, &subject).await;
        judge(Verdict::Passed { confirm_within: plan.confirm_within });
        controller.note(id, None);
        controller.common.prober.until_failing(&plan, &subject).await;
        judge(Verdict::Failed);
    }
    // It may have been admitted in an earlier round.
    judge(Verdict::Failed);
}

/// Admits an endpoint that its platform calls ready, once it passes `probe.path`.
///
/// After a restart of wakegate, only its age tells a pod that has served from one that has not.
pub async fn verify(
    controller: Arc<ServiceController>,
    candidate: Candidate,
    round: Round,
    first_seen: Moment,
) {
    let Candidate { id, port, protocol, policy, .. } = &candidate;
    let Some(path) = &policy.path else { return };
    let mut plan = ProbePlan::only(Check::get(*port, *protocol, path.clone()));
    plan.readiness.timeout = VERIFY_TIMEOUT;
    let addresses = addresses(&controller, id);
    let note =
        |note| controller.note(id, Some(format!("probe.path {path} has yet to pass: {note}")));
    let subject = Subject { addresses: &addresses, service: &controller.service, note: &note };
    let is_old = async {
        tokio::time::sleep(BEFORE_ASKING).await;
        let _turn = controller.common.routine_calls.acquire().await;
        let ready_for = controller.platform.endpoints.ready_for(id).await;
        ready_for.is_some_and(|age| age >= LONG_READY + (clock::now() - first_seen))
    };
    tokio::select! {
        biased;
        () = controller.common.prober.until_serving(&plan, &subject) => {}
        true = is_old => {}
    }
    controller.note(id, None);
    let passed = Verdict::Passed { confirm_within: plan.confirm_within };
    controller.update(|state, now| state.tracker.probed(id, round, passed, now));
}

fn addresses(controller: &ServiceController, id: &EndpointId) -> Vec<IpAddr> {
    controller.state.lock().members.get(id).map(|it| it.endpoint.addresses()).unwrap_or_default()
}

/// Waits until the endpoint may be probed. `None` if it never may.
async fn inspect(
    controller: &Arc<ServiceController>,
    candidate: &Candidate,
) -> Option<Box<ProbePlan>> {
    let (service, id) = (&controller.service, &candidate.id);
    for tries in 1..=u32::MAX {
        let demand = service.next_waiter();
        let is_routine = service.waiting() == 0;
        let turn = tokio::select! {
            biased;
            turn = controller.common.routine_calls.acquire(), if is_routine => Some(turn),
            () = demand, if is_routine => None,
            else => None,
        };
        let inspection = controller.platform.endpoints.inspect(candidate).await;
        drop(turn);
        let fault = inspection.as_ref().err().and_then(|error| error.fault().cloned());
        if controller.state.lock().inspection_fault != fault {
            controller.update(|state, _| state.inspection_fault = fault);
        }
        match inspection {
            Ok(Inspection::Probe(plan)) => return Some(plan),
            Ok(Inspection::Never(why)) => {
                controller.note(id, Some(format!("it is not probed: {why}")));
                return None;
            }
            Ok(Inspection::Later(why)) => {
                controller.note(id, Some(format!("it is not probed yet: {why}")))
            }
            Err(error) => controller.note(id, Some(format!("its pod cannot be read: {error}"))),
        }
        tokio::time::sleep(INSPECT_WHILE_WAITED_FOR.jittered(tries)).await;
        let demand = service.next_waiter();
        if service.waiting() == 0 {
            // Over either way: the pause has passed, or a request has come.
            let _ = tokio::time::timeout(INSPECT_OTHERWISE.jittered(tries), demand).await;
        }
    }
    None
}

//! Reads the counters of one service's pods while a decision is near, and feeds its meter.

use std::sync::Arc;
use std::time::Duration;

use crate::clock;
use crate::control::controller::ServiceController;
use crate::control::platform::{CounterSource, Leadership, Unreadable};
use crate::model::{Moment, PodRef};
use crate::path::{Decision, Exposure, IdlePeriod};

/// The pause between two readings. The source asks the nodes less often than this.
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// After this many readings in a row that lack a pod, its node is taken to give no counters.
const MAX_INCOMPLETE: u32 = 90;

pub async fn run(controller: &ServiceController) {
    let platform = &controller.platform;
    let (Some(source), Some((_, leadership))) = (platform.counters.as_deref(), &platform.scaling)
    else {
        return;
    };
    let (mut knows_access, mut incomplete) = (false, 0u32);
    loop {
        let changed = controller.changed();
        let (pods, read_at) = plan(controller, &**leadership);
        // Before there is a pod, so that a wake is proxied from its start if it has to be.
        let is_steered = controller.with_path(|path, _, _| path.decision.is_some());
        if is_steered && !std::mem::replace(&mut knows_access, true) {
            set_failure(controller, source.check_access().await.err());
        } else if read_at <= clock::now() {
            let outcome = read(controller, source, &pods).await;
            incomplete =
                if outcome == Ok(Reading::Incomplete) { incomplete.saturating_add(1) } else { 0 };
            let lacking = || Unreadable("the node of a pod reports none for it".to_owned());
            let failure = outcome.err().or((incomplete >= MAX_INCOMPLETE).then(lacking));
            let pause = if failure.is_some() { RETRY } else { POLL };
            set_failure(controller, failure);
            tokio::time::sleep(pause).await;
        } else {
            tokio::select! {
                biased;
                () = changed => {}
                () = clock::sleep_until(read_at) => {}
            }
        }
    }
}

/// The pods whose counters matter, and when to read them next.
fn plan(
    controller: &ServiceController,
    leadership: &dyn Leadership,
) -> (Vec<(Arc<PodRef>, Exposure)>, Moment) {
    let (input, now) = (controller.scaler_input(), clock::now());
    let floor = controller.with_scaler_status(|status| status.floor);
    let authority = leadership.authority().filter(|_| floor == 0);
    let not_before = input.companions.awake_until.max(controller.group_sleeps_at());
    controller.with_path(|path, spec, endpoints| {
        let pods = path.exposed_pods(spec, endpoints);
        path.meter.retain(&pods);
        path.has_read &= endpoints.established_pods().next().is_some();
        let last_used = if input.active > 0 { now } else { input.last_used };
        let before_sleep = || {
            let scale = spec.scale.as_ref().filter(|it| it.floor() == 0)?;
            let since = authority?.max(last_used).max(input.last_rollout).max(input.direct.since());
            let due = scale.idle_after.deadline(since).max(not_before);
            Some(IdlePeriod { since: Some(since), due, last_used })
        };
        let while_direct = path.decision.and_then(|it| it.idle_at);
        let period = while_direct.map(|due| IdlePeriod { since: None, due, last_used });
        let has_failed = path.failure.is_some();
        let is_urgent = |it: Decision| it.needs_counter_check || (it.was_direct && has_failed);
        let read_at = match period.or_else(before_sleep) {
            _ if path.decision.is_some_and(is_urgent) => now,
            Some(period) => path.meter.read_at(&pods, period),
            None => Moment::NEVER,
        };
        (pods, read_at)
    })
}

#[derive(PartialEq)]
enum Reading {
    Complete,
    /// Some pod has no sample yet.
    Incomplete,
}

async fn read(
    controller: &ServiceController,
    source: &dyn CounterSource,
    pods: &[(Arc<PodRef>, Exposure)],
) -> Result<Reading, Unreadable> {
    let mut outcome = Ok(Reading::Complete);
    for entry @ (pod, exposure) in pods {
        if !controller.with_path(|path, _, _| path.meter.is_described(pod)) {
            let _permit = controller.shared.routine_calls.acquire().await;
            let counted = source.describe(pod).await.map_err(|error| {
                tracing::warn!(service = %controller.service.id, "cannot read pod {}: {error}", pod.name);
                Unreadable("the API server does not give its pods".to_owned())
            })?;
            controller.with_path(|path, _, _| path.meter.describe(pod.clone(), counted));
        }
        let counted =
            controller.with_path(|path, _, _| path.meter.to_read(pod, *exposure).cloned());
        // After a failure the rest are only described, which may show that they need no reading.
        let Some(counted) = counted.filter(|_| outcome.is_ok()) else { continue };
        match source.sample(&counted).await {
            Ok(None) => outcome = Ok(Reading::Incomplete),
            Ok(Some(sample)) => {
                let last_used = controller.total_usage().last_used;
                controller.with_path(|path, spec, _| {
                    let quiet_below = spec.in_place.and_then(|it| it.bypass.quiet_below);
                    path.meter.add(entry, sample, quiet_below, last_used);
                });
            }
            Err(cause) => outcome = Err(cause),
        }
    }
    controller.with_path(|path, _, _| path.has_read |= outcome.is_ok());
    outcome
}

fn set_failure(controller: &ServiceController, cause: Option<Unreadable>) {
    controller.with_path(|path, _, _| {
        let since = path.failure.as_ref().map_or_else(clock::now, |(_, since)| *since);
        path.failure = cause.map(|cause| (cause, since));
    });
    controller.notify_scaler();
}

//! The task that probes one starting endpoint.
//!
//! The controller drops it the moment that the endpoint may no longer be probed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use tracing::Instrument;

use super::platform::{Candidate, EndpointSource, Inspection};
use super::shared::Shared;
use crate::clock;
use crate::model::{Backoff, Check, Fault, Moment, ProbePlan};
use crate::pool::{Endpoint, Service};
use crate::probe::ProbeTarget;
use crate::tasks::OwnedTask;
use crate::tracker::Verdict;

const INSPECT_WHILE_WAITED_FOR: Backoff = Backoff::millis(50, 500);
const INSPECT_OTHERWISE: Backoff = Backoff::millis(100, 30_000);
/// A pod that had been ready for this long when it was first seen is taken to have served.
const LONG_READY: Duration = Duration::from_secs(15 * 60);
/// The timeout of `probe.path` at a ready pod. Nothing else admits that, so a slow answer counts.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay before a pod's age is read. Most pods pass sooner, so a restart makes few calls.
const BEFORE_READING_AGE: Duration = Duration::from_millis(100);

pub enum ProbeEvent {
    Verdict(Verdict),
    /// Why the endpoint is not admitted, or `None` once it is.
    Note(Option<String>),
    /// The platform was asked about the endpoint, and perhaps refused.
    Inspected(Option<Fault>),
}

pub struct ProbeTask {
    pub candidate: Candidate,
    pub endpoint: Arc<Endpoint>,
    pub service: Arc<Service>,
    pub source: Arc<dyn EndpointSource>,
    pub shared: Arc<Shared>,
    pub send: Box<dyn Fn(ProbeEvent) + Send + Sync>,
}

impl ProbeTask {
    /// Starts the task. `ready_since` is when the endpoint was first seen, if its platform calls it
    /// ready.
    pub fn spawn(self, ready_since: Option<Moment>) -> OwnedTask {
        let span = tracing::debug_span!(parent: None, "probe", service = %self.service.id);
        let tasks = self.shared.tasks.clone();
        let task = match ready_since {
            Some(first_seen) => Either::Left(self.verify(first_seen)),
            None => Either::Right(self.admit_early()),
        };
        tasks.spawn_owned("probe", task.instrument(span))
    }

    /// Admits the endpoint before its platform calls it ready.
    async fn admit_early(self) {
        let note = |note| self.note(note);
        let target = ProbeTarget { endpoint: &self.endpoint, service: &self.service, note: &note };
        // After a failure the container may have restarted, so each turn inspects the pod again.
        while let Some(plan) = self.inspect().await {
            if plan.startup.iter().chain([&plan.readiness]).any(|it| clock::now() < it.not_before) {
                note("its probe has an initial delay, which probe.mode eager would skip".into());
            }
            self.shared.prober.until_serving(&plan, &target).await;
            self.pass(&plan);
            self.shared.prober.until_failing(&plan, &target).await;
            (self.send)(ProbeEvent::Verdict(Verdict::Failed));
        }
        // It may have been admitted in an earlier round.
        (self.send)(ProbeEvent::Verdict(Verdict::Failed));
    }

    /// Admits an endpoint that its platform calls ready, once it passes `probe.path`.
    ///
    /// After a restart of wakegate, only its age tells a pod that has served from one that has not.
    async fn verify(self, first_seen: Moment) {
        let Candidate { id, port, scheme, policy, .. } = &self.candidate;
        let Some(path) = &policy.path else { return };
        let mut plan = ProbePlan::only(Check::get(*port, *scheme, path.clone()));
        plan.readiness.timeout = VERIFY_TIMEOUT;
        let note = |note| self.note(format!("probe.path {path} has yet to pass: {note}"));
        let target = ProbeTarget { endpoint: &self.endpoint, service: &self.service, note: &note };
        let is_old = async {
            tokio::time::sleep(BEFORE_READING_AGE).await;
            let _permit = self.shared.routine_calls.acquire().await;
            let ready_for = self.source.ready_for(id).await;
            ready_for.is_some_and(|age| age >= LONG_READY + (clock::now() - first_seen))
        };
        tokio::select! {
            biased;
            () = self.shared.prober.until_serving(&plan, &target) => {}
            true = is_old => {}
        }
        self.pass(&plan);
    }

    /// Waits until the endpoint may be probed. `None` if it never may.
    async fn inspect(&self) -> Option<Box<ProbePlan>> {
        for tries in 1..=u32::MAX {
            let held = self.service.next_waiter();
            let is_routine = self.service.waiting() == 0;
            let permit = tokio::select! {
                biased;
                permit = self.shared.routine_calls.acquire(), if is_routine => Some(permit),
                () = held, if is_routine => None,
                else => None,
            };
            let inspection = self.source.inspect(&self.candidate).await;
            drop(permit);
            let fault = inspection.as_ref().err().and_then(|error| error.fault().cloned());
            (self.send)(ProbeEvent::Inspected(fault));
            match inspection {
                Ok(Inspection::Probe(plan)) => return Some(plan),
                Ok(Inspection::Never(why)) => {
                    self.note(format!("it is not probed: {why}"));
                    break;
                }
                Ok(Inspection::Later(why)) => self.note(format!("it is not probed yet: {why}")),
                Err(error) => self.note(format!("its pod cannot be read: {error}")),
            }
            tokio::time::sleep(INSPECT_WHILE_WAITED_FOR.jittered(tries)).await;
            let held = self.service.next_waiter();
            if self.service.waiting() == 0 {
                let _ = tokio::time::timeout(INSPECT_OTHERWISE.jittered(tries), held).await;
            }
        }
        None
    }

    fn pass(&self, &ProbePlan { confirm_within, .. }: &ProbePlan) {
        (self.send)(ProbeEvent::Note(None));
        (self.send)(ProbeEvent::Verdict(Verdict::Passed { confirm_within }));
    }

    fn note(&self, note: String) {
        (self.send)(ProbeEvent::Note(Some(note)));
    }
}

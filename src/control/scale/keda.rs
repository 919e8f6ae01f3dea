//! The scaler's part when KEDA writes the count: it holds requests while KEDA may write zero,
//! checks that a wake in KEDA's place is allowed, and notices when KEDA does not ask.

use std::time::Duration;

use super::Driver;
use crate::clock;
use crate::control::{CallError, ScaledObject};
use crate::model::{Fault, Moment, Readable, Reason};

/// How long KEDA may take from an answer of "inactive" to its write of zero.
const HOLD: Duration = Duration::from_secs(2);
/// How often the count is read meanwhile, if requests wait.
const HOLD_RECHECK: Duration = Duration::from_millis(100);
/// How often the ScaledObject is looked at: rarely, but soon again until all is well.
const AUDIT: Duration = Duration::from_secs(30);
const REAUDIT: Duration = Duration::from_secs(5);
/// The time that a new ScaledObject, or a poll that is due, gets to show.
const GRACE: Duration = Duration::from_secs(10);
/// Stands for the polling interval of a ScaledObject that was not found.
const UNKNOWN_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Keda {
    /// Dispatch is suspended until a reading from after this time, or one of zero.
    hold_until: Option<Moment>,
    read_at: Moment,
    /// Since when KEDA's questions have come to this replica.
    listening_since: Option<Moment>,
    pub audit_at: Moment,
    pub fault: Option<Fault>,
}

impl Keda {
    /// When the count has to be read next for the sake of a hold.
    pub fn read_due(&self, requests_wait: bool) -> Moment {
        let next = self.read_at + HOLD_RECHECK;
        let due = |until: Moment| if requests_wait { next } else { until.max(next) };
        self.hold_until.map_or(Moment::NEVER, due)
    }

    /// For when this replica does not lead, or the count is no longer KEDA's.
    pub fn stop_auditing(&mut self) {
        (self.listening_since, self.audit_at, self.fault) = (None, Moment::START, None);
    }
}

impl Driver<'_> {
    /// Answers the questions that may make KEDA write zero, by the same agreement as a sleep.
    pub(super) async fn answer_keda(&mut self) {
        let controller = self.controller;
        self.read().await;
        let questions = std::mem::take(&mut controller.state.lock().keda.open);
        // A question that is dropped gets an error, on which KEDA lowers no count.
        let Some(policy) = self.policy().filter(|_| self.scaler.is_trusted()) else { return };
        controller.suspend();
        let is_agreed = self.leadership.suspend_peers().await;
        controller.refresh_company();
        let now = clock::now();
        self.report(&policy, &self.input(), now);
        if let Some(mut demand) = controller.demand() {
            demand.is_needed |= !is_agreed;
            for (latch, asker) in questions {
                if asker.send(demand).is_ok() && !demand.is_active(latch) {
                    self.keda.hold_until = Some(now + HOLD);
                }
            }
        }
        if self.keda.hold_until.is_none() {
            self.resume(false);
        }
    }

    /// Ends a hold, if the read that was sent at `asked` settles it.
    pub(super) fn review_hold(&mut self, asked: Moment) {
        self.keda.read_at = clock::now();
        let has_slept = self.scaler.replicas() == Some(0);
        if self.keda.hold_until.take_if(|until| has_slept || *until <= asked).is_some() {
            self.resume(has_slept);
        }
    }

    /// Whether wakegate may write the first pod, which KEDA has not.
    pub(super) async fn may_wake_for_keda(&mut self) -> bool {
        let found = self.scaled_object().await;
        if let Err(error) = &found {
            let (service, target) = (&self.controller.service.id, &self.target);
            tracing::warn!(%service, "cannot wake {target} in KEDA's place: {error}");
        }
        found.is_ok_and(|found| found.is_none_or(|object| !object.is_paused))
    }

    /// Finds out whether KEDA asks about the service, and if not, why.
    pub(super) async fn audit_keda(&mut self) {
        if self.scaler.replicas() > Some(1) {
            // KEDA may remove pods at any time, so a new veto must not wait for a sleep to be seen.
            self.read().await;
        }
        let (found, now) = (self.scaled_object().await, clock::now());
        let since = *self.keda.listening_since.get_or_insert(now);
        let asked = self.controller.state.lock().keda.last_asked;
        let asked = asked.filter(|asked| since.before(GRACE) < *asked);
        if found.as_ref().err().is_none_or(|error| error.fault().is_some()) {
            let cause = self.why_not_asking(found, asked.is_some(), now - asked.unwrap_or(since));
            let name = &self.controller.service.id.name;
            self.keda.fault = cause.map(|cause| {
                Reason::KedaNotAsking.because(format!("KEDA is not asking about {name}: {cause}"))
            });
        }
        let is_well = self.keda.fault.is_none() && asked.is_some();
        self.keda.audit_at = now + if is_well { AUDIT } else { REAUDIT };
    }

    fn why_not_asking(
        &self,
        found: Result<Option<ScaledObject>, CallError>,
        has_asked: bool,
        silence: Duration,
    ) -> Option<String> {
        let limit = |interval: Duration| interval.saturating_mul(2).saturating_add(GRACE);
        match found {
            Ok(Some(ScaledObject { is_paused: true, .. })) => None,
            Ok(Some(ScaledObject { defect: Some(defect), .. })) => Some(defect),
            Ok(Some(ScaledObject { name, polling_interval, .. })) => {
                let limit = limit(polling_interval);
                (limit <= silence).then(|| format!(
                    "no question has come from ScaledObject {name} for {}; check its scalerAddress and the log of KEDA's operator, and restart that if its connection is stuck",
                    Readable(limit)
                ))
            }
            _ if silence < if has_asked { limit(UNKNOWN_INTERVAL) } else { GRACE } => None,
            Ok(None) => Some(format!(
                "no ScaledObject targets {}; create one with an external-push trigger for it",
                self.target
            )),
            Err(error) => {
                Some(format!("check its ScaledObject, and the chart's keda.enabled ({error})"))
            }
        }
    }

    async fn scaled_object(&self) -> Result<Option<ScaledObject>, CallError> {
        let found = self.workload.scaled_object(&self.target).await;
        self.controller.state.lock().scaler_status.keda_note = match &found {
            Ok(Some(ScaledObject { name, is_paused: true, .. })) => Some(format!(
                "ScaledObject {name} is paused, so neither KEDA nor wakegate wakes it."
            )),
            Ok(_) => None,
            Err(error) => Some(format!(
                "wakegate cannot wake it in KEDA's place, since it cannot list ScaledObjects: {error}"
            )),
        };
        found
    }
}

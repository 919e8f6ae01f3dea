//! The actions on one workload: read its count, wake it, resize it and put it to sleep.

use std::num::NonZeroU32;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use tracing::instrument;

use super::commands::CommandState;
use super::phases;
use crate::clock;
use crate::control::controller::ServiceController;
use crate::control::group::GroupView;
use crate::control::platform::{CallError, EventReason, Health, Leadership, Scale, WorkloadScaler};
use crate::model::{
    Fault, HumanDuration, Moment, Phase, Raise, ScalePolicy, ScaledBy, ServiceSpec, WorkloadRef,
};
use crate::scaling::{Scaler, ScalerInput};

/// How long dispatch stays suspended while a write of zero is under way.
const PROMPT_WRITE: Duration = Duration::from_secs(1);
/// How often to look for another autoscaler: rarely, but soon again while there is one.
const CONFLICT_CHECK: Duration = Duration::from_secs(60);
const CONFLICT_RECHECK: Duration = Duration::from_secs(5);

/// A service's workload, with the scaler that decides about it.
pub struct Workload<'a> {
    pub controller: &'a ServiceController,
    pub api: &'a dyn WorkloadScaler,
    pub target: WorkloadRef,
    pub scaler: Scaler,
    pub commands: CommandState,
    /// Set while another autoscaler scales it too.
    pub conflict: Option<Fault>,
    pub check_conflict_at: Moment,
    leadership: &'a dyn Leadership,
    scale: Scale,
    /// The latest sleep that the scaler has been told of.
    known_sleep: Option<Moment>,
    read_fault: Option<Fault>,
    write_fault: Option<Fault>,
}

impl<'a> Workload<'a> {
    pub fn new(
        controller: &'a ServiceController,
        api: &'a dyn WorkloadScaler,
        leadership: &'a dyn Leadership,
        target: WorkloadRef,
    ) -> Self {
        Self {
            controller,
            api,
            target,
            scaler: Scaler::new(api.recorded_restore(), clock::now()),
            commands: CommandState::default(),
            conflict: None,
            check_conflict_at: Moment::START,
            leadership,
            scale: Scale::default(),
            known_sleep: None,
            read_fault: None,
            write_fault: None,
        }
    }

    /// The workload's scale policy. `None` once the service no longer names this workload.
    pub fn policy(&self) -> Option<ScalePolicy> {
        let own = |spec: &ServiceSpec| spec.scale.clone().filter(|_| spec.membership.is_none());
        self.controller.with_spec(own).filter(|it| it.target == self.target)
    }

    pub fn input(&self) -> ScalerInput {
        let mut input = ScalerInput {
            authority: self.authority(),
            raise: self.api.recorded_raise(),
            may_scale_up: self.leadership.may_scale_up(),
            forbids_scale_down: self.scale.scale_down_veto.is_some(),
            ..self.controller.scaler_input()
        };
        self.commands.add_to(&mut input);
        input
    }

    /// Since when this replica may remove pods. For a group, it needs that authority over every
    /// entry.
    fn authority(&self) -> Option<Moment> {
        let own = self.leadership.authority()?;
        let Some(members) = self.controller.with_spec(|it| it.group.clone()) else {
            return Some(own);
        };
        let joined = self.controller.entries();
        members.entries.iter().try_fold(own, |since, name| {
            let entry = joined.iter().find(|it| it.service.id.name == *name)?;
            Some(since.max(entry.leadership()?.authority()?))
        })
    }

    /// Tells the scaler of a sleep that another replica carried out.
    pub fn learn_of_sleep(&mut self, now: Moment) {
        let slept_at = self.controller.slept_at();
        if let Some(slept_at) = slept_at.filter(|it| Some(*it) > self.known_sleep) {
            self.known_sleep = Some(slept_at);
            self.scaler.wrote(0, slept_at, now);
        }
        if self.controller.service.is_shared() && self.scaler.replicas() == Some(0) {
            self.scaler.restore = self.api.recorded_restore();
        }
    }

    pub async fn read(&mut self) {
        let asked = clock::now();
        match self.api.read_scale(&self.target).await {
            Ok(scale) => {
                let was_starting =
                    self.scaler.phase() == Some(Phase::Waking) && self.controller.waiting() > 0;
                if was_starting && scale.replicas == 0 {
                    self.controller.with_scaler_status(|status| status.undone_wakes += 1);
                }
                self.scaler.read(scale.replicas, asked, clock::now());
                // A write that met the same veto says nothing more, and is not tried again.
                self.write_fault.take_if(|fault| Some(&*fault) == scale.scale_down_veto.as_ref());
                (self.scale, self.read_fault) = (scale, None);
            }
            Err(error) => self.read_fault = self.failed("read", &error).or(self.read_fault.take()),
        }
    }

    #[instrument(level = "debug", skip_all, fields(service = %self.controller.service.id))]
    pub async fn wake(&mut self, replicas: NonZeroU32, decided: Moment, why: &str) {
        let written = self.api.write_scale(&self.target, &self.scale, replicas.get()).await;
        if self.wrote(written, replicas.get(), decided) {
            let (target, waiting) = (&self.target, self.controller.waiting());
            let count =
                if self.controller.is_group() { String::new() } else { format!(" to {replicas}") };
            let message = format!("waking {target}{count}, with {waiting} waiting{why}");
            self.controller.record(EventReason::Waking, message);
        }
    }

    /// Changes a count above zero, unless another autoscaler does that too.
    pub async fn resize(&mut self, replicas: NonZeroU32) {
        let (former, replicas) = (self.scale.replicas, replicas.get());
        if !self.check_conflict().await {
            return;
        }
        if replicas < former {
            let idlest = self.controller.idlest_pods((former - replicas) as usize);
            self.api.prefer_to_remove(&idlest).await;
        }
        if self.leadership.authority().is_some()
            || (replicas > former && self.leadership.may_scale_up())
        {
            let written = self.api.write_scale(&self.target, &self.scale, replicas).await;
            if self.wrote(written, replicas, clock::now()) {
                let message = format!("scaling {} from {former} to {replicas}", self.target);
                self.controller.record(EventReason::Scaled, message);
            }
        }
    }

    pub async fn record_raise(&mut self, raise: Option<Raise>) {
        if let Err(error) = self.api.record_raise(raise).await {
            self.wrote(Err(error), 0, clock::now());
        }
    }

    /// Looks for another autoscaler. Returns whether there is known to be none.
    pub async fn check_conflict(&mut self) -> bool {
        let checked = self.api.check_sole_autoscaler(&self.target).await;
        let pause = if checked.is_ok() { CONFLICT_CHECK } else { CONFLICT_RECHECK };
        self.check_conflict_at = clock::now() + pause;
        match &checked {
            Ok(()) => self.conflict = None,
            Err(CallError::Fault(fault)) => self.conflict = Some(fault.clone()),
            Err(_) => self.scaler.failed(clock::now()),
        }
        checked.is_ok()
    }

    /// Writes zero. Dispatch stops in every replica first, so a request that races the sleep
    /// waits and wakes the workload again.
    #[instrument(level = "debug", skip_all, fields(service = %self.controller.service.id))]
    pub async fn sleep(&mut self, policy: ScalePolicy, replicas: NonZeroU32) {
        if let Err(error) = self.api.record_restore(replicas).await {
            self.wrote(Err(error), 0, clock::now());
            return;
        }
        let decided = clock::now();
        if !self.suspend().await {
            self.scaler.failed(clock::now());
            return self.resume(false);
        }
        // Only now is it certain: a request that this input misses will find no pod.
        let input = self.input();
        if !self.scaler.is_due_to_sleep(&policy, &input, clock::now()) {
            return self.resume(false);
        }

        let (target, scale) = (self.target.clone(), self.scale.clone());
        let mut write = pin!(self.api.write_scale(&target, &scale, 0));
        let written = match tokio::time::timeout(PROMPT_WRITE, &mut write).await {
            Ok(written) => written,
            Err(_) => {
                self.resume(false);
                write.await
            }
        };
        let (reason, why) = match self.scaler.phase() {
            _ if input.paused_since.is_some() => (EventReason::Sleeping, "is paused".into()),
            _ if input.sleep_ordered.is_some() => (EventReason::Sleeping, "was asked to".into()),
            Some(Phase::Waking) => (
                EventReason::StartTimedOut,
                format!("did not start within {}", policy.start_timeout),
            ),
            _ => (EventReason::Sleeping, format!("was idle for {}", policy.idle_after)),
        };
        let is_asleep = self.wrote(written, 0, decided);
        self.resume(is_asleep);
        if is_asleep {
            self.controller.record(reason, format!("{target} is sleeping: it {why}"));
        }
    }

    /// Has every replica stop dispatching, and gets the latest usage. Returns whether all agreed.
    pub async fn suspend(&self) -> bool {
        let entries = self.controller.entries();
        let all = || entries.iter().map(|it| &**it).chain([self.controller]);
        all().for_each(ServiceController::suspend);
        let answers = all().filter_map(ServiceController::leadership).map(|it| it.suspend_peers());
        let is_agreed = !join_all(Vec::from_iter(answers)).await.contains(&false);
        all().for_each(ServiceController::refresh_companions);
        is_agreed
    }

    /// Has every replica dispatch again.
    pub fn resume(&mut self, has_slept: bool) {
        for controller in self.controller.entries().iter().map(|it| &**it).chain([self.controller])
        {
            controller.resume(has_slept);
            controller.leadership().inspect(|it| it.resume_peers(has_slept));
        }
        self.known_sleep = self.controller.slept_at();
    }

    /// Passes the scaler's state to the controller. `other` is the fault that matters least.
    pub fn report(&self, policy: &ScalePolicy, input: &ScalerInput, other: &Option<Fault>) {
        let (Self { scaler, scale, read_fault, write_fault, .. }, now) = (self, clock::now());
        let faults = [read_fault, &scale.scale_down_veto, write_fault, &self.conflict, other];
        let phase = scaler.phase();
        let sleep_at = scaler.sleep_at(policy, input, now);
        let is_sleep_due = sleep_at <= now && scaler.replicas() > Some(0);
        let (former_phase, was_sleep_due) =
            self.controller.with_scaler_status(|it| (it.health.phase, it.is_sleep_due));
        if former_phase != phase
            && let Some(took) =
                phases::time(self.controller, former_phase, phase, scaler.awake_since())
        {
            self.controller.with_scaler_status(|status| status.undone_wakes = 0);
            if input.authority.is_some() {
                let message = format!("awake after {}", HumanDuration(took));
                self.controller.record(EventReason::Awake, message);
            }
        }
        if (former_phase, was_sleep_due) != (phase, is_sleep_due) {
            // The path follows both.
            self.controller.notify_scaler();
        }
        self.controller.with_scaler_status(|status| {
            status.health = Health {
                phase,
                is_at_zero: phase == Some(Phase::Asleep),
                fault: faults.into_iter().flatten().next().cloned(),
                workload_uid: scale.uid.clone(),
                observed: self.commands.observed.clone(),
                path: None,
            };
            (status.sleep_at, status.is_sleep_due) = (sleep_at, is_sleep_due);
            status.floor = scaler.replicas().filter(|_| input.forbids_scale_down).unwrap_or(0);
            status.has_authority = input.authority.is_some();
            let is_in_charge = status.has_authority && scaler.replicas() > Some(0);
            status.idle_clock = is_in_charge.then(|| scaler.idle_clock(policy, input));
            if let ScaledBy::Keda { target } = policy.by {
                status.is_needed = scaler.is_needed(policy, input, now);
                status.was_ordered_to_sleep = scaler.was_ordered_to_sleep;
                status.recent_pods = scaler.recent_pods(target, now);
            }
        });
        if let Some(group) = &self.controller.group {
            let spec = self.controller.with_spec(Clone::clone);
            let awake_since = scaler.awake_since();
            group.publish(GroupView { spec, phase, awake_since, sleep_at, is_sleep_due });
        }
    }

    /// Takes the outcome of a write. Returns whether the write is known to have gone through.
    fn wrote(&mut self, result: Result<(), CallError>, replicas: u32, decided: Moment) -> bool {
        self.write_fault = match &result {
            Ok(()) => {
                self.scaler.wrote(replicas, decided, clock::now());
                None
            }
            Err(error) => self.failed("scale", error).or(self.write_fault.take()),
        };
        result.is_ok()
    }

    /// Tells the scaler of a failed call, and logs it unless it is routine or a known fault.
    fn failed(&mut self, verb: &str, error: &CallError) -> Option<Fault> {
        self.scaler.failed(clock::now());
        let (controller, message) =
            (self.controller, format!("cannot {verb} {}: {error}", self.target));
        match error {
            CallError::Fault(fault) => {
                if controller.with_scaler_status(|it| it.health.fault.as_ref() != Some(fault)) {
                    controller.record(EventReason::ScaleFailed, message);
                }
            }
            CallError::Conflict | CallError::NamespaceTerminating => {}
            CallError::Unavailable(_) => {
                tracing::warn!(service = %controller.service.id, "{message}")
            }
        }
        error.fault().cloned()
    }
}

//! Carries out the scaler's decisions for one service.

mod keda;
mod resize;
mod sleep;
mod status;

use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

pub use status::ScalerStatus;

use self::keda::Keda;
use super::orders::OrderBook;
use super::{CallError, EventReason, Leadership, Scale, ServiceController, WorkloadScaler};
use crate::clock;
use crate::model::{Fault, Moment, Phase, ScalePolicy, ScaledBy, WorkloadRef};
use crate::scaling::{Scaler, ScalerInput, Step, Urgency};

/// How long the pods of a workload at zero get to show as terminating. If a wake came so soon that
/// their controller never saw the zero, they serve again after this.
const SETTLE: Duration = Duration::from_secs(3);

pub async fn run(controller: &Arc<ServiceController>) {
    let Some((workload, leadership)) = &controller.platform.scaling else { return };
    loop {
        let mut driver = Driver {
            controller,
            workload: &**workload,
            leadership: &**leadership,
            target: until_scaled(controller).await,
            scaler: Scaler::new(workload.recorded_restore(), clock::now()),
            scale: Scale::default(),
            known_sleep: None,
            orders: OrderBook::default(),
            rival: None,
            check_rivals_at: Moment::START,
            keda: Keda::default(),
            read_fault: None,
            write_fault: None,
        };
        while driver.step().await.is_some() {}
        driver.reprieve();
        controller.service.counters.sleeps.set(false, clock::now());
        controller.update(|state, _| (state.scaling, state.scaler_status) = Default::default());
    }
}

async fn until_scaled(controller: &ServiceController) -> WorkloadRef {
    loop {
        let changed = controller.changed.notified();
        if let Some(policy) = &controller.state.lock().spec.scale {
            return policy.target.clone();
        }
        changed.await;
    }
}

/// Lives for as long as the service names the same workload.
struct Driver<'a> {
    controller: &'a Arc<ServiceController>,
    workload: &'a dyn WorkloadScaler,
    leadership: &'a dyn Leadership,
    target: WorkloadRef,
    scaler: Scaler,
    scale: Scale,
    /// The latest sleep that the scaler has been told of.
    known_sleep: Option<Moment>,
    orders: OrderBook,
    rival: Option<Fault>,
    check_rivals_at: Moment,
    keda: Keda,
    read_fault: Option<Fault>,
    write_fault: Option<Fault>,
}

/// What the leader looks at now and then, besides the count.
#[derive(Clone, Copy, PartialEq)]
enum Audit {
    /// Whether another autoscaler has the workload too.
    Rivals,
    /// Whether KEDA asks about the service.
    Keda,
}

impl Driver<'_> {
    fn policy(&self) -> Option<ScalePolicy> {
        self.controller
            .state
            .lock()
            .spec
            .scale
            .clone()
            .filter(|policy| policy.target == self.target)
    }

    fn input(&self) -> ScalerInput {
        let (authority, may_add) = (self.leadership.authority(), self.leadership.may_add());
        let (state, service) = (self.controller.state.lock(), &self.controller.service);
        let elsewhere = state.elsewhere.usage;
        let mut input = ScalerInput {
            active: service.active().saturating_add(elsewhere.active),
            waiting: service.waiting().saturating_add(elsewhere.waiting),
            last_used: service.last_used().max(elsewhere.last_used),
            last_held: service.last_held(),
            last_rollout: state.tracker.last_rollout(),
            last_change: state.last_change,
            serving: state.is_serving,
            paused_since: state.paused_since,
            stale: state.tracker.is_stale(),
            authority,
            may_add,
            sleep_ordered: None,
            is_forcing: state.spec.orders.is_forcing,
            forbids_scale_down: self.scale.scale_down_veto.is_some(),
            company: state.company,
        };
        self.orders.press(&mut input);
        input
    }

    /// `None` once the service no longer names the workload.
    ///
    /// Every service spends its life waiting in here, so it holds as little as it can meanwhile.
    async fn step(&mut self) -> Option<()> {
        let controller = self.controller;
        let (changed, demand) =
            (pin!(controller.changed.notified()), pin!(controller.service.next_waiter()));
        let news = async {
            tokio::select! {
                biased;
                () = changed => {}
                () = demand => {}
            }
        };
        let now = clock::now();
        let slept_at = self.learn_of_sleep(now);
        let (step, audit) = self.decide(now)?;
        if !controller.state.lock().keda.open.is_empty() && step != Step::Call {
            Box::pin(self.answer_keda()).await;
            return Some(());
        }
        match step {
            Step::Read(Urgency::RequestsWait) => self.read().await,
            Step::Read(Urgency::Routine) => tokio::select! {
                biased;
                _turn = controller.common.routine_calls.acquire() => self.read().await,
                () = news => {}
            },
            Step::Wake(replicas) => Box::pin(self.wake(replicas, now)).await,
            Step::Call => controller.call(),
            // Boxed, so that a service that only waits stays small.
            Step::Resize(replicas) => Box::pin(self.resize(replicas)).await,
            Step::Sleep(replicas) => Box::pin(self.sleep(self.policy()?, replicas)).await,
            Step::Wait(until) => {
                let is_awake = self.scaler.replicas().is_some_and(|replicas| replicas > 0);
                let reprieve_at =
                    slept_at.filter(|_| is_awake).map_or(Moment::NEVER, |it| it + SETTLE);
                let audit_is_due = async {
                    clock::sleep_until(match audit {
                        Some(Audit::Rivals) => self.check_rivals_at,
                        Some(Audit::Keda) => self.keda.audit_at,
                        None => Moment::NEVER,
                    })
                    .await;
                    controller.common.routine_calls.acquire().await
                };
                tokio::select! {
                    biased;
                    () = news => {}
                    () = clock::sleep_until(until.min(reprieve_at)) => {
                        if reprieve_at <= until {
                            self.reprieve();
                        }
                    }
                    _turn = audit_is_due, if audit.is_some() => match audit {
                        Some(Audit::Keda) => Box::pin(self.audit_keda()).await,
                        _ => _ = self.has_no_rival().await,
                    },
                }
            }
        }
        Some(())
    }

    fn decide(&mut self, now: Moment) -> Option<(Step, Option<Audit>)> {
        let (controller, mut policy) = (self.controller, self.policy()?);
        self.orders.follow(&controller.state.lock().spec.orders, &self.scaler, now);
        let seen = self.input();
        let audit = match policy.by {
            _ if !seen.may_add => None,
            ScaledBy::Wakegate => policy.autoscale.map(|_| Audit::Rivals),
            ScaledBy::Keda { .. } => Some(Audit::Keda),
        };
        if audit != Some(Audit::Keda) {
            self.keda.stop_auditing();
        }
        self.rival.take_if(|_| policy.autoscale.is_none());
        policy.autoscale.take_if(|_| self.rival.is_some());
        let read_due = self.keda.read_due(seen.waiting > 0);
        let step = match self.scaler.next(&policy, &seen, now) {
            Step::Wait(_) | Step::Read(_) if read_due <= now => Step::Read(Urgency::RequestsWait),
            Step::Wait(until) => Step::Wait(until.min(read_due)),
            step => step,
        };
        self.report(&policy, &seen, now);
        Some((step, audit))
    }

    /// Tells the scaler what another replica did. Returns when pods were condemned, if they are.
    fn learn_of_sleep(&mut self, now: Moment) -> Option<Moment> {
        let slept_at = self.controller.state.lock().slept_at;
        if let Some(slept_at) = slept_at.filter(|it| Some(*it) != self.known_sleep) {
            self.known_sleep = Some(slept_at);
            self.scaler.wrote(0, slept_at, now);
        }
        if self.controller.service.is_shared() && self.scaler.replicas() == Some(0) {
            self.scaler.set_restore(self.workload.recorded_restore());
        }
        slept_at
    }

    async fn read(&mut self) {
        let asked = clock::now();
        match self.workload.read_scale(&self.target).await {
            Ok(scale) => {
                let was_starting = self.scaler.phase() == Some(Phase::Waking)
                    && self.controller.service.waiting() > 0;
                self.controller.state.lock().scaler_status.undone_wakes +=
                    u32::from(was_starting && scale.replicas == 0);
                self.scaler.read(scale.replicas, asked, clock::now());
                // A write that met the same veto says nothing more, and is not tried again.
                self.write_fault.take_if(|fault| Some(&*fault) == scale.scale_down_veto.as_ref());
                (self.scale, self.read_fault) = (scale, None);
            }
            Err(error) => {
                let known = self.read_fault.take();
                self.read_fault = self.failed("read", &error).or(known);
            }
        }
        self.review_hold(asked);
    }

    async fn wake(&mut self, replicas: NonZeroU32, decided: Moment) {
        let is_kedas = self.controller.is_scaled_by_keda();
        if is_kedas && !self.may_wake_for_keda().await {
            return self.scaler.keep_calling();
        }
        let written = self.workload.write_scale(&self.target, &self.scale, replicas.get()).await;
        if self.wrote(written, replicas.get(), decided) {
            let (target, waiting) = (&self.target, self.controller.service.waiting());
            let why = if is_kedas { ", since KEDA has not" } else { "" };
            self.controller.record(
                EventReason::Waking,
                format!("waking {target} to {replicas}, with {waiting} waiting{why}"),
            );
        }
    }

    fn reprieve(&mut self) {
        self.controller.update(|state, _| {
            state.slept_at = None;
            state.members.values_mut().for_each(|member| member.is_condemned = false);
        });
    }

    /// Returns whether the write is known to have gone through.
    fn wrote(&mut self, result: Result<(), CallError>, replicas: u32, decided: Moment) -> bool {
        match &result {
            Ok(()) => {
                self.scaler.wrote(replicas, decided, clock::now());
                self.write_fault = None;
            }
            Err(error) => {
                self.write_fault = self.failed("scale", error).or(self.write_fault.take())
            }
        }
        result.is_ok()
    }

    fn failed(&mut self, verb: &str, error: &CallError) -> Option<Fault> {
        self.scaler.failed(clock::now());
        let is_news = match error {
            CallError::Fault(fault) => {
                self.controller.state.lock().scaling.fault.as_ref() != Some(fault)
            }
            CallError::Conflict => false,
            CallError::Unavailable(_) => true,
        };
        if is_news {
            let message = format!("cannot {verb} {}: {error}", self.target);
            match error.fault() {
                Some(_) => self.controller.record(EventReason::ScaleFailed, message),
                None => tracing::warn!(service = %self.controller.service.id, "{message}"),
            }
        }
        error.fault().cloned()
    }
}

//! The service controller: owns one service's state, and publishes the pods that may take requests.
//!
//! Each change is applied in the call that brings it and never merged with the next, so not even
//! the shortest period of readiness is missed.

mod fleet;
mod keda;
mod links;
mod loops;
mod reports;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::companions::Graph;
use super::demand::KedaQuestions;
use super::endpoints::Endpoints;
use super::group::{self, Group, GroupView};
use super::path_state::PathState;
use super::platform::{Candidate, Health, Platform};
use super::probing::{ProbeEvent, ProbeTask};
use super::shared::Shared;
use super::status::ScalerStatus;
use super::usage::{PeerUsage, RateMeter, Usage};
use crate::clock;
use crate::model::{
    EndpointId, EndpointReport, Fault, Location, Moment, Phase, ProbeMode, ServiceSpec,
};
use crate::pool::{Admission, Endpoint, Route, Service};
use crate::scaling::CompanionUsage;
use crate::tasks::OwnedTask;
use crate::tracker::{AddressTaken, Round, Tracked};

pub struct ServiceController {
    pub service: Arc<Service>,
    this: Weak<Self>,
    pub(super) platform: Platform,
    pub(super) shared: Arc<Shared>,
    pub(super) keda_questions: KedaQuestions,
    /// Set if it is the controller of a group.
    pub(super) group: Option<Box<Group<Self>>>,
    state: Mutex<State>,
    changed: Notify,
    /// What the other replicas were last told. It is outside `state`, as it is read on every tick.
    shared_usage: Mutex<Usage>,
    /// Set if the spec has a rate target. It is read as often.
    rate: Mutex<Option<RateMeter>>,
}

struct State {
    spec: ServiceSpec,
    endpoints: Endpoints,
    peers: PeerUsage,
    /// Set if `wakeWith` links it with another service.
    companion_graph: Option<Arc<Graph<ServiceController>>>,
    companions: CompanionUsage,
    /// What its group last decided, if it has one.
    group: Option<Arc<GroupView>>,
    /// The service's count of arrivals when it last knew its group's phase.
    arrivals_in_group: u64,
    scaler: ScalerStatus,
    path: PathState,
    paused_since: Option<Moment>,
    inspection_fault: Option<Fault>,
    is_closed: bool,
    /// As it was last reported to the platform.
    health: Health,
}

/// For the platform: the spec and the endpoints.
impl ServiceController {
    pub(super) fn new(
        service: Arc<Service>,
        spec: ServiceSpec,
        platform: Platform,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let mut endpoints = Endpoints::default();
        endpoints.tracker.require_probe(spec.probed_port());
        let group = spec.group.is_some().then(|| Group::new().into());
        let state = Mutex::new(State {
            spec,
            endpoints,
            peers: PeerUsage::default(),
            companion_graph: None,
            companions: CompanionUsage::default(),
            group: None,
            arrivals_in_group: 0,
            scaler: ScalerStatus::default(),
            path: PathState::default(),
            paused_since: None,
            inspection_fault: None,
            is_closed: false,
            health: Health::default(),
        });
        let (keda_questions, changed, shared_usage, rate) = Default::default();
        Arc::new_cyclic(|this| {
            let this = this.clone();
            Self {
                service,
                this,
                platform,
                shared,
                keda_questions,
                group,
                state,
                changed,
                shared_usage,
                rate,
            }
        })
    }

    /// Replaces the spec. An unchanged one publishes nothing.
    pub fn configure(&self, mut spec: ServiceSpec) {
        group::inherit(&mut spec, self.state.lock().group.as_deref());
        if self.state.lock().spec == spec {
            return;
        }
        self.update(|state, _| {
            let probing = |it: &ServiceSpec| (it.probe.clone(), it.port.clone(), it.probe_scheme());
            if probing(&state.spec) != probing(&spec) {
                state.endpoints.tracker.renew_rounds();
                state.inspection_fault = None;
            }
            state.endpoints.tracker.require_probe(spec.probed_port());
            state.spec = spec;
        });
    }

    /// Replaces the endpoints with all that the platform lists for the service now.
    pub fn observe<'a>(&self, reports: impl IntoIterator<Item = &'a EndpointReport>) {
        self.update(|state, now| state.endpoints.tracker.observe(reports, now));
    }

    /// Announces a starting pod that the platform may not list yet.
    pub fn announce(&self, id: &EndpointId, location: Location) -> Result<(), AddressTaken> {
        self.update(|state, now| state.endpoints.tracker.announce(id, location, now))
    }

    /// Withdraws such an announcement.
    pub fn withdraw(&self, id: &EndpointId) {
        self.update(|state, now| state.endpoints.tracker.withdraw(id, now));
    }

    /// Whether the pod is known only from an announcement.
    pub fn is_unconfirmed(&self, id: &EndpointId) -> bool {
        self.state.lock().endpoints.tracker.is_unconfirmed(id)
    }

    /// A route to the port that the spec names.
    pub fn route(&self) -> Arc<Route> {
        Arc::new(Route::new(self.service.clone(), self.state.lock().spec.port.clone()))
    }

    /// Says whether the endpoints that were last observed may be out of date.
    pub fn set_stale(&self, is_stale: bool) {
        self.update(|state, now| match is_stale {
            true => state.endpoints.tracker.mark_stale(now),
            false => state.endpoints.tracker.mark_fresh(now),
        });
    }

    /// Publishes its pods again, after a change outside its own state.
    pub(super) fn republish(&self) {
        self.update(|_, _| ());
    }

    pub(super) fn close(&self) {
        self.update(|state, _| state.is_closed = true);
    }
}

/// The controller's own work.
impl ServiceController {
    /// Runs the service's timers, for as long as it exists.
    pub(super) async fn run(&self) {
        tokio::join!(self.service.clone().run_queues(), self.apply_deadlines());
    }

    /// Changes the state, then publishes one view that follows from it.
    fn update<T>(&self, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        let result = change(state, now);
        let State { spec, endpoints, paused_since, is_closed, .. } = state;
        *paused_since = spec.paused.then(|| paused_since.unwrap_or(now));
        let admission = match (is_closed, spec.paused) {
            (true, _) => Admission::Removed,
            (false, true) => Admission::Paused,
            (false, false) => Admission::Open,
        };
        self.meter_rate(spec, now);
        let zone = self.shared.zone.get().copied();
        let view =
            endpoints.sync(&self.service, spec, admission, zone, now, |id, tracked, endpoint| {
                self.start_probe(spec, id, tracked, endpoint)
            });
        self.service.publish(view);
        self.report_health(state);
        self.changed.notify_waiters();
        result
    }

    fn meter_rate(&self, spec: &ServiceSpec, now: Moment) {
        let target = spec.scale.as_ref().and_then(|it| it.load_target()?.rate);
        let mut meter = self.rate.lock();
        let start = || RateMeter::new(self.service.arrivals(), now);
        *meter = target.map(|_| meter.take().unwrap_or_else(start));
    }

    fn report_health(&self, state: &mut State) {
        let mut health = state.scaler.health.clone();
        health.fault = health.fault.or(state.inspection_fault.clone());
        health.path = state.path.record();
        if state.spec.paused {
            health.phase = Some(Phase::Paused);
        } else if state.spec.scale.is_none() && state.group.is_none() {
            health.phase = Some(Phase::Awake);
        }
        if health != state.health {
            self.platform.status.iter().for_each(|sink| sink.report(&health));
            state.health = health;
        }
    }

    fn start_probe(
        &self,
        spec: &ServiceSpec,
        id: &EndpointId,
        tracked: &Tracked,
        endpoint: &Arc<Endpoint>,
    ) -> Option<OwnedTask> {
        let port = tracked.location.port(&spec.port.name);
        let candidate = Candidate {
            id: id.clone(),
            port: port.filter(|_| spec.probe.mode != ProbeMode::Never)?,
            scheme: spec.probe_scheme(),
            policy: spec.probe.clone(),
            announced_at: tracked.announced_at,
        };
        let (this, id, round) = (self.this.upgrade()?, id.clone(), tracked.round()?);
        let task = ProbeTask {
            candidate,
            service: self.service.clone(),
            source: self.platform.endpoints.clone(),
            shared: self.shared.clone(),
            endpoint: endpoint.clone(),
            send: Box::new(move |event| this.on_probe_event(&id, round, event)),
        };
        Some(task.spawn(tracked.is_unverified().then_some(tracked.first_seen)))
    }

    fn on_probe_event(&self, id: &EndpointId, round: Round, event: ProbeEvent) {
        match event {
            ProbeEvent::Verdict(verdict) => {
                tracing::debug!(service = %self.service.id, "{id}: {verdict:?}");
                self.update(|state, now| state.endpoints.tracker.probed(id, round, verdict, now));
            }
            ProbeEvent::Note(note) => {
                note.iter()
                    .for_each(|it| tracing::debug!(service = %self.service.id, "{id}: {it}"));
                self.state.lock().endpoints.set_note(id, note);
            }
            ProbeEvent::Inspected(fault) => {
                let mut state = self.state.lock();
                state.inspection_fault = fault;
                self.report_health(&mut state);
            }
        }
    }

    /// Updates the state whenever time alone changes it.
    async fn apply_deadlines(&self) {
        let mut last_update = clock::now();
        loop {
            let changed = self.changed.notified();
            let deadline = {
                let Endpoints { tracker, suspended_until, .. } = &self.state.lock().endpoints;
                tracker.next_deadline(last_update).min(suspended_until.unwrap_or(Moment::NEVER))
            };
            tokio::select! {
                biased;
                () = clock::sleep_until(deadline) => {
                    last_update = clock::now();
                    self.update(|state, now| state.endpoints.tracker.advance(now));
                }
                () = changed => {}
            }
        }
    }
}

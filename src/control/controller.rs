//! One service's controller: holds its tracker, and keeps its probes and published pods in step with it.
//!
//! Reports are applied in the call that brings them and never merged, so not even the shortest
//! spell of readiness is missed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::companions::Companions;
use super::demand::KedaQuestions;
use super::scale::ScalerStatus;
use super::{Candidate, Common, Elsewhere, EventReason, Health, Platform, Usage, probing, scale};
use crate::clock;
use crate::model::{
    EndpointId, EndpointReport, EndpointState, Fault, Location, Moment, Phase, ProbeMode,
    ServiceSpec, printable,
};
use crate::pool::{Admission, Endpoint, Route, Service, View};
use crate::scaling::Company;
use crate::tasks::Owned;
use crate::tracker::{AddressTaken, Round, Tracked, Tracker};

pub struct ServiceController {
    pub service: Arc<Service>,
    pub(super) platform: Platform,
    pub(super) common: Arc<Common>,
    pub(super) state: Mutex<State>,
    /// The state has changed.
    pub(super) changed: Notify,
    /// What the other replicas were last told. It is outside `state`, as it is read on every tick.
    pub(super) shared_usage: Mutex<Usage>,
}

pub(super) struct State {
    pub spec: ServiceSpec,
    pub tracker: Tracker,
    pub members: BTreeMap<EndpointId, Member>,
    /// No request is dispatched, because a sleep is being decided.
    pub suspended_until: Option<Moment>,
    /// Set while pods are condemned.
    pub slept_at: Option<Moment>,
    pub elsewhere: Elsewhere,
    /// There if `wakeWith` links it with another service.
    pub companions: Option<Arc<Companions>>,
    pub company: Company,
    pub keda: KedaQuestions,
    pub scaler_status: ScalerStatus,
    pub is_serving: bool,
    /// When a pod last entered or left service.
    pub last_change: Moment,
    pub paused_since: Option<Moment>,
    pub scaling: Health,
    pub inspection_fault: Option<Fault>,
    is_closed: bool,
    reported: Health,
}

pub(super) struct Member {
    pub endpoint: Arc<Endpoint>,
    /// It was there when zero was written, so it is about to end whatever the platform still says.
    pub is_condemned: bool,
    probe: Option<(Round, Owned)>,
    pub note: Option<Box<str>>,
    early_since: Option<Moment>,
}

impl ServiceController {
    pub(super) fn new(
        service: Arc<Service>,
        spec: ServiceSpec,
        platform: Platform,
        common: Arc<Common>,
    ) -> Arc<Self> {
        let mut tracker = Tracker::default();
        tracker.require_probe(spec.probed_port());
        let state = Mutex::new(State {
            spec,
            tracker,
            members: BTreeMap::new(),
            suspended_until: None,
            slept_at: None,
            elsewhere: Elsewhere::default(),
            companions: None,
            company: Company::default(),
            keda: KedaQuestions::default(),
            scaler_status: ScalerStatus::default(),
            is_serving: false,
            last_change: Moment::START,
            paused_since: None,
            scaling: Health::default(),
            inspection_fault: None,
            is_closed: false,
            reported: Health::default(),
        });
        Arc::new(Self {
            service,
            platform,
            common,
            state,
            changed: Notify::new(),
            shared_usage: Mutex::default(),
        })
    }

    pub fn configure(self: &Arc<Self>, spec: ServiceSpec) {
        self.update(|state, _| {
            if (&state.spec.probe, &state.spec.port) != (&spec.probe, &spec.port) {
                state.tracker.renew_rounds();
                state.inspection_fault = None;
            }
            state.tracker.require_probe(spec.probed_port());
            state.spec = spec;
        });
    }

    /// Takes in everything that the platform lists for the service now.
    pub fn observe<'a>(self: &Arc<Self>, reports: impl IntoIterator<Item = &'a EndpointReport>) {
        self.update(|state, now| state.tracker.observe(reports, now));
    }

    /// Takes early word that a pod is starting.
    pub fn expect(
        self: &Arc<Self>,
        id: &EndpointId,
        location: Location,
    ) -> Result<(), AddressTaken> {
        self.update(|state, now| state.tracker.expect(id, location, now))
    }

    /// Takes that word back.
    pub fn withdraw(self: &Arc<Self>, id: &EndpointId) {
        self.update(|state, now| state.tracker.withdraw(id, now));
    }

    /// Whether the pod is known by that word alone.
    pub fn is_unconfirmed(&self, id: &EndpointId) -> bool {
        self.state.lock().tracker.is_unconfirmed(id)
    }

    pub(super) fn set_stale(self: &Arc<Self>, is_stale: bool) {
        self.update(|state, now| match is_stale {
            true => state.tracker.mark_stale(now),
            false => state.tracker.mark_fresh(now),
        });
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.update(|state, _| state.is_closed = true);
    }

    pub fn in_flight(&self, id: &EndpointId) -> u32 {
        self.state.lock().members.get(id).map_or(0, |member| member.endpoint.in_flight())
    }

    pub fn route(&self) -> Arc<Route> {
        Arc::new(Route::new(self.service.clone(), self.state.lock().spec.port.clone()))
    }

    pub(super) async fn run(self: Arc<Self>) {
        tokio::join!(
            self.service.clone().tend(),
            self.keep_time(),
            scale::run(&self),
            self.explain_timeouts()
        );
    }

    async fn explain_timeouts(&self) {
        const SPACING: Duration = Duration::from_secs(10);
        loop {
            self.service.timed_out.notified().await;
            let (is_serving, workload) = {
                let state = self.state.lock();
                (state.is_serving, state.spec.scale.as_ref().map(|it| it.target.clone()))
            };
            let cause = match (is_serving, self.service.has_pods()) {
                (true, true) => Some("its pods are all at their limit".to_owned()),
                (true, false) => Some(
                    "its pods do not accept connections; the app may listen on 127.0.0.1 only, or on another port".to_owned(),
                ),
                (false, _) => self.platform.endpoints.diagnose(workload.as_ref()).await,
            };
            let noted = || {
                self.report()
                    .endpoints
                    .into_iter()
                    .find_map(|it| Some(format!("{}: {}", it.name, it.note?)))
            };
            let cause =
                cause.into_iter().chain(noted()).reduce(|cause, note| format!("{cause}; {note}"));
            let cause = cause.unwrap_or_else(|| "it has no pod".to_owned());
            let cause = printable(&cause);
            self.record(
                EventReason::HoldTimeout,
                format!("hold-timeout: a request waited in vain: {cause}"),
            );
            tokio::time::sleep(SPACING).await;
        }
    }

    pub(super) fn record(&self, what: EventReason, message: String) {
        match what.is_failure() {
            true => tracing::warn!(service = %self.service.id, "{message}"),
            false => tracing::info!(service = %self.service.id, "{message}"),
        }
        self.platform.status.iter().for_each(|sink| sink.record(what, &message));
    }

    pub(super) fn note(&self, id: &EndpointId, note: Option<String>) {
        note.iter().for_each(|note| tracing::debug!(service = %self.service.id, "{id}: {note}"));
        if let Some(member) = self.state.lock().members.get_mut(id) {
            member.note = note.map(Into::into);
        }
    }

    async fn keep_time(self: &Arc<Self>) {
        let mut last_look = clock::now();
        loop {
            let changed = self.changed.notified();
            let deadline = {
                let state = self.state.lock();
                state
                    .tracker
                    .next_deadline(last_look)
                    .min(state.suspended_until.unwrap_or(Moment::NEVER))
            };
            tokio::select! {
                biased;
                () = clock::sleep_until(deadline) => {
                    last_look = clock::now();
                    self.update(|state, now| state.tracker.advance(now));
                }
                () = changed => {}
            }
        }
    }

    /// Changes the state, then brings everything that follows from it into line.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let now = clock::now();
        let result = change(&mut state, now);
        state.paused_since = state.spec.paused.then(|| state.paused_since.unwrap_or(now));
        state.suspended_until.take_if(|until| *until <= now);
        let view = self.follow_tracker(&mut state, now);
        self.service.publish(view);
        let health = state.health();
        if health != state.reported {
            self.platform.status.iter().for_each(|sink| sink.report(&health));
            state.reported = health;
        }
        self.changed.notify_waiters();
        result
    }

    fn follow_tracker(self: &Arc<Self>, state: &mut State, now: Moment) -> View {
        let admission = match (state.is_closed, state.spec.paused) {
            (true, _) => Admission::Removed,
            (false, true) => Admission::Paused,
            (false, false) => Admission::Open,
        };
        let mut view = View::new(state.spec.policy, admission);
        view.no_wake = state.spec.no_wake.clone();
        let mut former = std::mem::take(&mut state.members);
        state.is_serving = false;
        let has_quotas = self.service.is_shared() && state.spec.policy.concurrency.is_some();
        for (id, tracked) in state.tracker.endpoints(now) {
            let mut member = former.remove(id).unwrap_or_else(|| Member {
                endpoint: Endpoint::new(tracked.location.addresses.clone()),
                is_condemned: false,
                probe: None,
                note: (state.spec.probe.mode == ProbeMode::Never)
                    .then(|| "it is not probed: probe.mode is never".into()),
                early_since: None,
            });
            let is_wanted = admission == Admission::Open && !member.is_condemned;
            let in_service = is_wanted && tracked.state().takes_requests();
            if member.endpoint.is_in_service() != in_service {
                state.last_change = now;
            }
            let early_since = member.early_since.take();
            match (tracked.state(), early_since) {
                (EndpointState::Early, since) => member.early_since = since.or(Some(now)),
                (EndpointState::Ready, Some(since)) => {
                    self.service.counters.served_early.add(now - since)
                }
                _ => {}
            }
            member.endpoint.set_in_service(in_service);
            member.endpoint.set_addresses(&tracked.location.addresses);
            member.endpoint.set_cut_at(tracked.cut_at());
            if has_quotas == (member.endpoint.quota_and_in_flight().0 == Endpoint::NO_QUOTA) {
                member.endpoint.set_quota(if has_quotas { 0 } else { Endpoint::NO_QUOTA });
            }
            state.is_serving |= in_service;
            if in_service && state.suspended_until.is_none() {
                view.add(&member.endpoint, &tracked.location.ports);
            }
            let round = tracked.round().filter(|_| is_wanted);
            member.probe = member
                .probe
                .filter(|(running, _)| Some(*running) == round)
                .or_else(|| Some((round?, self.start_probe(&state.spec, id, tracked, round?)?)));
            state.members.insert(id.clone(), member);
        }
        view
    }

    fn start_probe(
        self: &Arc<Self>,
        spec: &ServiceSpec,
        id: &EndpointId,
        tracked: &Tracked,
        round: Round,
    ) -> Option<Owned> {
        let port = tracked.location.port(&spec.port.name)?;
        (spec.probe.mode != ProbeMode::Never).then(|| {
            let (protocol, policy) = (spec.port.protocol, spec.probe.clone());
            let candidate = Candidate {
                id: id.clone(),
                port,
                protocol,
                policy,
                announced_at: tracked.announced_at,
            };
            let (controller, tasks) = (self.clone(), &self.common.tasks);
            match tracked.is_unverified() {
                true => tasks.spawn_owned(
                    "probe",
                    probing::verify(controller, candidate, round, tracked.first_seen),
                ),
                false => tasks.spawn_owned("probe", probing::run(controller, candidate, round)),
            }
        })
    }
}

impl State {
    pub fn health(&self) -> Health {
        let phase = match &self.spec {
            spec if spec.paused => Some(Phase::Paused),
            spec if spec.scale.is_none() => Some(Phase::Awake),
            _ => self.scaling.phase,
        };
        let fault = self.scaling.fault.clone().or(self.inspection_fault.clone());
        Health { phase, fault, ..self.scaling.clone() }
    }
}

//! What the loops in `scale` and `path` read from a controller, and tell it.

use std::sync::Arc;

use tokio::sync::futures::Notified;

use super::{ServiceController, State};
use crate::control::endpoints::Endpoints;
use crate::control::path_state::PathState;
use crate::control::platform::{EventReason, Leadership};
use crate::control::status::ScalerStatus;
use crate::model::{Moment, PathStatus, PodRef, Rate, ServiceSpec};
use crate::path::Decision;
use crate::scaling::ScalerInput;

impl ServiceController {
    /// Resolves at the next change after this call.
    pub(in crate::control) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(in crate::control) fn with_spec<T>(&self, read: impl FnOnce(&ServiceSpec) -> T) -> T {
        read(&self.state.lock().spec)
    }

    pub(in crate::control) fn with_endpoints<T>(&self, read: impl FnOnce(&Endpoints) -> T) -> T {
        read(&self.state.lock().endpoints)
    }

    /// The part of the scaler's input that the controller knows. The other fields have defaults
    /// that permit nothing.
    pub(in crate::control) fn scaler_input(&self) -> ScalerInput {
        let mut own = self.own_input();
        if let Some(members) =
            self.with_spec(|it| it.group.clone()).filter(|_| self.group.is_some())
        {
            (own.last_rollout, own.last_change) = (members.last_rollout, members.last_change);
            own.serving = members.entries.is_empty();
        }
        self.entries().iter().fold(own, |all, entry| all.with_use_of(entry.own_input()))
    }

    fn own_input(&self) -> ScalerInput {
        let (state, service) = (self.state.lock(), &self.service);
        let (endpoints, peers) = (&state.endpoints, state.peers.usage);
        ScalerInput {
            active: service.active().saturating_add(peers.active),
            waiting: service.waiting().saturating_add(peers.waiting),
            rate: Rate(self.rate().0.saturating_add(peers.rate.0)),
            last_used: service.last_used().max(peers.last_used),
            last_held: service.last_held(),
            last_rollout: endpoints.tracker.last_rollout(),
            last_change: endpoints.last_change(),
            serving: endpoints.is_serving(),
            paused_since: state.paused_since,
            stale: endpoints.tracker.is_stale(),
            is_forcing: state.spec.commands.is_forcing,
            companions: state.companions,
            direct: state.path.direct_traffic(&state.spec, endpoints),
            ..ScalerInput::default()
        }
    }

    /// Reads or changes the scaler's status, and reports any change of health.
    pub(in crate::control) fn with_scaler_status<T>(
        &self,
        change: impl FnOnce(&mut ScalerStatus) -> T,
    ) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.scaler);
        self.report_health(&mut state);
        result
    }

    /// When zero was written, while the pods from before then are kept out of service.
    pub(in crate::control) fn slept_at(&self) -> Option<Moment> {
        let own = self.state.lock().endpoints.slept_at();
        self.entries().iter().map(|it| it.slept_at()).fold(own, Ord::max)
    }

    /// Lets those pods serve again.
    pub(in crate::control) fn readmit_pods(&self) {
        self.update(|state, _| state.endpoints.set_slept_at(None));
        self.entries().iter().for_each(|it| it.readmit_pods());
    }

    /// The requests that wait in this replica.
    pub(in crate::control) fn waiting(&self) -> u32 {
        self.service.waiting() + self.entries().iter().map(|it| it.waiting()).sum::<u32>()
    }

    pub(in crate::control) fn leadership(&self) -> Option<&dyn Leadership> {
        self.platform.scaling.as_ref().map(|(_, it)| &**it)
    }

    pub(in crate::control) fn idlest_pods(&self, count: usize) -> Vec<Arc<PodRef>> {
        let state = self.state.lock();
        state.endpoints.idlest(count, &state.peers.in_flight)
    }

    /// Reads the companions' usage anew, for a decision that must not rest on older figures.
    pub(in crate::control) fn refresh_companions(&self) {
        let graph = self.state.lock().companion_graph.clone();
        graph.inspect(|graph| graph.refresh());
    }

    /// Logs an event, and passes it to the platform.
    pub(in crate::control) fn record(&self, reason: EventReason, message: String) {
        match reason.is_failure() {
            true => tracing::warn!(service = %self.service.id, "{message}"),
            false => tracing::info!(service = %self.service.id, "{message}"),
        }
        self.platform.status.iter().for_each(|sink| sink.record(reason, &message));
    }

    pub(in crate::control) fn with_path<T>(
        &self,
        change: impl FnOnce(&mut PathState, &ServiceSpec, &Endpoints) -> T,
    ) -> T {
        let State { path, spec, endpoints, .. } = &mut *self.state.lock();
        change(path, spec, endpoints)
    }

    /// Publishes the switch's decision, or that this replica no longer steers.
    pub(in crate::control) fn set_path(
        &self,
        decision: Option<Decision>,
        status: Option<PathStatus>,
    ) {
        let state = &mut *self.state.lock();
        let former = std::mem::replace(&mut state.path.decision, decision);
        state.path.status = status;
        self.report_health(state);
        if former.map(Decision::for_others) != decision.map(Decision::for_others) {
            self.notify_scaler();
        }
    }
}

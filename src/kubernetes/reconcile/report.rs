//! Hands what the controller has made of an Activation to the writers of its status and Services.

use std::sync::atomic::Ordering::Relaxed;

use super::entry::Entry;
use super::fronts::ObservedFront;
use super::last_good::Verdict;
use crate::kubernetes::crd::{HeldRoute, PortSpec};
use crate::kubernetes::front::{FrontKind, FrontPlan, ObservedState, Plan, PublishedSlice};
use crate::kubernetes::install::Ownership;
use crate::kubernetes::service::LeaveRecord;
use crate::kubernetes::status::Resolution;
use crate::model::{Port, Reason, ScaledBy};

/// Reports the Activation's state to its writers. Call it once the routing table is published, so
/// that Ready means that requests are served.
pub fn report(entry: &Entry) {
    let Entry { state, fronts, status, .. } = entry;
    let is_ours = state.ownership() == Ownership::Ours;
    let former = (status.in_charge_since(), entry.services.observed_path());
    entry.services.observe(if is_ours { observed_state(entry) } else { ObservedState::default() });
    resolve(entry);
    if let Some((controller, _)) = &entry.served {
        controller.service.counters.front_bypassed.store(fronts.has_selector(state), Relaxed);
        if former != (status.in_charge_since(), entry.services.observed_path()) {
            controller.notify_scaler();
        }
    }
}

fn resolve(entry: &Entry) {
    let Entry { state, fronts, status, .. } = entry;
    let lacks_profile = state.is_in_place() && state.pod_profile().is_none();
    let is_loading = state.declared.is_some()
        && (state.backend.is_none() || lacks_profile || fronts.is_loading(state));
    let awaits_extras =
        entry.trust.is_loading() || entry.fallback.as_ref().is_some_and(|it| it.is_loading);
    if is_loading || awaits_extras || entry.specs.verdict == Verdict::Pending {
        return;
    }
    let refusal = entry.refusal();
    let backend_fault = state.backend.as_ref().and_then(|backend| backend.fault.as_ref());
    let front_fault = fronts.fault(state, entry.front_ports.shortage.as_ref());
    let conflict_fault = entry.conflict_fault.as_ref();
    let shares_workload = conflict_fault.is_some_and(|it| it.reason == Reason::ScalerConflict);
    // The callers of a front that an edit names still go past wakegate.
    let awaits_adoption = refusal.is_some_and(|it| it.reason == Reason::FrontNotAdoptable);
    let refused_in_place =
        front_fault.as_ref().filter(|it| it.reason == Reason::CannotServeInPlace);
    let fault = refusal.or(refused_in_place).or(backend_fault).or(entry.held.conflict.as_ref());
    let fallback_fault = entry.fallback.as_ref().and_then(|it| it.fault.as_ref());
    let port =
        |(label, port): &(String, Port)| PortSpec { name: label.clone(), protocol: port.protocol };
    let mut hosts = Vec::from_iter(entry.held.rules.iter().map(|it| it.host.to_string()));
    hosts.dedup();
    status.set_resolution(Resolution {
        generation: state.stored.generation,
        backend: state.declared.as_ref().map(|declared| declared.service.clone()),
        hosts,
        routes: HeldRoute::list(&entry.held.rules),
        ports: state.ports().iter().map(port).collect(),
        front: entry.front_ports.numbers.clone(),
        sees_all_traffic: front_fault.is_none() && !shares_workload && !awaits_adoption,
        has_path: state.is_in_place() && front_fault.is_none(),
        adopted_front: fronts.adopted.clone(),
        former_fronts: fronts.former(state).cloned().collect(),
        bypassed_front: fronts.bypassed(state).cloned(),
        last_good: entry.specs.to_store(),
        fault: fault
            .or(entry.trust.fault())
            .or(front_fault.as_ref())
            .or(conflict_fault)
            .or(fallback_fault)
            .cloned(),
        workload: state.declared.as_ref().and_then(|it| it.target().cloned()),
        environment: None,
    });
}

fn observed_state(entry: &Entry) -> ObservedState {
    let Entry { state, fronts, .. } = entry;
    let published = fronts.observed.iter().filter(|it| it.has_record_of(state)).flat_map(|it| {
        it.our_slices().cloned().filter_map(|slice| {
            Some(PublishedSlice { front: state.service(&it.name), view: it.view.clone()?, slice })
        })
    });
    ObservedState { plans: plans(entry).unwrap_or_default(), published: published.collect() }
}

fn plans(Entry { state, fronts, front_ports, .. }: &Entry) -> Option<Vec<Plan>> {
    let spec = state.declared.as_ref().filter(|_| !state.is_terminating)?;
    let scale = spec.scale.as_ref().filter(|scale| scale.by == ScaledBy::Wakegate);
    let record = LeaveRecord {
        install: state.install.id.clone(),
        activation: state.stored.id.name.clone(),
        backend: spec.front.as_ref().map(|_| spec.service.clone()),
        ports: front_ports.numbers.iter().flat_map(|it| &it.ports).map(|it| it.port).collect(),
        workload: scale.map(|scale| scale.target.clone()),
        replicas: state.stored.status.restore_replicas,
        in_place: spec.is_in_place(),
        in_environment: state.stored.membership.is_some(),
    };
    let backend = state.backend_view()?;
    let Some(front) = spec.caller_service() else {
        // With no front, the backend carries the record.
        let stored = backend.leave.as_deref();
        let has_work = stored != Some(&record) && (record.is_needed() || stored.is_some());
        let (holder, view) = (state.service(&spec.service), Some(backend.clone()));
        return has_work.then(|| vec![Plan { holder, view, record, front: None }]);
    };
    front_ports.numbers.as_ref().filter(|it| *it.name == **front)?;
    if spec.is_in_place() {
        // The path depends on its ports' protocols.
        state.pod_profile()?;
    }
    let plan = |front: &ObservedFront| Plan {
        holder: state.service(&front.name),
        view: front.view.clone(),
        record: record.clone(),
        front: Some(FrontPlan {
            numbers: front.view.as_ref().and_then(|it| front_ports.of_slice(state, it)),
            slices: front.slices.clone(),
            kind: match spec.is_in_place() {
                true => FrontKind::InPlace { pod_service: front.pod_service.clone() },
                false => FrontKind::Separate { backend_ports: backend.ports.clone() },
            },
        }),
    };
    Some(fronts.usable(state).map(plan).collect())
}

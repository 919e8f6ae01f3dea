//! Keeps the pool's endpoints, and the probe tasks, in step with one service's tracker.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::report::EndpointRow;
use super::usage::{PodKey, PodShare};
use crate::model::{
    Condition, EndpointId, EndpointState, Moment, PodRef, PortName, ProbeMode, ServiceSpec,
    SortedMap, StableHash, Zone,
};
use crate::path::PodCounts;
use crate::pool::{Admission, Endpoint, EndpointKey, Service, Unreachable, View};
use crate::tasks::OwnedTask;
use crate::tracker::{Round, Tracked, Tracker};

#[derive(Default)]
pub struct Endpoints {
    pub tracker: Tracker,
    /// Until then no request is dispatched, because a sleep is being decided.
    pub suspended_until: Option<Moment>,
    /// Its group is asleep. A pod that runs all the same must not keep a request from waking that.
    pub is_withheld: bool,
    entries: SortedMap<EndpointId, Entry>,
    slept_at: Option<Moment>,
    last_change: Moment,
}

struct Entry {
    endpoint: Arc<Endpoint>,
    /// It existed when zero was written, so it is about to end whatever the platform still says.
    is_scaled_away: bool,
    /// Absent for a pod that has been ready since it was first seen, as most are.
    start: Option<Box<Start>>,
}

/// How a pod's start goes or went.
#[derive(Default)]
struct Start {
    probe: Option<(Round, OwnedTask)>,
    note: Option<Box<str>>,
    early_since: Option<Moment>,
}

impl Start {
    fn is_needed(&self) -> bool {
        self.probe.is_some() || self.note.is_some() || self.early_since.is_some()
    }
}

impl Endpoints {
    /// Applies the tracker's states, starts and stops probes, and returns the view to publish.
    pub fn sync(
        &mut self,
        service: &Service,
        spec: &ServiceSpec,
        admission: Admission,
        zone: Option<Zone>,
        now: Moment,
        start_probe: impl Fn(&EndpointId, &Tracked, &Arc<Endpoint>) -> Option<OwnedTask>,
    ) -> View {
        self.suspended_until.take_if(|until| *until <= now);
        let mut view = View::new(spec.policy, admission);
        (view.no_wake, view.group) = (spec.no_wake.clone(), spec.group.clone());
        (view.balance, view.tls) = (spec.balance.clone(), spec.tls.clone());
        self.entries.retain(|id, _| self.tracker.has_endpoint(id, now));
        let has_quotas = service.is_shared() && spec.policy.concurrency.is_some();
        for (id, tracked) in self.tracker.endpoints(now) {
            let entry = self.entries.get_or_insert_with(id.clone(), || Entry {
                endpoint: Endpoint::new(
                    StableHash::of(id.key()),
                    tracked.location.addresses.clone(),
                ),
                is_scaled_away: false,
                start: (spec.probe.mode == ProbeMode::Never).then(|| {
                    let note = Some("it is not probed: probe.mode is never".into());
                    Start { note, ..Start::default() }.into()
                }),
            });
            let mut start = entry.start.take().map(|it| *it).unwrap_or_default();
            let is_wanted =
                admission == Admission::Open && !entry.is_scaled_away && !self.is_withheld;
            let in_service = is_wanted && tracked.state().takes_requests();
            if entry.endpoint.is_in_service() != in_service {
                self.last_change = now;
            }
            match (tracked.state(), start.early_since.take()) {
                (EndpointState::Early, since) => start.early_since = since.or(Some(now)),
                (EndpointState::Ready, Some(at)) => service.counters.served_early.add(now - at),
                _ => {}
            }
            entry.endpoint.set_in_service(in_service);
            entry.endpoint.set_in_zone(zone.is_some() && tracked.location.zone == zone);
            entry.endpoint.set_addresses(&tracked.location.addresses);
            entry.endpoint.set_cut_at(tracked.cut_at());
            if has_quotas == (entry.endpoint.quota_and_in_flight().0 == Endpoint::NO_QUOTA) {
                entry.endpoint.set_quota(if has_quotas { 0 } else { Endpoint::NO_QUOTA });
            }
            if in_service && self.suspended_until.is_none() {
                view.add(&entry.endpoint, &tracked.location.ports);
            }
            let round = tracked.round().filter(|_| is_wanted);
            let running = start.probe.filter(|(running, _)| Some(*running) == round);
            let probe = || Some((round?, start_probe(id, tracked, &entry.endpoint)?));
            start.probe = running.or_else(probe);
            entry.start = start.is_needed().then(|| start.into());
        }
        self.entries.shrink_to_fit();
        view
    }

    /// Takes every present pod out of service, as zero was written at that time. `None` undoes it.
    pub fn set_slept_at(&mut self, slept_at: Option<Moment>) {
        self.slept_at = slept_at;
        self.entries.values_mut().for_each(|entry| entry.is_scaled_away = slept_at.is_some());
    }

    pub fn slept_at(&self) -> Option<Moment> {
        self.slept_at
    }

    /// When a pod last entered or left service.
    pub fn last_change(&self) -> Moment {
        self.last_change
    }

    pub fn is_serving(&self) -> bool {
        self.entries.values().any(|entry| entry.endpoint.is_in_service())
    }

    /// The pods that callers may be connected to, sorted, with when each was first seen.
    pub fn established_pods(&self) -> impl Iterator<Item = (Arc<PodRef>, Moment)> {
        self.tracker.listed().filter_map(|(id, tracked)| match id {
            EndpointId::Pod(pod) if tracked.may_have_callers() => {
                Some((pod.clone(), tracked.first_seen))
            }
            _ => None,
        })
    }

    pub fn counts(&self, selects_stopping: bool, now: Moment) -> PodCounts {
        let mut counts = PodCounts::default();
        for (id, tracked) in self.tracker.endpoints(now) {
            let (condition, entry) = (tracked.condition(), self.entries.get(id));
            let is_serving = self.suspended_until.is_none()
                && tracked.state() == EndpointState::Ready
                && entry.is_some_and(|it| it.endpoint.is_in_service());
            let is_selected = |it| selects_stopping || it != Condition::Terminating;
            let is_selected = condition.is_some_and(is_selected);
            counts.selected += u32::from(is_selected);
            counts.scaled_away +=
                u32::from(is_selected && entry.is_some_and(|it| it.is_scaled_away));
            counts.ready += u32::from(condition == Some(Condition::Ready));
            counts.serving += u32::from(is_serving);
            let seen = tracked.may_have_callers().then_some(tracked.first_seen);
            counts.oldest = counts.oldest.into_iter().chain(seen).min();
        }
        counts
    }

    /// Where the ready pods listen for a port.
    pub fn addresses(&self, port: &PortName) -> impl Iterator<Item = SocketAddr> {
        let ready =
            self.tracker.listed().filter(|(_, it)| it.condition() == Some(Condition::Ready));
        ready.filter_map(|(_, it)| {
            Some((*it.location.addresses.first()?, it.location.port(port)?).into())
        })
    }

    pub fn in_flight(&self, id: &EndpointId) -> u32 {
        self.entries.get(id).map_or(0, |entry| entry.endpoint.in_flight())
    }

    pub fn set_note(&mut self, id: &EndpointId, note: Option<String>) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.start.get_or_insert_default().note = note.map(Into::into);
        }
    }

    /// The name of each pod, by the pool's key for it.
    pub fn ids(&self) -> impl Iterator<Item = (EndpointKey, &EndpointId)> {
        self.entries.iter().map(|(id, it)| (it.endpoint.key(), id))
    }

    /// This replica's share of each pod. `unused` are the pods that are ejected here, whose slots
    /// are for other replicas.
    pub fn shares(
        &self,
        is_limited: bool,
        unused: BTreeSet<EndpointKey>,
    ) -> impl Iterator<Item = (PodKey, PodShare)> {
        self.entries.iter().map(move |(id, Entry { endpoint, .. })| {
            let (quota, in_flight) = endpoint.quota_and_in_flight();
            let quota = if is_limited { quota } else { 0 };
            let in_service = endpoint.is_in_service() && !unused.contains(&endpoint.key());
            (id.key(), PodShare { quota, in_flight, in_service })
        })
    }

    pub fn set_quotas(&self, quotas: &BTreeMap<PodKey, u32>) {
        for (id, entry) in self.entries.iter() {
            entry.endpoint.set_quota(quotas.get(&id.key()).copied().unwrap_or(0));
        }
    }

    /// The serving pods with the fewest requests, counting those that other replicas sent.
    pub fn idlest(&self, count: usize, at_peers: &BTreeMap<PodKey, u32>) -> Vec<Arc<PodRef>> {
        let mut pods = Vec::new();
        for (id, Entry { endpoint, .. }) in self.entries.iter() {
            if let (EndpointId::Pod(pod), true) = (id, endpoint.is_in_service()) {
                let at_peers = at_peers.get(&id.key()).copied().unwrap_or(0);
                pods.push((endpoint.in_flight().saturating_add(at_peers), pod.clone()));
            }
        }
        pods.sort();
        pods.into_iter().take(count).map(|(_, pod)| pod).collect()
    }

    /// The pods in service whose TLS handshake has failed.
    pub fn unverified(
        &self,
        service: &Service,
    ) -> impl Iterator<Item = (&EndpointId, Unreachable)> {
        let failed = self
            .entries
            .iter()
            .filter_map(|(id, it)| Some((id, service.unreachable(&it.endpoint)?)));
        failed.filter(|(_, why)| *why != Unreachable::Refuses)
    }

    pub fn rows(&self, service: &Service, now: Moment) -> impl Iterator<Item = EndpointRow> {
        let ejected = service.ejected();
        self.tracker.endpoints(now).filter_map(move |(id, tracked)| {
            let Entry { endpoint, start, .. } = self.entries.get(id)?;
            let note = start.as_ref().and_then(|it| it.note.as_deref());
            let refusal = endpoint.is_in_service().then(|| service.unreachable(endpoint)).flatten();
            let ejection = ejected.get(&endpoint.key()).map(|it| format!("it is ejected: {it}"));
            Some(EndpointRow {
                name: id.to_string(),
                addresses: tracked.location.addresses.clone(),
                state: tracked.state(),
                in_flight: endpoint.in_flight(),
                note: refusal.map(|it| it.to_string()).or(ejection).or(note.map(Into::into)),
            })
        })
    }
}

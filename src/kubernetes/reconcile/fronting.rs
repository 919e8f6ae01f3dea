//! The part of an Activation's entry that concerns its fronts.
//!
//! A front that the spec no longer names leads here for as long as it is annotated for the
//! Activation. The new name may be a typo, and the old front's callers must still wake the workload.

use std::sync::Arc;

use super::entry::{Backends, Entry};
use super::front_ports::FrontPorts;
use super::sweep::MarkedFront;
use crate::kubernetes::activation::Declared;
use crate::kubernetes::backend::{Manager, ServiceFacts, ServiceName, SliceFacts};
use crate::kubernetes::front::Pairing;
use crate::kubernetes::leave::LeaveRecord;
use crate::kubernetes::steward::{FrontSight, Plan, Sight, Upkeep};
use crate::model::{Condition, Fault, Name, Reason};

#[derive(Default)]
pub struct Fronting {
    marked: Vec<MarkedFront>,
    /// The front that the spec names and those that are marked, once they have been looked at.
    seen: Vec<Seen>,
    /// The latest front that somebody else made.
    pub adopted: Option<Name>,
    /// The latest front that was seen with the record of how to leave.
    taken_over: Option<Name>,
    pub ports: FrontPorts,
}

pub(super) struct Seen {
    name: Name,
    facts: Option<Arc<ServiceFacts>>,
    slices: Vec<Arc<SliceFacts>>,
    pub fault: Option<Fault>,
}

impl Seen {
    fn our_slice(&self) -> Option<&Arc<SliceFacts>> {
        self.slices.iter().find(|it| it.is_ours())
    }
}

impl Entry {
    pub(super) fn front_name(&self) -> Option<&Name> {
        self.declared.as_ref()?.front.as_ref()
    }

    fn front(&self) -> Option<&Seen> {
        self.fronting.seen.iter().find(|it| Some(&it.name) == self.front_name())
    }

    /// Returns whether they differ from those that it had.
    pub(super) fn set_marked_fronts(&mut self, marked: Vec<MarkedFront>) -> bool {
        std::mem::replace(&mut self.fronting.marked, marked) != self.fronting.marked
    }

    pub(super) fn marked_fronts(&self) -> impl Iterator<Item = &Name> {
        self.fronting.marked.iter().map(|it| &it.name)
    }

    /// The fronts that the spec no longer names, and that go on leading here.
    pub(super) fn former_fronts(&self) -> impl Iterator<Item = &Name> {
        let spec = self.declared.as_ref().filter(|it| it.front.is_some());
        let kept =
            self.fronting.marked.iter().filter(move |it| {
                it.is_offered && spec.is_some_and(|spec| spec.service == it.backend)
            });
        kept.map(|it| &it.name).filter(|name| Some(*name) != self.front_name())
    }

    pub(super) fn keeps_former_front(&self, name: &str) -> bool {
        self.former_fronts().any(|it| **it == *name)
    }

    /// The front that its status records. It may be one that the spec no longer names.
    pub fn recorded_front(&self) -> Option<ServiceName> {
        Some(self.named(&self.stored.status.front.as_ref()?.name.parse().ok()?))
    }

    /// That front, and the Service that it stands for.
    pub(super) fn recorded_pairing(&self) -> Option<(&Name, &Name)> {
        let recorded = self.recorded_front()?;
        let marked = self.fronting.marked.iter().find(|it| it.name == recorded.name)?;
        Some((&marked.name, &marked.backend))
    }

    /// Judges a Service as a front for `spec`. `None` until it has been read.
    pub(super) fn look_at(
        &self,
        name: &Name,
        spec: Option<&Declared>,
        backends: &Backends,
    ) -> Option<Seen> {
        let service = self.named(name);
        let facts = backends.services.get(&service)?.facts().next().cloned();
        let slices = backends.slices.get(&service)?.facts().cloned().collect();
        let fault = match spec {
            _ if self.status.install.replica.is_none() => Some(
                Reason::FrontUnavailable
                    .because("a front needs wakegate to run in the cluster, with --install"),
            ),
            _ if facts.is_none() && self.fronting.adopted.as_ref() == Some(name) => {
                Some(Reason::ServiceNotFound.because(format_args!(
                    "Service {name} does not exist, and wakegate does not create a front that was somebody else's; create it again"
                )))
            }
            Some(spec) => {
                let backend = backends.services.get(&self.named(&spec.service))?.facts().next();
                let pairing = backend.map(|backend| Pairing {
                    activation: &self.stored.id.name,
                    backend_name: &spec.service,
                    backend,
                    front_name: name,
                    front: facts.as_deref(),
                });
                pairing.and_then(|pairing| pairing.check().err())
            }
            None => None,
        };
        Some(Seen { name: name.clone(), facts, slices, fault })
    }

    /// Returns whether that changes its right to port numbers.
    pub(super) fn look_at_fronts(&mut self, backends: &Backends) -> bool {
        let former = self.marked_fronts().filter(|it| Some(*it) != self.front_name());
        let names = self.front_name().into_iter().chain(former);
        let seen = names.filter_map(|it| self.look_at(it, self.declared.as_deref(), backends));
        let seen = seen.collect();
        let before = (self.usable_fronts().count(), self.awaits_front());
        self.fronting.seen = seen;
        self.fronting.seen.shrink_to_fit();
        if let Some((name, facts)) =
            self.front().and_then(|it| Some((it.name.clone(), it.facts.clone()?)))
        {
            if self.is_recorded_on(&facts) {
                self.fronting.taken_over = Some(name.clone());
            }
            match facts.is_ours {
                true => _ = self.fronting.adopted.take_if(|it| *it == name),
                false => self.fronting.adopted = Some(name),
            }
        }
        before != (self.usable_fronts().count(), self.awaits_front())
    }

    pub(super) fn usable_fronts(&self) -> impl Iterator<Item = &Seen> {
        self.fronting.seen.iter().filter(|it| self.is_usable(it))
    }

    fn is_usable(&self, front: &Seen) -> bool {
        let is_wanted = Some(&front.name) == self.front_name()
            || (front.facts.is_some() && self.keeps_former_front(&front.name));
        is_wanted && front.fault.is_none()
    }

    pub(super) fn awaits_front(&self) -> bool {
        self.front_name().is_some() && self.front().is_none()
    }

    /// Another Activation may name the same front.
    fn is_recorded_on(&self, front: &ServiceFacts) -> bool {
        front.leave.as_ref().is_some_and(|it| {
            it.activation == self.stored.id.name && it.install == self.status.install.id
        })
    }

    pub(super) fn front_has_selector(&self) -> bool {
        self.front().and_then(|it| it.facts.as_ref()).is_some_and(|it| it.selector.is_some())
    }

    /// The front, if it led to wakegate and has been given a selector since.
    pub(super) fn bypassed_front(&self) -> Option<&Name> {
        let taken_over = self.fronting.taken_over.as_ref();
        taken_over.filter(|it| Some(*it) == self.front_name() && self.front_has_selector())
    }

    /// How its fronts list this replica: `Ready` if any of them sends new callers here.
    pub fn listing_of_this_replica(&self) -> Option<Condition> {
        let address = self.status.install.replica.as_ref()?.address;
        let slices = self.fronting.seen.iter().filter_map(Seen::our_slice);
        let own = slices.flat_map(|it| &it.endpoints).filter(|it| it.address == address);
        own.map(|it| it.condition).min()
    }

    /// Whatever keeps the front's callers, or some of them, from coming through wakegate.
    pub(super) fn front_fault(&self) -> Option<Fault> {
        let name = self.front_name()?;
        let pending = || {
            Reason::FrontPending
                .because(format_args!("Service {name} does not lead to wakegate yet"))
        };
        let Some(seen) = self.front() else { return Some(pending()) };
        let is_published = seen.our_slice().is_some_and(|slice| !slice.endpoints.is_empty())
            && !seen.slices.iter().any(|slice| matches!(slice.manager, Manager::Kubernetes { .. }));
        let is_foreign = |slice: &Arc<SliceFacts>| {
            slice.manager == Manager::Other && !slice.endpoints.is_empty()
        };
        let bypass = || {
            seen.slices.iter().any(is_foreign).then(|| Reason::FrontPending.because(format_args!("Service {name} has an EndpointSlice of its own, which leads callers past wakegate; delete it")))
        };
        seen.fault
            .clone()
            .or_else(|| self.fronting.ports.shortage.clone())
            .or_else(bypass)
            .or_else(|| (!is_published).then(pending))
    }

    pub(super) fn front_sights(&self, record: Option<&LeaveRecord>) -> Vec<Sight> {
        let sight = |front| Sight {
            upkeep: self.upkeep(front),
            plan: record.and_then(|record| self.plan(front, record)),
        };
        self.fronting.seen.iter().map(sight).collect()
    }

    /// Whatever else is wrong, a slice of ours must not go on listing replicas that are gone.
    fn upkeep(&self, front: &Seen) -> Option<Upkeep> {
        let facts = front.facts.as_ref().filter(|it| self.is_recorded_on(it))?;
        let slice = front.our_slice()?.clone();
        Some(Upkeep { front: self.named(&front.name), front_uid: facts.uid.clone()?, slice })
    }

    fn plan(&self, front: &Seen, record: &LeaveRecord) -> Option<Plan> {
        let backend_ports = self.backend.as_ref()?.facts.as_ref()?.ports.clone();
        self.front_status().filter(|status| {
            self.is_usable(front) && Some(&*status.name) == self.front_name().map(|it| &**it)
        })?;
        let numbers = front.facts.as_ref().and_then(|it| self.slice_ports(it, &backend_ports));
        Some(Plan {
            holder: self.named(&front.name),
            facts: front.facts.clone(),
            record: record.clone(),
            front: Some(FrontSight { backend_ports, numbers, slices: front.slices.clone() }),
        })
    }
}

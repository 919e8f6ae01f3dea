//! One Activation, joined with its Service and handed to control.
//!
//! A bad edit or a deleted Service shows in the status, while the last good spec goes on serving.

use std::sync::Arc;

use super::feeds::Feeds;
use super::fronting::Fronting;
use super::last_good::{Choice, Specs, Verdict};
use crate::clock;
use crate::control::{Control, ServiceController};
use crate::kubernetes::activation::{Declared, Stored};
use crate::kubernetes::backend::{ServiceFacts, ServiceName, SliceFacts};
use crate::kubernetes::claims::{Award, Claimant};
use crate::kubernetes::crd::ActivationStatus;
use crate::kubernetes::install::Install;
use crate::kubernetes::platform;
use crate::kubernetes::ports::{self, Chosen};
use crate::kubernetes::renames::Renames;
use crate::kubernetes::status::StatusWriter;
use crate::kubernetes::steward::Steward;
use crate::kubernetes::store::Store;
use crate::model::{Fault, HostPattern, Name, Port, Reason, ServiceSpec};
use crate::tasks::Owned;

/// The Services and slices that discovery keeps.
#[derive(Default)]
pub struct Backends {
    pub services: Store<ServiceFacts>,
    pub slices: Store<SliceFacts>,
}

pub struct Entry {
    pub stored: Box<Stored>,
    /// The spec that is served.
    pub(super) declared: Option<Arc<Declared>>,
    pub(super) specs: Specs,
    /// The Services that discovery keeps for it.
    pub(super) watched: Vec<ServiceName>,
    /// The hosts that it asks for.
    hosts: Box<[HostPattern]>,
    /// Unknown until the Service has been looked at.
    pub(super) backend: Option<Backend>,
    pub(super) renames: Renames,
    pub award: Award,
    pub neighbour_fault: Option<Fault>,
    pub served: Option<(Arc<ServiceController>, Port)>,
    pub(super) fronting: Fronting,
    pub(super) status: Arc<StatusWriter>,
    pub(super) steward: Arc<Steward>,
    is_departing: bool,
    _writers: Owned,
}

pub(super) struct Backend {
    pub facts: Option<Arc<ServiceFacts>>,
    /// Its TCP ports, by their labels.
    pub ports: Box<[(String, Port)]>,
    pub fault: Option<Fault>,
}

/// What a spec finds in the Service that it names.
pub(super) struct Resolved {
    facts: Option<Arc<ServiceFacts>>,
    chosen: Option<Chosen>,
    pub fault: Option<Fault>,
}

impl Entry {
    pub fn new(
        stored: Box<Stored>,
        install: &Arc<Install>,
        control: &Control,
        omits_target_ref: bool,
    ) -> Self {
        let status = StatusWriter::new(install.clone(), stored.id.clone(), stored.uid.clone());
        let steward = Steward::new(status.clone(), omits_target_ref);
        let writers = control.tasks().spawn_owned("status", steward.clone().run());
        let mut entry = Self {
            // Even with an invalid spec it keeps the hosts that it holds.
            hosts: stored
                .status
                .hosts
                .iter()
                .flatten()
                .filter_map(|host| host.parse().ok())
                .collect(),
            stored,
            declared: None,
            specs: Specs::default(),
            watched: Vec::new(),
            backend: None,
            renames: Renames::default(),
            award: Award::default(),
            neighbour_fault: None,
            served: None,
            fronting: Fronting::default(),
            status,
            steward,
            is_departing: false,
            _writers: writers,
        };
        entry.take_in_status(None);
        entry
    }

    /// Returns whether hosts and front ports have to be settled again.
    pub fn update(&mut self, stored: Box<Stored>) -> bool {
        let former = std::mem::replace(&mut self.stored, stored);
        self.take_in_status(Some(&former.status));
        let is_retargeted = former.declared.as_ref().ok().map(|it| it.target())
            != self.stored.declared.as_ref().ok().map(|it| it.target());
        let (status, former) = (&*self.stored.status, former.status);
        // Our own write of what was awarded changes nothing.
        (status.hosts != former.hosts && status.hosts.as_ref() != Some(&self.held()))
            || (status.front != former.front && status.front != self.front_status())
            || (status.install != former.install && former.install.is_some())
            || is_retargeted
    }

    fn take_in_status(&mut self, former: Option<&ActivationStatus>) {
        self.status.saw(&self.stored);
        let status = &self.stored.status;
        if let Some(good) = &status.last_good
            && former.is_none_or(|it| it.last_good != status.last_good)
        {
            self.specs.take_in(good);
        }
        if let Some(adopted) = &status.adopted_front
            && former.is_none_or(|it| it.adopted_front != status.adopted_front)
        {
            self.fronting.adopted = adopted.parse().ok();
        }
    }

    /// Returns whether hosts and front ports have to be settled again.
    pub(super) fn adopt(&mut self, choice: Choice, feeds: &Feeds) -> bool {
        let Some(declared) = self.specs.adopt(choice, &self.stored, feeds) else { return false };
        let former = self.declared.replace(declared.clone());
        if former.as_ref() == Some(&declared) {
            return false;
        }
        if former.as_ref().map(|it| &it.service) != Some(&declared.service) {
            self.backend = None;
        }
        self.hosts = declared.hosts[..].into();
        former.is_none_or(|it| {
            (&it.service, &it.hosts, &it.front, &it.wake_with, &it.scale)
                != (
                    &declared.service,
                    &declared.hosts,
                    &declared.front,
                    &declared.wake_with,
                    &declared.scale,
                )
        })
    }

    /// Why its latest spec is not served.
    pub fn refusal(&self) -> Option<&Fault> {
        match &self.specs.verdict {
            Verdict::Refused(fault) => Some(fault),
            Verdict::Pending | Verdict::Served => None,
        }
    }

    /// Whether it may want its record of how to leave on this Service.
    pub fn stands_behind(&self, service: &Name) -> bool {
        !self.is_departing
            && (self.specs.verdict == Verdict::Pending
                || self.declared.as_ref().is_none_or(|it| it.record_holder() == service)
                || self.keeps_former_front(service))
    }

    /// The Activation is gone, but its front serves on until it has been handed back.
    pub fn depart(&mut self) {
        self.is_departing = true;
        self.hosts = Box::default();
        self.status.disown();
    }

    pub fn glance(&self) {
        self.status.glance();
    }

    pub fn is_departing(&self) -> bool {
        self.is_departing
    }

    pub(super) fn named(&self, name: &Name) -> ServiceName {
        ServiceName { namespace: self.stored.id.namespace.clone(), name: name.clone() }
    }

    /// The Services that it needs to see.
    pub fn services(&self) -> Vec<ServiceName> {
        let specs =
            [self.stored.declared.as_ref().ok(), self.specs.fallback(), self.declared.as_ref()];
        let named = specs.into_iter().flatten().flat_map(|it| it.front.iter().chain([&it.service]));
        let names = named.chain(self.marked_fronts()).map(|name| self.named(name));
        let mut services: Vec<_> = names.chain(self.recorded_front()).collect();
        services.sort();
        services.dedup();
        services.shrink_to_fit();
        services
    }

    pub fn claimant(&self) -> Claimant<'_> {
        let recorded = self.stored.status.hosts.as_deref().unwrap_or_default();
        Claimant { id: &self.stored.id, hosts: &self.hosts, recorded }
    }

    pub(super) fn held(&self) -> Vec<String> {
        self.award.hosts.iter().map(ToString::to_string).collect()
    }

    /// `None` until the Service and its slices have been read.
    pub(super) fn resolve(&self, spec: &Declared, backends: &Backends) -> Option<Resolved> {
        let name = self.named(&spec.service);
        let (service, slices) = backends.services.get(&name).zip(backends.slices.get(&name))?;
        let facts = service.facts().next().cloned();
        let missing = || {
            Reason::ServiceNotFound.because(format_args!("Service {} does not exist", name.name))
        };
        let found = facts.as_ref().ok_or_else(missing);
        let chosen = found.and_then(|it| ports::choose(spec, it, &self.renames));
        let undecodable =
            service.error().or(slices.error()).map(|it| Reason::UndecodableObject.because(it));
        let fault = chosen.as_ref().map_or_else(|it| Some(it.clone()), |it| it.fault.clone());
        Some(Resolved { facts, chosen: chosen.ok(), fault: undecodable.or(fault) })
    }

    /// Returns whether its route, or the ports that its front needs, have changed.
    pub fn join(&mut self, backends: &Backends, control: &Control) -> bool {
        let has_changed = self.join_backend(backends, control);
        self.look_at_fronts(backends) || has_changed == Some(true)
    }

    fn join_backend(&mut self, backends: &Backends, control: &Control) -> Option<bool> {
        let declared = self.declared.as_ref()?;
        let name = self.named(&declared.service);
        if let Some(facts) = backends.services.get(&name)?.facts().next() {
            self.renames.observe(&facts.ports, clock::now());
        }
        let slices = backends.slices.get(&name)?;
        let Resolved { facts, chosen, fault } = self.resolve(declared, backends)?;
        let former_port = self.served.as_ref().map(|(_, port)| port.clone());
        let former_ports = self.backend.take().map(|backend| backend.ports).unwrap_or_default();
        let (port, ports) = match chosen {
            Some(Chosen { served, all, .. }) => (Some(served), all),
            None => (former_port.clone(), former_ports.clone()),
        };
        let has_changed = former_port != port || former_ports != ports;
        self.backend = Some(Backend { facts, ports, fault });

        if let Some(port) = port {
            let spec = ServiceSpec {
                port: port.clone(),
                policy: declared.policy,
                probe: declared.probe.clone(),
                scale: declared.scale.clone(),
                paused: self.stored.is_paused && !self.is_departing(),
                no_wake: declared.no_wake.clone(),
                wake_with: declared.wake_with.clone(),
                orders: self.stored.orders.clone(),
            };
            let controller = match self.served.take() {
                Some((controller, _)) => {
                    controller.configure(spec);
                    controller
                }
                None => {
                    control.add(self.stored.id.clone(), spec, platform::of(self.status.clone()))
                }
            };
            let reports = slices.facts().flat_map(|slice| &slice.endpoints);
            controller.observe(&reports.map(|it| self.renames.alias(it)).collect::<Vec<_>>());
            self.status.attach(&controller);
            self.served = Some((controller, port));
        }
        Some(has_changed)
    }
}

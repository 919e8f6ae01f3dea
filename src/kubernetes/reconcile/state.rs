//! One Activation and its backend: the Service that lists its pods.

use std::sync::Arc;

use super::sources::Cache;
use crate::kubernetes::crd::{StoredActivation, ValidSpec};
use crate::kubernetes::install::{Install, Ownership};
use crate::kubernetes::service::{ChosenPorts, Renames, ServiceName, ServiceView, ports};
use crate::model::{Fault, Name, Port, Reason};

pub struct ActivationState {
    pub install: Arc<Install>,
    pub stored: Box<StoredActivation>,
    /// The spec that is served, which may be older than the stored one.
    pub declared: Option<Arc<ValidSpec>>,
    /// Absent until the Service has been read.
    pub backend: Option<Backend>,
    pub renames: Renames,
    /// The Activation is gone, but its front is served until it has been handed back.
    pub is_terminating: bool,
}

pub struct Backend {
    pub view: Option<Arc<ServiceView>>,
    pub ports: Option<ChosenPorts>,
    pub fault: Option<Fault>,
}

impl ActivationState {
    pub fn service(&self, name: &Name) -> ServiceName {
        ServiceName { namespace: self.stored.id.namespace.clone(), name: name.clone() }
    }

    pub fn ownership(&self) -> Ownership {
        self.install.ownership(&self.stored.status)
    }

    pub fn front_name(&self) -> Option<&Name> {
        self.declared.as_ref()?.front.as_ref()
    }

    /// The front that its status records. It may be one that the spec no longer names.
    pub fn recorded_front(&self) -> Option<ServiceName> {
        Some(self.service(&self.stored.status.front.as_ref()?.name.parse().ok()?))
    }

    pub fn backend_view(&self) -> Option<&Arc<ServiceView>> {
        self.backend.as_ref()?.view.as_ref()
    }

    /// The backend's TCP ports, by their labels.
    pub fn ports(&self) -> &[(String, Port)] {
        self.backend.as_ref().and_then(|it| it.ports.as_ref()).map_or(&[], |it| &it.all)
    }

    /// What a spec finds in the Service that it names. `None` until that has been read.
    pub fn resolve(&self, spec: &ValidSpec, cache: &Cache) -> Option<Backend> {
        let name = self.service(&spec.service);
        let (service, slices) = cache.services.get(&name).zip(cache.slices.get(&name))?;
        let view = service.views().next().cloned();
        let missing = || {
            Reason::ServiceNotFound.because(format_args!("Service {} does not exist", name.name))
        };
        let found = view.as_ref().ok_or_else(missing);
        let chosen = found.and_then(|it| ports::choose(spec, it, &self.renames));
        let undecodable =
            service.error().or(slices.error()).map(|it| Reason::UndecodableObject.because(it));
        let fault = chosen.as_ref().map_or_else(|it| Some(it.clone()), |it| it.fault.clone());
        Some(Backend { view, ports: chosen.ok(), fault: undecodable.or(fault) })
    }
}

//! Decides which Services of an Environment are entries, and which are dependencies.

use std::sync::Arc;

use super::object::{Service, Workload};
use super::routes::Backend;
use super::scope::Scope;
use crate::kubernetes::crd::StatedPort;
use crate::kubernetes::front::check_in_place;
use crate::kubernetes::service::FrontBlocker;
use crate::model::{Fault, Name, Protocol, Reason, Role, fnv1a};

/// A Service that is served in place.
#[derive(Debug, PartialEq)]
pub struct MemberService {
    pub name: Name,
    pub role: Role,
    /// The name of its Activation.
    pub activation: Name,
    /// The protocols that only its routes reveal.
    pub ports: Vec<StatedPort>,
}

#[derive(Default)]
pub struct Served {
    pub services: Vec<MemberService>,
    pub notes: Vec<String>,
    /// Set if the use of an entry cannot be seen.
    pub fault: Option<Fault>,
}

pub struct Roles<'a> {
    pub scope: &'a Scope<'a>,
    /// The members.
    pub workloads: &'a [&'a Arc<Workload>],
}

impl<'a> Roles<'a> {
    /// The Services that belong to the Environment.
    pub fn assign(&self) -> Vec<(&'a Service, Role)> {
        let services = self.scope.objects.services.iter().copied();
        let services: Vec<_> =
            services.filter(|it| self.scope.why_service_is_left(it).is_none()).collect();
        let stated = &self.scope.spec.entries;
        let has_public = services.iter().any(|it| self.is_public(it));
        let role = |service: &Service| {
            let is_entry = if !stated.is_empty() {
                stated.contains(&service.metadata.name)
            } else if has_public {
                self.is_public(service)
            } else {
                self.leads_to_member(service)
                    && service.view.blocker != Some(FrontBlocker::Headless)
            };
            let dependency = self.leads_to_member(service).then_some(Role::Dependency);
            is_entry.then_some(Role::Entry).or(dependency)
        };
        services.iter().filter_map(|&it| Some((it, role(it)?))).collect()
    }

    /// The Services that can be served, and what is wrong with the others.
    pub fn serve(&self, assigned: &[(&Service, Role)]) -> Served {
        let mut served = Served::default();
        for &(service, role) in assigned {
            let name = &service.metadata.name;
            match (self.check(service), role) {
                (Ok(()), _) => served.services.push(MemberService {
                    name: name.clone(),
                    role,
                    activation: activation_name(self.scope.name, name),
                    ports: self.routed_ports(service),
                }),
                (Err(cause), Role::Entry) => {
                    served.fault = Some(Reason::EntryNotServed.because(cause))
                }
                // Such as the headless one that a StatefulSet needs beside the one that is called.
                (Err(_), Role::Dependency)
                    if assigned.iter().any(|(it, _)| {
                        it.view.selector == service.view.selector && self.check(it).is_ok()
                    }) => {}
                (Err(cause), Role::Dependency) => {
                    served
                        .notes
                        .push(format!("Callers of {name} are not held during a wake: {cause}."));
                }
            }
        }
        let is_missing = |name: &&Name| assigned.iter().all(|(it, _)| it.metadata.name != **name);
        if let Some(name) = self.scope.spec.entries.iter().find(is_missing) {
            let service = self.scope.objects.services.iter().find(|it| it.metadata.name == *name);
            served.fault = Some(match service.and_then(|it| self.scope.why_service_is_left(it)) {
                Some(why) => Reason::EntryNotServed
                    .because(format_args!("Service {name} cannot be an entry: {why}")),
                None => Reason::ServiceNotFound
                    .because(format_args!("spec.entries: Service {name} does not exist")),
            });
        }
        served
    }

    /// Whether the Service selects a member. One that a wake leaves at zero does not count, since
    /// its callers would be held in vain.
    fn leads_to_member(&self, service: &Service) -> bool {
        let is_recorded =
            |it| self.scope.record.is_some_and(|record| record.count_of(it).is_some());
        self.workloads
            .iter()
            .any(|it| (it.replicas > 0 || is_recorded(it)) && it.is_selected_by(service))
    }

    /// Whether callers from outside use it, and it is the Environment's by its pods or its labels.
    fn is_public(&self, service: &Service) -> bool {
        let is_selected = || self.scope.selects(&service.metadata) && self.check(service).is_ok();
        (service.is_exposed || self.backends_of(service).next().is_some())
            && (self.leads_to_member(service) || is_selected())
    }

    /// Whether it can be served in place.
    fn check(&self, service: &Service) -> Result<(), Fault> {
        let (Scope { name: own, objects, .. }, name) = (self.scope, &service.metadata.name);
        let activation = activation_name(own, name);
        if objects.activations.iter().any(|it| it.name == activation && !it.belongs_to(own)) {
            let cause = format!(
                "Service {name} needs an Activation called {activation}, and another has that name"
            );
            return Err(Reason::CannotServeInPlace.because(cause));
        }
        check_in_place(&activation, (name, &service.view), None)
    }

    fn backends_of(&self, service: &Service) -> impl Iterator<Item = &Backend> {
        self.scope.objects.backends.iter().copied().filter(|it| it.service == service.metadata.name)
    }

    /// The protocols that routes reveal for ports that state none. Served as tcp, an ingress
    /// controller's few long connections would hide the requests on them.
    fn routed_ports(&self, service: &Service) -> Vec<StatedPort> {
        let unknown = service.view.ports.iter().filter(|port| {
            let may_be_tls = port.number % 1000 == 443
                || ["tls", "ssl", "secure"].iter().any(|it| port.name.contains(it));
            port.stated_protocol().is_none() && service.takes_plain_http && !may_be_tls
        });
        let stated = unknown.filter_map(|port| {
            let mut sent = self
                .backends_of(service)
                .filter(|it| port.answers_to(&it.port))
                .map(|it| it.protocol);
            let first: Protocol = sent.next()??;
            sent.all(|it| it == Some(first)).then(|| StatedPort {
                name: port.label(),
                protocol: first,
                wake_on: None,
                tls: None,
            })
        });
        stated.collect()
    }
}

/// `ENVIRONMENT-SERVICE`, with a hash in place of the end of a long first part.
fn activation_name(environment: &Name, service: &Name) -> Name {
    const MAX_STEM: usize = 100;
    let name = match environment.get(..MAX_STEM) {
        Some(stem) => format!("{stem}{:08x}-{service}", fnv1a(environment)),
        None => format!("{environment}-{service}"),
    };
    // Two names with a hyphen between them are a name.
    name.parse().unwrap_or_else(|_| service.clone())
}

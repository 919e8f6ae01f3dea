//! Works out an Environment's members from the objects of its namespace.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::object::{Activation, Pod, Workload};
use super::roles::{MemberService, Roles, Served};
use super::scope::Scope;
use crate::model::{Fault, Name, Role};

#[derive(Debug, Default, PartialEq)]
pub struct Members {
    pub workloads: Vec<Member>,
    pub services: Vec<MemberService>,
    pub running_jobs: Vec<Name>,
    /// Of the members' pods, sorted.
    pub addresses: Vec<IpAddr>,
    /// The Activations that the Environment owns now.
    pub activations: Vec<Arc<Activation>>,
    pub notes: Vec<String>,
    /// Set if the use of an entry cannot be seen.
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub workload: Arc<Workload>,
    /// The Service that selects it, an entry if there is one.
    pub service: Option<(Name, Role)>,
    /// The Activations of the dependencies that select it.
    pub dependencies: Vec<Name>,
    /// When each of its pods is killed, if it is stopping.
    pub pods: Vec<Option<Timestamp>>,
}

/// The order in which members are stopped. Each may need the later ones to finish its work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    EntriesAndWorkers,
    Dependencies,
    Databases,
}

impl Member {
    pub fn stage(&self) -> Stage {
        match self.service {
            Some(_) if &*self.workload.reference.kind == "StatefulSet" => Stage::Databases,
            Some((_, Role::Dependency)) => Stage::Dependencies,
            _ => Stage::EntriesAndWorkers,
        }
    }
}

impl Members {
    pub fn of(scope: &Scope<'_>) -> Self {
        let mut members = Self::default();
        let mut workloads = Vec::new();
        for &workload in scope.objects.workloads.iter().filter(|it| scope.selects(&it.metadata)) {
            match scope.why_workload_is_left(workload) {
                Some(why) => {
                    members.notes.push(format!("{} is left alone: {why}.", workload.reference))
                }
                None => workloads.push(workload),
            }
        }
        let roles = Roles { scope, workloads: &workloads };
        let services = roles.assign();
        let Served { services: served, notes, fault } = roles.serve(&services);
        members.notes.extend(notes);
        (members.services, members.fault) = (served, fault);
        let jobs: Vec<_> =
            scope.objects.jobs.iter().filter(|it| scope.has_job(it, &workloads)).collect();
        let is_members = |pod: &&&Pod| {
            workloads.iter().any(|it| it.runs(pod))
                || jobs
                    .iter()
                    .any(|job| (&*pod.owner.0, &*pod.owner.1) == ("Job", &job.metadata.name))
        };
        let addresses = scope.objects.pods.iter().filter(is_members).flat_map(|it| &it.addresses);
        members.addresses = addresses.copied().collect();
        members.addresses.sort_unstable();
        members.running_jobs = jobs.iter().map(|it| it.metadata.name.clone()).collect();

        let member = |workload: &Arc<Workload>| {
            let selecting = services.iter().filter(|(it, _)| workload.is_selected_by(it));
            let is_its_dependency = |it: &&MemberService| {
                it.role == Role::Dependency
                    && selecting.clone().any(|(service, _)| service.metadata.name == it.name)
            };
            let dependencies = members.services.iter().filter(is_its_dependency);
            let dependencies = dependencies.map(|it| it.activation.clone()).collect();
            let service = selecting
                .min_by_key(|(it, role)| (*role != Role::Entry, it.view.blocker.is_some()));
            let pods = scope.objects.pods.iter().filter(|it| workload.runs(it));
            Member {
                workload: workload.clone(),
                service: service.map(|(it, role)| (it.metadata.name.clone(), *role)),
                dependencies,
                pods: pods.map(|it| it.killed_at).collect(),
            }
        };
        members.workloads = workloads.iter().copied().map(member).collect();
        let own = scope.objects.activations.iter().copied().filter(|it| it.belongs_to(scope.name));
        members.activations = own.cloned().collect();
        members
    }
}

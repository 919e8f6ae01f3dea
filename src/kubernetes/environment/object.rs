//! The objects of an Environment's namespace, cut down to what decides about members.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::kinds::Category;
use super::routes::{self, Backend};
use crate::kubernetes::crd::{EXCLUDE_ANNOTATION, StoredActivation, is_true};
use crate::kubernetes::service::selector::{Labels, template_labels};
use crate::kubernetes::service::{ServiceView, View};
use crate::kubernetes::workload::requests;
use crate::model::{Membership, Name, Protocol, Resources, WorkloadRef};

#[derive(Debug, PartialEq)]
pub enum Object {
    Workload(Arc<Workload>),
    Job(Box<Job>),
    Pod(Pod),
    Service(Box<Service>),
    Route(Vec<Backend>),
    Activation(Arc<Activation>),
    /// One that matters no more, such as a Job that has ended.
    Other,
}

/// What an Environment's selector and the annotation that excludes are asked about.
#[derive(Debug, PartialEq)]
pub struct Metadata {
    pub name: Name,
    pub labels: Labels,
    pub is_excluded: bool,
}

/// Something with a count. A CronJob has the count 0 while it is suspended, and else 1.
#[derive(Debug, PartialEq)]
pub struct Workload {
    pub metadata: Metadata,
    pub reference: WorkloadRef,
    pub uid: String,
    pub version: Option<String>,
    pub generation: i64,
    pub replicas: u32,
    pub ready: u32,
    pub pod_labels: Labels,
    /// Of one pod.
    pub requests: Resources,
    /// Why it cannot be a member, if it cannot.
    pub obstacle: Option<&'static str>,
}

/// A Job that is running.
#[derive(Debug, PartialEq)]
pub struct Job {
    pub metadata: Metadata,
    pub cron_job: Option<String>,
}

/// A pod that has not ended.
#[derive(Debug, PartialEq)]
pub struct Pod {
    /// The kind and name of its workload.
    pub owner: (Box<str>, Box<str>),
    /// None on the host's network, where the address is not its own.
    pub addresses: Box<[IpAddr]>,
    /// When its grace period ends, once it is stopping.
    pub killed_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Service {
    pub metadata: Metadata,
    pub view: ServiceView,
    /// It is of type LoadBalancer or NodePort.
    pub is_exposed: bool,
    pub takes_plain_http: bool,
}

#[derive(Debug, PartialEq)]
pub struct Activation {
    pub name: Name,
    pub uid: Option<String>,
    pub membership: Option<Membership>,
    pub spec: Value,
    /// The reason and message of `Ready`, once that describes the spec.
    pub ready: Option<(String, String)>,
    /// The ports that it serves as tcp.
    pub tcp_ports: Vec<String>,
}

impl Object {
    pub fn of(category: Category, resource: &ApiResource, object: DynamicObject) -> Self {
        let view = match category {
            Category::Workload | Category::CronJob => {
                Workload::of(resource, &object).map(|it| Self::Workload(it.into()))
            }
            Category::Job => Job::of(&object).map(|it| Self::Job(it.into())),
            Category::Pod => Pod::of(&object).map(Self::Pod),
            Category::Service => Service::of(object).map(|it| Self::Service(it.into())),
            Category::Route => Some(Self::Route(routes::backends(&resource.kind, &object))),
            Category::Activation => Activation::of(object).map(|it| Self::Activation(it.into())),
        };
        view.unwrap_or(Self::Other)
    }
}

impl Metadata {
    /// `None` for an object that is being deleted.
    fn of(object: &DynamicObject) -> Option<Self> {
        let name = object
            .name_any()
            .parse()
            .ok()
            .filter(|_| object.metadata.deletion_timestamp.is_none())?;
        let is_excluded = is_true(object.annotations().get(EXCLUDE_ANNOTATION));
        Some(Self { name, labels: object.labels().clone(), is_excluded })
    }
}

/// The kind and name of the object that controls it.
fn controller(object: &DynamicObject) -> Option<(&str, &str)> {
    let owner = object.owner_references().iter().find(|it| it.controller == Some(true))?;
    Some((&owner.kind, &owner.name))
}

pub fn is_cron_job(workload: &WorkloadRef) -> bool {
    (&*workload.api_version, &*workload.kind) == ("batch/v1", "CronJob")
}

impl Workload {
    fn of(resource: &ApiResource, object: &DynamicObject) -> Option<Self> {
        let (metadata, spec) = (Metadata::of(object)?, &object.data["spec"]);
        let (api_version, kind) = (resource.api_version[..].into(), resource.kind[..].into());
        let reference = WorkloadRef { api_version, kind, name: metadata.name.clone() };
        let count = |value| u32::deserialize(value).ok();
        let (replicas, ready, requests) = match is_cron_job(&reference) {
            true => {
                let is_running = u32::from(spec["suspend"] != true);
                (Some(is_running), Some(is_running), Resources::default())
            }
            false => {
                let ready = count(&object.data["status"]["readyReplicas"]);
                (count(&spec["replicas"]), ready, requests::of_template(&object.data))
            }
        };
        let obstacles = [
            (controller(object).is_some(), "another object controls it, and would undo a sleep"),
            (replicas.is_none(), "it has no spec.replicas"),
            (
                spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete",
                "a sleep would delete its volumes; set whenScaled: Retain",
            ),
        ];
        Some(Self {
            metadata,
            reference,
            uid: object.uid()?,
            version: object.resource_version(),
            generation: object.metadata.generation.unwrap_or(0),
            replicas: replicas.unwrap_or(0),
            ready: ready.unwrap_or(0),
            pod_labels: template_labels(&object.data).unwrap_or_default(),
            requests,
            obstacle: obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why)),
        })
    }

    pub fn is_selected_by(&self, service: &Service) -> bool {
        service.view.selector.as_ref().is_some_and(|it| it.matches(&self.pod_labels))
    }

    /// Whether the pod is its own. An operator's kind runs its pods through a built-in one, mostly
    /// under its own name.
    pub fn runs(&self, Pod { owner: (kind, name), .. }: &Pod) -> bool {
        let own = &self.reference;
        **name == *own.name
            && (*kind == own.kind || !["apps/v1", "batch/v1"].contains(&&*own.api_version))
    }
}

impl Job {
    fn of(object: &DynamicObject) -> Option<Self> {
        let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let has_ended = conditions.any(|it| {
            it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed")
        });
        let cron_job = controller(object).filter(|it| it.0 == "CronJob").map(|it| it.1.to_owned());
        let is_running = !has_ended && object.data["spec"]["suspend"] != true;
        Metadata::of(object).filter(|_| is_running).map(|metadata| Self { metadata, cron_job })
    }
}

impl Pod {
    fn of(object: &DynamicObject) -> Option<Self> {
        let status = &object.data["status"];
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let (kind, name) = match controller(object).filter(|_| !has_ended)? {
            // Its name is that of its Deployment with a hash.
            ("ReplicaSet", name) => ("Deployment", name.rsplit_once('-').map_or(name, |it| it.0)),
            other => other,
        };
        let addresses =
            status["podIPs"].as_array().filter(|_| object.data["spec"]["hostNetwork"] != true);
        let addresses =
            addresses.into_iter().flatten().filter_map(|it| it["ip"].as_str()?.parse().ok());
        let killed_at = object.metadata.deletion_timestamp.as_ref().map(|it| it.0);
        Some(Self { owner: (kind.into(), name.into()), addresses: addresses.collect(), killed_at })
    }
}

impl Service {
    fn of(object: DynamicObject) -> Option<Self> {
        let kind = &object.data["spec"]["type"];
        let is_exposed = kind == "LoadBalancer" || kind == "NodePort";
        let (metadata, takes_plain_http) =
            (Metadata::of(&object)?, routes::sends_plain_http(&object));
        let view = ServiceView::of(object.try_parse::<v1::Service>().ok()?);
        // wakegate's own have nothing to decide, unless callers use them.
        (!view.is_ours || view.front_for.is_some()).then_some(Self {
            metadata,
            view,
            is_exposed,
            takes_plain_http,
        })
    }
}

impl Activation {
    fn of(object: DynamicObject) -> Option<Self> {
        let spec = object.data["spec"].clone();
        let stored = StoredActivation::of(object)?;
        let status = &stored.status;
        let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready");
        let ready = ready.filter(|_| status.observed_generation == stored.generation);
        let tcp_ports = status.ports.iter().flatten().filter(|it| it.protocol == Protocol::Tcp);
        Some(Self {
            name: stored.id.name.clone(),
            uid: stored.uid.clone(),
            membership: stored.membership.clone(),
            spec,
            ready: ready.map(|it| (it.reason.clone(), it.message.clone())),
            tcp_ports: tcp_ports.map(|it| it.name.clone()).collect(),
        })
    }

    pub fn belongs_to(&self, environment: &Name) -> bool {
        self.membership.as_ref().is_some_and(|it| it.group == *environment)
    }

    pub fn names(&self, service: &Service) -> bool {
        ["service", "front"].iter().any(|field| self.spec[field] == *service.metadata.name)
    }

    pub fn scales(&self, workload: &WorkloadRef) -> bool {
        let target = &self.spec["scale"]["target"];
        target["kind"] == *workload.kind && target["name"] == *workload.name
    }
}

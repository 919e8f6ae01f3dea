//! The kinds of object from which an Environment's members are found.

use std::str::FromStr;

use kube::api::{ApiResource, GroupVersionKind};
use kube::error::DiscoveryError;

use crate::kubernetes::client::{ApiError, Cluster, call, found};
use crate::model::Name;

/// A kind with a `/scale` subresource, named as in a Role.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalableKind {
    group: String,
    plural: Name,
}

impl FromStr for ScalableKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (plural, group) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let plural =
            plural.parse().ok().filter(|_| group.is_empty() || group.parse::<Name>().is_ok());
        let plural = plural.ok_or("write it as RESOURCE.GROUP, like rollouts.argoproj.io")?;
        Ok(Self { group: group.to_owned(), plural })
    }
}

impl ScalableKind {
    pub fn defaults() -> [Self; 2] {
        ["deployments", "statefulsets"]
            .map(|it| Self { group: "apps".into(), plural: Name::literal(it) })
    }
}

/// What the objects of a kind are to an Environment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Category {
    Workload,
    CronJob,
    Job,
    Pod,
    Service,
    Route,
    Activation,
}

#[derive(Clone)]
pub struct MemberKind {
    pub category: Category,
    group: String,
    pub plural: Name,
}

const GATEWAY: &str = "gateway.networking.k8s.io";
const FIXED: [(Category, &str, &str); 10] = [
    (Category::CronJob, "batch", "cronjobs"),
    (Category::Job, "batch", "jobs"),
    (Category::Pod, "", "pods"),
    (Category::Service, "", "services"),
    (Category::Activation, "wakegate.dev", "activations"),
    (Category::Route, "networking.k8s.io", "ingresses"),
    (Category::Route, GATEWAY, "httproutes"),
    (Category::Route, GATEWAY, "grpcroutes"),
    (Category::Route, GATEWAY, "tcproutes"),
    (Category::Route, GATEWAY, "tlsroutes"),
];

impl MemberKind {
    pub fn all(scalable: &[ScalableKind]) -> Vec<Self> {
        let kind = |category, group: &str, plural| Self { category, group: group.into(), plural };
        let workloads =
            scalable.iter().map(|it| kind(Category::Workload, &it.group, it.plural.clone()));
        let fixed =
            FIXED.map(|(category, group, plural)| kind(category, group, Name::literal(plural)));
        workloads.chain(fixed).collect()
    }

    /// The kind's API resource. `None` if the cluster does not have it.
    pub async fn resource(&self, cluster: &Cluster) -> Result<Option<ApiResource>, ApiError> {
        let (version, kind) = match (&*self.group, &*self.plural) {
            ("apps", "deployments") => ("v1", "Deployment"),
            ("apps", "statefulsets") => ("v1", "StatefulSet"),
            ("batch", "cronjobs") => ("v1", "CronJob"),
            ("batch", "jobs") => ("v1", "Job"),
            ("", "pods") => ("v1", "Pod"),
            ("", "services") => ("v1", "Service"),
            ("networking.k8s.io", "ingresses") => ("v1", "Ingress"),
            ("wakegate.dev", "activations") => ("v1alpha1", "Activation"),
            _ => return self.discover(cluster).await,
        };
        let gvk = GroupVersionKind::gvk(&self.group, version, kind);
        Ok(Some(ApiResource::from_gvk_with_plural(&gvk, &self.plural)))
    }

    async fn discover(&self, cluster: &Cluster) -> Result<Option<ApiResource>, ApiError> {
        let resources = async {
            match kube::discovery::group(&cluster.client, &self.group).await {
                Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(Vec::new()),
                group => Ok(group?.resources_by_stability()),
            }
        };
        let resources = found(call(resources).await)?.into_iter().flatten();
        Ok(resources.map(|(it, _)| it).find(|it| *it.plural == *self.plural))
    }
}

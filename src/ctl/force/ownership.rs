//! Finds the pods that a workload owns, by owner references and never by labels.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use crate::ctl::error::{Result, cannot, unable};
use crate::ctl::session::{Session, list};
use crate::kubernetes::{Selector, StoredActivation, call, found, workload_api};
use crate::model::{Name, WorkloadRef};

const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation that the Deployment controller puts on its ReplicaSets.
const REVISION: &str = "deployment.kubernetes.io/revision";

pub struct Ownership<'a> {
    session: &'a Session,
    workload: &'a WorkloadRef,
    api: Api<DynamicObject>,
    /// Absent if the workload is gone.
    scale: Option<Scale>,
    uid: String,
    /// The UIDs of every ReplicaSet of its own that has been seen.
    sets: HashSet<String>,
}

/// What a workload owns at one moment.
pub struct Owned {
    pub pods: Vec<OwnedPod>,
    /// What would replace the pods: the workload, or the ReplicaSets that it left.
    pub targets: Vec<ScaleTarget>,
    /// A ReplicaSet still wants pods.
    pub is_growing: bool,
}

/// A pod to delete. Its name and UID cannot be empty, so a delete cannot match other pods.
pub struct OwnedPod {
    pub name: Name,
    pub uid: Name,
    pub node: Option<String>,
    pub was_terminating: bool,
}

pub struct ScaleTarget {
    pub api: Api<DynamicObject>,
    pub name: WorkloadRef,
    pub uid: Option<String>,
}

impl<'a> Ownership<'a> {
    pub async fn resolve(
        session: &'a Session,
        activation: &StoredActivation,
        workload: &'a WorkloadRef,
    ) -> Result<Self> {
        let api = workload_api(&session.cluster, &session.namespace, workload).await;
        let api = api.map_err(cannot(format!("find {workload}")))?;
        let scale = found(call(api.get_scale(&workload.name)).await);
        let scale = scale.map_err(session.failed(format!("read the scale of {workload}")))?;
        let uid = match &scale {
            Some(scale) => scale.metadata.uid.clone(),
            None => activation.status.workload_uid.clone(),
        };
        let uid = uid.filter(|uid| !uid.is_empty()).ok_or_else(|| {
            unable!(
                "{workload} does not exist and was never recorded, so no pod is known to be its own"
            )
        })?;
        Ok(Self { session, workload, api, scale, uid, sets: HashSet::new() })
    }

    /// The workload's count when it was resolved.
    pub fn replicas(&self) -> Option<i32> {
        self.scale.as_ref()?.spec.as_ref()?.replicas
    }

    pub async fn owned(&mut self) -> Result<Owned> {
        let session = self.session;
        let sets = list(&session.api::<ReplicaSet>(), ListParams::default()).await;
        let sets = sets.map_err(session.failed("list ReplicaSets"))?;
        let pods = list(&session.api::<Pod>(), ListParams::default()).await;
        let pods = pods.map_err(session.failed("list pods"))?;

        let own_sets: Vec<_> = sets.iter().filter(|set| self.owns_set(set)).collect();
        self.sets.extend(own_sets.iter().filter_map(|set| set.uid()));
        let owned_pod = |pod: &Pod| {
            Some(OwnedPod {
                name: pod.name_any().parse().ok()?,
                uid: pod.uid()?.parse().ok()?,
                node: pod.spec.as_ref()?.node_name.clone(),
                was_terminating: pod.metadata.deletion_timestamp.is_some(),
            })
        };
        let wants_pods = |set: &&ReplicaSet| {
            set.metadata.deletion_timestamp.is_none()
                && set.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0))
        };
        let growing: Vec<_> = own_sets.into_iter().filter(wants_pods).collect();
        Ok(Owned {
            pods: pods
                .iter()
                .filter(|pod| self.owns_pod(pod, &sets))
                .filter_map(owned_pod)
                .collect(),
            targets: self.targets(&growing).await?,
            is_growing: !growing.is_empty(),
        })
    }

    async fn targets(&self, sets: &[&ReplicaSet]) -> Result<Vec<ScaleTarget>> {
        if let Some(scale) = &self.scale {
            let (api, name) = (self.api.clone(), self.workload.clone());
            return Ok(vec![ScaleTarget { api, name, uid: scale.metadata.uid.clone() }]);
        }
        let mut targets = Vec::new();
        for set in sets {
            let name = set.name_any().parse().map_err(cannot("scale a ReplicaSet"))?;
            let name =
                WorkloadRef { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name };
            let api = workload_api(&self.session.cluster, &self.session.namespace, &name).await;
            targets.push(ScaleTarget {
                api: api.map_err(cannot("scale a ReplicaSet"))?,
                name,
                uid: set.uid(),
            });
        }
        Ok(targets)
    }

    /// Whether `owner` is the workload. The UID is not enough: it may be a former target's.
    fn is_workload(&self, owner: &OwnerReference) -> bool {
        owner.uid == self.uid
            && *owner.kind == *self.workload.kind
            && *owner.name == *self.workload.name
    }

    fn owns_set(&self, set: &ReplicaSet) -> bool {
        match controller(set) {
            Some(owner) => self.is_workload(owner),
            None => {
                set.annotations().contains_key(REVISION)
                    && self.is_orphaned_set(&set.name_any(), set)
            }
        }
    }

    fn owns_pod(&self, pod: &Pod, sets: &[ReplicaSet]) -> bool {
        controller(pod).is_some_and(|owner| {
            let is_gone = || sets.iter().all(|set| set.metadata.uid.as_ref() != Some(&owner.uid));
            self.is_workload(owner)
                || self.sets.contains(&owner.uid)
                || (owner.kind == "ReplicaSet"
                    && self.is_orphaned_set(&owner.name, pod)
                    && is_gone())
        })
    }

    /// Whether the ReplicaSet was the deleted Deployment's. Its owner reference is gone, so this
    /// goes by its name: the Deployment's plus the template hash.
    fn is_orphaned_set(&self, set_name: &str, hashed: &impl ResourceExt) -> bool {
        let WorkloadRef { kind, name, .. } = self.workload;
        self.scale.is_none()
            && &**kind == "Deployment"
            && hashed
                .labels()
                .get(TEMPLATE_HASH)
                .is_some_and(|it| set_name == format!("{name}-{it}"))
    }

    /// The pods behind the Activation's Service that will go on running, as far as can be seen.
    pub async fn unowned_pods(&self, activation: &StoredActivation, owned: &Owned) -> Vec<String> {
        let selected = async {
            let name = &activation.declared.as_ref().ok()?.service;
            let service = call(self.session.api::<Service>().get(name)).await.ok()?;
            let params = Selector::of(&service)?.params();
            list(&self.session.api::<Pod>(), params).await.ok()
        };
        let names = selected.await.into_iter().flatten().map(|pod| pod.name_any());
        names.filter(|name| owned.pods.iter().all(|own| *own.name != **name)).collect()
    }
}

fn controller(object: &impl ResourceExt) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

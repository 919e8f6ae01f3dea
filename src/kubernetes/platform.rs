//! Implements control's platform traits for one Activation.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;

use super::client::{call, patching, unless_gone};
use super::diagnose::diagnose;
use super::status::StatusWriter;
use super::workload::{PodInspector, scale, scaled_object};
use crate::control::{
    CallError, Candidate, EndpointSource, Inspection, Leadership, Platform, Scale, ScaledObject,
    WorkloadScaler,
};
use crate::model::{EndpointId, Moment, PodRef, WorkloadRef};

pub fn of(status: Arc<StatusWriter>) -> Platform {
    let it = Arc::new(ActivationPlatform(status.clone()));
    Platform { endpoints: it.clone(), scaling: Some((it.clone(), it)), status: Some(status) }
}

struct ActivationPlatform(Arc<StatusWriter>);

impl ActivationPlatform {
    fn pods(&self) -> PodInspector {
        PodInspector {
            cluster: self.0.install.cluster.clone(),
            namespace: self.0.id.namespace.clone(),
        }
    }
}

#[async_trait]
impl EndpointSource for ActivationPlatform {
    async fn inspect(&self, candidate: &Candidate) -> Result<Inspection, CallError> {
        self.pods().inspect(candidate).await
    }

    async fn ready_for(&self, endpoint: &EndpointId) -> Option<Duration> {
        self.pods().ready_for(endpoint).await
    }

    async fn diagnose(&self, workload: Option<&WorkloadRef>) -> Option<String> {
        let (cluster, service) = (&self.0.install.cluster, self.0.backend()?);
        let found = diagnose(cluster, &self.0.id.namespace, &service, workload).await;
        Some(found.summary().unwrap_or_else(|| format!("Service {service} has no ready endpoint")))
    }
}

#[async_trait]
impl WorkloadScaler for ActivationPlatform {
    async fn read_scale(&self, workload: &WorkloadRef) -> Result<Scale, CallError> {
        scale::read(&self.0.install.cluster, &self.0.id.namespace, workload).await
    }

    async fn write_scale(
        &self,
        workload: &WorkloadRef,
        seen: &Scale,
        replicas: u32,
    ) -> Result<(), CallError> {
        scale::write(&self.0.install.cluster, &self.0.id.namespace, workload, seen, replicas).await
    }

    async fn record_restore(&self, replicas: NonZeroU32) -> Result<(), CallError> {
        Ok(self.0.set_restore_replicas(Some(replicas).filter(|count| count.get() > 1)).await?)
    }

    fn recorded_restore(&self) -> Option<NonZeroU32> {
        self.0.restore_replicas()
    }

    async fn check_sole_autoscaler(&self, workload: &WorkloadRef) -> Result<(), CallError> {
        scale::check_for_hpa(&self.0.install.cluster, &self.0.id.namespace, workload).await
    }

    async fn scaled_object(
        &self,
        workload: &WorkloadRef,
    ) -> Result<Option<ScaledObject>, CallError> {
        scaled_object::find(&self.0.install.cluster, &self.0.id, workload).await
    }

    async fn prefer_to_remove(&self, pods: &[Arc<PodRef>]) {
        const MAX_CONCURRENT: usize = 8;
        // Lower each time, so that a mark from an earlier step never outranks this one.
        let cost = -(Timestamp::now().as_second() / 2).min(i32::MAX.into());
        let api = self.0.install.cluster.api::<Pod>(Some(&self.0.id.namespace));
        let mark = async |pod: &PodRef| {
            let annotations =
                json!({"controller.kubernetes.io/pod-deletion-cost": cost.to_string()});
            let patch =
                Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": annotations}}));
            unless_gone(call(api.patch(&pod.name, &patching(), &patch)).await)
        };
        for some in pods.chunks(MAX_CONCURRENT) {
            if let Err(error) = try_join_all(Vec::from_iter(some.iter().map(|it| mark(it)))).await {
                return tracing::warn!(service = %self.0.id, "cannot mark idle pods to go first: {error}");
            }
        }
    }
}

#[async_trait]
impl Leadership for ActivationPlatform {
    fn authority(&self) -> Option<Moment> {
        Some(self.0.install.authority()?.max(self.0.in_charge_since()?))
    }

    fn may_scale_up(&self) -> bool {
        self.0.install.writes() && self.0.in_charge_since().is_some()
    }

    async fn suspend_peers(&self) -> bool {
        match self.0.install.fleet() {
            Some(fleet) => fleet.suspend_others(&self.0.id).await,
            None => true,
        }
    }

    fn resume_peers(&self, has_slept: bool) {
        self.0.install.fleet().inspect(|fleet| fleet.resume_others(&self.0.id, has_slept));
    }
}

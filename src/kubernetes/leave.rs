//! Leaving: wakes a workload and points its callers straight at it.
//!
//! All that this needs is recorded on a Service, so it works after the Activation is gone, needs no
//! finalizer, and can be finished by any later process. Each step can be taken twice.

use std::num::NonZeroU32;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{DeleteParams, Patch};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{ApiError, Cluster, call, patching, unless_gone};
use super::backend::{Facts, Manager, ServiceFacts, ServiceName, SliceFacts};
use super::front::{FRONT_FOR, counterpart, objects};
use super::scale;
use crate::clock;
use crate::control::CallError;
use crate::model::{Backoff, Condition, Moment, Name, Reason, WorkloadRef};

pub const LEAVE_ANNOTATION: &str = "wakegate.dev/leave";

/// How long callers go on being held by wakegate while the workload starts.
pub const START_WAIT: Duration = Duration::from_secs(120);
/// The time that nodes and replicas get to act on a change before the next relies on it.
pub const PROPAGATION: Duration = Duration::from_secs(2);
/// How long the replicas go on listening for a front that no longer lists them. A busy node's
/// rules can be seconds behind.
const LINGER: Duration = Duration::from_secs(10);
pub const POLL: Backoff = Backoff::millis(100, 1_000);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaveRecord {
    pub install: String,
    pub activation: Name,
    /// For a front, the Service whose selector it is to get.
    pub backend: Option<Name>,
    /// The numbers that the front leads to. Nobody else gets them while the record is there.
    #[serde(default)]
    pub ports: Vec<u16>,
    pub workload: Option<WorkloadRef>,
    pub replicas: Option<NonZeroU32>,
}

impl LeaveRecord {
    pub fn is_needed(&self) -> bool {
        self.backend.is_some() || self.workload.is_some()
    }
}

/// Returns whether the record has a workload, which is now above zero.
pub async fn wake(
    cluster: &Cluster,
    namespace: &Name,
    record: &LeaveRecord,
) -> Result<bool, CallError> {
    let Some(workload) = &record.workload else { return Ok(false) };
    match scale::read(cluster, namespace, workload).await {
        Ok(seen) if seen.replicas == 0 => {
            let replicas = record.replicas.map_or(1, NonZeroU32::get);
            scale::write(cluster, namespace, workload, &seen, replicas).await?;
            tracing::info!("waking {workload} in {namespace}: wakegate no longer looks after it");
            Ok(true)
        }
        Err(CallError::Fault(fault)) if fault.reason == Reason::WorkloadNotFound => Ok(false),
        read => read.map(|_| true),
    }
}

/// Carries out the record, and removes it. If a pod is on its way, a front waits for it until
/// `patience` ends.
pub async fn carry_out(
    cluster: &Cluster,
    holder: &ServiceName,
    record: &LeaveRecord,
    patience: Moment,
) -> Result<(), CallError> {
    let ServiceName { namespace, name } = holder;
    let (services, slices) =
        (cluster.api::<Service>(Some(namespace)), cluster.api(Some(namespace)));
    let still_recorded = async || {
        let service = call(services.get_opt(name)).await?;
        Ok::<_, ApiError>(
            service.filter(|it| ServiceFacts::of(it.clone()).leave.as_deref() == Some(record)),
        )
    };
    if still_recorded().await?.is_none() {
        return Ok(());
    }
    let is_awake = wake(cluster, namespace, record).await?;
    let mut linger = PROPAGATION;
    if let Some(backend) = &record.backend {
        let has_pods =
            is_awake || lists(&slices, backend, |it| it != Condition::Terminating).await?;
        linger = if has_pods { LINGER } else { linger };
        let patience = if has_pods { patience } else { Moment::START };
        if let Some(backend_service) = call(services.get_opt(backend)).await? {
            until_ready(&slices, backend, patience).await?;
            let Some(front) = still_recorded().await? else { return Ok(()) };
            if hand_back(&services, front, backend_service).await? {
                until_ready(&slices, name, patience.min(clock::now() + PROPAGATION * 5)).await?;
            }
        }
        let ours = call(slices.get_opt(&objects::slice_name(name))).await?;
        if let Some(slice) =
            ours.filter(|it| matches!(SliceFacts::of(it.clone()).manager, Manager::Wakegate { .. }))
        {
            unless_gone(call(slices.delete(&slice.name_any(), &DeleteParams::default())).await)?;
        }
    }
    // The replicas stop listening when the record goes. And a sleep that was under way has landed.
    tokio::time::sleep(linger).await;
    let Some(service) = still_recorded().await? else { return Ok(()) };
    wake(cluster, namespace, record).await?;
    let erase = json!({"metadata": {"resourceVersion": service.resource_version(), "annotations": {LEAVE_ANNOTATION: null}}});
    Ok(unless_gone(call(services.patch(name, &patching(), &Patch::Merge(erase))).await)?)
}

/// Until the Service has a ready endpoint that is not wakegate, or the time is up.
async fn until_ready(
    slices: &Api<EndpointSlice>,
    service: &Name,
    deadline: Moment,
) -> Result<(), ApiError> {
    for tries in 1..=u32::MAX {
        if lists(slices, service, |it| it == Condition::Ready).await? || deadline <= clock::now() {
            break;
        }
        tokio::time::sleep(POLL.after(tries)).await;
    }
    Ok(())
}

/// Whether the Service has an endpoint in such a condition that is not wakegate.
async fn lists(
    slices: &Api<EndpointSlice>,
    service: &Name,
    is_wanted: fn(Condition) -> bool,
) -> Result<bool, ApiError> {
    let listed = call(slices.list(&SliceFacts::selector(service))).await?.items;
    let listed = listed.into_iter().map(SliceFacts::of);
    let mut direct = listed.filter(|slice| !matches!(slice.manager, Manager::Wakegate { .. }));
    Ok(direct.any(|slice| slice.endpoints.iter().any(|it| is_wanted(it.condition))))
}

/// Gives the front the backend's selector and target ports. Returns whether it now has a selector.
async fn hand_back(
    services: &Api<Service>,
    front: Service,
    backend: Service,
) -> Result<bool, ApiError> {
    let (name, version) = (front.name_any(), front.resource_version());
    let (front_facts, backend_facts) =
        (ServiceFacts::of(front.clone()), ServiceFacts::of(backend.clone()));
    // A deploy may have put the selector back, but not the target ports.
    let placeholder = IntOrString::String(objects::TARGET_PORT.to_owned());
    let has_selector = front_facts.selector.is_some();
    if has_selector && !front_facts.targets.iter().any(|(_, target)| *target == placeholder) {
        return Ok(true);
    }
    if !has_selector && backend_facts.selector.is_none() {
        tracing::warn!(
            "Service {name} is left with no endpoints: {} has no selector to give it",
            backend.name_any()
        );
        return Ok(false);
    }
    let backend = backend.spec.unwrap_or_default();
    let mut ports = front.spec.and_then(|spec| spec.ports).unwrap_or_default();
    for (port, facts) in ports.iter_mut().zip(&front_facts.ports) {
        if has_selector && port.target_port.as_ref() != Some(&placeholder) {
            continue;
        }
        let Some(found) = counterpart(facts, &front_facts.ports, &backend_facts.ports) else {
            continue;
        };
        let original = backend
            .ports
            .iter()
            .flatten()
            .find(|it| it.name.as_deref().unwrap_or_default() == &*found.name);
        port.target_port =
            original.and_then(|it| it.target_port.clone()).or(Some(IntOrString::Int(found.number)));
    }
    let mut patch = json!({"metadata": {"resourceVersion": version}, "spec": {"ports": ports}});
    if !has_selector {
        patch["metadata"]["annotations"] = json!({FRONT_FOR: null});
        patch["spec"]["selector"] = json!(backend.selector);
    }
    call(services.patch(&name, &patching(), &Patch::Merge(patch))).await?;
    tracing::info!("Service {name} now leads straight to its pods");
    Ok(true)
}

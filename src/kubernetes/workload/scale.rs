//! Reads and writes a workload's count through its `/scale` subresource.

use std::num::NonZeroU32;
use std::time::Duration;

use k8s_openapi::api::autoscaling::v1;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, ResourceExt};

use crate::control::{CallError, Scale};
use crate::kubernetes::client::{ApiError, Cluster, call, call_within, creating, patching};
use crate::model::{Name, Reason, WorkloadRef};

/// The deadline of each of the three calls that a wake can do without. They delay its write, but
/// a shorter one would give up on a busy API server.
const DISOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn read(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
) -> Result<Scale, CallError> {
    let api = api(cluster, namespace, workload).await?;
    let (scale, checked) = tokio::join!(
        call(api.get_scale(&workload.name)),
        check_scale_down(cluster, namespace, workload)
    );
    let scale = scale.map_err(|error| to_call_error(error, workload))?;
    // At zero the count is left out.
    let replicas = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0);
    let scale_down_veto = match checked {
        Err(CallError::Fault(fault)) => Some(fault),
        // A wake does not depend on the answer.
        Err(error) if replicas > 0 => return Err(error),
        _ => None,
    };
    Ok(Scale {
        replicas: replicas.max(0).unsigned_abs(),
        version: scale.metadata.resource_version,
        uid: scale.metadata.uid,
        scale_down_veto,
    })
}

/// Fails if lowering the workload's count would delete its volumes, or if that cannot be ruled out.
pub async fn check_scale_down(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
) -> Result<(), CallError> {
    if matches!(&*workload.kind, "Deployment" | "ReplicaSet") {
        return Ok(());
    }
    let api = api(cluster, namespace, workload).await?;
    let object = match call(api.get_opt(&workload.name)).await {
        // Some operators' kinds have the field too, but most do not, and need only `/scale`.
        Err(error) if error.code() == Some(403) && &*workload.kind != "StatefulSet" => None,
        Err(error) if error.code() == Some(403) => {
            return Err(CallError::Fault(Reason::Forbidden.because(format_args!(
                "{workload} is not scaled down, since that may delete its volumes and its retention policy cannot be read: {error}"
            ))));
        }
        read => read?,
    };
    let deletes = |object: DynamicObject| {
        object.data["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
    };
    if object.is_some_and(deletes) {
        return Err(CallError::Fault(Reason::ScaleDownDeletesVolumes.because(format_args!(
            "{workload} has persistentVolumeClaimRetentionPolicy.whenScaled: Delete, so scaling it down would delete its volumes, and wakegate never does; set whenScaled: Retain"
        ))));
    }
    Ok(())
}

/// Sets the count, unless the workload has changed since it was `seen`.
pub async fn write(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
    seen: &Scale,
    replicas: u32,
) -> Result<(), CallError> {
    // The write is conditional on a version from before this check, so no edit can slip between.
    if replicas < seen.replicas {
        check_scale_down(cluster, namespace, workload).await?;
    }
    let api = api(cluster, namespace, workload).await?;
    let mut scale = v1::Scale::default();
    scale.metadata.namespace = Some(namespace.to_string());
    scale.metadata.name = Some(workload.name.to_string());
    scale.metadata.resource_version = seen.version.clone();
    if seen.replicas == 0
        && seen.version.is_some()
        && let Err(error) = disown_zero(&api, &workload.name, &mut scale).await
    {
        tracing::debug!("cannot free the count of {workload} from its field manager: {error}");
    }
    scale.spec = Some(v1::ScaleSpec { replicas: Some(replicas.try_into().unwrap_or(i32::MAX)) });
    let written = call(api.replace_scale(&workload.name, &creating(), &scale)).await;
    written.map(drop).map_err(|error| to_call_error(error, workload))
}

/// Scales a workload up if it is at zero. Returns whether it was, or `None` if it does not exist.
pub async fn wake(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
    replicas: NonZeroU32,
) -> Result<Option<bool>, CallError> {
    match read(cluster, namespace, workload).await {
        Ok(seen) if seen.replicas == 0 => {
            write(cluster, namespace, workload, &seen, replicas.get()).await.map(|()| Some(true))
        }
        Err(CallError::Fault(fault)) if fault.reason == Reason::WorkloadNotFound => Ok(None),
        read => read.map(|_| Some(false)),
    }
}

/// Leaves a count of zero with no field manager, and moves `scale` on to the version that results.
///
/// A write through `/scale` makes wakegate the count's manager only if it has one, and then the
/// user's next server-side apply fails with a conflict. After a sleep it has none, but after a
/// manifest with `replicas: 0` it does. Only zero can be freed: a field that is given up is reset.
async fn disown_zero(
    api: &Api<DynamicObject>,
    name: &str,
    scale: &mut v1::Scale,
) -> Result<(), ApiError> {
    let object = call_within(DISOWN_TIMEOUT, api.get(name)).await?;
    let mut managed = object.managed_fields().iter().filter_map(|it| it.fields_v1.as_ref());
    if !managed.any(|fields| fields.0["f:spec"].get("f:replicas").is_some()) {
        return Ok(());
    }
    let (take, give_up) = (Some(v1::ScaleSpec { replicas: Some(0) }), None);
    for spec in [take, give_up] {
        scale.spec = spec;
        let (params, patch) = (patching().force(), Patch::Apply(&*scale));
        let applied = call_within(DISOWN_TIMEOUT, api.patch_scale(name, &params, &patch)).await?;
        scale.metadata.resource_version = applied.metadata.resource_version;
    }
    Ok(())
}

/// Fails if a HorizontalPodAutoscaler has the same workload as its target.
pub async fn check_for_hpa(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
) -> Result<(), CallError> {
    let all = cluster.autoscalers.of(cluster.api(Some(namespace)), namespace).await?;
    let other = all.iter().find(|hpa| {
        let target = hpa.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|it| *it.kind == *workload.kind && *it.name == *workload.name)
    });
    let Some(other) = other.map(ResourceExt::name_any) else { return Ok(()) };
    Err(CallError::Fault(Reason::ScalerConflict.because(format_args!(
        "HorizontalPodAutoscaler {other} also scales {workload}, so wakegate only wakes it and puts it to sleep; remove the autoscaler, or scale.max and any min above 1 in the schedule"
    ))))
}

fn to_call_error(error: ApiError, workload: &WorkloadRef) -> CallError {
    match error.code() {
        Some(404) => {
            Reason::WorkloadNotFound.because(format_args!("{workload} does not exist")).into()
        }
        _ => error.into(),
    }
}

/// The API for the workload's kind, which is discovered once and then cached.
pub async fn api(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
) -> Result<Api<DynamicObject>, CallError> {
    let key = (workload.api_version.clone(), workload.kind.clone());
    let known = cluster.kinds.get(&key).map(|resource| resource.clone());
    let resource = match known {
        Some(resource) => resource,
        None => discover(cluster, workload).await?,
    };
    let api = Api::namespaced_with(cluster.client.clone(), namespace, &resource);
    cluster.kinds.insert(key, resource);
    Ok(api)
}

async fn discover(cluster: &Cluster, workload: &WorkloadRef) -> Result<ApiResource, CallError> {
    let WorkloadRef { api_version, kind, .. } = workload;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let gvk = GroupVersionKind::gvk(group, version, kind);
    if &**api_version == "apps/v1" && matches!(&**kind, "Deployment" | "StatefulSet" | "ReplicaSet")
    {
        return Ok(ApiResource::from_gvk(&gvk));
    }
    let listed = match group {
        "" => call(cluster.client.list_core_api_resources(version)).await,
        _ => call(cluster.client.list_api_group_resources(api_version)).await,
    };
    let resources = match listed {
        Err(error) if error.code() == Some(404) => Vec::new(),
        listed => listed?.resources,
    };
    let has_scale = |plural: &str| resources.iter().any(|it| it.name == format!("{plural}/scale"));
    let found =
        resources.iter().find(|it| *it.kind == **kind && it.namespaced && has_scale(&it.name));
    let missing =
        || format!("the cluster has no kind {kind} in {api_version} with a /scale subresource");
    let found = found.ok_or_else(|| Reason::WorkloadNotFound.because(missing()))?;
    Ok(ApiResource::from_gvk_with_plural(&gvk, &found.name))
}

//! Writes the counts of an Environment's members.

use futures_util::{StreamExt, stream};
use k8s_openapi::api::batch::v1::CronJob;
use kube::api::Patch;
use serde_json::json;

use super::object::{Workload, is_cron_job};
use super::record::Count;
use crate::control::{CallError, Scale};
use crate::kubernetes::client::{Cluster, call, patching, remove_manager};
use crate::kubernetes::workload::scale;
use crate::model::Name;

const MAX_CONCURRENT: usize = 16;
/// How often a write is tried. A workload's controller writes its status, which makes a conditional
/// write fail now and then.
const MAX_TRIES: u32 = 4;

/// Writes zero, unless the workload has changed since it was seen.
pub async fn stop(
    cluster: &Cluster,
    namespace: &Name,
    workload: &Workload,
) -> Result<(), CallError> {
    let Workload { reference, replicas, version, .. } = workload;
    if is_cron_job(reference) {
        return set_suspended(cluster, namespace, &reference.name, version.clone(), true).await;
    }
    let seen = Scale { replicas: *replicas, version: version.clone(), ..Scale::default() };
    scale::write(cluster, namespace, reference, &seen, 0).await
}

/// Gives back each count whose workload exists and is at zero.
pub async fn restore(
    cluster: &Cluster,
    namespace: &Name,
    counts: &[Count],
) -> Result<(), CallError> {
    let writes =
        counts.iter().map(|it| again_on_conflict(move || restore_one(cluster, namespace, it)));
    all(Vec::from_iter(writes)).await
}

/// Makes all the writes, whichever fail, and returns the error that says most.
pub async fn all(
    writes: Vec<impl Future<Output = Result<(), CallError>>>,
) -> Result<(), CallError> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(MAX_CONCURRENT).collect().await;
    let errors = outcomes.into_iter().filter_map(Result::err);
    errors.min_by_key(|it| (it.fault().is_none(), it.is_routine())).map_or(Ok(()), Err)
}

async fn restore_one(cluster: &Cluster, namespace: &Name, count: &Count) -> Result<(), CallError> {
    let Count { workload, replicas, .. } = count;
    if !is_cron_job(workload) {
        return scale::wake(cluster, namespace, workload, *replicas).await.map(drop);
    }
    let found = call(cluster.api::<CronJob>(Some(namespace)).get_opt(&workload.name)).await?;
    match found.filter(|it| json!(it.spec)["suspend"] == true) {
        Some(it) => {
            set_suspended(cluster, namespace, &workload.name, it.metadata.resource_version, false)
                .await
        }
        None => Ok(()),
    }
}

async fn set_suspended(
    cluster: &Cluster,
    namespace: &Name,
    name: &Name,
    version: Option<String>,
    is_suspended: bool,
) -> Result<(), CallError> {
    let api = &cluster.api::<CronJob>(Some(namespace));
    let patch =
        json!({"metadata": {"resourceVersion": version}, "spec": {"suspend": is_suspended}});
    call(api.patch(name, &patching(), &Patch::Merge(patch))).await?;
    again_on_conflict(|| async move {
        Ok(remove_manager(api, name, call(api.get(name)).await?.metadata).await?)
    })
    .await
}

async fn again_on_conflict<F>(attempt: impl Fn() -> F) -> Result<(), CallError>
where
    F: Future<Output = Result<(), CallError>>,
{
    for _ in 1..MAX_TRIES {
        match attempt().await {
            Err(CallError::Conflict) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

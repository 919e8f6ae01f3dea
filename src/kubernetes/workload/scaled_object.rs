//! Reads KEDA's ScaledObjects: whether one is paused, and whether it uses an Activation's trigger.

use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::control::{CallError, ScaledObject};
use crate::keda::{POLLING_INTERVAL, metric_name};
use crate::kubernetes::client::{Cluster, found};
use crate::model::{Name, ServiceId, WorkloadRef};

/// The ScaledObject that targets the workload. If several do, a paused one comes first.
pub async fn find(
    cluster: &Cluster,
    activation: &ServiceId,
    workload: &WorkloadRef,
) -> Result<Option<ScaledObject>, CallError> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject"));
    let api = Api::namespaced_with(cluster.client.clone(), &activation.namespace, &kind);
    let listed = cluster.scaled_objects.of(api, &activation.namespace).await;
    // Without KEDA's CRD there is none.
    let all = found(listed)?.unwrap_or_default();
    let targeting = all.iter().filter(|object| {
        let target = &object.data["spec"]["scaleTargetRef"];
        let kind = target["kind"].as_str().filter(|it| !it.is_empty()).unwrap_or("Deployment");
        *kind == *workload.kind && target["name"] == *workload.name
    });
    let read = |object: &DynamicObject| ScaledObject {
        name: object.name_any(),
        is_paused: is_paused(object),
        polling_interval: Duration::from_secs(
            object.data["spec"]["pollingInterval"].as_u64().unwrap_or(POLLING_INTERVAL.into()),
        ),
        defect: defect(object, &activation.name),
    };
    Ok(targeting.map(read).max_by_key(|object| object.is_paused))
}

/// Whether the ScaledObject is paused. KEDA takes any value for true that Go does not read as
/// false.
fn is_paused(object: &DynamicObject) -> bool {
    let annotation = |name| object.annotations().get(&format!("autoscaling.keda.sh/{name}"));
    let is_true = |value: &String| !["0", "f", "F", "false", "False", "FALSE"].contains(&&**value);
    annotation("paused-replicas").is_some()
        || ["paused", "paused-scale-out"].into_iter().filter_map(annotation).any(is_true)
}

fn defect(object: &DynamicObject, activation: &Name) -> Option<String> {
    let name = object.name_any();
    let named: Vec<_> = items(&object.data["spec"]["triggers"])
        .filter(|trigger| matches!(trigger["type"].as_str(), Some("external" | "external-push")))
        .map(|trigger| trigger["metadata"]["activation"].as_str().unwrap_or(&name).trim())
        .collect();
    if !named.contains(&&**activation) {
        return Some(match named.first() {
            Some(other) => format!(
                "the trigger of ScaledObject {name} names the Activation {other}; set `activation: {activation}` in its metadata"
            ),
            None => format!("ScaledObject {name} has no external-push trigger; add one"),
        });
    }
    // KEDA lists the metrics once for each spec, and leaves out a trigger that does not answer
    // then.
    let status = &object.data["status"];
    let metrics: Vec<_> = items(&status["externalMetricNames"])
        .chain(items(&status["resourceMetricNames"]))
        .filter_map(Value::as_str)
        .collect();
    let ours = metric_name(activation);
    let is_ours = |metric: &&str| metric.split_once('-').is_some_and(|(_, name)| name == ours);
    (!metrics.is_empty() && !metrics.iter().any(is_ours)).then(|| {
        format!(
            "KEDA dropped the trigger of ScaledObject {name}, because it could not reach wakegate when that was applied; check its scalerAddress, then edit its spec or create it again"
        )
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

//! What a workload's own object says about why it has no pods.

use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::model::WorkloadRef;

fn count(object: &DynamicObject, part: &str) -> u64 {
    object.data[part]["replicas"].as_u64().unwrap_or(0)
}

pub fn lacks_pods(object: &DynamicObject) -> bool {
    count(object, "status") < count(object, "spec")
}

/// Why the API server refuses its pods: a quota, a limit range or an admission policy.
pub fn refusal(object: &DynamicObject) -> Option<String> {
    let mut conditions = object.data["status"]["conditions"].as_array()?.iter();
    let failure = conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")?;
    Some(failure["message"].as_str()?.to_owned())
}

/// Names a paused rollout that may be why pods are missing. A paused Deployment still scales the
/// ReplicaSet that it has, so one whose pods are all ready is not held back.
pub fn paused(workload: &WorkloadRef, object: &DynamicObject) -> Option<String> {
    let ready = object.data["status"]["readyReplicas"].as_u64().unwrap_or(0);
    let was_never_rolled_out = &*workload.kind == "Deployment"
        && !object.annotations().contains_key("deployment.kubernetes.io/revision");
    let is_held_back = ready < count(object, "spec") || was_never_rolled_out;
    (object.data["spec"]["paused"] == true && is_held_back).then(|| {
        format!(
            "{workload} has spec.paused, so it starts no pod from a new template; `kubectl rollout resume` lifts that"
        )
    })
}

/// Names the tool that holds the count at zero. A write of the whole object comes from a manifest,
/// which will be applied again; one through `/scale` does not.
pub fn reset(workload: &WorkloadRef, object: &DynamicObject) -> Option<String> {
    let owner = object.managed_fields().iter().find(|entry| {
        let fields = entry.fields_v1.as_ref();
        entry.subresource.as_deref().is_none_or(str::is_empty)
            && fields.is_some_and(|fields| fields.0["f:spec"].get("f:replicas").is_some())
    })?;
    let tool = owner.manager.as_deref()?;
    // A workload that was created at zero and never woken has not been reset.
    let was_changed = object.metadata.generation.is_some_and(|generation| generation > 1);
    (count(object, "spec") == 0 && was_changed).then(|| {
        format!(
            "{tool} set the replicas of {workload} to 0, and undoes a wake each time that it does so; take `replicas` out of the manifest"
        )
    })
}

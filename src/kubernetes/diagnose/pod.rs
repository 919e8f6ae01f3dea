//! What a Pod object says about why it is not ready. Each phrase follows the pod's name.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::kubernetes::workload::pod::{condition, is_true, phase, port};

pub fn is_running(pod: &Pod) -> bool {
    phase(pod) == "Running"
}

pub fn has_port(pod: &Pod, name: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    containers.any(|it| port(it, &IntOrString::String(name.to_owned())).is_some())
}

pub fn problem(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    if let Some(refused) = condition(status, "PodScheduled").filter(|it| it.status == "False") {
        let why = refused.message.as_deref().or(refused.reason.as_deref());
        return Some(format!("is unschedulable: {}", why.unwrap_or("no node has taken it")));
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    containers.flatten().filter(|it| !it.ready).find_map(container_problem).or_else(|| {
        let mut gates = pod.spec.as_ref()?.readiness_gates.iter().flatten();
        let closed = gates.find(|gate| !is_true(pod, &gate.condition_type))?;
        is_true(pod, "ContainersReady")
            .then(|| format!("waits for its readiness gate {}", closed.condition_type))
    })
}

/// How far a pod with no problem has come.
pub fn stage(pod: &Pod) -> &'static str {
    if is_running(pod) {
        "is running, and has yet to pass its readiness probe"
    } else if !is_true(pod, "PodScheduled") {
        "waits for the scheduler"
    } else if !is_true(pod, "Initialized") {
        "is running its init containers"
    } else {
        "is pulling its image or creating its containers"
    }
}

fn container_problem(container: &ContainerStatus) -> Option<String> {
    let ContainerStatus { name, image, .. } = container;
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    let reason = waiting.and_then(|it| it.reason.as_deref()).unwrap_or_default();
    let detail = waiting.and_then(|it| it.message.as_deref()).unwrap_or(reason);
    if reason.contains("Image") || reason == "RegistryUnavailable" {
        return Some(format!("cannot pull the image {image} ({reason}): {detail}"));
    }
    if reason.ends_with("Error") {
        return Some(format!("cannot start its container {name}: {detail}"));
    }
    let exit = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
    // A crash loop shows its name only during the back-off; an init container is meant to exit.
    let is_looping = reason == "CrashLoopBackOff"
        || (exit.exit_code != 0 && (state.running.is_none() || container.restart_count > 1));
    let how = exit.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    is_looping.then(|| {
        format!(
            "is in a crash loop: container {name} exited with code {}{how}; see `kubectl logs --previous`",
            exit.exit_code
        )
    })
}

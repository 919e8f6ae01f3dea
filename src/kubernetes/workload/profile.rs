//! What a workload's pods declare about their ports and probes.

use k8s_openapi::api::core::v1::{Container, PodSpec, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::{pod, scale};
use crate::control::CallError;
use crate::kubernetes::client::{Cluster, call};
use crate::model::{Name, PodRef, WorkloadRef};

/// The ports and probes of one pod, or of a template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodProfile {
    containers: Vec<ContainerProfile>,
}

#[derive(Clone, Debug, PartialEq)]
struct ContainerProfile {
    declared: Vec<(Option<String>, i32)>,
    /// The ports that its probes go to, and whether in plain HTTP.
    probed: Vec<(i32, bool)>,
    has_readiness_probe: bool,
}

/// Reads the profile from the pod if that exists, and else from the workload's template.
pub async fn read(
    cluster: &Cluster,
    namespace: &Name,
    pod: Option<&PodRef>,
    workload: Option<&WorkloadRef>,
) -> Result<Option<PodProfile>, CallError> {
    if let Some(wanted) = pod
        && let Some(pod) = pod::fetch(cluster, namespace, wanted).await?
    {
        return Ok(pod.spec.as_ref().map(PodProfile::of));
    }
    let Some(workload) = workload else { return Ok(None) };
    let api = scale::api(cluster, namespace, workload).await?;
    let object = call(api.get_opt(&workload.name)).await?;
    // An operator's kind may have no template, or one of another shape.
    let spec =
        object.and_then(|it| PodSpec::deserialize(&it.data["spec"]["template"]["spec"]).ok());
    Ok(spec.as_ref().map(PodProfile::of))
}

impl PodProfile {
    pub fn of(spec: &PodSpec) -> Self {
        Self { containers: pod::long_running_containers(spec).map(ContainerProfile::of).collect() }
    }

    /// Whether a probe sends plain HTTP to a Service's `targetPort`.
    pub fn is_probed_over_http(&self, target: &IntOrString) -> bool {
        let is_probed = |port| self.containers.iter().any(|it| it.probed.contains(&(port, true)));
        self.number(target).is_some_and(is_probed)
    }

    /// Whether the container that serves a Service's `targetPort` has a readiness probe.
    pub fn has_readiness_probe(&self, target: &IntOrString) -> bool {
        let serving = self.number(target).and_then(|port| self.serving(port));
        serving.is_some_and(|it| it.has_readiness_probe)
    }

    fn number(&self, target: &IntOrString) -> Option<i32> {
        let mut declared = self.containers.iter().flat_map(|it| &it.declared);
        match target {
            IntOrString::Int(number) => Some(*number),
            IntOrString::String(name) => Some(declared.find(|it| it.0.as_ref() == Some(name))?.1),
        }
    }

    /// The container that serves a port. If none declares the port, it is the one that probes it,
    /// or else the first.
    fn serving(&self, port: i32) -> Option<&ContainerProfile> {
        let all = || self.containers.iter();
        let declaring = all().find(|it| it.declared.iter().any(|it| it.1 == port));
        let probing = all().find(|it| it.probed.iter().any(|it| it.0 == port));
        declaring.or(probing).or(self.containers.first())
    }
}

impl ContainerProfile {
    fn of(container: &Container) -> Self {
        let declared = container.ports.iter().flatten();
        let probes =
            [&container.readiness_probe, &container.liveness_probe, &container.startup_probe];
        Self {
            declared: declared.map(|it| (it.name.clone(), it.container_port)).collect(),
            probed: probes.into_iter().flatten().filter_map(|it| probed(container, it)).collect(),
            has_readiness_probe: container.readiness_probe.is_some(),
        }
    }
}

/// The pod's own port that a probe goes to, and whether in plain HTTP.
fn probed(container: &Container, probe: &Probe) -> Option<(i32, bool)> {
    let (host, port, is_http) = match (&probe.http_get, &probe.tcp_socket) {
        (Some(get), _) => (&get.host, &get.port, get.scheme.as_deref() != Some("HTTPS")),
        (_, Some(tcp)) => (&tcp.host, &tcp.port, false),
        _ => return Some((probe.grpc.as_ref()?.port, false)),
    };
    let port = pod::port(container, port).filter(|_| host.as_deref().is_none_or(str::is_empty))?;
    Some((port.into(), is_http))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_target_port_is_judged_by_the_container_that_serves_it() {
        let spec = json!({
            "containers": [
                {"name": "app", "ports": [{"name": "web", "containerPort": 80}],
                 "livenessProbe": {"httpGet": {"port": "web"}},
                 "startupProbe": {"httpGet": {"port": 81, "host": "elsewhere"}}},
                {"name": "tls", "ports": [{"name": "secure", "containerPort": 443}],
                 "readinessProbe": {"httpGet": {"port": 443, "scheme": "HTTPS"}}},
                {"name": "db", "readinessProbe": {"tcpSocket": {"port": 5432}}},
            ],
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always",
                 "readinessProbe": {"httpGet": {"port": 9000}}},
            ],
        });
        let profile = PodProfile::of(&serde_json::from_value(spec).unwrap());
        for (target, over_http, readiness) in [
            (json!("web"), true, false),
            (json!(80), true, false),
            (json!(81), false, false),
            (json!("secure"), false, true),
            (json!(5432), false, true),
            (json!(9000), true, true),
            (json!("unknown"), false, false),
        ] {
            let target = serde_json::from_value(target).unwrap();
            let found =
                (profile.is_probed_over_http(&target), profile.has_readiness_probe(&target));
            assert_eq!(found, (over_http, readiness), "{target:?}");
        }
    }
}

//! Detects the protocol of each port of a Service, from its name and its pods' probes.

use k8s_openapi::api::core::v1::{Container, PodSpec, Probe, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::json;

use crate::ctl::error::{Result, cannot};
use crate::ctl::session::{Session, list};
use crate::kubernetes::crd::PortSpec;
use crate::kubernetes::{ServiceView, View, container_port, workload_api};
use crate::model::{Protocol, WorkloadRef};

pub struct DetectedPort {
    pub port: PortSpec,
    /// Only a probe reveals the protocol, so the Activation must state it.
    pub needs_stating: bool,
}

/// The workload's pod template, if it has one in the usual place.
pub async fn pod_template(session: &Session, workload: &WorkloadRef) -> Result<Option<PodSpec>> {
    let api = workload_api(&session.cluster, &session.namespace, workload).await;
    let api = api.map_err(cannot("use that workload"))?;
    let only = ListParams::default().fields(&format!("metadata.name={}", workload.name));
    let found = list(&api, only).await.map_err(session.failed(format!("read {workload}")))?;
    Ok(found.first().and_then(|it| PodSpec::deserialize(&it.data["spec"]["template"]["spec"]).ok()))
}

/// Detects each TCP port's protocol. Hosts, if there are any, lead to the first port.
pub fn find(service: &Service, pod: Option<&PodSpec>, has_hosts: bool) -> Vec<DetectedPort> {
    let facts = ServiceView::of(service.clone());
    let ports = facts.ports.iter().filter(|port| port.is_tcp).zip(&facts.targets).enumerate();
    let findings = ports.map(|(index, (port, (_, target)))| {
        let guess = port.guess(has_hosts && index == 0);
        let probed = pod.filter(|_| port.stated_protocol().is_none());
        let protocol = probed.and_then(|pod| probed_protocol(pod, target)).unwrap_or(guess);
        DetectedPort {
            port: PortSpec { name: port.label(), protocol },
            needs_stating: protocol != guess,
        }
    });
    findings.collect()
}

fn probed_protocol(pod: &PodSpec, target: &IntOrString) -> Option<Protocol> {
    let containers = || pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let number = containers().find_map(|it| container_port(it, target))?;
    let evidence = |container: &Container, probe: &Probe| match (&probe.http_get, &probe.grpc) {
        (Some(get), _) => {
            let is_plain = get.host.is_none() && get.scheme.as_deref() != Some("HTTPS");
            let is_here = container_port(container, &get.port) == Some(number);
            (is_plain && is_here).then_some(Protocol::Http)
        }
        (_, Some(grpc)) => (grpc.port == i32::from(number)).then_some(Protocol::H2c),
        _ => None,
    };
    containers().find_map(|it| {
        let probes = [&it.readiness_probe, &it.startup_probe, &it.liveness_probe];
        probes.into_iter().flatten().find_map(|probe| evidence(it, probe))
    })
}

pub fn describe(PortSpec { name, protocol }: &PortSpec) -> String {
    let hint = match protocol {
        Protocol::Tcp => "; if it speaks HTTP, say so in the Activation's ports",
        Protocol::Http | Protocol::H2c => "",
    };
    format!("Port {name} is served as {}{hint}.", json!(protocol).as_str().unwrap_or_default())
}

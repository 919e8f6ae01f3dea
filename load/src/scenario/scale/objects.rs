//! The objects of a scale run: realistic where wakegate looks, and of no interest to the
//! cluster's own controllers.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;

use serde_json::{Value, json};

const ROLE_LABEL: &str = "wakegate.dev/load-role";
/// One Activation in this many also autoscales, which costs more than only sleeping and waking.
const AUTOSCALED: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Awake,
    Asleep,
    Fronted,
    Unrelated,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Awake => "awake",
            Self::Asleep => "asleep",
            Self::Fronted => "fronted",
            Self::Unrelated => "unrelated",
        }
    }

    pub fn selector(self) -> String {
        format!("{ROLE_LABEL}={}", self.name())
    }

    pub fn apps(self, numbers: Range<u32>) -> impl Iterator<Item = App> + Clone {
        numbers.map(move |number| App { role: self, number })
    }
}

/// The objects that share one name.
#[derive(Clone, Copy)]
pub struct App {
    pub role: Role,
    pub number: u32,
}

/// What a slice lists.
pub struct Pods<'a> {
    /// Pod number `n` is at address `n`, counted round and round.
    pub addresses: &'a [SocketAddr],
    pub numbers: Range<u32>,
    pub are_ready: bool,
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.role.name(), self.number)
    }
}

impl App {
    pub fn host(self) -> String {
        format!("{self}.wakegate.test")
    }

    fn object(self, api_version: &str, kind: &str, spec: Value) -> Value {
        let metadata = json!({"name": self.to_string(), "labels": {ROLE_LABEL: self.role.name()}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A pod spec that names no real scheduler, so that it never reaches a node.
    fn pod_spec() -> Value {
        json!({
            "schedulerName": "nobody",
            "automountServiceAccountToken": false,
            "containers": [{"name": "app", "image": "none"}],
        })
    }

    pub fn pod(self) -> Value {
        self.object("v1", "Pod", Self::pod_spec())
    }

    /// A paused Deployment, which makes no pods whatever its count.
    pub fn deployment(self, replicas: u32) -> Value {
        let labels = json!({"app": self.to_string()});
        let template = json!({"metadata": {"labels": labels}, "spec": Self::pod_spec()});
        let spec = json!({
            "paused": true,
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": template,
        });
        self.object("apps/v1", "Deployment", spec)
    }

    /// A Service that takes no cluster address, and whose slices only the run writes.
    pub fn service(self) -> Value {
        let spec = json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80}]});
        let mut service = self.object("v1", "Service", spec);
        service["metadata"]["labels"]["service.kubernetes.io/service-proxy-name"] = json!("nobody");
        service
    }

    pub fn slice(self, pods: &Pods<'_>) -> Value {
        let endpoint = |pod: u32| {
            let address = pods.addresses[pod as usize % pods.addresses.len()].ip();
            let uid = format!("{:08x}-0000-4000-8000-{pod:012x}", self.number);
            let name = format!("{self}-5d9c7b8f64-{pod:05}");
            let is_ready = pods.are_ready;
            json!({
                "addresses": [address],
                "conditions": {"ready": is_ready, "serving": is_ready, "terminating": false},
                "nodeName": "stand-in",
                "targetRef": {"kind": "Pod", "name": name, "uid": uid},
            })
        };
        let labels = json!({
            "kubernetes.io/service-name": self.to_string(),
            "endpointslice.kubernetes.io/managed-by": "load.wakegate.dev",
            // kube-proxy does not watch these.
            "service.kubernetes.io/headless": "",
        });
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": self.to_string(), "labels": labels},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": pods.addresses.first().map(SocketAddr::port)}],
            "endpoints": pods.numbers.clone().map(endpoint).collect::<Vec<_>>(),
        })
    }

    pub fn activation(self, class: &str, replicas: u32) -> Value {
        let name = self.to_string();
        let mut spec = json!({"service": name, "className": class});
        if self.role == Role::Fronted {
            spec["front"] = json!(format!("{name}-front"));
        } else {
            spec["hosts"] = json!([self.host()]);
            spec["scale"] =
                json!({"target": {"kind": "Deployment", "name": name}, "idleAfter": "24h"});
        }
        if self.role == Role::Awake && self.number % AUTOSCALED == AUTOSCALED - 1 {
            spec["scale"]["min"] = json!(replicas);
            spec["scale"]["max"] = json!(replicas * 2);
        }
        self.object("wakegate.dev/v1alpha1", "Activation", spec)
    }
}

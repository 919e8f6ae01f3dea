//! The Deployment, Service and Activation of the test app. All three are named `app`.

use std::time::Duration;

use serde_json::{Value, json};

use super::{caller::HOST, journal::Journal, namespace::Namespace};
use crate::wire;

#[derive(Clone, Copy)]
pub struct Workload {
    pub replicas: usize,
    pub idle_after: &'static str,
    pub listen_after: Duration,
    pub protocol: Protocol,
    pub readiness: Readiness,
    pub stop: Stop,
    /// Lets `/nft` in the pod change the pod's own firewall.
    pub firewall: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    H2c,
}

#[derive(Clone, Copy)]
pub enum Readiness {
    EverySecond,
    /// Kubernetes' defaults: every 10 s.
    Default,
    /// The default probe, but it passes only when wakegate sends it.
    NeverConfirmed,
    Unprobed,
}

/// What a pod does when it is deleted.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    FinishRequests,
    PreStopSleep,
    Linger,
}

impl Workload {
    pub const ASLEEP: Self = Self {
        replicas: 0,
        idle_after: "15m",
        listen_after: Duration::ZERO,
        protocol: Protocol::Http1,
        readiness: Readiness::EverySecond,
        stop: Stop::FinishRequests,
        firewall: false,
    };
    pub const AWAKE: Self = Self { replicas: 1, ..Self::ASLEEP };

    pub async fn deploy(self, namespace: &Namespace) -> Journal {
        let journal = Journal::open(namespace).await;
        let app_protocol = match self.protocol {
            Protocol::Http1 => "http",
            Protocol::H2c => "kubernetes.io/h2c",
        };
        let port = json!({"port": 80, "targetPort": wire::PORT, "appProtocol": app_protocol});
        let target = json!({"kind": "Deployment", "name": "app"});
        let scale = json!({"target": target, "idleAfter": self.idle_after});
        let spec = json!({"service": "app", "hosts": [HOST], "scale": scale});
        let objects = [self.deployment(&journal), service("app", port), activation("app", spec)];
        namespace.apply(&objects).await;
        journal
    }

    pub fn deployment(self, journal: &Journal) -> Value {
        let field =
            |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mut arguments = vec![
            format!("--journal={}", journal.address),
            format!("--listen-after-ms={}", self.listen_after.as_millis()),
        ];
        let mut container = json!({
            "name": "app", "image": "localhost/cluster-app:test", "imagePullPolicy": "Never",
            "env": [field("POD_NAME", "metadata.name"), field("POD_IP", "status.podIP")],
        });
        let http_get = json!({"path": "/ready", "port": wire::PORT});
        match self.readiness {
            // The long timeout keeps a busy machine from making a pod unready.
            Readiness::EverySecond => {
                container["readinessProbe"] =
                    json!({"httpGet": http_get, "periodSeconds": 1, "timeoutSeconds": 10});
            }
            Readiness::Default => container["readinessProbe"] = json!({"httpGet": http_get}),
            Readiness::NeverConfirmed => {
                container["readinessProbe"] = json!({"httpGet": http_get});
                arguments.push("--unready".into());
            }
            Readiness::Unprobed => {}
        }
        match self.stop {
            Stop::FinishRequests => {}
            Stop::PreStopSleep => {
                container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 3}}})
            }
            Stop::Linger => arguments.push("--linger".into()),
        }
        if self.firewall {
            container["securityContext"] =
                json!({"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"]}});
        }
        container["args"] = json!(arguments);
        let labels = json!({"app": "app"});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "containers": [container],
                        "automountServiceAccountToken": false,
                        "terminationGracePeriodSeconds": 300,
                    },
                },
            },
        })
    }
}

/// A Service with one port, for the app's pods.
pub fn service(name: &str, port: Value) -> Value {
    let spec = json!({"selector": {"app": "app"}, "ports": [port]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

pub fn environment(name: &str, spec: Value) -> Value {
    let mut environment = activation(name, spec);
    environment["kind"] = json!("Environment");
    environment
}

pub fn activation(name: &str, spec: Value) -> Value {
    let version = "wakegate.dev/v1alpha1";
    json!({"apiVersion": version, "kind": "Activation", "metadata": {"name": name}, "spec": spec})
}

//! A namespace with the Service and the Activation `shop`, and what wakegate makes of them.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::api::Api;
use crate::harness::namespace::Namespace;
use crate::harness::{caller, workload};
use crate::install::support::release::Release;
use crate::install::support::{each, ip};

pub const SERVICE: &str = "services/shop";
pub const ACTIVATION: &str = "activations/shop";
pub const DIVERTED: &str = "wakegate.dev/diverted";

pub struct Tenant {
    pub api: Api,
    pub namespace: Namespace,
    pub release: Arc<Release>,
}

impl Tenant {
    pub async fn new(release: &Arc<Release>) -> Self {
        Self::of(Namespace::empty().await, release).await
    }

    pub async fn of(namespace: Namespace, release: &Arc<Release>) -> Self {
        Self { api: Api::connect(&namespace).await, namespace, release: release.clone() }
    }

    /// An Activation in place, for the Service and the Deployment of the same name.
    /// `changes` are merged into its spec.
    pub fn activation(&self, name: &str, changes: Value) -> Value {
        let scale = json!({"target": {"kind": "Deployment", "name": name}});
        let mut spec = json!({"className": self.release.class, "service": name, "scale": scale});
        json_patch::merge(&mut spec, &changes);
        workload::activation(name, spec)
    }

    /// Applies the Activation, and waits until wakegate has accepted it.
    pub async fn activate(&self, changes: Value) {
        self.namespace.apply(&[self.activation("shop", changes)]).await;
        self.until_reason("shop", "Valid").await;
    }

    /// Waits for the reason of an Activation's `Ready` condition, and gives its message.
    pub async fn until_reason(&self, name: &str, reason: &str) -> String {
        let has_reason = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["conditions"][0]["reason"] == reason
        };
        let found = self.api.until(&format!("activations/{name}"), reason, has_reason).await;
        found["status"]["conditions"][0]["message"].as_str().unwrap().to_owned()
    }

    pub async fn status(&self) -> Value {
        self.api.get(ACTIVATION).await["status"].take()
    }

    pub async fn until_path(&self, path: &str, reason: &str) {
        let has_path =
            |it: &Value| it["status"]["path"] == path && it["status"]["pathReason"] == reason;
        self.api.until(ACTIVATION, &format!("{path} for {reason}"), has_path).await;
    }

    pub async fn until_holding(&self) {
        self.until_path("Holding", "NoPodReady").await;
    }

    pub async fn until_direct(&self) {
        self.until_path("Direct", "InUse").await;
    }

    pub async fn until_diverted(&self) {
        self.api.until(SERVICE, DIVERTED, |it| it["spec"]["selector"][DIVERTED].is_string()).await;
    }

    /// Each port of the Service at each of its cluster addresses.
    pub async fn addresses(&self) -> Vec<SocketAddr> {
        let spec = &self.api.get(SERVICE).await["spec"];
        let ports = || each(&spec["ports"]).map(|it| port(&it["port"]));
        each(&spec["clusterIPs"]).flat_map(|it| ports().map(|port| (ip(it), port).into())).collect()
    }

    /// For a cluster-wide object that is to be deleted with the namespace.
    pub async fn cluster_wide_metadata(&self, name: &str) -> Value {
        let owner =
            &self.namespace.get(&format!("namespaces/{}", self.namespace.name)).await["metadata"];
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": owner["name"], "uid": owner["uid"]});
        json!({"name": name, "ownerReferences": [owner]})
    }

    /// The requests that the running replicas have routed to this namespace.
    pub async fn requests_seen(&self) -> usize {
        let label = format!("namespace=\"{}\"", self.namespace.name);
        let mut total = 0;
        for replica in self.release.replicas().await {
            let metrics = caller::get((replica.ip, 9090).into(), "/metrics").await.into_body();
            total += sum_of(&metrics, "wakegate_requests_total", &label);
        }
        total
    }
}

impl Drop for Tenant {
    /// The install may serve other tests too, so a failure leaves out its lines about those.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let output = |namespace: &Namespace, arguments: &str| {
            let output = namespace.command(arguments).as_std_mut().output();
            output.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default()
        };
        let logs = "logs --selector app.kubernetes.io/name=wakegate --prefix --tail -1";
        let logs = output(&self.release.namespace, logs);
        let matters = |it: &&str| it.contains(&self.namespace.name) || !it.contains("service=");
        let ours: Vec<_> = logs.lines().filter(matters).collect();
        eprintln!("--- wakegate on {} ---\n{}", self.namespace.name, ours.join("\n"));
        eprintln!("{}", output(&self.namespace, "events"));
        eprintln!("{}", output(&self.namespace, "get activation/shop service/shop --output yaml"));
    }
}

pub fn idle_after(seconds: u64) -> Value {
    json!({"scale": {"idleAfter": format!("{seconds}s")}})
}

pub fn never_bypassed() -> Value {
    json!({"bypass": {"mode": "never"}})
}

pub fn port(number: &Value) -> u16 {
    number.as_u64().unwrap().try_into().unwrap()
}

/// The sum of a counter's series that have this label, in Prometheus' text format.
pub fn sum_of(metrics: &str, name: &str, label: &str) -> usize {
    let samples = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

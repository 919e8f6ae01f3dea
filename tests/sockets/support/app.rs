//! An app in the fake cluster: an Activation with its Service, slices and Deployment.

use std::net::SocketAddr;

use json_patch::merge;
use serde_json::{Value, json};

use super::api::{Api, Verb};
use super::host::Host;
use super::manifest::Listed;
use super::process::Wakegate;
use super::wait::eventually;

pub const NAMESPACE: &str = "team-a";
pub const DIVERTED: &str = "wakegate.dev/diverted";
/// The host of the app called `shop`, which requests go to unless they name another.
pub const HOST: &str = "shop.test";

/// The usual fixture: a cluster with one app, `shop`, and a wakegate that is ready to serve it.
pub async fn serve(spec: Value, pods: impl IntoIterator<Item = Listed>) -> (App, Wakegate) {
    serve_with(&[], spec, pods).await
}

pub async fn serve_with(
    flags: &[&str],
    spec: Value,
    pods: impl IntoIterator<Item = Listed>,
) -> (App, Wakegate) {
    let shop = Api::start().app("shop").running(pods).activated(spec);
    let gate = shop.api.serve().args(flags).ready().await;
    (shop, gate)
}

/// The part of a spec that lets wakegate scale the Deployment `shop`.
pub fn scaled(idle_after: &str) -> Value {
    json!({"scale": {"target": {"kind": "Deployment", "name": "shop"}, "idleAfter": idle_after}})
}

/// Everything in it is called `name`, and its host is `name.test`.
pub struct App {
    pub api: Api,
    pub namespace: String,
    pub name: String,
}

impl Api {
    /// A Service and a Deployment at zero, as yet without an Activation.
    pub fn app(&self, name: &str) -> App {
        self.app_in(NAMESPACE, name)
    }

    pub fn app_in(&self, namespace: &str, name: &str) -> App {
        let app = App { api: self.clone(), namespace: namespace.into(), name: name.into() };
        app.set_ports(
            json!([{"name": "main", "port": 80, "targetPort": "web", "protocol": "TCP"}]),
        );
        app.running([])
    }
}

impl App {
    pub fn running(self, pods: impl IntoIterator<Item = Listed>) -> Self {
        let pods: Vec<_> = pods.into_iter().collect();
        self.set_replicas(pods.len() as u64);
        self.list(pods);
        self
    }

    pub fn activated(self, spec: Value) -> Self {
        let mut whole = json!({"service": self.name, "hosts": [self.host()]});
        merge(&mut whole, &spec);
        self.put("wakegate.dev/v1alpha1", "Activation", json!({"spec": whole}));
        self
    }

    /// Gives it an Activation with no hosts and no front. It takes [`Api::with_controllers`].
    pub fn in_place(self, mut spec: Value) -> Self {
        assert!(self.api.has_controllers());
        merge(&mut spec, &json!({"service": self.name}));
        self.put("wakegate.dev/v1alpha1", "Activation", json!({"spec": spec}));
        self
    }

    pub fn is_diverted(&self) -> bool {
        !self.get("services")["spec"]["selector"][DIVERTED].is_null()
    }

    /// Where kube-proxy would send a new connection to the Service's port `main`, sorted.
    pub fn destinations(&self) -> Vec<SocketAddr> {
        let mut found = Vec::new();
        for slice in self.api.all("endpointslices", &self.namespace) {
            let each = |field: &str| slice[field].as_array().into_iter().flatten();
            if slice["metadata"]["labels"]["kubernetes.io/service-name"] == *self.name
                && let Some(port) = each("ports").find(|port| port["name"] == "main")
            {
                let port = port["port"].as_u64().unwrap().try_into().unwrap();
                let ready = each("endpoints").filter(|it| it["conditions"]["ready"] != false);
                let ips = ready.map(|it| it["addresses"][0].as_str().unwrap().parse().unwrap());
                found.extend(ips.map(|ip| SocketAddr::new(ip, port)));
            }
        }
        found.sort();
        found
    }

    /// Makes the target a StatefulSet with this `whenScaled`, and merges `scale` into the spec.
    pub fn with_volumes(self, when_scaled: &str, scale: Value) -> Self {
        let policy = json!({"whenScaled": when_scaled});
        let spec =
            json!({"replicas": self.replicas(), "persistentVolumeClaimRetentionPolicy": policy});
        self.put("apps/v1", "StatefulSet", json!({"spec": spec}));
        self.patch("activations", json!({"spec": {"scale": {"target": {"kind": "StatefulSet"}}}}));
        self.patch("activations", json!({"spec": {"scale": scale}}));
        self
    }

    pub fn set_when_scaled(&self, when_scaled: &str) {
        let policy = json!({"whenScaled": when_scaled});
        self.patch(
            "statefulsets",
            json!({"spec": {"persistentVolumeClaimRetentionPolicy": policy}}),
        );
    }

    pub fn host(&self) -> String {
        format!("{}.test", self.name)
    }

    /// Stores an object in the app's namespace, under the app's name unless it has its own.
    pub fn put(&self, api_version: &str, kind: &str, content: Value) {
        let metadata = json!({"namespace": self.namespace, "name": self.name});
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        merge(&mut object, &content);
        self.api.put(object);
    }

    pub fn get(&self, resource: &str) -> Value {
        self.api.get(resource, &self.namespace, &self.name)
    }

    pub fn patch(&self, resource: &str, patch: Value) {
        let mut object = self.get(resource);
        merge(&mut object, &patch);
        self.api.put(object);
    }

    pub fn delete(&self, resource: &str) {
        self.api.delete(resource, &self.namespace, &self.name);
    }

    pub fn set_ports(&self, ports: Value) {
        let families = self.api.has_controllers().then_some(["IPv4"]);
        let spec = json!({"selector": {"app": self.name}, "ports": ports, "ipFamilies": families});
        self.put("v1", "Service", json!({"spec": spec}));
    }

    pub fn set_paused(&self, paused: bool) {
        self.annotate("paused", paused.then_some("true"));
    }

    pub fn annotate(&self, key: &str, value: Option<&str>) {
        let annotations = json!({format!("wakegate.dev/{key}"): value});
        self.patch("activations", json!({"metadata": {"annotations": annotations}}));
    }

    /// Waits until status has `value` at `pointer`.
    pub async fn shows(&self, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("status{pointer} is {value}"), async || {
            self.status().pointer(pointer) == Some(&value)
        })
        .await;
    }

    /// Makes `pods` the content of the Service's first slice, or with controllers, of the slice of
    /// each Service that selects them.
    pub fn list(&self, pods: impl IntoIterator<Item = Listed>) {
        if !self.api.has_controllers() {
            return self.list_in(&self.name, pods);
        }
        let labels = json!({"metadata": {"labels": {"app": self.name}}});
        let pods = pods.into_iter().map(|it| self.store(it.with_pod(labels.clone())));
        self.api.set_pods(&self.namespace, &self.name, pods.collect());
    }

    /// Stores the pod in the app's namespace.
    fn store(&self, mut listed: Listed) -> Listed {
        if let Some(pod) = &listed.pod {
            listed.endpoint["targetRef"]["namespace"] = json!(self.namespace);
            self.put("v1", "Pod", pod.clone());
        }
        listed
    }

    pub fn list_in(&self, slice: &str, pods: impl IntoIterator<Item = Listed>) {
        self.api.put(self.slice(slice, "main", pods));
    }

    /// Stores the pods, and returns a slice that lists them.
    pub fn slice(&self, slice: &str, port: &str, pods: impl IntoIterator<Item = Listed>) -> Value {
        let endpoints: Vec<_> = pods.into_iter().map(|it| self.store(it).endpoint).collect();
        let ipv6 = endpoints.iter().any(|endpoint| endpoint["addresses"][0] == "::1");
        let ports = json!([{"name": port, "port": Host::port(), "protocol": "TCP"}]);
        let mut object = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {"namespace": self.namespace, "name": slice, "labels": {"kubernetes.io/service-name": self.name}},
            "addressType": if ipv6 { "IPv6" } else { "IPv4" }, "endpoints": null, "ports": null,
        });
        if !endpoints.is_empty() {
            merge(&mut object, &json!({"endpoints": endpoints, "ports": ports}));
        }
        object
    }

    pub fn set_replicas(&self, count: u64) {
        self.put("apps/v1", "Deployment", json!({"spec": {"replicas": count}}));
    }

    pub fn replicas(&self) -> u64 {
        self.get("deployments")["spec"]["replicas"].as_u64().unwrap()
    }

    pub async fn is_scaled_to(&self, count: u64) {
        eventually(&format!("{} has {count} replicas", self.name), async || {
            self.replicas() == count
        })
        .await;
    }

    /// The counts that wakegate tried to write to `/scale`, whatever became of them.
    pub fn scale_writes(&self) -> Vec<u64> {
        let calls = self.api.calls(Verb::Update, "deployments/scale");
        let own = calls.iter().filter(|call| call.name.as_ref() == Some(&self.name));
        own.map(|call| call.body["spec"]["replicas"].as_u64().unwrap_or(0)).collect()
    }

    pub fn status(&self) -> Value {
        self.get("activations")["status"].take()
    }

    /// Waits until the `Ready` condition of the current generation has `reason`, and returns its message.
    pub async fn reports(&self, reason: &str) -> String {
        let mut ready = Value::Null;
        eventually(&format!("{} reports {reason}", self.name), async || {
            let object = self.get("activations");
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            ready = conditions
                .find(|condition| condition["type"] == "Ready")
                .cloned()
                .unwrap_or_default();
            ready["reason"] == reason
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        })
        .await;
        assert_eq!(ready["status"], if reason == "Valid" { "True" } else { "False" });
        ready["message"].as_str().unwrap_or_default().into()
    }
}

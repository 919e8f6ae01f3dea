//! An install of Knative Serving in the fake cluster: its revisions, autoscaler and activators.

use std::net::{IpAddr, SocketAddr};

use json_patch::merge;

use super::autoscaler::Autoscaler;
use crate::support::*;

pub const SYSTEM: &str = "knative-serving";
pub const DOMAIN: &str = "corp.test";

pub struct Serving {
    pub api: Api,
    pub autoscaler: Autoscaler,
}

pub struct Revision {
    app: App,
    port: &'static str,
}

pub struct Activator {
    pub name: String,
    pub ip: IpAddr,
    gate: Wakegate,
}

/// The usual fixture: one revision, `shop`, and one activator that is connected to the autoscaler.
pub async fn activate(
    spec: Value,
    pods: impl IntoIterator<Item = Listed>,
) -> (Serving, Revision, Activator) {
    let serving = Serving::start();
    let shop = serving.revision("shop", spec);
    shop.list(pods);
    let gate = serving.activator(&[]).await;
    gate.logs("reporting to the autoscaler").await;
    (serving, shop, gate)
}

/// The part of a Revision's spec that makes its pods speak this protocol.
pub fn speaking(protocol: Protocol) -> Value {
    let name = if protocol == Protocol::H2c { "h2c" } else { "http1" };
    json!({"containers": [{"name": "helper"}, {"ports": [{"name": name, "containerPort": 8080}]}]})
}

impl Serving {
    pub fn start() -> Self {
        Self { api: Api::start(), autoscaler: Autoscaler::start() }
    }

    pub fn revision(&self, name: &str, spec: Value) -> Revision {
        let app = App { api: self.api.clone(), namespace: NAMESPACE.into(), name: name.into() };
        let port =
            if spec["containers"][1]["ports"][0]["name"] == "h2c" { "http2" } else { "http" };
        let mut whole =
            json!({"containerConcurrency": 0, "timeoutSeconds": 300, "containers": [{}]});
        merge(&mut whole, &spec);
        app.put("serving.knative.dev/v1", "Revision", json!({"spec": whole}));
        Revision { app, port }
    }

    pub fn configure_network(&self, data: Value) {
        let metadata = json!({"namespace": SYSTEM, "name": "config-network"});
        self.api.put(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
    }

    /// With the variables of Knative's own Deployment.
    pub fn launch(&self, ip: IpAddr) -> Launch {
        self.api
            .command("knative")
            .env("POD_NAME", &format!("activator-{ip}"))
            .env("POD_IP", &ip.to_string())
            .env("SYSTEM_NAMESPACE", SYSTEM)
            .env("CLUSTER_DOMAIN", DOMAIN)
            .args(&["--h2c-listen", "127.0.0.1:0", "--peer-port", "0"])
            .args(&["--autoscaler", &self.autoscaler.host.address.to_string()])
    }

    pub async fn activator(&self, flags: &[&str]) -> Activator {
        let ip = Host::new().address.ip();
        let gate = self.launch(ip).args(flags).ready().await;
        Activator { name: format!("activator-{ip}"), ip, gate }
    }
}

impl Revision {
    pub fn host(&self) -> String {
        format!("{}.{NAMESPACE}.svc.{DOMAIN}", self.app.name)
    }

    /// Names this revision in a request, as Knative's ingress does.
    pub fn address(&self, call: Call) -> Call {
        call.header("knative-serving-namespace", NAMESPACE)
            .header("knative-serving-revision", &self.app.name)
    }

    pub fn get(&self, gate: &Wakegate, path: &str) -> Call {
        self.address(gate.get(path))
    }

    /// Stores a pod of this revision, whatever its slices say.
    pub fn store(&self, pod: Listed) {
        let uid = self.app.get("revisions")["metadata"]["uid"].take();
        let ports = json!([{"name": "queue-port", "containerPort": Host::port()}]);
        let pod = pod.with_pod(json!({
            "metadata": {"labels": {"serving.knative.dev/revisionUID": uid}},
            "spec": {"containers": [{"name": "user"}, {"name": "app", "ports": ports}]},
        }));
        self.app.put("v1", "Pod", pod.pod.unwrap());
    }

    pub fn list(&self, pods: impl IntoIterator<Item = Listed>) {
        self.list_in("private", "Private", pods);
    }

    /// Has the revision's public Service lead to these activators.
    pub fn lead_to(&self, activators: &[&Activator]) {
        let listed =
            |it: &&Activator| Listed { endpoint: json!({"addresses": [it.ip]}), pod: None };
        self.list_in("public", "Public", activators.iter().map(listed));
    }

    pub fn list_in(&self, slice: &str, kind: &str, pods: impl IntoIterator<Item = Listed>) {
        let mut slice = self.app.slice(&format!("{}-{slice}", self.app.name), self.port, pods);
        let labels = json!({
            "networking.internal.knative.dev/serviceType": kind,
            "serving.knative.dev/revision": self.app.name,
        });
        merge(&mut slice["metadata"]["labels"], &labels);
        self.app.api.put(slice);
    }

    pub fn change(&self, spec: Value) {
        self.app.patch("revisions", json!({"spec": spec}));
    }

    pub fn delete(&self) {
        self.app.delete("revisions");
    }
}

impl Activator {
    pub fn h2c_address(&self) -> SocketAddr {
        let log = self.log();
        let (_, rest) = log.split_once(&format!("listening on {} and ", self.address)).unwrap();
        rest.split_once(',').unwrap().0.parse().unwrap()
    }

    pub async fn kubelet_probe(&self) -> u16 {
        self.get("/").header("user-agent", "kube-probe/1.34").await.status
    }
}

impl std::ops::Deref for Activator {
    type Target = Wakegate;

    fn deref(&self) -> &Wakegate {
        &self.gate
    }
}

//! Several replicas of one install, each on a loopback address of its own, and their fronts.

use std::net::{IpAddr, SocketAddr};

use json_patch::merge;
use serde_json::{Value, json};

use super::api::Api;
use super::app::App;
use super::host::Host;
use super::manifest::Listed;
use super::process::Wakegate;
use super::wait::eventually;

pub const INSTALL: &str = "system/gate";
/// The front of the app called `shop`.
pub const FRONT: &str = "store";

/// A spec with a front and no hosts.
pub fn fronted(mut spec: Value) -> Value {
    merge(&mut spec, &json!({"front": FRONT}));
    spec["hosts"] = Value::Null;
    spec
}

/// The app `shop` behind a front, in a cluster of its own.
pub fn fronted_shop(spec: Value, pods: impl IntoIterator<Item = Listed>) -> App {
    Api::start().app("shop").running(pods).activated(fronted(spec))
}

pub struct Replica {
    pub name: String,
    pub ip: IpAddr,
    gate: Wakegate,
}

impl std::ops::Deref for Replica {
    type Target = Wakegate;

    fn deref(&self) -> &Wakegate {
        &self.gate
    }
}

impl Api {
    pub async fn replica(&self) -> Replica {
        self.replica_with(&[]).await
    }

    pub async fn replica_with(&self, flags: &[&str]) -> Replica {
        let ip = Host::new().address.ip();
        let name = format!("gate-{ip}");
        let identity = ["--install", INSTALL, "--pod-name", &name, "--pod-ip", &ip.to_string()];
        let gate =
            self.serve().args(&identity).args(&["--peer-port", "0"]).args(flags).ready().await;
        Replica { name, ip, gate }
    }

    /// The first of them leads.
    pub async fn replicas<const N: usize>(&self) -> [Replica; N] {
        let mut replicas = vec![self.replica().await];
        self.is_led_by(&replicas[0]).await;
        while replicas.len() < N {
            replicas.push(self.replica().await);
        }
        replicas.try_into().ok().unwrap()
    }

    pub async fn is_led_by(&self, replica: &Replica) {
        eventually(&format!("{} leads", replica.name), async || {
            let lease = self.find("leases", "system", "gate-leader");
            lease.is_some_and(|lease| lease["spec"]["holderIdentity"] == *replica.name)
        })
        .await;
    }
}

impl App {
    /// Starts one replica, and waits until the front lists it.
    pub async fn with_front_served(self) -> (Self, Replica) {
        let [leader] = self.api.replicas().await;
        self.is_fronted_by(&[&leader]).await;
        self.reports("Valid").await;
        (self, leader)
    }

    pub fn front(&self) -> Value {
        self.api.get("services", &self.namespace, FRONT)
    }

    pub fn front_slice(&self) -> Option<Value> {
        self.api.find("endpointslices", &self.namespace, &format!("{FRONT}-wakegate"))
    }

    pub fn front_endpoints(&self) -> Vec<Value> {
        self.front_slice().and_then(|it| it["endpoints"].as_array().cloned()).unwrap_or_default()
    }

    /// Waits until these replicas and no others are ready in the front, and returns where the first listens.
    pub async fn is_fronted_by(&self, replicas: &[&Replica]) -> SocketAddr {
        let mut addresses: Vec<_> = replicas.iter().map(|replica| replica.ip).collect();
        addresses.sort();
        let listed = || -> Option<Vec<IpAddr>> {
            let endpoints = self.front_slice()?["endpoints"].as_array()?.clone();
            let ready = endpoints.iter().filter(|it| it["conditions"]["ready"] != false);
            ready.map(|it| it["addresses"][0].as_str()?.parse().ok()).collect()
        };
        eventually(&format!("the front lists {addresses:?}"), async || {
            listed().as_ref() == Some(&addresses)
        })
        .await;
        let port = self.front_slice().unwrap()["ports"][0]["port"].as_u64().unwrap();
        (replicas[0].ip, port.try_into().unwrap()).into()
    }
}

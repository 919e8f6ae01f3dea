//! The test app as a tenant has it: the workload and Service `app`, behind the front `shop`.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::release::{Release, Replica};
use super::shell::Shell;
use super::{cluster_address, each, ip};
use crate::harness::eventually;
use crate::harness::journal::Journal;
use crate::harness::namespace::Namespace;
use crate::harness::workload::{self, Workload};
use crate::wire;

pub struct Shop {
    pub journal: Journal,
    pub namespace: Namespace,
}

impl Shop {
    /// Deploys the app with `pods` pods, and returns once the front leads to every replica.
    /// `changes` are merged into the Activation's spec.
    pub async fn open(release: &Release, pods: usize, changes: Value) -> Self {
        let shop = Self::without_activation(pods).await;
        shop.namespace.apply(&[activation(&release.class, changes)]).await;
        shop.until_fronted_by(&release.replicas().await).await;
        shop
    }

    pub async fn without_activation(replicas: usize) -> Self {
        let namespace = Namespace::empty().await;
        let journal = Journal::open(&namespace).await;
        let deployment = Workload { replicas, ..Workload::ASLEEP }.deployment(&journal);
        namespace.apply(&[deployment, service("app")]).await;
        Self { journal, namespace }
    }

    pub async fn front(&self) -> SocketAddr {
        cluster_address(&self.namespace, "shop").await
    }

    /// The front, as one replica serves it.
    pub async fn front_at(&self, replica: &Replica) -> SocketAddr {
        let status = &self.namespace.get("activations/shop").await["status"];
        let port = status["front"]["ports"][0]["port"].as_u64().unwrap();
        (replica.ip, port.try_into().unwrap()).into()
    }

    pub async fn until_fronted_by(&self, replicas: &[Replica]) {
        until_front_leads_to(&self.namespace, replicas.iter().map(|replica| replica.ip)).await;
        self.until_reason("Valid").await;
        self.until_routed().await;
    }

    /// Waits for kube-proxy. A connection with no request on it wakes nothing.
    pub async fn until_routed(&self) {
        until_connectable(self.front().await).await;
    }

    /// Waits until the front is an ordinary Service again, and calls it.
    pub async fn until_direct(&self) {
        self.namespace.until("service/shop", ".spec.selector.app", "app").await;
        self.namespace.until("deployment/app", ".status.readyReplicas", 1).await;
        let running = self.journal.pods().into_iter().filter(|pod| !pod.exited);
        until_front_leads_to(&self.namespace, running.map(|pod| pod.address.ip())).await;
        // The record of what leaving needs is the last thing to go.
        eventually("wakegate's annotations to go", async || {
            let metadata = &self.namespace.get("services/shop").await["metadata"];
            assert!(metadata["finalizers"].is_null());
            (!metadata["annotations"].to_string().contains("wakegate.dev")).then_some(())
        })
        .await;
        for slice in slices_of_front(&self.namespace).await {
            assert_ne!(slice["metadata"]["name"], "shop-wakegate");
        }
        self.until_routed().await;
        let pod = Shell::start(&self.namespace).await;
        assert_eq!(pod.run("wget -q -O - http://shop/").await, "hello");
    }

    pub async fn until_reason(&self, reason: &str) {
        self.namespace.until("activation/shop", ".status.conditions[0].reason", reason).await;
    }

    pub async fn until_replicas(&self, count: usize) {
        self.namespace.until("deployment/app", ".spec.replicas", count).await;
        self.journal.until_running(count).await;
    }

    /// Goes up with each change of the Deployment's count.
    pub async fn generation(&self) -> Value {
        self.namespace.get("deployments/app").await["metadata"]["generation"].take()
    }
}

pub fn service(name: &str) -> Value {
    workload::service(name, json!({"name": "http", "port": 80, "targetPort": wire::PORT}))
}

pub fn activation(class: &str, changes: Value) -> Value {
    let target = json!({"kind": "Deployment", "name": "app"});
    let mut spec =
        json!({"className": class, "service": "app", "front": "shop", "scale": {"target": target}});
    json_patch::merge(&mut spec, &changes);
    workload::activation("shop", spec)
}

pub async fn slices_of_front(namespace: &Namespace) -> Vec<Value> {
    let slices =
        namespace.get("endpointslices?labelSelector=kubernetes.io/service-name=shop").await;
    each(&slices["items"]).cloned().collect()
}

/// Waits until the ready endpoints of all the front's slices are these and no others.
pub async fn until_front_leads_to(namespace: &Namespace, ips: impl IntoIterator<Item = IpAddr>) {
    let wanted = BTreeSet::from_iter(ips);
    eventually(&format!("the front to lead to {wanted:?}"), async || {
        let slices = slices_of_front(namespace).await;
        let endpoints = slices.iter().flat_map(|slice| each(&slice["endpoints"]));
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false);
        let listed: BTreeSet<_> = ready.map(|endpoint| ip(&endpoint["addresses"][0])).collect();
        (listed == wanted).then_some(())
    })
    .await;
}

pub async fn until_connectable(address: SocketAddr) {
    eventually(&format!("{address} to accept"), async || {
        // Until kube-proxy knows a Service, its packets go unanswered.
        let attempt = std::time::Duration::from_secs(1);
        tokio::time::timeout(attempt, TcpStream::connect(address)).await.ok()?.ok()
    })
    .await;
}

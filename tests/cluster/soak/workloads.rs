//! The soak's workloads. Each is the test app behind a front with an HTTP port and a gRPC port.

use std::net::SocketAddr;

use serde_json::json;

use super::record::{PodId, PodRecord};
use crate::harness::journal::{Journal, Pod};
use crate::harness::namespace::Namespace;
use crate::harness::workload::{Protocol, Workload};
use crate::install::support::release::Release;
use crate::install::support::shop::{self, Shop};
use crate::wire;

const GRPC_PORT: u16 = 81;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Takes most of the load.
    Busy,
    /// Has more callers than slots, so that the replicas must share them.
    Limited,
    /// Is called about once in an idle period, so that requests race its sleeps.
    Intermittent,
}

pub struct Service {
    pub role: Role,
    pub shop: Shop,
    front: SocketAddr,
}

impl Role {
    pub fn pods(self) -> usize {
        match self {
            Self::Busy => 3,
            Self::Limited => 2,
            Self::Intermittent => 1,
        }
    }
}

impl Service {
    pub async fn open(release: &Release, role: Role) -> Self {
        let namespace = Namespace::empty().await;
        let journal = Journal::open(&namespace).await;
        // No pre-stop sleep: pods close their connections while wakegate still uses them.
        let workload = Workload { replicas: role.pods(), firewall: true, ..Workload::ASLEEP };
        let mut deployment = workload.deployment(&journal);
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["resources"] = json!({"requests": {"cpu": "50m"}});
        let mut service = shop::service("app");
        let grpc = json!({"name": "grpc", "port": GRPC_PORT, "targetPort": wire::PORT});
        service["spec"]["ports"].as_array_mut().unwrap().push(grpc);
        let concurrency = if role == Role::Limited { 3 } else { 0 };
        let spec = json!({"concurrency": concurrency, "scale": {"idleAfter": "3s"}});
        let activation = shop::activation(&release.class, spec);
        namespace.apply(&[deployment, service, activation]).await;

        let shop = Shop { journal, namespace };
        shop.until_fronted_by(&release.replicas().await).await;
        Self { role, front: shop.front().await, shop }
    }

    pub fn front(&self, protocol: Protocol) -> SocketAddr {
        match protocol {
            Protocol::Http1 => self.front,
            Protocol::H2c => (self.front.ip(), GRPC_PORT).into(),
        }
    }

    /// The pods that run and have not been told to stop, with their names.
    pub fn serving(&self) -> Vec<(PodId, String)> {
        self.shop.journal.read(|pods| {
            let serving = pods.iter().enumerate().filter(|(_, pod)| is_serving(pod));
            serving.map(|(index, pod)| (self.pod_id(index), pod.name.clone())).collect()
        })
    }

    /// Waits until exactly `count` pods run, and each has had a request since this call.
    pub async fn until_served_by(&self, count: usize) {
        let journal = &self.shop.journal;
        let before: Vec<_> = journal.read(|pods| pods.iter().map(|it| it.requests.len()).collect());
        let is_used = |(index, pod): (usize, &Pod)| {
            is_serving(pod) && pod.requests.len() > before.get(index).copied().unwrap_or(0)
        };
        let what = format!("{count} pods of {:?} to serve", self.role);
        journal
            .until(&what, |pods| {
                let running = || pods.iter().enumerate().filter(|(_, pod)| !pod.exited);
                running().count() == count && running().all(is_used)
            })
            .await;
    }

    /// Waits until these pods have exited.
    pub async fn until_gone(&self, old: &[(PodId, String)]) {
        let have_exited = |pods: &[Pod]| old.iter().all(|(id, _)| pods[id.index].exited);
        self.shop.journal.until(&format!("{old:?} to exit"), have_exited).await;
    }

    /// All that it ever had.
    pub fn pods(&self) -> Vec<PodRecord> {
        let life = |(index, pod): (usize, &Pod)| PodRecord {
            id: self.pod_id(index),
            executed: pod.requests.iter().map(|id| id.parse().unwrap()).collect(),
            stopping: pod.stopping.clone(),
        };
        self.shop.journal.read(|pods| pods.iter().enumerate().map(life).collect())
    }

    fn pod_id(&self, index: usize) -> PodId {
        PodId { service: self.role, index }
    }
}

fn is_serving(pod: &Pod) -> bool {
    !pod.exited && !pod.got_sigterm
}

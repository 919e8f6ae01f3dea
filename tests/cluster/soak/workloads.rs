//! The soak's workloads. Each is the test app with an HTTP port and a gRPC port, served another way.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde_json::{Value, json};

use super::record::{PodId, PodRecord};
use crate::harness::caller::HOST;
use crate::harness::journal::{Journal, Pod};
use crate::harness::namespace::Namespace;
use crate::harness::pki::Authority;
use crate::harness::workload::{self, Protocol, Workload};
use crate::install::in_place::support::callers;
use crate::install::support::cluster_address;
use crate::install::support::release::Release;
use crate::wire;

const HTTP_PORT: u16 = 80;
const GRPC_PORT: u16 = 81;
const TLS_PORT: u16 = 443;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Takes most of the load, behind a front.
    Busy,
    /// Has more callers than slots, so that the replicas must share them. In place.
    Limited,
    /// Is called by its host, over TLS.
    Secure,
    /// Is called about once in an idle period, so that requests race its sleeps. Behind a front.
    Intermittent,
    /// Is called in bursts, so that it goes through every path. In place.
    Bypassed,
    /// The entry of an Environment.
    Entry,
    /// The other member of that Environment.
    Dependency,
}

pub struct Service {
    pub role: Role,
    pub namespace: Arc<Namespace>,
    pub journal: Journal,
    pub target: Target,
}

/// What a caller needs to reach a service.
#[derive(Clone)]
pub struct Target {
    pub ip: IpAddr,
    pub tls: Option<Arc<Authority>>,
}

impl Role {
    pub const ALL: [Self; 7] = [
        Self::Busy,
        Self::Limited,
        Self::Secure,
        Self::Intermittent,
        Self::Bypassed,
        Self::Entry,
        Self::Dependency,
    ];
    /// Those whose load lasts the whole round, and whose pods the faults replace.
    pub const STEADY: [Self; 3] = [Self::Busy, Self::Limited, Self::Secure];

    pub fn pods(self) -> usize {
        match self {
            Self::Busy => 3,
            Self::Limited | Self::Secure => 2,
            _ => 1,
        }
    }

    pub fn may_be_direct(self) -> bool {
        matches!(self, Self::Bypassed | Self::Dependency)
    }

    /// Of its Deployment and its Service.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn front(self) -> Option<&'static str> {
        match self {
            Self::Busy => Some("shop"),
            Self::Intermittent => Some("kiosk"),
            _ => None,
        }
    }

    fn manifests(self, journal: &Journal) -> [Value; 2] {
        let labels = json!({"app": self.name()});
        // An Environment leaves a member that it finds at zero there.
        let replicas = if self == Self::Bypassed { 0 } else { self.pods() };
        let mut deployment = Workload { replicas, ..Workload::ASLEEP }.deployment(journal);
        let (selector, template) =
            (json!({"matchLabels": labels}), json!({"metadata": {"labels": labels}}));
        let spec = json!({"selector": selector, "template": template});
        json_patch::merge(
            &mut deployment,
            &json!({"metadata": {"name": self.name()}, "spec": spec}),
        );
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["resources"] = json!({"requests": {"cpu": "100m"}});
        if Self::STEADY.contains(&self) {
            // Without it, a POST can meet a connection that its pod is closing.
            container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 2}}});
        }

        let port = |name, port| json!({"name": name, "port": port, "targetPort": wire::PORT});
        let mut service = workload::service(&self.name(), Value::Null);
        let ports = [port("http", HTTP_PORT), port("grpc", GRPC_PORT)];
        service["spec"] = json!({"selector": labels, "ports": ports});
        [deployment, service]
    }

    /// Its Activation, or the Environment, which takes every workload that has none.
    fn object(self, class: &str) -> Option<Value> {
        let mut spec = match self {
            Self::Busy | Self::Intermittent => json!({"front": self.front()}),
            Self::Limited => json!({"concurrency": 3, "bypass": {"mode": "never"}}),
            Self::Secure => json!({"hosts": [HOST], "port": "grpc"}),
            Self::Bypassed => json!({}),
            Self::Entry => {
                let spec =
                    json!({"className": class, "idleAfter": "10s", "entries": [self.name()]});
                return Some(workload::environment("preview", spec));
            }
            Self::Dependency => return None,
        };
        let scale =
            json!({"target": {"kind": "Deployment", "name": self.name()}, "idleAfter": "3s"});
        let common = json!({"className": class, "service": self.name(), "scale": scale});
        json_patch::merge(&mut spec, &common);
        Some(workload::activation(&self.name(), spec))
    }
}

impl Target {
    pub fn address(&self, protocol: Protocol) -> SocketAddr {
        let port = match (&self.tls, protocol) {
            (Some(_), _) => TLS_PORT,
            (None, Protocol::Http1) => HTTP_PORT,
            (None, Protocol::H2c) => GRPC_PORT,
        };
        (self.ip, port).into()
    }
}

impl Service {
    /// Deploys every role in one namespace, and waits until the callers' nodes route them.
    pub async fn deploy_all(release: &Release, authority: Authority) -> Vec<Self> {
        let (namespace, authority) = (Arc::new(Namespace::empty().await), Arc::new(authority));
        let mut journals = Vec::new();
        for role in Role::ALL {
            let journal = Journal::open(&namespace).await;
            namespace.apply(&role.manifests(&journal)).await;
            journals.push(journal);
        }
        let objects = Role::ALL.iter().filter_map(|role| role.object(&release.class));
        namespace.apply(&objects.collect::<Vec<_>>()).await;

        let mut services = Vec::new();
        for (role, journal) in Role::ALL.into_iter().zip(journals) {
            let tls = (role == Role::Secure).then(|| authority.clone());
            let (home, name) = match tls {
                Some(_) => (&release.namespace, "wakegate".to_owned()),
                None => (&*namespace, role.front().map_or(role.name(), str::to_owned)),
            };
            home.kubectl(&format!("wait service/{name} --for create --timeout 100s")).await;
            let target = Target { ip: cluster_address(home, &name).await.ip(), tls };
            callers::until_routed(&[target.address(Protocol::Http1)]).await;
            services.push(Self { role, namespace: namespace.clone(), journal, target });
        }
        services
    }

    /// A kubectl command on its Deployment; `arguments` are split at spaces.
    pub async fn kubectl(&self, arguments: &str) {
        self.namespace.kubectl(&format!("{arguments} deployment/{}", self.role.name())).await;
    }

    /// The processes that run and have not been told to stop.
    pub fn serving(&self) -> Vec<Running> {
        self.running(is_serving)
    }

    /// The processes that run, and that `holds` is true of.
    pub fn running(&self, holds: impl Fn(&Pod) -> bool) -> Vec<Running> {
        let running = |(index, pod): (usize, &Pod)| {
            let (id, ip) = (self.pod_id(index), pod.address.ip());
            (!pod.exited && holds(pod)).then(|| Running { id, pod: pod.name.clone(), ip })
        };
        self.journal.read(|pods| pods.iter().enumerate().filter_map(running).collect())
    }

    /// Waits until exactly `count` pods run, and each has had a request since this call.
    pub async fn until_served_by(&self, count: usize) {
        let journal = &self.journal;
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

    pub async fn until_gone(&self, old: &[Running]) {
        let have_exited = |pods: &[Pod]| old.iter().all(|it| pods[it.id.index].exited);
        self.journal.until(&format!("{old:?} to exit"), have_exited).await;
    }

    pub async fn until_asleep(&self) {
        let deployment = format!("deployment/{}", self.role.name());
        self.namespace.until(&deployment, ".spec.replicas", 0).await;
        self.journal.until_running(0).await;
    }

    /// All that it ever had.
    pub fn pods(&self) -> Vec<PodRecord> {
        let record = |(index, pod): (usize, &Pod)| PodRecord {
            id: self.pod_id(index),
            ip: pod.address.ip(),
            executed: pod.requests.iter().map(|id| id.parse().unwrap()).collect(),
        };
        self.journal.read(|pods| pods.iter().enumerate().map(record).collect())
    }

    fn pod_id(&self, index: usize) -> PodId {
        PodId { service: self.role, index }
    }
}

/// A process of the app.
#[derive(Debug)]
pub struct Running {
    pub id: PodId,
    pub pod: String,
    pub ip: IpAddr,
}

fn is_serving(pod: &Pod) -> bool {
    !pod.exited && !pod.got_sigterm
}

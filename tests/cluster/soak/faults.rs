//! The faults. Each notes the processes that it killed, and ends only when everything serves again.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::record::{self, Kill, Notice, Record, Victim};
use super::workloads::{Role, Running, Service};
use crate::harness::caller::{self, HOST};
use crate::harness::eventually;
use crate::harness::namespace::Namespace;
use crate::harness::node::{LAG, Node, ReservedNode};
use crate::harness::pki::Authority;
use crate::harness::process::Process;
use crate::install::support::release::{Release, Replica};
use crate::install::support::{each, shop};
use crate::install::tls;

const REPLICAS: usize = 3;
const ADMIN_PORT: u16 = 9090;
/// From a pod's status to kube-proxy's rules, which it writes at most once a second.
const RULES_WRITTEN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    RollOut,
    ScaleOutAndIn,
    KillPod,
    ForceDeletePod,
    RestartReplica,
    KillReplica,
    FreezeLeader,
    FreezeApiServer,
    PartitionNode,
    LoseNode,
    UpgradeEverything,
}

impl Fault {
    pub const ROUND: [Self; 10] = [
        Self::RollOut,
        Self::ScaleOutAndIn,
        Self::KillPod,
        Self::ForceDeletePod,
        Self::RestartReplica,
        Self::KillReplica,
        Self::FreezeLeader,
        Self::FreezeApiServer,
        Self::PartitionNode,
        Self::LoseNode,
    ];
}

pub struct FaultInjector {
    /// In the order of [`Role::ALL`].
    pub services: Vec<Service>,
    /// The replica that no round restarts, so that its levels can be compared.
    pub spared: Process,
    spared_name: String,
    /// The node that fails. It has no callers.
    node: ReservedNode,
    release: Release,
}

impl FaultInjector {
    /// Installs wakegate and the workloads, and waits until all of them sleep.
    pub async fn install() -> Self {
        let (release, authority) = (Release::prepare().await, Authority::new());
        release.namespace.apply(&[tls::secret("soak", &authority.issue(&[HOST]))]).await;
        release.upgrade(values("first")).await;
        let services = Service::deploy_all(&release, authority).await;
        join_all(services.iter().map(Service::until_asleep)).await;

        let (node, replicas) = (Node::reserve().await, release.replicas().await);
        let spared_name = replicas.into_iter().find(|it| it.node != node.name).unwrap().name;
        let spared = process_of(&release.namespace, &spared_name).await;
        Self { services, spared, spared_name, node, release }
    }

    /// Waits until every replica is in the busy front, and every pod under steady load has some.
    pub async fn until_recovered(&self) {
        let replicas = eventually("every replica to run", async || {
            Some(self.release.replicas().await).filter(|replicas| replicas.len() == REPLICAS)
        })
        .await;
        let addresses = replicas.iter().map(|replica| replica.ip);
        shop::until_front_leads_to(&self.services[0].namespace, addresses).await;
        join_all(self.steady().map(|service| service.until_served_by(service.role.pods()))).await;
    }

    pub async fn inject(&self, fault: Fault, rng: &mut Rng, record: &mut Record) {
        let began = SystemTime::now();
        let service = self.steady().nth(rng.usize(..Role::STEADY.len())).unwrap();
        let kills = &mut Vec::new();
        match fault {
            Fault::RollOut => self.roll_out().await,
            Fault::ScaleOutAndIn => scale_out_and_in(service).await,
            Fault::KillPod => kills.push(ChosenPod::of(service, rng).await.kill().await),
            Fault::ForceDeletePod => ChosenPod::of(service, rng).await.force_delete(service).await,
            Fault::RestartReplica => self.replace(&self.replica_to_end(rng).await).await,
            Fault::KillReplica => kills.push(self.kill_replica(rng).await),
            Fault::FreezeLeader => self.freeze_leader(rng).await,
            Fault::FreezeApiServer => kills.push(freeze_api_server(service, rng).await),
            Fault::PartitionNode => self.partition_node(rng).await,
            Fault::LoseNode => kills.extend(self.lose_node(rng).await),
            Fault::UpgradeEverything => self.upgrade_everything().await,
        }
        self.until_recovered().await;
        let span = began..SystemTime::now();
        println!("  {fault:?} {}", record::show(&span));
        kills.iter().for_each(|kill| println!("    {kill}"));
        record.kills.append(kills);
        record.faults.push((fault, span));
    }

    pub fn steady(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().filter(|service| Role::STEADY.contains(&service.role))
    }

    async fn roll_out(&self) {
        join_all(self.steady().map(async |service| {
            let old = service.serving();
            service.kubectl("rollout restart").await;
            service.until_gone(&old).await;
        }))
        .await;
    }

    /// This also follows each kill, because a kubelet doubles its delay with every restart in a pod.
    async fn replace(&self, replica: &Replica) {
        self.release.namespace.kubectl(&format!("delete pod/{}", replica.name)).await;
    }

    /// The kubelet starts it again in the same pod.
    async fn kill_replica(&self, rng: &mut Rng) -> Kill {
        let replica = self.replica_to_end(rng).await;
        let process = process_of(&self.release.namespace, &replica.name).await;
        let began = SystemTime::now();
        process.kill().await;
        let death = began..SystemTime::now();
        until_ready(&replica).await;
        let replaced_at = SystemTime::now();
        self.until_recovered().await;
        self.replace(&replica).await;
        Kill { victim: Victim::Replica, ip: replica.ip, death, notice: Notice::Reset, replaced_at }
    }

    /// For longer than a failover takes.
    async fn freeze_leader(&self, rng: &mut Rng) {
        let leader = self.release.leader().await;
        let _frozen = process_of(&self.release.namespace, &leader.name).await.freeze();
        sleep(Duration::from_secs(rng.u64(11..15))).await;
    }

    /// For less than wakegate takes to give a connection up.
    async fn partition_node(&self, rng: &mut Rng) {
        self.disconnect_node().await;
        sleep(Duration::from_millis(rng.u64(2000..4000))).await;
        self.node.reconnect().await;
    }

    /// As when it loses power: its processes die, and no packet says so. It is back before
    /// Kubernetes would notice, so its pods count as ready all the while.
    async fn lose_node(&self, rng: &mut Rng) -> Vec<Kill> {
        let mut replicas = self.release.replicas().await;
        replicas.retain(|replica| replica.node == self.node.name);
        assert!(!replicas.is_empty(), "{} has no replica", self.node.name);
        let began = SystemTime::now();
        self.disconnect_node().await;
        let on_node = |service: &Service| service.running(|pod| self.node.has(pod.address.ip()));
        let pods: Vec<_> = self.services.iter().map(on_node).collect();
        self.node.kill_containers().await;
        join_all(self.services.iter().zip(&pods).map(|(service, pods)| service.until_gone(pods)))
            .await;
        let death = began..SystemTime::now();
        let (killed, outage) = (self.reported_running().await, rng.u64(15..25));
        sleep(Duration::from_secs(outage)).await;
        self.node.reconnect().await;
        // TCP doubles its pauses, so by then every connection to a dead process has been reset.
        let all_reset = sleep(began.elapsed().unwrap());

        let kill = |victim, ip: IpAddr| Kill {
            victim,
            ip,
            death: death.clone(),
            notice: Notice::Silence,
            replaced_at: SystemTime::now(),
        };
        join_all(replicas.iter().map(until_ready)).await;
        let mut kills: Vec<_> = replicas.iter().map(|it| kill(Victim::Replica, it.ip)).collect();
        self.until_recovered().await;
        // Direct callers go to a dead pod until its kubelet has reported it and their node has heard.
        let is_reported = async || self.reported_running().await.is_disjoint(&killed).then_some(());
        eventually("the kubelet to report the deaths", is_reported).await;
        sleep(LAG + RULES_WRITTEN).await;
        kills.extend(pods.iter().flatten().map(|it| kill(Victim::Pod(it.id), it.ip)));

        // For 10 s after a reset, conntrack sends a dial from the same port to the same replica,
        // whatever kube-proxy says. A deleted replica accepts for longer than that.
        all_reset.await;
        for replica in &replicas {
            self.replace(replica).await;
        }
        kills
    }

    /// The ids of the workloads' containers that the API says run on the failing node.
    async fn reported_running(&self) -> HashSet<String> {
        let on_node = format!("pods?fieldSelector=spec.nodeName={}", self.node.name);
        let pods = self.services[0].namespace.get(&on_node).await;
        let containers = each(&pods["items"]).map(|pod| &pod["status"]["containerStatuses"][0]);
        let running = containers.filter(|it| it["state"]["running"].is_object());
        running.map(|it| it["containerID"].to_string()).collect()
    }

    /// The journals stay in reach, so that the audit knows what its pods did.
    async fn disconnect_node(&self) {
        let journals: Vec<_> = self.services.iter().map(|it| it.journal.address.port()).collect();
        self.node.disconnect(&journals).await;
    }

    async fn upgrade_everything(&self) {
        let old = self.release.replicas().await;
        tokio::join!(self.release.upgrade(values("next")), self.roll_out());
        self.release.until_gone(&old).await;
    }

    /// The leader, unless that is the spared one.
    async fn replica_to_end(&self, rng: &mut Rng) -> Replica {
        let mut others = self.release.replicas().await;
        others.retain(|replica| replica.name != self.spared_name);
        let (any, leader) = (rng.choice(others).unwrap(), self.release.leader().await);
        if leader.name == self.spared_name { any } else { leader }
    }
}

/// The request is the chart's own, which the other tests lower: it is also the share of a busy CPU.
fn values(version: &str) -> Value {
    json!({
        "replicas": REPLICAS, "tls": {"secrets": ["soak"]},
        "resources": {"requests": {"cpu": "100m"}}, "podAnnotations": {"version": version},
    })
}

async fn until_ready(replica: &Replica) {
    let admin = (replica.ip, ADMIN_PORT).into();
    shop::until_connectable(admin).await;
    let is_ready = async || caller::get(admin, "/readyz").await.status().is_success().then_some(());
    eventually(&format!("{} to be ready", replica.name), is_ready).await;
}

async fn scale_out_and_in(service: &Service) {
    for count in [service.role.pods() + 2, service.role.pods()] {
        service.kubectl(&format!("scale --replicas {count}")).await;
        service.until_served_by(count).await;
    }
}

/// Halfway through, a pod dies, and nobody can tell wakegate.
async fn freeze_api_server(service: &Service, rng: &mut Rng) -> Kill {
    let pod = ChosenPod::of(service, rng).await;
    let half = Duration::from_secs(rng.u64(6..25));
    let _frozen = Process::api_server().await.freeze();
    sleep(half).await;
    let kill = pod.kill().await;
    sleep(half).await;
    kill
}

struct ChosenPod {
    running: Running,
    process: Process,
}

impl ChosenPod {
    async fn of(service: &Service, rng: &mut Rng) -> Self {
        let running = rng.choice(service.serving()).unwrap();
        Self { process: process_of(&service.namespace, &running.pod).await, running }
    }

    async fn kill(self) -> Kill {
        let (began, Running { id, ip, .. }) = (SystemTime::now(), self.running);
        self.process.kill().await;
        // No caller dials such a pod.
        let replaced_at = SystemTime::now();
        Kill {
            victim: Victim::Pod(id),
            ip,
            death: began..replaced_at,
            notice: Notice::Reset,
            replaced_at,
        }
    }

    /// The kubelet leaves the process two seconds after its SIGTERM, which is time enough.
    async fn force_delete(self, service: &Service) {
        service.namespace.kubectl(&format!("delete pod/{} --force", self.running.pod)).await;
        self.process.until_gone().await;
    }
}

async fn process_of(namespace: &Namespace, pod: &str) -> Process {
    Process::in_container(async || {
        let status = &namespace.get(&format!("pods/{pod}")).await["status"];
        let id = status["containerStatuses"][0]["containerID"].as_str()?;
        Some(id.split_once("://")?.1.to_owned())
    })
    .await
}

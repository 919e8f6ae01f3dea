//! A Helm release in a namespace of its own, which enforces the restricted pod security level.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use tokio::process::Command;

use super::{cluster_address, each, helm, ip, shop};
use crate::harness::namespace::Namespace;
use crate::harness::{caller, command, eventually};

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
pub const REPOSITORY: &str = "localhost/wakegate";
pub const TAG: &str = "test";

pub struct Release {
    pub namespace: Namespace,
    /// Keeps the installs of tests that run side by side out of each other's way.
    pub class: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub name: String,
    pub ip: IpAddr,
    pub node: String,
    pub container: String,
}

impl Release {
    pub async fn install() -> Self {
        Self::install_with(json!({})).await
    }

    pub async fn install_with(values: Value) -> Self {
        let release = Self::prepare().await;
        release.upgrade(values).await;
        release
    }

    /// Makes the namespace, and installs nothing yet.
    pub async fn prepare() -> Self {
        let namespace = Namespace::empty().await;
        let label = "pod-security.kubernetes.io/enforce=restricted";
        namespace.kubectl(&format!("label namespace {} {label}", namespace.name)).await;
        Self { class: namespace.name.clone(), namespace }
    }

    /// Installs or upgrades, and returns once the new replicas are ready.
    pub async fn upgrade(&self, changes: Value) {
        self.upgrade_to(&format!("{DEPLOY}/chart"), changes).await;
    }

    /// The same with another chart than this tree's.
    pub async fn upgrade_to(&self, chart: &str, changes: Value) {
        let mut values = json!({
            "image": {"repository": REPOSITORY, "tag": TAG},
            "className": self.class,
            "networkPolicy": {"admin": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]},
            // So that the scheduler finds room for several installs on two cores.
            "resources": {"requests": {"cpu": "10m"}},
        });
        json_patch::merge(&mut values, &changes);
        let mut helm =
            self.helm("upgrade --install wakegate --disable-openapi-validation --values -");
        command::run(helm.arg(chart), &values.to_string()).await.unwrap();
        self.until_rolled_out().await;
    }

    pub async fn uninstall(&self) {
        command::run(&mut self.helm("uninstall wakegate"), "").await.unwrap();
    }

    pub async fn until_rolled_out(&self) {
        self.namespace.kubectl("rollout status deployment/wakegate").await;
    }

    /// Those that are running, terminating ones included.
    pub async fn replicas(&self) -> Vec<Replica> {
        let pods = self.namespace.get("pods?labelSelector=app.kubernetes.io/component=proxy").await;
        let running = each(&pods["items"]).filter(|pod| pod["status"]["phase"] == "Running");
        let replica = |pod: &Value| Replica {
            name: pod["metadata"]["name"].as_str().unwrap().to_owned(),
            ip: ip(&pod["status"]["podIP"]),
            node: pod["spec"]["nodeName"].as_str().unwrap().to_owned(),
            container: {
                let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
                id.split_once("://").unwrap().1.to_owned()
            },
        };
        running.map(replica).collect()
    }

    pub async fn until_gone(&self, old: &[Replica]) {
        eventually("the old replicas to exit", async || {
            let left = self.replicas().await;
            left.iter().all(|it| old.iter().all(|old| old.name != it.name)).then_some(())
        })
        .await;
    }

    /// Waits until a running replica holds the Lease.
    pub async fn leader(&self) -> Replica {
        eventually("a leader", async || {
            let lease = self.namespace.get("leases/wakegate-leader").await;
            let mut replicas = self.replicas().await.into_iter();
            replicas.find(|replica| lease["spec"]["holderIdentity"] == *replica.name)
        })
        .await
    }

    /// The address of the shared HTTP port, once it accepts connections.
    pub async fn shared_port(&self) -> SocketAddr {
        let address = cluster_address(&self.namespace, "wakegate").await;
        shop::until_connectable(address).await;
        address
    }

    /// The replicas' user name.
    pub fn account(&self) -> String {
        format!("system:serviceaccount:{}:wakegate", self.namespace.name)
    }

    /// A helm command; `arguments` are split at spaces.
    pub fn helm(&self, arguments: &str) -> Command {
        helm(&self.namespace, arguments)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let logs = "logs --selector app.kubernetes.io/name=wakegate --prefix --tail 200";
        if std::thread::panicking()
            && let Ok(logs) = self.namespace.command(logs).as_std_mut().output()
        {
            eprintln!("--- logs of wakegate ---\n{}", String::from_utf8_lossy(&logs.stdout));
        }
        // Deleting the namespace would leave the cluster-wide objects.
        let _ = self.helm("uninstall wakegate --no-hooks").as_std_mut().output();
    }
}

impl Replica {
    /// Waits until `holds` is true of the namespace's service in this replica's `/state`.
    pub async fn until(&self, namespace: &Namespace, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(&format!("{what} in {}", self.name), async || {
            let state = caller::get((self.ip, 9090).into(), "/state").await;
            let state: Value = serde_json::from_str(state.body()).unwrap();
            let service = each(&state["services"]).find(|it| it["namespace"] == *namespace.name)?;
            holds(service).then_some(())
        })
        .await;
    }

    pub async fn until_stopping(&self) {
        eventually(&format!("{} to begin its shutdown", self.name), async || {
            (caller::get((self.ip, 9090).into(), "/readyz").await.status() == 503).then_some(())
        })
        .await;
    }
}

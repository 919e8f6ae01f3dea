//! A running wakegate, and what its admin port says.

use std::net::SocketAddr;

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::command::{self, Background};
use super::{caller, eventually, from_run_script, namespace::Namespace};

pub struct Wakegate {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub process: Background,
}

pub fn binary() -> String {
    from_run_script("CLUSTER_WAKEGATE")
}

impl Wakegate {
    /// Runs `wakegate serve` with the namespace's service account, and waits until it is ready.
    pub async fn serve(namespace: &Namespace) -> Self {
        let kubeconfig = namespace.kubeconfig().await;
        let gate = Self::serve_with(&mut Command::new(binary()), namespace, &kubeconfig).await;
        gate.until_readyz(200).await;
        gate
    }

    /// Adds `serve` and its flags to `wakegate`, and waits until it listens.
    pub async fn serve_with(
        wakegate: &mut Command,
        namespace: &Namespace,
        kubeconfig: &NamedTempFile,
    ) -> Self {
        wakegate.args(["serve", "--namespace", &namespace.name, "--kubeconfig"]);
        Self::start(wakegate.arg(kubeconfig.path())).await
    }

    /// Runs any long-running command on free ports, and waits until it listens.
    pub async fn start(wakegate: &mut Command) -> Self {
        wakegate.env("WAKEGATE_LISTEN", "127.0.0.1:0").env("WAKEGATE_ADMIN", "127.0.0.1:0");
        let mut process = Background::start(wakegate);
        let address = process.logged_address("listening on ").await;
        let admin = process.logged_address("admin on ").await;
        Self { address, admin, process }
    }

    /// Sends SIGTERM and expects a clean exit.
    pub async fn stop(&mut self) {
        command::terminate(self.process.id());
        assert_eq!(self.process.exit().await.code(), Some(0));
    }

    pub async fn until_readyz(&self, status: u16) {
        eventually(&format!("{status} from /readyz"), async || {
            (caller::get(self.admin, "/readyz").await.status() == status).then_some(())
        })
        .await;
    }

    /// Waits until `holds` is true of the first service in `/state`.
    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, async || {
            let state = caller::get(self.admin, "/state").await;
            let state: Value = serde_json::from_str(state.body()).unwrap();
            holds(state["services"].get(0)?).then_some(())
        })
        .await;
    }

    pub async fn until_phase(&self, phase: &str) {
        self.until(&format!("the phase {phase}"), |service| service["phase"] == phase).await;
    }

    pub async fn until_waiting(&self, count: usize) {
        self.until(&format!("{count} held requests"), |service| service["waiting"] == count).await;
    }

    pub async fn until_ready_pods(&self, count: usize) {
        self.until(&format!("{count} ready pods"), |service| ready_pods(service).len() == count)
            .await;
    }

    pub async fn until_withdrawn(&self, pod: &str) {
        self.until(&format!("{pod} to leave"), |service| !ready_pods(service).contains(&pod)).await;
    }

    /// The sum of a metric over all its labels.
    pub async fn metric(&self, name: &str) -> usize {
        let metrics = caller::get(self.admin, "/metrics").await.into_body();
        let samples = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }
}

fn ready_pods(service: &Value) -> Vec<&str> {
    let endpoints = service["endpoints"].as_array().unwrap().iter();
    endpoints
        .filter(|pod| pod["state"] == "Ready")
        .map(|pod| pod["name"].as_str().unwrap())
        .collect()
}

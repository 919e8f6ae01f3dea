//! The operator's commands among Kubernetes' own controllers and a real kubelet.

mod enable;
mod explain;
mod force;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::gate::Wakegate;
use crate::harness::journal::Journal;
use crate::harness::namespace::Namespace;
use crate::harness::workload::{self, Workload};
use crate::harness::{command, from_run_script, gate};
use crate::wire;

impl Namespace {
    /// Runs `wakegate` here as the administrator; `line` is split at spaces.
    pub async fn try_wakegate(&self, line: &str) -> Result<String, String> {
        let mut wakegate = Command::new(gate::binary());
        wakegate.args(line.split(' ')).args([
            "-n",
            &self.name,
            "--kubeconfig",
            &from_run_script("CLUSTER_KUBECONFIG"),
        ]);
        command::run(&mut wakegate, "").await
    }

    pub async fn wakegate(&self, line: &str) -> String {
        let output = self.try_wakegate(line).await;
        output.unwrap_or_else(|complaint| panic!("wakegate {line}: {complaint}"))
    }
}

/// A replica on this machine, which the nodes reach as the pods reach the journal. Its class is the
/// namespace's name.
pub async fn replica(namespace: &Namespace, journal: &Journal) -> Wakegate {
    let (name, ip) = (&namespace.name, journal.address.ip());
    let flags = format!(
        "serve -n {name} --class {name} --install {name}/gate --pod-name gate --pod-ip {ip} --peer-port 0"
    );
    let mut serve = Command::new(gate::binary());
    Wakegate::start(
        serve.args(flags.split(' ')).env("KUBECONFIG", from_run_script("CLUSTER_KUBECONFIG")),
    )
    .await
}

/// The Deployment, Service and Activation of one of several apps in a namespace.
fn app(name: &str, workload: Workload, journal: &Journal) -> [Value; 3] {
    let labels = json!({"app": name});
    let mut deployment = workload.deployment(journal);
    deployment["metadata"]["name"] = json!(name);
    deployment["spec"]["selector"]["matchLabels"] = labels.clone();
    deployment["spec"]["template"]["metadata"]["labels"] = labels.clone();
    let mut service = workload::service(name, json!({"port": 80, "targetPort": wire::PORT}));
    service["spec"]["selector"] = labels;
    let scale = json!({"target": {"kind": "Deployment", "name": name}});
    let spec = json!({"service": name, "hosts": [format!("{name}.test")], "scale": scale});
    [deployment, service, workload::activation(name, spec)]
}

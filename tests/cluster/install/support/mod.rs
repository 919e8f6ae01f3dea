//! An install of the chart, the apps behind it, and what calls and disturbs them.

pub mod redis;
pub mod release;
pub mod shell;
pub mod shop;
pub mod steady_load;
pub mod traefik;

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use tokio::process::Command;

use crate::harness::from_run_script;
use crate::harness::namespace::Namespace;

/// Where callers of port 80 of a Service connect.
pub async fn cluster_address(namespace: &Namespace, service: &str) -> SocketAddr {
    let service = namespace.get(&format!("services/{service}")).await;
    (ip(&service["spec"]["clusterIP"]), 80).into()
}

/// A helm command; `arguments` are split at spaces.
pub fn helm(namespace: &Namespace, arguments: &str) -> Command {
    let mut helm = Command::new("helm");
    helm.args(["--kubeconfig", &from_run_script("CLUSTER_KUBECONFIG")]);
    helm.args(["--namespace", &namespace.name]).args(arguments.split(' '));
    helm
}

pub fn ip(text: &Value) -> IpAddr {
    text.as_str().unwrap().parse().unwrap()
}

/// The elements of a list that Kubernetes leaves out when it is empty.
pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

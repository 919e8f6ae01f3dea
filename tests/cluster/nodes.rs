//! What other tests rely on in a lab of three nodes.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::harness::command::{self, Background};
use crate::harness::namespace::{Namespace, rule};
use crate::harness::node::{LAG, Node};
use crate::harness::{eventually, workload};
use crate::install::support::shell::TOOLS_IMAGE;
use crate::install::support::{cluster_address, each, ip};

const NODES: [&str; 3] = ["node1", "node2", "node3"];

#[tokio::test]
async fn a_lagging_or_frozen_node_keeps_its_old_rules() {
    let namespace = with_a_pod_on_each_node().await;
    let (prompt, node) = (Node::prompt().await, Node::reserve().await);
    select(&namespace, "node1").await;
    let service = cluster_address(&namespace, "app").await;
    until_served_by(&node, service, "node1").await;

    node.lag(LAG).await;
    let before = Instant::now();
    select(&namespace, "node2").await;
    until_served_by(&node, service, "node2").await;
    assert!(before.elapsed() >= LAG);

    node.lag(Duration::ZERO).await;
    node.freeze().await;
    select(&namespace, "node3").await;
    until_served_by(&prompt, service, "node3").await;
    until_served_by(&Node::lagging().await, service, "node3").await;
    assert_eq!(greeting(&node, service).await.unwrap(), "node2");
    let mut netcat = node.command("busybox");
    netcat.args(["nc", &service.ip().to_string(), "80"]);
    assert!(command::run(&mut netcat, "").await.unwrap().starts_with("node2\n"));
    node.thaw().await;
    until_served_by(&node, service, "node3").await;
}

#[tokio::test]
async fn a_pod_sees_its_callers_address_through_a_service_in_both_families() {
    let namespace = with_a_pod_on_each_node().await;
    select(&namespace, "node3").await;
    let service = namespace.get("services/app").await;
    let addresses: Vec<IpAddr> = each(&service["spec"]["clusterIPs"]).map(ip).collect();
    assert!(matches!(addresses[..], [IpAddr::V4(_), IpAddr::V6(_)]), "{addresses:?}");
    let (caller, node) = (namespace.get("pods/node1").await, Node::prompt().await);
    for (address, own) in addresses.into_iter().zip(each(&caller["status"]["podIPs"])) {
        until_served_by(&node, (address, 80).into(), "node3").await;
        let mut call = namespace.command(&format!("exec node1 -- /busybox nc {address} 80"));
        let connections = command::run(&mut call, "").await.unwrap();
        let own = format!("{}:", ip(&own["ip"]));
        assert!(connections.contains(&own), "{own} is not in {connections}");
    }
}

#[tokio::test]
async fn a_kubelet_serves_only_those_who_have_the_right() {
    let namespace = with_a_pod_on_each_node().await;
    assert_eq!(namespace.kubectl("logs node3").await, "listening\n");
    let mut forward = Background::start(&mut namespace.command("port-forward pod/node3 :8080"));
    let forwarded = forward.logged_address("Forwarding from ").await;
    until_served_by(&Node::prompt().await, forwarded, "node3").await;

    let node = namespace.get("nodes/node3").await;
    assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "zone3");
    let url =
        format!("https://{}:10250/stats/summary", ip(&node["status"]["addresses"][0]["address"]));
    let read = async |token: Option<&str>| {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--insecure", "--noproxy", "*", &url]);
        curl.args(token.into_iter().flat_map(|token| ["--oauth2-bearer", token.trim()]));
        command::run(&mut curl, "").await
    };
    assert!(read(None).await.unwrap_err().contains("401"));
    let stranger = namespace.kubectl("create token default").await;
    assert!(read(Some(&stranger)).await.unwrap_err().contains("403"));

    let reader = token_that_may_read_stats(&namespace).await;
    eventually("the pod's network counters", async || {
        let summary: Value = serde_json::from_str(&read(Some(&reader)).await.ok()?).unwrap();
        let pod = each(&summary["pods"]).find(|it| it["podRef"]["namespace"] == *namespace.name)?;
        pod["network"]["rxBytes"].as_u64()
    })
    .await;
    let [.., node3] = Node::all().await;
    assert!(node3.kubelet_log().contains(r#"URI="/stats/summary""#));
}

/// Each pod has its node's name, and greets every caller with it and a list of its connections.
async fn with_a_pod_on_each_node() -> Namespace {
    let namespace = Namespace::empty().await;
    let pod = |node: &str| {
        let greet = format!("/busybox sh -c 'echo {node}; netstat -tn'");
        let script = format!("echo listening; exec /busybox nc -ll -p 8080 -e {greet}");
        let container = json!({
            "name": "greeter", "image": TOOLS_IMAGE, "imagePullPolicy": "Never", "args": ["sh", "-c", script],
        });
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": node, "labels": {"app": node}},
            "spec": {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 1},
        })
    };
    namespace.apply(&NODES.map(pod)).await;
    let pods = NODES.map(|node| format!("pod/{node}"));
    join_all(pods.iter().map(|pod| namespace.until(pod, ".status.phase", "Running"))).await;
    namespace
}

/// Points the Service `app` at one pod.
async fn select(namespace: &Namespace, pod: &str) {
    let mut service = workload::service("app", json!({"port": 80, "targetPort": 8080}));
    service["spec"]["selector"]["app"] = json!(pod);
    service["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    namespace.apply(&[service]).await;
}

async fn greeting(from: &Node, address: SocketAddr) -> Option<String> {
    let mut text = String::new();
    let call = async { from.connect(address).await?.read_to_string(&mut text).await };
    // Until kube-proxy knows a Service, its packets go unanswered.
    tokio::time::timeout(Duration::from_secs(5), call).await.ok()?.ok()?;
    text.lines().next().map(str::to_owned)
}

async fn until_served_by(from: &Node, address: SocketAddr, pod: &str) {
    eventually(&format!("{} to reach the pod {pod}", from.name), async || {
        (greeting(from, address).await? == pod).then_some(())
    })
    .await;
}

async fn token_that_may_read_stats(namespace: &Namespace) -> String {
    namespace.kubectl("create serviceaccount reader").await;
    let (group, name) = ("rbac.authorization.k8s.io", &namespace.name);
    let uid = &namespace.get(&format!("namespaces/{name}")).await["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid});
    let (version, metadata) =
        (format!("{group}/v1"), json!({"name": name, "ownerReferences": [owner]}));
    let role = json!({
        "apiVersion": version, "kind": "ClusterRole", "metadata": metadata,
        "rules": [rule("", "nodes/stats", &["get"])],
    });
    let binding = json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": name}],
    });
    namespace.apply(&[role, binding]).await;
    namespace.kubectl("create token reader").await
}

//! Ordinary callers wake a workload: a pod by the Service's name, an ingress, a database client.

use serde_json::json;

use super::support::release::Release;
use super::support::shell::Shell;
use super::support::shop::{self, Shop};
use super::support::traefik::Traefik;
use super::support::{cluster_address, redis};
use crate::harness::caller::{self, HOST, served_by};
use crate::harness::namespace::Namespace;
use crate::harness::workload;

#[tokio::test]
async fn a_pod_wakes_it_by_its_ordinary_name_and_so_does_a_host_on_the_shared_port() {
    let release = Release::install().await;
    let spec = json!({"hosts": [HOST], "scale": {"idleAfter": "2s"}});
    let shop = Shop::open(&release, 0, spec).await;
    let pod = Shell::start(&shop.namespace).await;
    assert!(shop.journal.pods().is_empty());

    assert_eq!(pod.run("wget -q -O - http://shop/").await, "hello");
    shop.until_replicas(0).await;

    let response = caller::get(release.shared_port().await, "/").await;
    assert_eq!(served_by(&response), shop.journal.pods()[1].name);
}

#[tokio::test]
async fn a_request_through_traefik_wakes_it() {
    let release = Release::install().await;
    let Shop { journal, namespace } = &Shop::open(&release, 0, json!({})).await;
    let backend = json!({"service": {"name": "shop", "port": {"number": 80}}});
    let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
    let ingress = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "shop"},
        "spec": {"rules": [{"host": HOST, "http": {"paths": [path]}}]},
    });
    namespace.apply(&[ingress]).await;
    let traefik = Traefik::start(namespace, "kubernetesIngress").await;
    assert!(journal.pods().is_empty());

    let response = traefik.first_response().await;
    assert_eq!(served_by(&response), journal.pods()[0].name);
    assert!(response.headers()["server-timing"].as_bytes().starts_with(b"wakegate-hold;dur="));
}

#[tokio::test]
async fn redis_cli_wakes_a_stateful_set_through_a_tcp_port() {
    let release = Release::install().await;
    let namespace = &Namespace::empty().await;
    let scale = json!({"target": {"kind": "StatefulSet"}, "idleAfter": "2s"});
    let mut service = workload::service("app", json!({"name": "redis", "port": 6379}));
    // Shows when kube-proxy knows the front: connecting to an HTTP port wakes nothing.
    service["spec"]["ports"].as_array_mut().unwrap().push(json!({"name": "http", "port": 80}));
    namespace
        .apply(&[
            redis::stateful_set(0),
            service,
            shop::activation(&release.class, json!({"scale": scale})),
        ])
        .await;
    shop::until_front_leads_to(namespace, release.replicas().await.iter().map(|it| it.ip)).await;
    let client = Shell::start(namespace).await;
    shop::until_connectable(cluster_address(namespace, "shop").await).await;
    assert_eq!(namespace.get("activations/shop").await["status"]["ports"][0]["protocol"], "tcp");

    for _ in 0..2 {
        assert_eq!(namespace.get("statefulsets/app").await["spec"]["replicas"], 0);
        // BLPOP is silent for two idle periods. The count shows a new server each time.
        let commands = r"printf 'INCR visits\nBLPOP nothing 4\nINCR visits\n'";
        assert_eq!(client.run(&format!("{commands} | /redis-cli -h shop")).await, "1\n\n2\n");
        namespace.until("statefulset/app", ".spec.replicas", 0).await;
    }
}

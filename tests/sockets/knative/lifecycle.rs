//! What keeps an activator from starting, and how it stops.

use futures_util::stream;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::fixture::*;
use crate::support::*;

#[tokio::test]
async fn a_setting_that_is_not_supported_is_refused_by_name() {
    let serving = Serving::start();
    for (key, value) in [
        ("system-internal-tls", "Enabled"),
        ("internal-encryption", "true"),
        ("mesh-compatibility-mode", "enabled"),
        ("enable-mesh-pod-addressability", "True"),
    ] {
        serving.configure_network(json!({key: value}));
        let process = serving.launch(Host::new().address.ip()).spawn();
        process.fails_with(1, &format!("`{key}: {value}`")).await;
    }
    assert!(serving.api.calls(Verb::Create, "leases").is_empty());

    serving.configure_network(json!({
        "_example": "system-internal-tls: enabled", "external-domain-tls": "Enabled",
        "system-internal-tls": "Disabled", "mesh-compatibility-mode": "auto",
    }));
    assert_eq!(serving.activator(&[]).await.kubelet_probe().await, 200);
}

#[tokio::test]
async fn a_malformed_domain_is_refused_and_a_missing_config_map_is_mentioned() {
    let serving = Serving::start();
    let launch = serving.launch(Host::new().address.ip()).env("CLUSTER_DOMAIN", "a b/");
    launch.spawn().fails_with(2, "write it like cluster.local").await;
    serving.activator(&[]).await.logs("has no config-network").await;
}

#[tokio::test]
async fn a_missing_right_or_a_missing_knative_is_named() {
    for (verb, resource, status, advice) in [
        (Verb::List, "endpointslices", 403, "apply deploy/knative/rbac.yaml"),
        (Verb::Patch, "leases", 403, "apply deploy/knative/rbac.yaml"),
        (Verb::List, "revisions", 404, "install Knative Serving"),
    ] {
        let serving = Serving::start();
        serving.api.inject(verb, resource, Fault::Status(status));
        serving.launch(Host::new().address.ip()).spawn().fails_with(1, advice).await;
    }
}

#[tokio::test]
async fn nothing_is_answered_before_both_lists_are_in() {
    for resource in ["revisions", "endpointslices"] {
        let (serving, pod) = (Serving::start(), Pod::listening());
        let shop = serving.revision("shop", json!({}));
        shop.list([pod.ready()]);
        serving.api.inject(Verb::List, resource, Fault::Hang);
        let gate = serving.launch(Host::new().address.ip()).listening().await;
        let early =
            [shop.get(&gate, "/").spawn(), gate.get("/").header("k-kubelet-probe", "1").spawn()];
        serving.api.receives(1, Verb::List, resource).await;
        throughout(A_WHILE, "they wait", async || !early.iter().any(Pending::is_answered)).await;
        serving.api.heal();
        Pending::all_succeed(early).await;
    }
}

#[tokio::test]
async fn shutdown_waits_for_a_grpc_stream_and_for_a_websocket() {
    let pod = Pod::listening();
    let (serving, shop, with_stream) = activate(speaking(Protocol::H2c), [pod.ready()]).await;
    let with_socket = serving.activator(&[]).await;
    let mut socket = WebSocket::open_to(&shop.host(), &with_socket).await;
    let (words, mut to_say) = mpsc::unbounded_channel();
    words.send("before".to_owned()).unwrap();
    let client = grpc::Client::connect(with_stream.h2c_address(), &shop.host()).await;
    let mut echoes = client.chat(stream::poll_fn(move |cx| to_say.poll_recv(cx))).await;

    join_all([&with_stream, &with_socket].map(async |gate| {
        gate.signal(Signal::TERM);
        eventually("its port is closed", async || !gate.is_ready().await && is_closed(gate).await)
            .await;
        throughout(A_WHILE, "it runs", async || gate.is_running()).await;
    }))
    .await;
    socket.assert_echoes("after").await;
    words.send("after".to_owned()).unwrap();
    drop((socket, words));
    for word in [Some("before"), Some("after"), None] {
        assert_eq!(within("an echo", echoes.message()).await.unwrap().as_deref(), word);
    }
    with_stream.exits_with(0).await;
    with_socket.exits_with(0).await;
}

/// A connection is an arrival, which puts off the close, so this looks only now and then.
async fn is_closed(gate: &Wakegate) -> bool {
    sleep(secs(2)).await;
    TcpStream::connect(gate.address).await.is_err()
}

#[tokio::test]
async fn a_stopping_activator_fails_its_probe_but_wakes_and_serves_while_callers_are_sent_to_it() {
    let (serving, pod) = (Serving::start(), Pod::listening());
    let shop = serving.revision("shop", json!({}));
    let gate = serving.activator(&[]).await;
    shop.lead_to(&[&gate]);
    // Slices are seen in order, so this shows that the public one has been.
    shop.list([pod.unready()]);
    gate.sees(&pod, "Starting").await;
    gate.signal(Signal::TERM);
    eventually("its probe fails", async || gate.kubelet_probe().await == 500).await;

    // Longer than the quiet after which it would close.
    sleep(millis(2500)).await;
    let held = gate.enqueue(shop.get(&gate, "/")).await;
    let unlisted = Instant::now();
    shop.lead_to(&[]);
    serving.autoscaler.hears_a_wake().await;
    shop.list([pod.ready()]);
    held.reply().await.assert_from(&pod);
    gate.exits_with(0).await;
    assert!(unlisted.elapsed() >= secs(5), "it did not wait for nodes that lag");
    let lease = format!("wakegate-activator-replica-{}", gate.name);
    assert_eq!(serving.api.calls(Verb::Delete, "leases")[0].name, Some(lease));
}

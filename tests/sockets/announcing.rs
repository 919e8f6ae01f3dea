//! Pods that announce themselves: what that gains them, and who may do it.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::support::*;

struct Fixture {
    shop: App,
    gate: Wakegate,
    port: SocketAddr,
}

impl Fixture {
    async fn new(spec: Value, pods: impl IntoIterator<Item = Listed>) -> Self {
        let port = Host::new().address;
        let (shop, gate) = serve_with(&["--announce-listen", &port.to_string()], spec, pods).await;
        shop.api.receives(1, Verb::Watch, "nodes").await;
        Self { shop, gate, port }
    }

    /// Stores the pod as it is when its container has just started, with its name for a token.
    fn create(&self, pod: &Pod, changes: Value) {
        let mut manifest = pod.manifest.clone();
        manifest["status"] = json!({"phase": "Pending"});
        manifest["spec"]["nodeName"] = json!("node");
        manifest["metadata"]["labels"] = json!({"app": "shop"});
        json_patch::merge(&mut manifest, &changes);
        self.shop.put("v1", "Pod", manifest);
        self.issue(pod, json!({}));
    }

    fn issue(&self, pod: &Pod, changes: Value) {
        let extra = json!({
            "authentication.kubernetes.io/pod-name": [pod.name],
            "authentication.kubernetes.io/pod-uid": [pod.manifest["metadata"]["uid"]],
        });
        let user = json!({"username": format!("system:serviceaccount:{NAMESPACE}:default"), "extra": extra});
        let mut status =
            json!({"authenticated": true, "audiences": ["wakegate.dev"], "user": user});
        json_patch::merge(&mut status, &changes);
        self.shop.api.put(json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
            "metadata": {"name": pod.name}, "spec": {}, "status": status,
        }));
    }

    async fn send(&self, from: &Pod, headers: &str) -> String {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((from.host.address.ip(), 0).into()).unwrap();
        let mut stream = socket.connect(self.port).await.unwrap();
        let request = format!("POST /announce HTTP/1.1\r\nhost: gate\r\n{headers}\r\n");
        let mut answer = String::new();
        // One that is over the limit may be hung up on.
        if stream.write_all(request.as_bytes()).await.is_ok() {
            within("an answer", stream.read_to_string(&mut answer)).await.ok();
        }
        answer
    }

    /// Tries again where a sender would.
    async fn announce(&self, pod: &Pod) -> String {
        let mut answer = String::new();
        eventually("the announcement is settled", async || {
            answer = self.send(pod, &format!("authorization: Bearer {}\r\n", pod.name)).await;
            matches!(answer.get(9..12), Some("200" | "401" | "403"))
        })
        .await;
        answer
    }

    async fn accepts(&self, pod: &Pod) {
        let answer = self.announce(pod).await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }

    async fn refuses(&self, pod: &Pod, cause: &str) {
        let answer = self.announce(pod).await;
        assert!(answer.starts_with("HTTP/1.1 40") && answer.contains(cause), "{answer}");
        assert_eq!(self.gate.state_of(pod).await, "Gone");
    }

    async fn leaves_alone(&self, pod: &Pod) {
        let request = self.gate.enqueue(self.gate.get("/")).await;
        let is_left_alone = async || pod.probes().is_empty() && !request.is_answered();
        throughout(A_WHILE, "the pod is left alone", is_left_alone).await;
        drop(request);
        self.gate.holds(0).await;
    }
}

#[tokio::test]
async fn an_announced_pod_serves_once_its_probe_passes_and_before_any_slice_lists_it() {
    let (fixture, pod) = (Fixture::new(json!({}), []).await, Pod::listening());
    let Fixture { shop, gate, .. } = &fixture;
    let request = gate.enqueue(gate.get("/")).await;
    pod.fail_probes("/ready");
    fixture.create(&pod, json!({}));
    fixture.accepts(&pod).await;
    pod.is_probed(2).await;
    assert_eq!((&*gate.state_of(&pod).await, pod.served()), ("Starting", 0));

    pod.pass_probes("/ready");
    request.reply().await.assert_from(&pod);
    let review = &shop.api.calls(Verb::Create, "tokenreviews")[0].body;
    assert_eq!(review["spec"], json!({"token": pod.name, "audiences": ["wakegate.dev"]}));
    assert_eq!(gate.metric(r#"wakegate_announcements_total{outcome="accepted"}"#).await, 1.0);
    shop.list([pod.ready()]);
    gate.sees(&pod, "Ready").await;
}

#[tokio::test]
async fn a_listed_pod_is_probed_from_its_announcement_though_its_status_lags() {
    let waiting = json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {}}});
    let pod = Pod::listening().with(
        json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"nodeName": "node"}, "status": {"containerStatuses": [waiting]}}),
    );
    let fixture = Fixture::new(json!({}), [pod.starting()]).await;
    fixture.leaves_alone(&pod).await;
    fixture.issue(&pod, json!({}));
    fixture.accepts(&pod).await;
    fixture.gate.get("/").await.assert_from(&pod);
}

#[tokio::test]
async fn what_the_kubelet_would_wait_for_is_still_waited_for() {
    let hook = json!({"lifecycle": {"postStart": {"sleep": {"seconds": 5}}}});
    let fixture = Fixture::new(json!({}), []).await;
    for pod in [
        Pod::listening().with_container(hook),
        Pod::listening().with_sidecar(false),
        Pod::listening().with_probe(json!({"initialDelaySeconds": 600})),
    ] {
        fixture.create(&pod, json!({}));
        fixture.accepts(&pod).await;
        fixture.leaves_alone(&pod).await;
    }
}

#[tokio::test]
async fn it_revives_no_pod_that_the_api_has_withdrawn() {
    let [unready, departed] = Pod::several();
    let fixture = Fixture::new(json!({}), [unready.ready(), departed.ready()]).await;
    fixture.shop.list([unready.unready()]);
    fixture.gate.sees(&unready, "Unready").await;
    for (pod, state) in [(&unready, "Unready"), (&departed, "Draining")] {
        fixture.create(pod, json!({}));
        fixture.accepts(pod).await;
        assert_eq!(fixture.gate.state_of(pod).await, state);
        fixture.leaves_alone(pod).await;
    }
}

#[tokio::test]
async fn it_expires_if_no_slice_confirms_it() {
    let (fixture, [confirmed, alone]) = (Fixture::new(json!({}), []).await, Pod::several());
    for pod in [&confirmed, &alone] {
        fixture.create(pod, json!({}));
        fixture.accepts(pod).await;
    }
    fixture.shop.list([confirmed.ready()]);
    fixture.gate.sees(&alone, "Early").await;
    fixture.gate.sees_leave(&alone).await;
    fixture.accepts(&alone).await;
    fixture.gate.sends_everything_to(&confirmed).await;
}

#[tokio::test]
async fn only_a_token_for_us_that_is_bound_to_a_live_pod_of_the_service_is_taken() {
    let fixture = Fixture::new(json!({}), []).await;
    assert!(fixture.send(&Pod::new(), "").await.contains("no bearer token"));
    fixture.refuses(&Pod::new(), "not valid").await;
    for (review, cause) in [
        (json!({"audiences": null}), "not valid for the audience wakegate.dev"),
        (json!({"user": {"extra": null}}), "not bound to a pod"),
        (json!({"user": {"username": "system:serviceaccount:team-b:default"}}), "deleted"),
    ] {
        let pod = Pod::listening();
        fixture.create(&pod, json!({}));
        fixture.issue(&pod, review);
        fixture.refuses(&pod, cause).await;
    }
    for (manifest, cause) in [
        (json!({"metadata": {"uid": "a-successor"}}), "deleted"),
        (json!({"metadata": {"deletionTimestamp": timestamp(0)}}), "deleted"),
        (json!({"status": {"phase": "Failed"}}), "has ended"),
        (json!({"metadata": {"labels": {"app": "blog"}}}), "selects the pod"),
        (json!({"spec": {"nodeName": null}}), "on no node"),
        (json!({"spec": {"hostNetwork": true}}), "host's network"),
    ] {
        let pod = Pod::listening();
        fixture.create(&pod, manifest);
        fixture.refuses(&pod, cause).await;
    }
}

#[tokio::test]
async fn an_address_that_is_known_to_be_anothers_is_refused() {
    let [at_node, at_pod, moved, at_endpoint, reused] = Pod::several();
    let fixture = Fixture::new(json!({}), [at_endpoint.ready().without_pod()]).await;
    let holder = |pod: &Pod, phase| {
        let status = json!({"phase": phase, "podIP": pod.host.address.ip()});
        let metadata = json!({"namespace": "team-b", "name": format!("before-{}", pod.name)});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status})
    };
    let addresses = json!([{"type": "InternalIP", "address": at_node.host.address.ip()}]);
    fixture.shop.api.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": {"addresses": addresses}}));
    fixture.shop.api.put(holder(&at_pod, "Running"));
    fixture.shop.api.put(holder(&reused, "Succeeded"));
    fixture.create(&at_node, json!({"metadata": {"labels": {"app": "blog"}}}));
    let is_known = async || fixture.announce(&at_node).await.contains("is not the address");
    eventually("the node is known", is_known).await;
    for pod in [&at_node, &at_pod, &at_endpoint, &reused] {
        fixture.create(pod, json!({}));
    }
    fixture.create(&moved, json!({"status": {"podIPs": [{"ip": "127.9.9.9"}]}}));

    for pod in [&at_node, &at_pod, &moved, &at_endpoint] {
        fixture.refuses(pod, "is not the address of the token's pod").await;
    }
    fixture.accepts(&reused).await;
}

#[tokio::test]
async fn a_flood_is_turned_away_before_it_reaches_the_api() {
    let (fixture, [noisy, quiet]) = (Fixture::new(json!({}), []).await, Pod::several());
    let flood = async || {
        let sent = (0..60).map(|_| fixture.send(&noisy, "authorization: Bearer guess\r\n"));
        join_all(sent).await
    };
    let mut answers = Vec::new();
    eventually("some are told to slow down", async || {
        answers.extend(flood().await);
        answers.iter().any(|it| it.starts_with("HTTP/1.1 429"))
    })
    .await;
    let limited = answers.iter().filter(|it| it.starts_with("HTTP/1.1 429")).count();
    assert!(fixture.shop.api.calls(Verb::Create, "tokenreviews").len() <= answers.len() - limited);
    fixture.create(&quiet, json!({}));
    fixture.accepts(&quiet).await;
}

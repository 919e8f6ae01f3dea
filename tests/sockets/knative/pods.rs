//! Which of a revision's pods are probed, and which get requests.

use super::fixture::*;
use crate::support::*;

#[tokio::test]
async fn a_new_pod_serves_as_soon_as_its_sidecar_says_so() {
    for protocol in [Protocol::Http1, Protocol::H2c] {
        // The API's word on the other containers lags; the sidecar speaks for them.
        let pod = Pod::listening().with_sidecar(false);
        pod.fail_probes("/healthz");
        let (_serving, shop, gate) = activate(speaking(protocol), []).await;
        let held = gate.enqueue(shop.get(&gate, "/")).await;
        shop.list([pod.starting()]);
        pod.is_probed(2).await;
        assert!(!held.is_answered());

        pod.pass_probes("/healthz");
        held.reply().await.assert_from(&pod);
        let probe = pod.probes().remove(0).head;
        assert_eq!((probe.version, probe.uri.path()), (http::Version::HTTP_11, "/healthz"));
        assert_eq!(probe.headers["k-network-probe"], "queue");
        assert_eq!(probe.headers["user-agent"], "Knative-Activator-Probe");
    }
}

#[tokio::test]
async fn a_probe_stays_open_while_the_sidecar_polls_and_only_its_own_answer_passes() {
    let (pod, listener) = Pod::manual();
    let (_serving, _shop, gate) = activate(json!({}), [pod.starting()]).await;
    let next_probe = async || {
        let mut wire = Wire::accept(&listener).await;
        wire.head().await;
        wire
    };
    next_probe().await.send(EMPTY_OK).await;
    let mut open = next_probe().await;
    // Longer than the kubelet's probes may take.
    sleep(millis(1500)).await;
    assert_eq!(gate.state_of(&pod).await, "Starting");
    open.send("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nqueue").await;
    gate.sees(&pod, "Early").await;
}

#[tokio::test]
async fn no_pod_is_probed_that_was_ready_or_that_only_the_kubelet_can_judge() {
    let serving = Serving::start();
    let pods @ [was_ready, lost_readiness, leaving, by_exec, by_startup, by_helper] =
        &Pod::several();
    let shop = serving.revision("shop", json!({}));
    shop.list([was_ready.unready(), lost_readiness.ready(), leaving.terminating()]);
    let (exec, tcp) = (json!({"exec": {"command": ["true"]}}), json!({"tcpSocket": {}}));
    let judged = [
        (by_exec, json!([{"readinessProbe": exec}])),
        (by_startup, json!([{"startupProbe": tcp}])),
        (by_helper, json!([{"startupProbe": tcp}, {"ports": [{"containerPort": 8080}]}])),
    ]
    .map(|(pod, containers)| {
        let revision = serving.revision(&pod.name, json!({"containers": containers}));
        revision.list([pod.starting()]);
        (revision, pod)
    });
    let gate = serving.activator(&[]).await;
    shop.list([was_ready.unready(), lost_readiness.unready(), leaving.terminating()]);
    gate.sees(lost_readiness, "Unready").await;

    let mut held = vec![gate.enqueue(shop.get(&gate, "/")).await];
    for (revision, _) in &judged {
        held.push(gate.enqueue(revision.get(&gate, "/")).await);
    }
    throughout(A_WHILE, "no pod is called", async || pods.iter().all(|it| it.host.accepted() == 0))
        .await;
    shop.list([was_ready.ready()]);
    judged.iter().for_each(|(revision, pod)| revision.list([pod.ready()]));
    Pending::all_succeed(held).await;
}

#[tokio::test]
async fn a_request_fails_over_from_a_dead_pod_but_is_never_executed_twice() {
    let [dead, alive] = Pod::several();
    let (_serving, shop, gate) = activate(json!({}), [dead.ready(), alive.ready()]).await;
    dead.exit().await;
    for _ in 0..20 {
        shop.address(gate.post("/")).await.assert_from(&alive);
        assert_eq!(alive.last_request().headers["host"], alive.host.address.to_string());
    }

    let crashing = Pod::scripted(async |mut wire| drop(wire.head().await));
    shop.list([crashing.ready()]);
    gate.sees(&crashing, "Ready").await;
    shop.address(gate.post("/")).await.assert_error(502, "upstream-failed");
    assert_eq!(crashing.host.accepted(), 1);
}

#[tokio::test]
async fn pods_come_from_every_private_slice_and_from_no_public_one() {
    let [first, second, public] = Pod::several();
    let (serving, shop, gate) = activate(json!({}), [first.ready()]).await;
    shop.list_in("public", "Public", [public.ready()]);
    shop.list_in("more", "Private", [second.ready()]);
    gate.sees(&second, "Ready").await;
    assert_eq!([gate.state_of(&first).await, gate.state_of(&public).await], ["Ready", "Gone"]);

    serving.api.delete("endpointslices", NAMESPACE, "shop-private");
    gate.sees_leave(&first).await;
    shop.get(&gate, "/").await.assert_from(&second);
}

#[tokio::test]
async fn a_new_list_makes_up_for_what_the_watches_missed() {
    let [old, new] = Pod::several();
    let (serving, shop, gate) = activate(json!({}), [old.ready()]).await;
    let blog = serving.revision("blog", json!({}));
    eventually("blog is known", async || gate.services().await.len() == 2).await;
    serving.api.stall_watches_of(&["revisions", "endpointslices"]).await;
    serving.api.delete("endpointslices", NAMESPACE, "shop-private");
    shop.list_in("more", "Private", [new.ready()]);
    shop.change(json!({"containerConcurrency": "not a number"}));
    blog.delete();
    shop.get(&gate, "/").await.assert_from(&old);

    serving.api.expire_watches(Expiry::InStream);
    gate.sees_leave(&old).await;
    blog.get(&gate, "/").await.assert_error(404, "unknown-host");
    gate.logs("cannot decode Revision team-a/shop").await;
    shop.get(&gate, "/").await.assert_from(&new);
}

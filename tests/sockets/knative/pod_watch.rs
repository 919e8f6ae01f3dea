//! Pods that are seen before their slices, while requests wait for them.

use super::fixture::*;
use crate::support::*;

#[tokio::test]
async fn a_new_pod_serves_before_its_slice_lists_it_and_without_being_read() {
    for protocol in [Protocol::Http1, Protocol::H2c] {
        let (mut spec, pod) = (speaking(protocol), Pod::listening());
        spec["containerConcurrency"] = 1.into();
        let (serving, shop, gate) = activate(spec, []).await;
        let held = gate.enqueue(shop.get(&gate, "/")).await;
        serving.api.has_open_watches(1, "pods").await;
        shop.store(pod.starting().with_pod(json!({"status": null})));
        shop.store(pod.starting());
        held.reply().await.assert_from(&pod);

        shop.list([Listed { pod: None, ..pod.starting() }]);
        serving.api.has_open_watches(0, "pods").await;
        assert_eq!(gate.state_of(&pod).await, "Early");
        assert_eq!(serving.api.calls(Verb::Get, "pods").len(), 0);
    }
}

#[tokio::test]
async fn no_pod_is_taken_that_was_ready_has_ended_or_is_not_the_revisions() {
    let pods @ [cached, was_ready, leaving, evicted, of_another] = &Pod::several();
    let serving = Serving::start();
    let shop = serving.revision("shop", json!({}));
    let judged_by_kubelet = serving.revision("blog", json!({"containers": [{"startupProbe": {}}]}));
    shop.store(cached.starting());
    let gate = serving.activator(&[]).await;
    let _held = gate.enqueue(judged_by_kubelet.get(&gate, "/")).await;
    let (held, new) = (gate.enqueue(shop.get(&gate, "/")).await, Pod::listening());
    serving.api.has_open_watches(1, "pods").await;

    shop.store(was_ready.unready());
    shop.store(leaving.starting().with_pod(being_deleted()));
    shop.store(evicted.starting().with_pod(ended()));
    judged_by_kubelet.store(of_another.starting());
    shop.store(new.starting());
    held.reply().await.assert_from(&new);
    throughout(A_WHILE, "no pod is called", async || pods.iter().all(|it| it.host.accepted() == 0))
        .await;
}

fn being_deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": timestamp(0)}})
}

/// By then its address may be another pod's.
fn ended() -> Value {
    json!({"status": {"phase": "Failed"}})
}

#[tokio::test]
async fn until_a_slice_lists_a_pod_any_bad_news_takes_it_out_of_service() {
    type Update = fn(&Api, &Revision, &Pod);
    let kinds: [Update; 6] = [
        |api, _, pod| api.delete("pods", NAMESPACE, &pod.name),
        |_, shop, pod| shop.store(pod.ready().with_pod(being_deleted())),
        |_, shop, pod| shop.store(pod.starting().with_pod(ended())),
        |_, shop, pod| shop.store(pod.unready()),
        |_, shop, pod| {
            let elsewhere = Host::new().address.ip();
            shop.store(pod.starting().with_pod(json!({"status": {"podIP": elsewhere}})));
        },
        |api, _, _| api.cut_watches(),
    ];
    let fixture = async |bring: Update| {
        let ((serving, shop, gate), pod) = (activate(json!({}), []).await, Pod::listening());
        let held = gate.enqueue(shop.get(&gate, "/")).await;
        serving.api.has_open_watches(1, "pods").await;
        shop.store(pod.starting());
        held.reply().await.assert_from(&pod);
        shop.store(pod.ready());
        throughout(A_WHILE, "it serves", async || gate.state_of(&pod).await == "Early").await;

        bring(&serving.api, &shop, &pod);
        // Sooner than it would lapse for want of a slice.
        let is_out = async || gate.state_of(&pod).await == "Draining";
        eventually_within(secs(6), "it is out of service", is_out).await;
    };
    join_all(kinds.map(fixture)).await;
}

#[tokio::test]
async fn a_revision_is_watched_only_while_it_has_no_pod() {
    let pod = Pod::listening();
    let (serving, shop, gate) = activate(json!({"containerConcurrency": 1}), [pod.ready()]).await;
    let open = shop.get(&gate, "/hold").spawn();
    pod.receives(1).await;
    let queued = gate.enqueue(shop.get(&gate, "/")).await;
    let is_unwatched = async || serving.api.calls(Verb::Watch, "pods").is_empty();
    throughout(A_WHILE, "pods are not watched", is_unwatched).await;
    shop.list([pod.terminating()]);
    serving.api.has_open_watches(1, "pods").await;
    let successor = Pod::listening();
    shop.list([pod.terminating(), successor.ready()]);
    serving.api.has_open_watches(0, "pods").await;
    pod.release();
    Pending::all_succeed([open, queued]).await;
}

#[tokio::test]
async fn without_the_right_to_watch_pods_slices_wake_as_ever_and_the_log_says_so_once() {
    let (serving, shop, gate) = activate(json!({}), []).await;
    serving.api.inject(Verb::Watch, "pods", Fault::Status(403));
    let (held, pod) = (gate.enqueue(shop.get(&gate, "/")).await, Pod::listening());
    serving.api.receives(2, Verb::Watch, "pods").await;
    shop.list([pod.starting()]);
    held.reply().await.assert_from(&pod);
    assert_eq!(gate.log().matches("apply deploy/knative/rbac.yaml").count(), 1);
}

#[tokio::test]
async fn only_so_many_revisions_are_watched_at_once_and_the_others_get_their_turn() {
    let serving = Serving::start();
    let revisions: Vec<_> =
        (0..33).map(|n| serving.revision(&format!("r{n}"), json!({}))).collect();
    let (gate, mut held) = (serving.activator(&[]).await, Vec::new());
    for (index, revision) in revisions.iter().enumerate() {
        held.push(gate.enqueue(revision.get(&gate, "/")).await);
        serving.api.has_open_watches((index + 1).min(32), "pods").await;
    }
    let is_last_unwatched = async || serving.api.calls(Verb::Watch, "pods").len() == 32;
    throughout(A_WHILE, "the last has to wait", is_last_unwatched).await;
    drop(held.remove(0));
    serving.api.receives(33, Verb::Watch, "pods").await;
}

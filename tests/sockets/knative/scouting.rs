//! Pods that are seen before their slices, while requests wait for them.

use super::scene::*;
use crate::support::*;

#[tokio::test]
async fn a_new_pod_serves_before_its_slice_lists_it_and_without_being_read() {
    for protocol in [Protocol::Http1, Protocol::H2c] {
        let (mut spec, pod) = (speaking(protocol), Pod::listening());
        spec["containerConcurrency"] = 1.into();
        let (serving, shop, gate) = activate(spec, []).await;
        let held = gate.enqueue(shop.get(&gate, "/")).await;
        serving.api.has_open_watches(1, "pods").await;
        shop.create(pod.starting().with_pod(json!({"status": {"podIP": null}})));
        shop.create(pod.starting());
        held.reply().await.assert_from(&pod);
        serving.api.has_open_watches(0, "pods").await;

        shop.list([pod.ready()]);
        gate.sees(&pod, "Ready").await;
        assert_eq!(serving.api.calls(Verb::Get, "pods").len(), 0);
    }
}

#[tokio::test]
async fn no_pod_is_taken_that_was_ready_has_ended_or_is_not_the_revisions() {
    let pods @ [was_ready, leaving, evicted, of_another, judged_by_kubelet] = &Pod::several();
    let (serving, shop, gate) = activate(json!({}), []).await;
    let blog = serving.revision("blog", json!({"containers": [{"startupProbe": {}}]}));
    shop.create(was_ready.starting());
    shop.create(was_ready.unready());
    shop.create(
        leaving.starting().with_pod(json!({"metadata": {"deletionTimestamp": timestamp(0)}})),
    );
    // By now its address may be another pod's.
    shop.create(evicted.starting().with_pod(json!({"status": {"phase": "Failed"}})));
    blog.create(of_another.starting());
    blog.create(judged_by_kubelet.starting());
    eventually("blog is known", async || gate.services().await.len() == 2).await;

    let _held_for_blog = gate.enqueue(blog.get(&gate, "/")).await;
    let (held, new) = (gate.enqueue(shop.get(&gate, "/")).await, Pod::listening());
    shop.create(new.starting());
    held.reply().await.assert_from(&new);
    throughout(A_WHILE, "no pod is called", async || pods.iter().all(|it| it.host.accepted() == 0))
        .await;
}

#[tokio::test]
async fn a_revision_that_has_a_pod_is_not_watched() {
    let pod = Pod::listening();
    let (serving, shop, gate) = activate(json!({"containerConcurrency": 1}), [pod.ready()]).await;
    let open = shop.get(&gate, "/hold").spawn();
    pod.receives(1).await;
    let queued = gate.enqueue(shop.get(&gate, "/")).await;
    let is_unwatched = async || serving.api.calls(Verb::Watch, "pods").is_empty();
    throughout(A_WHILE, "pods are not watched", is_unwatched).await;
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
    let [first, last] = Pod::several();
    revisions[32].create(last.starting());
    throughout(A_WHILE, "the last is not seen", async || last.host.accepted() == 0).await;
    revisions[0].create(first.starting());
    held.remove(32).reply().await.assert_from(&last);
}

//! What the autoscaler is told, and what happens while it is away.

use super::fixture::*;
use crate::support::*;

#[tokio::test]
async fn a_first_request_wakes_and_then_each_is_reported_once_until_a_final_zero() {
    let (serving, shop, gate) = activate(json!({}), []).await;
    let autoscaler = &serving.autoscaler;
    let began = Instant::now();
    let mut held = vec![shop.get(&gate, "/stream").spawn()];
    let mut heard = autoscaler.hears_a_wake().await;
    assert_eq!((heard.len(), &*heard[0].revision, &heard[0].pod), (1, "team-a/shop", &gate.name));
    held.extend([(); 2].map(|()| shop.get(&gate, "/stream").spawn()));
    let is_three = |concurrency: f64| (concurrency - 3.0).abs() < 0.01;
    heard.extend(autoscaler.hears("three that wait", |it| is_three(it.concurrency)).await);

    // A response counts until its last byte.
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    pod.receives(3).await;
    let so_far = autoscaler.stats().len();
    eventually("two more reports", async || autoscaler.stats().len() >= so_far + 2).await;
    assert!(autoscaler.stats().iter().all(|it| is_three(it.concurrency)));
    pod.release();
    Pending::all_succeed(held).await;

    heard.extend(autoscaler.hears("a zero", |it| it.concurrency == 0.0).await);
    assert_eq!(heard.iter().map(|it| it.requests).sum::<f64>(), 3.0, "{heard:?}");
    assert!(heard.len() as u64 <= began.elapsed().as_secs() + 3, "too often: {heard:?}");
    throughout(millis(1200), "nothing more is said", async || autoscaler.stats().is_empty()).await;

    shop.get(&gate, "/").await.assert_ok();
    assert_eq!(autoscaler.hears_a_wake().await.len(), 1);
}

#[tokio::test]
async fn without_the_autoscaler_warm_traffic_flows_and_held_requests_wake_at_its_return() {
    let pod = Pod::listening();
    let (serving, shop, gate) = activate(json!({}), [pod.ready()]).await;
    let blog = serving.revision("blog", json!({}));
    serving.autoscaler.host.stop().await;
    gate.logs("cannot report to the autoscaler").await;
    let newcomer = serving.activator(&[]).await;
    for gate in [&gate, &newcomer] {
        assert_eq!(gate.kubelet_probe().await, 200);
        shop.get(gate, "/").await.assert_from(&pod);
    }
    assert_eq!(gate.metric("wakegate_knative_autoscaler_up").await, 0.0);
    let held = newcomer.enqueue(blog.get(&newcomer, "/")).await;

    serving.autoscaler.come_up();
    let wake = serving.autoscaler.hears_a_wake().await.pop().unwrap();
    assert_eq!((&*wake.revision, &wake.pod), ("team-a/blog", &newcomer.name));
    assert_eq!(newcomer.metric("wakegate_knative_autoscaler_up").await, 1.0);
    blog.list([pod.ready()]);
    held.reply().await.assert_ok();
}

#[tokio::test]
async fn the_connection_is_opened_anew_after_a_restart_notice_and_after_silence() {
    let (serving, shop, gate) = activate(json!({}), []).await;
    let autoscaler = &serving.autoscaler;
    let _held = shop.get(&gate, "/").spawn();
    autoscaler.hears_a_wake().await;
    autoscaler.announce_restart();
    autoscaler.hears_a_wake().await;
    gate.logs("it closed the connection").await;

    eventually("a ping comes", async || autoscaler.pings() > 0).await;
    autoscaler.freeze();
    autoscaler.hears_a_wake().await;
    assert_eq!(autoscaler.host.accepted(), 3);
}

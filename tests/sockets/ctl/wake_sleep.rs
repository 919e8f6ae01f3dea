//! `wakegate wake` and `wakegate sleep`, with a running wakegate.

use super::assert_says;
use crate::support::*;

#[tokio::test]
async fn wake_lifts_a_pause_and_returns_once_a_pod_serves() {
    let (shop, gate) = serve(scaled("1h"), []).await;
    let phrases = ["is paused", "`wakegate wake shop -n team-a"];
    assert_says(&shop.output("sleep shop --pause").await, &phrases);
    gate.reaches("Paused").await;

    let wake = shop.wakegate("wake shop").spawn();
    shop.is_scaled_to(1).await;
    throughout(A_WHILE, "it waits for a pod", async || wake.is_running()).await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    wake.exits_with(0).await;
    assert_says(&wake.file("stdout"), &["Lifted the pause", "shop is awake"]);
    assert_eq!(shop.get("activations")["metadata"]["generation"], 1, "the spec was written");
}

#[tokio::test]
async fn sleep_drains_first_and_the_next_request_wakes_it() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), [pod.ready()]).await;
    let open = gate.get("/hold").spawn();
    pod.receives(1).await;
    let sleep = shop.wakegate("sleep shop").spawn();
    eventually("it has asked", async || sleep.file("stdout").contains("Asked")).await;
    throughout(A_WHILE, "it drains", async || shop.replicas() == 1 && sleep.is_running()).await;
    pod.release();
    open.reply().await.assert_ok();
    sleep.exits_with(0).await;
    assert_eq!(shop.replicas(), 0);

    shop.list([]);
    let _next = gate.enqueue(gate.get("/")).await;
    shop.is_scaled_to(1).await;
}

#[tokio::test]
async fn a_wake_that_times_out_names_the_cause() {
    let (shop, _gate) = serve(scaled("1h"), []).await;
    shop.patch(
        "deployments",
        json!({"spec": {"template": {"metadata": {"labels": {"app": "shoe"}}}}}),
    );
    let wake = shop.wakegate("wake shop --timeout 3s").spawn();
    wake.exits_with(1).await;
    assert_says(&(wake.file("stdout") + &wake.log()), &["matches nothing"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_or_reported() {
    let shop = Api::start().app("shop").activated(json!({}));
    shop.refuses("wake shop", "no spec.scale").await;
    let shop = shop.activated(scaled("1h"));
    shop.patch("activations", json!({"spec": {"scale": {"min": 1}}}));
    shop.refuses("sleep shop", "use --pause").await;
    assert_eq!(shop.writes(), [""; 0]);
    shop.refuses("wake shop --timeout 100ms", "no wakegate has answered").await;
    assert_says(&shop.output("wake shop --no-wait").await, &["Asked"]);
}

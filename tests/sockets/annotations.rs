//! The annotations that operators' commands write, and what status says in return.

use crate::support::*;

#[tokio::test]
async fn a_wake_annotation_is_carried_out_once() {
    let mut spec = scaled("1h");
    spec["scale"]["startTimeout"] = "2s".into();
    let (shop, gate) = serve(spec, []).await;
    shop.annotate("wake", Some("1"));
    shop.shows("/observedWake", "1").await;
    eventually("it sleeps again", async || shop.scale_writes() == [1, 0]).await;

    drop(gate);
    let _gate = shop.api.serve().ready().await;
    throughout(secs(1), "it sleeps on", async || shop.scale_writes() == [1, 0]).await;
}

#[tokio::test]
async fn a_sleep_annotation_drains_first_and_the_next_request_wakes_it() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), [pod.ready()]).await;
    let stream = gate.get("/stream").start().await;
    shop.annotate("sleep", Some("1"));
    throughout(secs(1), "it drains", async || shop.scale_writes().is_empty()).await;
    pod.release();
    stream.finish().await.assert_ok();
    shop.shows("/observedSleep", "1").await;
    assert_eq!(shop.replicas(), 0);

    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
    throughout(secs(1), "it stays awake", async || shop.scale_writes() == [0, 1]).await;
}

#[tokio::test]
async fn a_pause_writes_no_zero_while_pods_are_being_forced() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), [pod.ready()]).await;
    shop.annotate("forcing", Some("true"));
    shop.set_paused(true);
    gate.reaches("Paused").await;
    throughout(secs(1), "it waits", async || shop.scale_writes().is_empty()).await;
    shop.annotate("forcing", None);
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn an_explanation_names_a_stream_in_another_replica_without_its_query() {
    let (pod, starting) = (Pod::listening(), Pod::new());
    let shop = Api::start()
        .app("shop")
        .running([pod.ready(), starting.starting()])
        .activated(scaled("1h"));
    let [_leader, follower] = shop.api.replicas().await;
    let _stream =
        follower.get("/stream?token=secret").header("user-agent", "watcher").start().await;
    let mut token = 0;
    eventually("the stream is listed", async || {
        token += 1;
        shop.annotate("explain", Some(&token.to_string()));
        shop.shows("/explanation/token", token.to_string()).await;
        shop.status()["explanation"]["openRequests"][0]["userAgent"] == "watcher"
    })
    .await;

    let explanation = shop.status()["explanation"].take();
    assert_eq!(explanation["lastRequest"]["path"], "/stream");
    assert!(explanation["pods"][0]["note"].as_str().unwrap().contains("nothing listens"));
    assert!(explanation["notes"].to_string().contains("1 request(s) are open"));
    assert!(!follower.admin("/state").await.body.contains("watcher"));
    shop.annotate("explain", None);
    eventually("it is removed", async || shop.status()["explanation"].is_null()).await;
}

//! The annotations that operators' commands write, and what status and Events say in return.

use crate::support::*;

fn events(shop: &App) -> Vec<String> {
    let created = shop.api.calls(Verb::Create, "events");
    created.iter().map(|call| format!("{} {}", call.body["reason"], call.body["message"])).collect()
}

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

#[tokio::test]
async fn status_events_and_metrics_follow_a_cold_start() {
    let (shop, gate) = serve(scaled("1h"), []).await;
    gate.reaches("Asleep").await;
    assert_eq!(gate.metric("wakegate_asleep{").await, 1.0);
    let requests = gate.burst(3, "/");
    shop.shows("/activity/held", 3).await;
    assert_eq!(gate.metric("wakegate_queue_depth").await, 3.0);

    let pod = Pod::listening();
    shop.list([pod.starting()]);
    Pending::all_succeed(requests).await;
    shop.list([pod.ready()]);
    gate.sees(&pod, "Ready").await;
    shop.shows("/activity/pods", 1).await;
    assert!(
        ["lastRequest", "lastColdStart"]
            .iter()
            .all(|key| shop.status()["activity"][key].is_string())
    );
    eventually("both Events are there", async || events(&shop).len() == 2).await;
    assert!(events(&shop)[0].starts_with("\"Waking") && events(&shop)[1].starts_with("\"Awake"));
    for (series, value) in [
        ("wakegate_cold_start_seconds_count", 1.0),
        ("wakegate_queue_wait_seconds_count", 3.0),
        ("wakegate_response_start_seconds_count", 3.0),
        ("class=\"2xx\"", 3.0),
        ("state=\"Ready\"", 1.0),
        ("wakegate_watch_up", 3.0),
    ] {
        assert_eq!(gate.metric(series).await, value, "{series}");
    }
    for series in ["wakegate_early_seconds_total", "wakegate_asleep_seconds_total"] {
        assert!(gate.metric(series).await > 0.0, "{series}");
    }
}

#[tokio::test]
async fn steady_traffic_does_not_keep_status_busy() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), [pod.ready()]).await;
    gate.get("/").await.assert_ok();
    eventually("the request shows", async || shop.status()["activity"]["lastRequest"].is_string())
        .await;
    let writes = || shop.api.calls(Verb::Patch, "activations/status").len();
    let before = writes();
    throughout(secs(7), "nothing is written", async || {
        gate.get("/").await.is_from(&pod) && writes() == before
    })
    .await;
}

#[tokio::test]
async fn a_hold_timeout_is_logged_and_announced_with_its_cause() {
    let pod = Pod::listening();
    pod.fail_probes("/ready");
    let (shop, gate) = serve(json!({"queue": {"timeout": "200ms"}}), [pod.starting()]).await;
    pod.is_probed(2).await;
    gate.get("/").await.assert_error(504, "hold-timeout");
    gate.logs("its probe fails: status 503").await;
    eventually("it is an Event", async || {
        events(&shop).iter().any(|it| it.contains("HoldTimeout") && it.contains("503"))
    })
    .await;
}

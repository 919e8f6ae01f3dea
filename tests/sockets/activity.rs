//! What status, Events and metrics say about a service's traffic.

use crate::support::*;

fn events(shop: &App) -> Vec<String> {
    let created = shop.api.calls(Verb::Create, "events");
    created.iter().map(|call| format!("{} {}", call.body["reason"], call.body["message"])).collect()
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

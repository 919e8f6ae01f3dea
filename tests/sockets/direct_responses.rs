//! Direct responses for a sleeping service: `noWake` rules and the waiting page.

use crate::support::*;

fn with(mut spec: Value, key: &str, value: Value) -> Value {
    spec[key] = value;
    spec
}

fn navigation(gate: &Wakegate) -> Call {
    gate.get("/").header("sec-fetch-mode", "navigate")
}

#[tokio::test]
async fn only_requests_that_match_a_rule_are_answered_at_zero() {
    let rules = json!([
        {"path": "/healthz"},
        {"path": "/status/*", "status": 204},
        {"userAgent": "Uptime", "status": 202},
        {"header": {"name": "X-Check", "value": "yes"}, "method": "post", "status": 201},
    ]);
    let (shop, gate) = serve(with(scaled("1h"), "noWake", rules), []).await;
    for (call, status) in [
        (gate.get("/healthz?deep=1"), 200),
        (gate.call("HEAD", "/healthz"), 200),
        (gate.get("/status/db"), 204),
        (gate.get("/").header("user-agent", "Uptime/2"), 202),
        (gate.post("/").header("x-check", "yes"), 201),
    ] {
        assert_eq!(call.await.status, status);
    }
    throughout(secs(1), "it sleeps on", async || shop.scale_writes().is_empty()).await;

    let mut held = Vec::new();
    for call in [
        gate.post("/healthz"),
        gate.get("/healthz/x"),
        gate.get("/").header("x-check", "yes"),
        gate.post("/").header("x-check", "no"),
    ] {
        held.push(gate.enqueue(call).await);
    }
    shop.is_scaled_to(1).await;
}

#[tokio::test]
async fn health_checks_reach_a_pod_without_keeping_it_awake() {
    let pod = Pod::listening();
    let (shop, gate) =
        serve(with(scaled("never"), "noWake", json!([{"path": "/ping"}])), [pod.ready()]).await;
    gate.get("/ping").await.assert_from(&pod);
    shop.patch("activations", json!({"spec": scaled("1s")}));
    eventually("it sleeps", async || gate.get("/ping").await.status == 200 && shop.replicas() == 0)
        .await;
}

#[tokio::test]
async fn a_rule_that_would_match_everything_is_refused() {
    let (shop, _gate) = serve(json!({"noWake": [{"status": 200}]}), []).await;
    assert!(shop.reports("InvalidSpec").await.contains("spec.noWake"));
}

#[tokio::test]
async fn a_browser_gets_the_page_while_other_callers_are_held() {
    let (shop, gate) =
        serve(with(scaled("1h"), "waitingPage", json!({"after": "100ms"})), []).await;
    let mut held = Vec::new();
    for call in [
        gate.get("/").header("accept", "text/html"),
        gate.get("/").header("sec-fetch-mode", "cors"),
        gate.post("/").header("sec-fetch-mode", "navigate"),
    ] {
        held.push(gate.enqueue(call).await);
    }
    let over_plain_http =
        gate.get("/").header("accept", "text/html,*/*").header("user-agent", "Mozilla/5.0");
    for page in [navigation(&gate).await, over_plain_http.await] {
        assert_eq!((page.status, page.header("wakegate-error")), (503, Some("waking")));
        assert_eq!(
            (page.header("cache-control"), page.header("refresh")),
            (Some("no-store"), Some("2"))
        );
        assert!(
            page.body.contains("<html")
                && !page.body.contains("{{")
                && !page.body.contains(NAMESPACE)
        );
    }

    let pod = Pod::listening();
    shop.list([pod.ready()]);
    Pending::all_succeed(held).await;
    navigation(&gate).await.assert_from(&pod);
}

#[tokio::test]
async fn a_browser_that_only_waits_its_turn_gets_no_page() {
    let pod = Pod::listening();
    let (_shop, gate) =
        serve(json!({"concurrency": 1, "waitingPage": {"after": "50ms"}}), [pod.ready()]).await;
    let _stream = gate.get("/stream").start().await;
    let request = gate.enqueue(navigation(&gate)).await;
    throughout(secs(1), "it waits", async || !request.is_answered()).await;
    pod.release();
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn the_operators_own_page_gets_the_last_cold_start_from_status() {
    let shop = Api::start().app("shop").activated(with(
        scaled("1h"),
        "waitingPage",
        json!({"after": "200ms"}),
    ));
    shop.patch("activations", json!({"status": {"activity": {"pods": 0, "starting": 0, "held": 0, "lastColdStart": "2.5s"}}}));
    let launch = shop.api.serve().file("own.html", "\u{feff}<p>{{expected_ms}}</p>\r\n");
    let gate = launch.args(&["--waiting-page", "own.html"]).ready().await;
    gate.reaches("Asleep").await;
    assert_eq!(navigation(&gate).await.body, "<p>2500</p>\r\n");

    let missing = Launch::new(&["local", "--waiting-page", "missing.html"]).spawn();
    missing.fails_with(2, "cannot read it").await;
}

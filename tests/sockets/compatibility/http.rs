//! What programs read from a running wakegate: admin routes, metrics, headers and the access log.

use std::collections::BTreeSet;

use super::{named_pod, released};
use crate::support::*;

/// A service that has refused a request and served one from zero, so that every series is there.
async fn after_a_cold_start() -> (App, Wakegate, Pod) {
    let (shop, gate) = serve_with(&["--access-log"], scaled("1h"), []).await;
    shop.set_paused(true);
    gate.reaches("Paused").await;
    assert_eq!(gate.get("/").header("user-agent", "test").await.status, 503);
    assert_eq!(gate.get("/").host("unknown.test").await.status, 404);
    shop.set_paused(false);
    gate.reaches("Asleep").await;
    let held = gate.enqueue(gate.get("/")).await;
    gate.reaches("Waking").await;
    let pod = named_pod();
    shop.list([pod.ready()]);
    let timing = held.reply().await.assert_ok().header("server-timing").map(str::to_owned);
    assert!(timing.is_some_and(|it| it.starts_with("wakegate-hold;dur=")));
    eventually("the cold start is counted", async || {
        gate.metric("cold_start_seconds_count").await > 0.0
    })
    .await;
    for resource in ["activations", "services", "endpointslices"] {
        shows(&gate, &format!(r#"wakegate_watch_up{{resource="{resource}""#)).await;
    }
    (shop, gate, pod)
}

async fn shows(gate: &Wakegate, series: &str) {
    eventually(series, async || gate.admin("/metrics").await.body.contains(series)).await;
}

/// Checks that each type is still declared, and that each series still has all its labels.
async fn assert_keeps_metrics(sample: &str, gate: &Wakegate) {
    let scrape = gate.admin("/metrics").await.body;
    let lines = scrape.lines().filter(|line| !line.starts_with("# HELP"));
    let current: Vec<_> = lines
        .map(|it| if it.starts_with('#') { it } else { it.rsplit_once(' ').unwrap().0 })
        .collect();
    let parts = |line: &str| -> BTreeSet<String> {
        line.split(['{', ',', '}']).filter(|it| !it.is_empty()).map(Into::into).collect()
    };
    let released = released(sample).or_record(&json!(current));
    let current: Vec<_> = current.into_iter().map(parts).collect();
    let released = released.as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    let is_gone = |line: &&str| !current.iter().any(|it| it.is_superset(&parts(line)));
    let gone: Vec<_> = released.filter(is_gone).collect();
    assert!(gone.is_empty(), "{gone:#?}");
}

#[tokio::test]
async fn the_metrics_keep_their_types_and_labels() {
    let (_shop, gate, _pod) = after_a_cold_start().await;
    assert_keeps_metrics("http/metrics", &gate).await;
}

#[tokio::test]
async fn the_activator_keeps_its_metrics() {
    let (api, autoscaler) = (Api::start(), Host::new().address);
    let launch = api.command("knative").args(&["--autoscaler", &autoscaler.to_string()]);
    let launch = launch.args(&["--h2c-listen", "127.0.0.1:0", "--peer-port", "0"]);
    let launch = launch.env("POD_NAME", "activator").env("POD_IP", "127.0.0.1");
    let gate = launch.env("SYSTEM_NAMESPACE", "knative-serving").ready().await;
    shows(&gate, "# TYPE wakegate_knative_autoscaler_up gauge").await;
    shows(&gate, r#"wakegate_watch_up{resource="revisions""#).await;
}

#[tokio::test]
async fn the_admin_routes_and_other_json_keep_their_fields() {
    let (shop, gate, _pod) = after_a_cold_start().await;
    let mut routes = json!({});
    for path in ["/", "/healthz", "/readyz", "/metrics", "/state"] {
        routes[path] = json!(gate.admin(path).await.assert_ok().header("content-type"));
    }
    released("http/routes").assert_kept_in(&routes);
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    released("http/state").assert_kept_in(&parse(&gate.admin("/state").await.body));

    eventually("the requests are logged", async || gate.file("stdout").matches('\n').count() == 3)
        .await;
    released("http/access-log").assert_kept_in(&gate.file("stdout").lines().map(parse).collect());

    shop.shows("/state", "Awake").await;
    shop.shows("/activity/pods", 1).await;
    eventually("the status has every figure", async || {
        ["lastRequest", "lastColdStart"].iter().all(|it| shop.status()["activity"][it].is_string())
    })
    .await;
    let status = shop.api.command("status").args(&["-A", "-o", "json"]).spawn();
    status.exits_with(0).await;
    released("http/status").assert_kept_in(&parse(&status.file("stdout")));
}

/// How an HTTP and a gRPC caller hear of an error.
async fn error_of(call: impl Fn() -> Call) -> Value {
    let grpc = call().over(Protocol::H2c).header("content-type", "application/grpc").await;
    let http = call().await;
    json!({
        "status": http.status,
        "wakegate-error": http.header("wakegate-error"),
        "retry-after": http.header("retry-after").is_some(),
        "grpc-status": grpc.header("grpc-status"),
    })
}

#[tokio::test]
async fn errors_keep_their_statuses_and_headers() {
    let (api, pod) = (Api::start(), named_pod());
    let rude = Pod::scripted(async |mut wire: Wire| drop(wire.try_until("\r\n\r\n").await));
    let app = |name, spec| api.app(name).activated(spec);
    app("shop", json!({})).list([pod.ready()]);
    app("slow", json!({"timeouts": {"responseStart": "100ms"}})).list([pod.ready()]);
    app("rude", json!({})).list([rude.ready()]);
    app("paused", json!({})).set_paused(true);
    app("full", json!({"queue": {"size": 1}}));
    app("late", json!({"queue": {"timeout": "100ms"}}));
    app("page", json!({"waitingPage": {"after": "100ms"}}));
    let gate = api.serve().ready().await;
    let _held = gate.enqueue(gate.get("/").host("full.test")).await;

    let mut errors = Vec::new();
    for name in ["unknown", "slow", "rude", "paused", "full", "late"] {
        errors.push(error_of(|| gate.post("/hold").host(&format!("{name}.test"))).await);
    }
    // Replicas of both releases must agree on a service's mark, or they miss a loop.
    gate.get("/").await.assert_ok();
    let mark = pod.last_request().headers["wakegate-via"].to_str().unwrap().to_owned();
    errors.push(error_of(|| gate.get("/").header("wakegate-via", &[&*mark; 3].join(", "))).await);
    let current = json!({"errors": errors, "wakegate-via": mark});
    assert_eq!(released("http/errors").or_record(&current), current);

    gate.get("/").header("host", "twice.test").await.assert_error(400, "bad-request");
    let page = gate.get("/").host("page.test").header("sec-fetch-mode", "navigate");
    let page = page.header("accept", "text/html").await;
    assert_eq!((page.status, page.header("wakegate-error")), (503, Some("waking")));

    let small = api.serve().args(&["--max-connections", "1"]).ready().await;
    let _open = small.get("/stream").start().await;
    small.get("/").await.assert_error(503, "overloaded");
}

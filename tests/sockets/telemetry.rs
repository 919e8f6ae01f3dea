//! wakegate's own log, the access log and traces.

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00000000000000b7";

/// Wakes shop and blog, serves each from a probed pod, and lets them sleep. Returns the log's lines.
async fn log_of_two_wakes(filter: &str) -> Vec<Value> {
    let api = Api::start();
    let apps = ["shop", "blog"].map(|name| {
        let target = json!({"kind": "Deployment", "name": name});
        api.app(name).activated(json!({"scale": {"target": target, "idleAfter": "200ms"}}))
    });
    let gate = api.serve().args(&["--log-format", "json", "--log-level", filter]).ready().await;
    for app in &apps {
        let (request, pod) = (gate.get("/").host(&app.host()).spawn(), Pod::listening());
        app.is_scaled_to(1).await;
        app.list([pod.starting()]);
        request.reply().await.assert_from(&pod);
    }
    for app in &apps {
        app.shows("/state", "Asleep").await;
    }
    gate.signal(Signal::TERM);
    gate.exits_with(0).await;
    gate.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn the_log_can_follow_one_service() {
    let lines = log_of_two_wakes("off, wakegate::app=info, [{service=team-a/shop}]=debug").await;
    for (span, level) in [("wake", "INFO"), ("probe", "DEBUG"), ("sleep", "INFO")] {
        let span = json!({"name": span, "service": "team-a/shop"});
        assert!(lines.iter().any(|it| it["span"] == span && it["level"] == level), "{lines:#?}");
    }
    let mut others = lines.iter().filter(|line| line["target"] != "wakegate::app");
    assert!(others.all(|line| line.to_string().contains("team-a/shop")), "{lines:#?}");
}

#[tokio::test]
async fn other_services_keep_their_level_and_spans_show_only_on_request() {
    let of_blog = async |filter| {
        let mut lines = log_of_two_wakes(filter).await;
        lines.retain(|line| line["service"] == "team-a/blog");
        lines
    };
    let lines = of_blog("[{service=team-a/shop}]=debug").await;
    assert!(!lines.is_empty() && lines.iter().all(|it| it["level"] == "INFO"), "{lines:#?}");
    let lines = of_blog("info,wakegate=debug").await;
    assert!(lines.iter().any(|line| line["level"] == "DEBUG"), "{lines:#?}");
    assert!(lines.iter().all(|line| line.get("span").is_none()), "{lines:#?}");
}

#[tokio::test]
async fn a_service_directive_that_could_match_nothing_is_refused() {
    for (filter, cause) in [
        ("[{service=shop}]=debug", "NAMESPACE/NAME"),
        ("[{service=team-a/shop}]", "=LEVEL"),
        ("[{service=team-a/shop}]=loud", "loud"),
    ] {
        Launch::new(&["local", "--log-level", filter]).spawn().fails_with(2, cause).await;
    }
}

#[tokio::test]
async fn each_request_is_one_line_of_json_by_the_time_of_exit() {
    let pod = Pod::listening();
    let (_shop, gate) =
        serve_with(&["--access-log", "--workers", "1"], json!({}), [pod.ready()]).await;
    gate.get("/a?secret=1").header("user-agent", "x\"\t{").await.assert_ok();
    gate.get("/b").host("nobody.test").await.assert_error(404, "unknown-host");
    let abandoned = gate.get("/hold").spawn();
    pod.receives(2).await;
    drop(abandoned);
    gate.signal(Signal::TERM);
    gate.exits_with(0).await;

    let log = gate.file("stdout");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let summary: Vec<_> = lines
        .iter()
        .map(|it| json!([it["path"], it["status"], it["activation"], it["error"]]))
        .collect();
    assert_eq!(
        json!(summary),
        json!([
            ["/a", 200, "shop", null],
            ["/b", 404, null, "unknown-host"],
            ["/hold", 499, "shop", null]
        ])
    );
    assert_eq!(lines[0]["userAgent"], "x\"\t{");
}

#[tokio::test]
async fn without_a_collector_the_trace_context_passes_untouched() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let traceparent = format!("00-{TRACE}-{PARENT}-01");
    gate.get("/").header("traceparent", &traceparent).await.assert_ok();
    assert_eq!(pod.last_request().headers["traceparent"], *traceparent);
    assert_eq!(gate.file("stdout"), "");
}

#[tokio::test]
async fn our_span_stands_between_the_callers_and_the_pods() {
    let (pod, (collector, listener)) = (Pod::listening(), Pod::manual());
    let url = format!("http://{}", collector.host.address);
    let (_shop, gate) =
        serve_with(&["--otlp-endpoint", &url, "--trace-sample", "1"], json!({}), [pod.ready()])
            .await;
    let passed_on = || pod.last_request().headers["traceparent"].to_str().unwrap().to_owned();
    let unsampled = format!("00-{TRACE}-{PARENT}-00");
    gate.get("/").header("traceparent", &unsampled).await.assert_ok();
    assert_eq!(passed_on(), unsampled);
    gate.get("/").header("traceparent", &format!("00-{TRACE}-{PARENT}-01")).await.assert_ok();

    let mut wire = Wire::accept(&listener).await;
    assert!(wire.head().await.starts_with("POST /v1/traces "));
    let export: Value = serde_json::from_str(&wire.until("}]}]}]}").await).unwrap();
    let spans = export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    assert_eq!(
        (spans.len(), &spans[0]["traceId"], &spans[0]["parentSpanId"]),
        (1, &json!(TRACE), &json!(PARENT))
    );
    assert_eq!(passed_on(), format!("00-{TRACE}-{}-01", spans[0]["spanId"].as_str().unwrap()));

    // The collector has not answered, which holds up no request.
    gate.get("/").await.assert_ok();
    assert!(passed_on().ends_with("-01") && !passed_on().contains(TRACE));
}

#[tokio::test]
async fn the_log_shows_a_wait_in_vain_and_a_broken_response_but_no_control_character() {
    let (shop, gate) = serve_with(&["--access-log"], json!({}), []).await;
    let abandoned = gate.raw("GET /", &["User-Agent: a\u{9b}b\u{202e}"]).await;
    gate.holds(1).await;
    drop(abandoned);
    gate.holds(0).await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    let mut broken = gate.get("/broken").start().await;
    broken.expect("first").await;
    pod.release();
    broken.assert_cut().await;

    eventually("both are logged", async || gate.file("stdout").matches('\n').count() == 2).await;
    let log = gate.file("stdout");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.is_ascii() && lines[0]["heldMs"].as_f64().unwrap() > 0.0, "{log}");
    assert_eq!(
        (&lines[1]["error"], gate.metric("response-cut").await),
        (&json!("response-cut"), 1.0)
    );
}

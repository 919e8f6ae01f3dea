//! Pods that fail: what is repeated, what is not, and where it goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

/// A pod that reads each request up to `marker` and then closes, with a count of those requests.
fn crashing_after(marker: &'static str) -> (Pod, Arc<AtomicUsize>) {
    let executions = Arc::new(AtomicUsize::new(0));
    let count = executions.clone();
    let pod = Pod::scripted(move |mut wire| {
        let count = count.clone();
        async move {
            if wire.try_until(marker).await.is_some() {
                count.fetch_add(1, SeqCst);
            }
        }
    });
    (pod, executions)
}

#[tokio::test]
async fn requests_avoid_pods_that_exited_before_the_api_says_so() {
    let pods = Pod::several::<10>();
    let (_shop, gate) = serve(json!({}), pods.iter().map(Pod::ready)).await;
    Pending::all_succeed(gate.burst(100, "/")).await;

    join_all(pods[..5].iter().map(Pod::exit)).await;
    for reply in join_all((0..200).map(|_| gate.post("/").into_future())).await {
        assert_eq!(reply.assert_ok().body, "an order");
    }
    assert_eq!(pods.iter().map(Pod::served).sum::<usize>(), 300);
}

#[tokio::test]
async fn a_refusing_pod_fails_no_request_and_returns_once_it_listens() {
    let (refusing, [a, b]) = (Pod::new(), Pod::several());
    let (_shop, gate) = serve(json!({}), [refusing.ready(), a.ready(), b.ready()]).await;
    for _ in 0..60 {
        gate.post("/").await.assert_ok();
    }

    refusing.listen();
    eventually("it serves again", async || gate.get("/").await.assert_ok().is_from(&refusing))
        .await;
    assert!(refusing.probes().is_empty());
}

#[tokio::test]
async fn a_pod_that_is_ready_before_it_listens_keeps_even_a_large_post_waiting() {
    let pod = Pod::new();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let beyond_the_replay_limit = "x".repeat(1 << 20);
    let request = gate.enqueue(gate.post("/").body(beyond_the_replay_limit.clone())).await;

    pod.listen();
    assert!(request.reply().await.assert_ok().body == beyond_the_replay_limit);
}

#[tokio::test]
async fn every_get_succeeds_on_a_pod_that_closes_as_the_second_request_arrives() {
    let pod = Pod::scripted(async |mut wire| {
        if wire.try_until("\r\n\r\n").await.is_some() {
            wire.send(EMPTY_OK).await;
            wire.try_until("\r\n\r\n").await;
        }
    });
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    for _ in 0..100 {
        gate.get("/").await.assert_ok();
    }
    // A burst leaves many doomed connections in the pool for the next one to find.
    for _ in 0..3 {
        Pending::all_succeed(gate.burst(20, "/")).await;
    }
    assert!(gate.metric("wakegate_retries_total").await > 0.0);
}

#[tokio::test]
async fn a_post_that_was_read_gets_502_and_is_never_repeated() {
    let (pod, executions) = crashing_after("an order");
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    gate.post("/").await.assert_error(502, "upstream-failed");
    gate.call("PATCH", "/").body("an order").await.assert_error(502, "upstream-failed");
    assert_eq!(executions.load(SeqCst), 2);
    assert_eq!(gate.metric("wakegate_unrepeatable_failures_total").await, 2.0);
    gate.frees_every_slot().await;
}

#[tokio::test]
async fn a_get_that_kills_every_connection_is_tried_three_times_at_most() {
    let (pod, executions) = crashing_after("\r\n\r\n");
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    gate.get("/").await.assert_error(502, "upstream-failed");
    assert!((2..=3).contains(&executions.load(SeqCst)), "{executions:?}");
}

#[tokio::test]
async fn retries_have_a_budget() {
    let (pod, executions) = crashing_after("\r\n\r\n");
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    for _ in 0..10 {
        for request in gate.burst(50, "/") {
            request.reply().await.assert_error(502, "upstream-failed");
        }
    }
    assert!(executions.load(SeqCst) < 1000, "500 failing requests ran {executions:?} times");
}

#[tokio::test]
async fn a_put_is_repeated_with_its_body() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let body = "x".repeat(60_000) + "end";
    let request = gate.call("PUT", "/").body(body.clone()).spawn();
    Wire::accept(&listener).await.until("xend").await;

    let mut second = Wire::accept(&listener).await;
    second.head().await;
    assert!(second.until("xend").await == body);
    second.send(EMPTY_OK).await;
    request.reply().await.assert_ok();
}

#[tokio::test]
async fn a_put_beyond_the_replay_limit_is_not_repeated() {
    let (pod, executions) = crashing_after("xend");
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    gate.call("PUT", "/")
        .body("x".repeat(100_000) + "end")
        .await
        .assert_error(502, "upstream-failed");
    assert_eq!((executions.load(SeqCst), pod.host.accepted()), (1, 1));
}

#[tokio::test]
async fn a_pod_that_speaks_no_http_gives_502() {
    let pod = Pod::scripted(async |mut wire| {
        wire.try_until("\r\n\r\n").await;
        wire.send("220 mail.test ready\r\n\r\n").await;
    });
    for protocol in [Protocol::Http1, Protocol::H2c] {
        let (_shop, gate) = serve(protocol.spec(), [pod.ready()]).await;
        gate.get("/").await.assert_error(502, "upstream-failed");
    }
}

#[tokio::test]
async fn a_pods_own_error_is_passed_on_and_not_repeated() {
    let pod = Pod::scripted(async |mut wire| {
        wire.head().await;
        wire.send("HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy").await;
    });
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    let reply = gate.get("/").await;
    assert_eq!((reply.status, reply.header("wakegate-error"), &*reply.body), (503, None, "busy"));
    assert_eq!(pod.host.accepted(), 1);
}

#[tokio::test]
async fn posts_aimed_at_a_silent_node_go_elsewhere() {
    let (silent, healthy) = (Pod::new(), Pod::listening());
    let _full_backlog = silent.host.go_silent().await;
    let (_shop, gate) = serve(json!({}), [silent.ready(), healthy.ready()]).await;

    for reply in join_all((0..30).map(|_| gate.post("/").into_future())).await {
        reply.assert_from(&healthy);
    }
    assert_eq!(healthy.served(), 30);
    gate.frees_every_slot().await;
}

#[tokio::test]
async fn a_request_on_a_hanging_pod_fails_in_bounded_time_while_others_go_elsewhere() {
    let ((hanging, listener), healthy) = (Pod::manual(), Pod::listening());
    let (shop, gate) = serve(json!({"timeouts": {"responseStart": "3s"}}), [hanging.ready()]).await;
    let stuck = gate.post("/").spawn();
    let _unanswered = Wire::accept(&listener).await;

    shop.list([hanging.ready(), healthy.ready()]);
    gate.sees(&healthy, "Ready").await;
    gate.post("/").await.assert_from(&healthy);

    stuck.reply().await.assert_error(504, "response-timeout");
    gate.frees_every_slot().await;
}

async fn every_post_runs_once_on_an_h2c_pod_with(options: ServerOptions) {
    let pod = Pod::new();
    pod.listen_with(options);
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;

    join_all((0..20).map(async |caller| {
        let mut connection = Connection::open(gate.address, Protocol::Http1).await;
        for turn in 0..25 {
            let order = format!("order {turn} of {caller}");
            assert_eq!(
                connection.send(gate.post("/").body(order.clone())).await.assert_ok().body,
                order
            );
        }
    }))
    .await;
    assert_eq!(pod.served(), 500);
}

#[tokio::test]
async fn a_goaway_every_50_requests_loses_and_repeats_nothing() {
    every_post_runs_once_on_an_h2c_pod_with(ServerOptions {
        requests_per_connection: Some(50),
        ..ServerOptions::default()
    })
    .await;
}

#[tokio::test]
async fn a_limit_of_two_streams_loses_and_repeats_nothing() {
    every_post_runs_once_on_an_h2c_pod_with(ServerOptions {
        max_streams: Some(2),
        ..ServerOptions::default()
    })
    .await;
}

#[tokio::test]
async fn long_streams_on_a_pod_that_allows_two_do_not_block_a_third_request() {
    let pod = Pod::new();
    pod.listen_with(ServerOptions { max_streams: Some(2), ..ServerOptions::default() });
    let (_shop, gate) = serve_with(&["--workers", "1"], Protocol::H2c.spec(), [pod.ready()]).await;

    let _streams = [gate.get("/stream").start().await, gate.get("/stream").start().await];
    gate.get("/").await.assert_ok();
}

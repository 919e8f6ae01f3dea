//! Waiting requests: their order, their limits, and the slots that they wait for.

use crate::support::*;

#[tokio::test]
async fn requests_leave_the_queue_in_the_order_they_came() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({"concurrency": 1}), []).await;
    let paths: Vec<_> = (0..12).map(|place| format!("/{place}")).collect();
    let mut requests = Vec::new();
    for path in &paths {
        requests.push(gate.enqueue(gate.get(path)).await);
    }

    shop.list([pod.ready()]);
    Pending::all_succeed(requests).await;
    assert_eq!(pod.paths(), paths);
}

#[tokio::test]
async fn a_refused_request_goes_back_to_the_head_of_the_queue() {
    let (refusing, pod) = (Pod::new(), Pod::listening());
    let (shop, gate) = serve(json!({"concurrency": 1}), []).await;
    let requests = [gate.enqueue(gate.post("/1")).await, gate.enqueue(gate.post("/2")).await];

    shop.list([refusing.ready()]);
    eventually("it was refused", async || gate.metric("wakegate_retries_total").await > 0.0).await;
    shop.list([]);
    gate.sees_leave(&refusing).await;
    gate.holds(2).await;

    shop.list([pod.ready()]);
    Pending::all_succeed(requests).await;
    assert_eq!(pod.paths(), ["/1", "/2"]);
}

#[tokio::test]
async fn a_response_that_waited_says_for_how_long() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    let sent = Instant::now();
    let request = gate.enqueue(gate.get("/").header("reply-server-timing", "db;dur=1")).await;
    sleep(millis(300)).await;

    shop.list([pod.ready()]);
    let reply = request.reply().await;
    let timings: Vec<_> =
        reply.headers.get_all("server-timing").iter().map(|it| it.to_str().unwrap()).collect();
    let held = timings.iter().find_map(|timing| timing.split_once("wakegate-hold;dur=")).unwrap().1;
    assert!(
        (300.0..sent.elapsed().as_secs_f64() * 1000.0).contains(&held.parse().unwrap()),
        "{held}"
    );
    assert!(timings[0].starts_with("db;dur=1"), "{timings:?}");
}

#[tokio::test]
async fn a_full_queue_refuses_newcomers_and_keeps_those_that_wait() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({"queue": {"size": 3}}), []).await;
    let waiting = gate.burst(3, "/");
    gate.holds(3).await;

    gate.get("/").await.assert_error(503, "queue-full");
    shop.list([pod.ready()]);
    Pending::all_succeed(waiting).await;
}

#[tokio::test]
async fn a_streaming_response_holds_its_slot_to_the_last_byte() {
    for (caller, upstream) in [(Protocol::Http1, Protocol::Http1), (Protocol::H2c, Protocol::H2c)] {
        let pod = Pod::listening();
        let (shop, gate) = serve(upstream.spec(), [pod.ready()]).await;
        shop.patch("activations", json!({"spec": {"concurrency": 1}}));
        shop.reports("Valid").await;
        let mut first = gate.get("/stream").over(caller).start().await;
        first.expect("first").await;

        let second = gate.enqueue(gate.get("/")).await;
        throughout(A_WHILE, "the second waits", async || pod.served() == 1).await;
        pod.release();
        second.reply().await.assert_ok();
    }
}

#[tokio::test]
async fn the_limit_holds_for_each_pod_and_nobody_waits_beside_a_free_slot() {
    let pods = Pod::several::<5>();
    let (_shop, gate) = serve(json!({"concurrency": 2}), pods.iter().map(Pod::ready)).await;

    let requests = gate.burst(13, "/hold");
    join_all(pods.iter().map(|pod| pod.receives(2))).await;
    gate.holds(3).await;
    assert!(pods.iter().all(|pod| pod.served() == 2));

    pods[0].release();
    pods[0].receives(5).await;
    pods.iter().for_each(Pod::release);
    Pending::all_succeed(requests).await;
}

#[tokio::test]
async fn raising_the_limit_lets_waiting_requests_through() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({"concurrency": 1}), [pod.ready()]).await;
    let _requests = gate.burst(4, "/hold");
    gate.holds(3).await;

    shop.patch("activations", json!({"spec": {"concurrency": 3}}));
    pod.receives(3).await;
    gate.holds(1).await;
}

#[tokio::test]
async fn deleting_the_activation_answers_those_that_wait() {
    let (shop, gate) = serve(json!({}), []).await;
    let request = gate.enqueue(gate.get("/")).await;

    shop.delete("activations");
    assert!(request.reply().await.header("wakegate-error").is_some());
}

#[tokio::test]
async fn two_thousand_requests_get_through_a_small_accept_backlog() {
    let pod = Pod::new();
    let (shop, gate) = serve(json!({}), []).await;
    let mut callers = Vec::new();
    for _ in 0..2000 {
        callers.push(gate.raw("POST /", &[]).await);
    }
    gate.holds(2000).await;

    pod.listen_with(ServerOptions { backlog: Some(5), ..ServerOptions::default() });
    shop.list([pod.ready()]);
    for caller in &mut callers {
        caller.expect_status(200).await;
    }
    assert_eq!(pod.served(), 2000);
}

#[tokio::test]
async fn a_backlog_is_released_gradually_so_that_a_later_pod_shares_it() {
    let [first, later] = Pod::several();
    let (shop, gate) = serve(json!({}), []).await;
    let mut callers = Vec::new();
    for _ in 0..1500 {
        callers.push(gate.raw("GET /hold", &[]).await);
    }
    gate.holds(1500).await;

    shop.list([first.ready()]);
    first.receives(1).await;
    shop.list([first.ready(), later.ready()]);
    later.receives(1).await;

    first.release();
    later.release();
    for caller in &mut callers {
        caller.expect_status(200).await;
    }
}

#[tokio::test]
async fn slow_requests_do_not_keep_a_backlog_from_an_unlimited_pod() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    let _requests = gate.burst(200, "/hold");
    gate.holds(200).await;

    shop.list([pod.ready()]);
    pod.receives(200).await;
}

#[tokio::test]
async fn callers_that_give_up_leave_the_queue_and_reach_no_pod() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    let large = "x".repeat(48_000);
    for (header, body) in [
        ("Accept: */*", ""),
        ("Content-Length: 5", "small"),
        ("Content-Length: 48000", &large),
        ("Content-Length: 100", "unfinished"),
        ("Transfer-Encoding: chunked", "3\r\none\r\n3\r\ntwo\r\n5\r\nthree\r\n0\r\n\r\n"),
        ("Expect: 100-continue\r\nContent-Length: 5", ""),
    ] {
        let mut caller = gate.raw("POST /abandoned", &[header]).await;
        caller.send(body).await;
        gate.holds(1).await;
        drop(caller);
        eventually(&format!("{header:?} has left"), async || {
            gate.services().await[0]["waiting"] == 0
        })
        .await;
    }
    drop(gate.enqueue(gate.post("/abandoned").over(Protocol::H2c)).await);
    gate.holds(0).await;

    shop.list([pod.ready()]);
    gate.get("/wanted").await.assert_ok();
    assert_eq!(pod.paths(), ["/wanted"]);
}

#[tokio::test]
async fn an_abandoned_upload_beyond_the_socket_buffers_never_looks_complete() {
    let (pod, listener) = Pod::manual();
    let (shop, gate) = serve(json!({}), []).await;
    let mut caller = gate.raw("POST /", &["Transfer-Encoding: chunked"]).await;
    caller.send("10000000\r\n").await;
    assert!(caller.send_until_stalled(1 << 27).await < 1 << 27, "a held upload is buffered");
    drop(caller);

    shop.list([pod.ready()]);
    tokio::select! {
        mut upstream = Wire::accept(&listener) => assert!(!upstream.rest().await.ends_with("0\r\n\r\n")),
        // It is just as well if wakegate saw the close after all.
        () = async { gate.holds(0).await; gate.frees_every_slot().await } => {}
    }
    gate.holds(0).await;
    gate.frees_every_slot().await;
}

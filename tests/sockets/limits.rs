//! Past a limit the caller gets a quick, clear refusal, and everyone else is still served.

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

#[tokio::test]
async fn a_head_of_ordinary_size_passes_and_an_oversized_one_gets_431() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let cookie = |bytes| format!("Cookie: {}", "x".repeat(bytes));

    gate.raw("GET /", &[&cookie(48_000)]).await.expect_status(200).await;
    gate.raw("GET /", &["X-Many: 1"; 200]).await.expect_status(200).await;
    gate.raw("GET /", &[&cookie(70_000)]).await.expect_status(431).await;
    gate.raw("GET /", &["X-Many: 1"; 300]).await.expect_status(431).await;
    assert_eq!(pod.served(), 2);
}

#[tokio::test]
async fn a_caller_that_never_finishes_its_head_is_dropped() {
    let (_shop, gate) = serve_with(&["--header-timeout", "300ms"], json!({}), []).await;

    join_all(["", "GET / HTTP/1.1\r\nHost: sho", "PRI * HTTP/2.0\r\n"].map(async |beginning| {
        let mut caller = gate.wire().await;
        caller.send(beginning).await;
        let answer = caller.rest().await;
        assert_eq!(answer.starts_with("HTTP/1.1 408"), beginning.starts_with("GET"), "{answer:?}");
    }))
    .await;
}

#[tokio::test]
async fn the_header_timeout_spares_idle_connections_and_slow_responses() {
    let pod = Pod::listening();
    let (_shop, gate) = serve_with(&["--header-timeout", "1s"], json!({}), [pod.ready()]).await;
    let mut idle = Connection::open(gate.address, Protocol::Http1).await;
    idle.send(gate.get("/")).await.assert_ok();
    let slow = gate.get("/hold").spawn();

    throughout(millis(2500), "the idle connection is open", async || !idle.is_closed()).await;
    pod.release();
    slow.reply().await.assert_ok();
    idle.send(gate.get("/")).await.assert_ok();
}

#[tokio::test]
async fn a_connection_past_the_limit_gets_503_until_another_closes() {
    let pod = Pod::listening();
    let (_shop, gate) = serve_with(&["--max-connections", "4"], json!({}), [pod.ready()]).await;
    let mut open = gate.burst(3, "/hold");
    let _tunnel = WebSocket::open(&gate).await;
    pod.receives(4).await;

    gate.get("/").await.assert_error(503, "overloaded");
    gate.admin("/healthz").await.assert_ok();

    open.pop();
    eventually("there is room again", async || gate.get("/").await.status == 200).await;
}

#[tokio::test]
async fn an_http2_connection_carries_256_streams_at_once() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    let mut connection = Connection::open(gate.address, Protocol::H2c).await;
    connection.send(gate.get("/")).await.assert_ok();

    let requests =
        join_all((0..300).map(async |_| connection.share().send(gate.get("/hold")).await));
    let (replies, ()) = tokio::join!(requests, async {
        pod.receives(1 + 256).await;
        throughout(A_WHILE, "the others wait", async || pod.served() == 1 + 256).await;
        pod.release();
    });
    assert!(replies.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn one_backlog_leaves_room_for_other_services() {
    let (api, pod) = (Api::start(), Pod::listening());
    let [shop, others @ ..] =
        ["shop", "blog", "wiki", "chat"].map(|name| api.app(name).activated(json!({})));
    api.app("warm").running([pod.ready()]).activated(json!({}));
    let gate = api.serve().args(&["--max-held-requests", "10"]).ready().await;
    let to = |host| gate.get("/").host(host);

    let backlog = gate.burst(8, "/");
    gate.holds(8).await;
    gate.get("/").await.assert_error(503, "queue-full");

    let mut held = vec![gate.enqueue(to("blog.test")).await, gate.enqueue(to("wiki.test")).await];
    to("chat.test").await.assert_error(503, "queue-full");
    to("warm.test").await.assert_ok();

    shop.list([pod.ready()]);
    Pending::all_succeed(backlog).await;
    held.push(gate.enqueue(to("chat.test")).await);
    others.iter().for_each(|app| app.list([pod.ready()]));
    Pending::all_succeed(held).await;
}

#[tokio::test]
async fn held_bytes_are_bounded() {
    let pod = Pod::listening();
    let (shop, gate) = serve_with(&["--max-held-bytes", "500000"], json!({}), []).await;
    let padding = "x".repeat(40_000);

    let requests: Vec<_> =
        (0..30).map(|_| gate.get("/").header("x-padding", &padding).spawn()).collect();
    let refused = async || requests.iter().filter(|request| request.is_answered()).count() >= 18;
    eventually("what does not fit is refused", refused).await;

    shop.list([pod.ready()]);
    for reply in join_all(requests.into_iter().map(Pending::reply))
        .await
        .iter()
        .filter(|reply| reply.status != 200)
    {
        reply.assert_error(503, "queue-full");
    }
    assert!(pod.served() > 0);
}

#[tokio::test]
async fn running_out_of_file_descriptors_neither_spins_nor_kills() {
    const LIMIT: u64 = 100;
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let mut early = gate.wire().await;
    prlimit(
        Some(gate.pid()),
        Resource::Nofile,
        Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) },
    )
    .unwrap();

    let crowd = join_all((0..LIMIT + 50).map(|_| gate.wire())).await;
    let descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", gate.pid().as_raw_pid())).unwrap().count() as u64
    };
    eventually("descriptors run out", async || descriptors() >= LIMIT).await;
    // No descriptor is left for a connection to the pod either.
    early.request("POST /", &[]).await;

    let (ticks, lines) = (gate.cpu_ticks(), gate.log().lines().count());
    sleep(secs(2)).await;
    assert!(gate.cpu_ticks() - ticks < 30, "it spins");
    assert!(gate.log().lines().count() - lines < 100, "it floods the log");

    drop(crowd);
    early.expect_status(200).await;
    gate.get("/").await.assert_ok();
}

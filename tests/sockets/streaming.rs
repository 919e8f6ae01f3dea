//! Bodies flow as they come, at the pace of the slower side, and a broken one never looks whole.

use hyper::body::Frame;

use crate::support::*;

/// Far more than the socket buffers along the way can take.
const BEYOND_BUFFERS: usize = 128 << 20;

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    for caller in [Protocol::Http1, Protocol::H2c] {
        let (mut events, mut upstream) = tokio::join!(gate.get("/").over(caller).start(), async {
            let mut upstream = Wire::accept(&listener).await;
            upstream.head().await;
            upstream.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await;
            upstream
        });
        for number in 0..20 {
            let event = format!("data: {number}\n\n");
            upstream.send(&event).await;
            events.expect(&event).await;
        }
        drop(upstream);
        assert_eq!(events.finish().await.body, "");
    }
}

#[tokio::test]
async fn bodies_are_full_duplex_in_every_pairing() {
    for (caller, upstream) in Protocol::PAIRINGS {
        let pod = Pod::listening();
        let (_shop, gate) = serve(upstream.spec(), [pod.ready()]).await;
        let (upload, body) = piped();
        let mut echo = gate.call("PUT", "/echo").over(caller).streamed(body).start().await;

        for word in ["one", "two", "three"] {
            upload.send(Frame::data(word.into())).unwrap();
            echo.expect(word).await;
        }
        drop(upload);
        assert_eq!(echo.finish().await.body, "");
    }
}

#[tokio::test]
async fn a_pod_that_does_not_read_stalls_the_upload() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let mut caller = gate.raw("PUT /", &[&format!("Content-Length: {}", 2 * BEYOND_BUFFERS)]).await;
    let mut upstream = Wire::accept(&listener).await;

    let sent = caller.send_until_stalled(BEYOND_BUFFERS).await;
    assert!(sent < BEYOND_BUFFERS);
    upstream.head().await;
    upstream.skip(sent).await;
    assert!(caller.send_until_stalled(1).await > 0);
}

async fn stalls(pod: &Pod) -> usize {
    loop {
        let produced = pod.bytes_produced();
        assert!(produced < BEYOND_BUFFERS, "the download is being buffered");
        sleep(A_WHILE).await;
        if produced > 0 && pod.bytes_produced() == produced {
            return produced;
        }
    }
}

#[tokio::test]
async fn a_caller_that_does_not_read_stalls_the_download_in_every_pairing() {
    join_all(Protocol::PAIRINGS.map(async |(caller, upstream)| {
        let pod = Pod::listening();
        let (_shop, gate) = serve(upstream.spec(), [pod.ready()]).await;
        let mut download = gate.get("/endless").over(caller).start().await;

        let produced = within("the pod to stall", stalls(&pod)).await;
        while pod.bytes_produced() == produced {
            within("more bytes", http_body_util::BodyExt::frame(&mut download.0))
                .await
                .unwrap()
                .unwrap();
        }
    }))
    .await;
}

#[tokio::test]
async fn four_http2_callers_that_stop_reading_do_not_block_a_fifth() {
    let pod = Pod::listening();
    let (_shop, gate) = serve_with(&["--workers", "1"], Protocol::H2c.spec(), [pod.ready()]).await;
    let mut shared = Connection::open(gate.address, Protocol::H2c).await;
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(shared.start(gate.get("/endless")).await);
    }
    within("the pod to stall", stalls(&pod)).await;

    let large = "x".repeat(1 << 20);
    assert!(shared.send(gate.post("/").body(large.clone())).await.body == large);
    assert!(gate.post("/").over(Protocol::H2c).body(large.clone()).await.body == large);
}

#[tokio::test]
async fn held_http2_uploads_do_not_stall_their_neighbour_on_the_connection() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    shop.api.app("warm").running([pod.ready()]).activated(json!({})).reports("Valid").await;
    let connection = Connection::open(gate.address, Protocol::H2c).await;
    let large = "x".repeat(2 << 20);
    let upload =
        async |host| connection.share().send(gate.post("/").host(host).body(large.clone())).await;

    let (held, ()) = tokio::join!(join_all([HOST; 4].map(upload)), async {
        gate.holds(4).await;
        assert!(upload("warm.test").await.body == large);
        shop.list([pod.ready()]);
    });
    assert!(held.iter().all(|reply| reply.body == large));
}

#[tokio::test]
async fn a_response_that_fails_midway_is_reset_and_not_repeated() {
    for (caller, upstream) in Protocol::PAIRINGS {
        let pod = Pod::listening();
        let (_shop, gate) = serve(upstream.spec(), [pod.ready()]).await;
        let mut response = gate.get("/broken").over(caller).start().await;
        response.expect("first").await;

        pod.release();
        response.assert_cut().await;
        gate.frees_every_slot().await;
        assert_eq!(pod.served(), 1);
    }
}

#[tokio::test]
async fn an_http_1_0_caller_can_tell_a_broken_response_from_a_whole_one() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let mut caller = gate.wire().await;
    caller.send("GET /broken HTTP/1.0\r\nHost: shop.test\r\n\r\n").await;
    caller.until("first").await;

    // Its body ends where the connection does, so only a TCP reset says that something is missing.
    pod.release();
    let ending =
        within("the end", tokio::io::AsyncReadExt::read(&mut caller.stream, &mut [0])).await;
    assert_eq!(ending.map_err(|error| error.kind()), Err(std::io::ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn a_caller_that_leaves_frees_its_slot_and_the_pods_connection() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({"concurrency": 1}), [pod.ready()]).await;

    for (count, (caller, path)) in (1..).zip([
        (Protocol::Http1, "/hold"),
        (Protocol::Http1, "/stream"),
        (Protocol::H2c, "/hold"),
        (Protocol::H2c, "/stream"),
    ]) {
        let request = gate.get(path).over(caller).spawn();
        pod.receives(count).await;
        drop(request);
        gate.frees_every_slot().await;
        eventually("the pod is let off", async || pod.host.open_connections() == 0).await;
    }
}

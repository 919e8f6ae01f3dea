//! Requests whose bytes are wrong or ambiguous never reach a pod.

use crate::support::*;

async fn assert_refused(requests: &[&str]) {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    for request in requests {
        let mut caller = gate.wire().await;
        caller.send(request).await;
        let head = caller.head().await;
        assert!(head.starts_with("HTTP/1.1 400"), "{request:?} got {head:?}");
    }
    gate.get("/sound").await.assert_ok();
    assert_eq!(pod.paths(), ["/sound"]);
}

#[tokio::test]
async fn an_ambiguous_length_gets_400() {
    assert_refused(&[
        "POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: +2\r\n\r\nab",
        "POST / HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
    ])
    .await;
}

#[tokio::test]
async fn an_ambiguous_destination_gets_400() {
    assert_refused(&[
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: shop.test\r\nHost: blog.test\r\n\r\n",
        "CONNECT shop.test:80 HTTP/1.1\r\nHost: shop.test\r\n\r\n",
    ])
    .await;
}

#[tokio::test]
async fn what_is_not_http_gets_400() {
    assert_refused(&["\x16\x03\x01 hello\r\n\r\n", "GET /a b HTTP/1.1\r\nHost: shop.test\r\n\r\n"])
        .await;
}

#[tokio::test]
async fn bytes_after_an_ambiguous_request_are_not_taken_for_another() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    let mut caller =
        gate.raw("POST /", &["Content-Length: 48", "Transfer-Encoding: chunked"]).await;
    caller.send("0\r\n\r\nGET /hidden HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    caller.expect_status(400).await;
    caller.rest().await;
    assert_eq!(pod.served(), 0);
}

#[tokio::test]
async fn an_ambiguous_length_gets_400_behind_any_other_request_too() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let head = |lines: &str| format!("POST / HTTP/1.1\r\nHost: shop.test\r\n{lines}\r\n");
    let chunked = head("Transfer-Encoding: chunked\r\n") + "11\r\ncontent-length: 1\r\n0\r\n\r\n";
    let ambiguous = head("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n") + "0\r\n\r\n";
    for first in [head(""), head("Content-Length: 4\r\n") + "\r\n\r\n", chunked.clone()] {
        let mut caller = gate.wire().await;
        caller.send([first.as_str(), &chunked, &ambiguous].concat()).await;
        let answers = caller.rest().await;
        let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|it| &it[..3]).collect();
        assert_eq!(statuses, ["200", "200", "400"]);
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_never_looks_complete_to_the_pod() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;

    for ending in ["", "not a chunk size\r\n"] {
        let mut caller = gate.raw("POST /", &["Transfer-Encoding: chunked"]).await;
        caller.send("4\r\nhalf\r\n").await;
        let mut upstream = Wire::accept(&listener).await;
        upstream.until("half").await;

        caller.send(ending).await;
        drop(caller);
        assert_eq!(upstream.rest().await.trim(), "");
        gate.frees_every_slot().await;
    }
}

#[tokio::test]
async fn a_target_or_host_that_no_url_could_hold_gets_400() {
    assert_refused(&[
        "GET shop.test HTTP/1.1\r\nHost: shop.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a<b\r\n\r\n",
    ])
    .await;
}

#[tokio::test]
async fn a_stray_line_does_not_hide_that_the_caller_has_left() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let mut wire = gate.raw("GET /stream", &[]).await;
    wire.until("first\r\n").await;
    wire.send("\r\n").await;
    drop(wire);
    gate.frees_every_slot().await;
}

#[tokio::test]
async fn a_trailer_that_http2_forbids_is_dropped() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    let mut wire = gate.raw("POST /", &["Transfer-Encoding: chunked"]).await;
    wire.send("1\r\nx\r\n0\r\nkeep-alive: 1\r\n\r\n").await;
    wire.expect_status(200).await;
}

#[tokio::test]
async fn the_pod_sees_only_the_host_that_the_request_was_routed_by() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let mut wire = gate.wire().await;
    wire.send(format!("GET http://{HOST}/ HTTP/1.1\r\nHost: other.test\r\n\r\n")).await;
    wire.expect_status(200).await;
    assert_eq!(Vec::from_iter(pod.last_request().headers.get_all("host")), [HOST]);
}

#[tokio::test]
async fn an_answer_that_cuts_an_upload_short_reaches_the_caller() {
    let pod = Pod::scripted(async |mut wire| {
        wire.head().await;
        wire.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await;
    });
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    for _ in 0..10 {
        let mut wire = gate.raw("POST /", &["Content-Length: 100000000"]).await;
        wire.send(vec![b'x'; 2 << 20]).await;
        wire.expect_status(413).await;
    }
}

#[tokio::test]
async fn a_length_that_the_pod_repeats_is_passed_on_once() {
    let pod = Pod::scripted(async |mut wire| {
        wire.head().await;
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\nContent-Length: 2\r\n\r\nok").await;
    });
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let reply = gate.get("/").over(Protocol::H2c).await;
    assert_eq!((reply.header("content-length"), &*reply.body), (Some("2"), "ok"));
}

//! What nginx or HAProxy would pass arrives as it was sent, even where hyper alone would change it.

use bytes::Bytes;
use futures_util::future::poll_fn;
use http::Response;

use crate::support::*;

#[tokio::test]
async fn a_target_with_characters_that_urls_forbid_arrives_byte_for_byte() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    for target in [&br#"/search?q="a"&f=<b>"#[..], b"/<`%22`>?{}|", b"/caf\xe9?\xff"] {
        let mut caller = gate.wire().await;
        let line = [b"GET ", target, b" HTTP/1.1\r\n"].concat();
        caller.send([&line[..], b"Host: shop.test\r\n\r\n"].concat()).await;
        let mut server = Wire::accept(&listener).await;
        let mut arrived = vec![0; line.len()];
        tokio::io::AsyncReadExt::read_exact(&mut server.stream, &mut arrived).await.unwrap();
        assert_eq!(arrived, line);
        server.head().await;
        server.send("HTTP/1.0 200 OK\r\n\r\n").await;
        caller.expect_status(200).await;
    }
}

#[tokio::test]
async fn an_h2c_pod_gets_such_a_target_percent_encoded() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    gate.raw(r#"GET /search?q="a"&f=<b>"#, &[]).await.expect_status(200).await;
    assert_eq!(pod.last_request().uri.query(), Some("q=%22a%22&f=%3Cb%3E"));
    gate.raw("GET http://shop.test/<a>", &[]).await.expect_status(200).await;
    assert_eq!(pod.last_request().uri.path(), "/%3Ca%3E");
}

#[tokio::test]
async fn header_names_keep_their_case_in_both_directions() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let lines = ["SOAPAction: a", "x-lower: b", "X-Twice: 1", "x-TWICE: 2", "Content-length: 4"];
    let assert_spelled = |head: String| {
        lines.iter().for_each(|line| assert!(head.contains(&format!("\r\n{line}\r\n")), "{head}"));
    };
    let padding = format!("X-Padding: {}", "x".repeat(30_000));
    let mut caller = gate.raw("POST /", &lines).await;
    caller.send("BODY").await;
    let mut server = Wire::accept(&listener).await;
    assert_spelled(server.until("\r\n\r\nBODY").await);
    server
        .send(format!("HTTP/1.1 200 OK\r\n{padding}\r\n{}\r\n\r\nBODY", lines.join("\r\n")))
        .await;
    assert_spelled(caller.until("\r\n\r\nBODY").await);
}

#[tokio::test]
async fn obsolete_forms_of_a_response_header_are_passed_on_in_todays() {
    let pod = Pod::scripted(async |mut wire| {
        wire.head().await;
        wire.send(
            "HTTP/1.1 200 OK\r\nX-Foo : bar\r\nX-Fold: a\r\n\t b\r\nContent-Length : 2\r\n\r\nok",
        )
        .await;
    });
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let reply = gate.get("/").await;
    assert_eq!((reply.header("x-foo"), reply.header("x-fold")), (Some("bar"), Some("a b")));
    assert_eq!(reply.body, "ok");
}

#[tokio::test]
async fn early_hints_arrive_ahead_of_the_response_in_every_pairing() {
    let http1 = Pod::scripted(async |mut wire| {
        wire.head().await;
        wire.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n").await;
        wire.until("go").await;
        wire.send("HTTP/1.0 200 OK\r\n\r\n").await;
    });
    let http2 = h2c::pod(Default::default(), async |request, mut responder| {
        let hints = Response::builder().status(103).header("link", "</a.css>").body(()).unwrap();
        responder.send_informational(hints).unwrap();
        h2c::finish(request.into_body()).await.unwrap();
        responder.send_response(Response::new(()), true).unwrap();
    });
    for (protocol, pod) in [(Protocol::Http1, http1), (Protocol::H2c, http2)] {
        let (_shop, gate) = serve(protocol.spec(), [pod.ready()]).await;
        let mut caller = gate.raw("POST /", &["Content-Length: 2"]).await;
        assert!(caller.expect_status(103).await.contains("link: </a.css>"));
        caller.send("go").await;
        caller.expect_status(200).await;

        let caller = h2c::Caller::connect(gate.address).await;
        let (mut response, mut body) = caller.send(h2c::Caller::request("POST", "/"));
        let hints = within("the hints", poll_fn(|cx| response.poll_informational(cx))).await;
        assert_eq!(hints.unwrap().unwrap().headers()["link"], "</a.css>");
        body.send_data("go".into(), true).unwrap();
        assert_eq!(within("the response", response).await.unwrap().status(), 200);

        let mut old = gate.wire().await;
        old.send(format!("POST / HTTP/1.0\r\nHost: {HOST}\r\nContent-Length: 2\r\n\r\ngo")).await;
        old.expect_status(200).await;
    }
}

#[tokio::test]
async fn a_websocket_opens_over_http2_and_from_zero() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    let caller = h2c::Caller::connect(gate.address).await;
    eventually("it is offered", async || caller.offers_websockets()).await;
    let connect = |path| {
        let head = h2c::Caller::request("CONNECT", path).header("sec-websocket-version", "13");
        caller.send(head.extension(h2::ext::Protocol::from_static("websocket")))
    };
    let (response, mut sink) = connect("/socket");
    gate.holds(1).await;
    shop.list([pod.ready()]);
    let mut response = within("the handshake", response).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), response.headers().get("sec-websocket-accept")),
        (200, None)
    );

    // A text frame with a mask of zeros, and its echo with none.
    sink.send_data(Bytes::from_static(b"\x81\x82\0\0\0\0hi"), false).unwrap();
    assert_eq!(
        within("the echo", response.body_mut().data()).await.unwrap().unwrap(),
        b"\x81\x02hi"[..]
    );
    sink.send_data(Bytes::new(), true).unwrap();
    gate.frees_every_slot().await;

    assert_eq!(within("a refusal", connect("/page").0).await.unwrap().status(), 502);
}

#[tokio::test]
async fn a_head_that_cannot_be_read_is_refused_with_the_cause() {
    let (_shop, gate) = serve(json!({}), []).await;
    for (request, cause) in [
        ("GET / HTTP/1.1\r\nHost: shop.test\r\nCookie: a=\x01\r\n\r\n", "control character"),
        ("\x16\x03\x01\x02", "without TLS"),
        ("SSH-2.0-OpenSSH\r\n", "speaks HTTP"),
    ] {
        let mut caller = gate.wire().await;
        caller.send(request).await;
        assert!(caller.expect_status(400).await.contains("wakegate-error: bad-request"));
        assert!(caller.rest().await.contains(cause), "{request:?}");
    }
}

//! gRPC: a call through wakegate is the same as a direct one, and is balanced on its own.

use futures_util::stream;
use tonic::{Code, Status};

use crate::support::grpc::{Client, FAIL};
use crate::support::*;

fn comparable(status: Status) -> (Code, String, Vec<u8>) {
    (status.code(), status.message().into(), status.details().into())
}

#[tokio::test]
async fn calls_on_one_connection_are_spread_over_the_pods() {
    let pods = Pod::several::<3>();
    let (_shop, gate) = serve(Protocol::H2c.spec(), pods.iter().map(Pod::ready)).await;
    let client = Client::connect(gate.address, HOST).await;

    for _ in 0..90 {
        assert_eq!(client.clone().unary("hello").await.unwrap(), "hello");
    }
    assert!(pods.iter().all(|pod| pod.served() > 0));
}

#[tokio::test]
async fn a_stream_that_arrives_at_zero_goes_back_and_forth() {
    let pod = Pod::listening();
    let (shop, gate) = serve(Protocol::H2c.spec(), []).await;
    let (say, mut said) = tokio::sync::mpsc::unbounded_channel();
    say.send("one".to_owned()).unwrap();
    let chat = Client::connect(gate.address, HOST)
        .await
        .chat(stream::poll_fn(move |cx| said.poll_recv(cx)));
    let chat = tokio::spawn(chat);
    gate.holds(1).await;

    shop.list([pod.ready()]);
    let mut replies = chat.await.unwrap();
    for (heard, next) in [("one", "two"), ("two", "three")] {
        assert_eq!(within(heard, replies.message()).await.unwrap().unwrap(), heard);
        say.send(next.to_owned()).unwrap();
    }
    drop(say);
    assert_eq!(within("three", replies.message()).await.unwrap().unwrap(), "three");
    assert_eq!(
        within("the status", replies.trailers())
            .await
            .unwrap()
            .unwrap()
            .get("grpc-status")
            .unwrap(),
        "0"
    );
}

#[tokio::test]
async fn errors_at_once_and_mid_stream_are_those_of_a_direct_call() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    let errors_from = async |address| {
        let client = Client::connect(address, HOST).await;
        let at_once = client.clone().unary(FAIL).await.unwrap_err();
        let mut replies = client.chat(stream::iter(["fine", FAIL].map(String::from))).await;
        assert_eq!(within("a reply", replies.message()).await.unwrap().unwrap(), "fine");
        [at_once, within("the error", replies.message()).await.unwrap_err()].map(comparable)
    };

    let direct = errors_from(pod.host.address).await;
    assert!(direct.iter().all(|(code, ..)| *code == Code::Aborted));
    assert_eq!(errors_from(gate.address).await, direct);
}

#[tokio::test]
async fn wakegates_own_errors_have_a_matching_status() {
    let api = Api::start();
    api.app("slow").activated(json!({"queue": {"timeout": "100ms"}}));
    api.app("shop").activated(scaled("1h")).set_paused(true);
    let gate = api.serve().ready().await;

    for (host, code, error) in [
        ("absent.test", Code::Unimplemented, "unknown-host"),
        ("slow.test", Code::DeadlineExceeded, "hold-timeout"),
        ("shop.test", Code::Unavailable, "paused"),
    ] {
        let status = Client::connect(gate.address, host).await.unary("hello").await.unwrap_err();
        assert_eq!(status.code(), code, "{status:?}");
        assert_eq!(status.metadata().get("wakegate-error").unwrap(), error);
    }
}

#[tokio::test]
async fn tiny_messages_that_nobody_reads_do_not_close_the_pods_connection() {
    /// Within one stream's window, but more frames than h2 would buffer by default.
    const MESSAGES: usize = 100_000;
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const STATUS_200: &[u8] = b"\0\0\x01\x01\x04\0\0\0\x01\x88";
    const ONE_BYTE: &[u8] = b"\0\0\x01\0\0\0\0\0\x01x";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0all read";
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    // With a window of zero, the caller takes nothing.
    let socket = tokio::net::TcpStream::connect(gate.address).await.unwrap();
    let handshake = h2::client::Builder::new().initial_window_size(0).handshake::<_, &[u8]>(socket);
    let (mut caller, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get(format!("http://{HOST}/")).body(());
    let _unread = caller.send_request(request.unwrap(), true).unwrap();

    let mut wire = Wire::accept(&listener).await;
    wire.send(SETTINGS).await;
    // The preface, SETTINGS, a WINDOW_UPDATE and an acknowledgement come to less than this, so
    // the request's HEADERS have begun.
    wire.skip(90).await;
    wire.send([STATUS_200, &ONE_BYTE.repeat(MESSAGES), PING].concat()).await;
    wire.until("all read").await;
}

#[tokio::test]
async fn a_call_that_was_held_tells_its_pod_what_time_is_left() {
    let pod = Pod::listening();
    let (shop, gate) = serve(Protocol::H2c.spec(), []).await;
    let call = |name, timeout| {
        gate.post("/").header("content-type", "application/grpc").header(name, timeout)
    };
    let grpc = gate.enqueue(call("grpc-timeout", "60S")).await;
    assert_eq!(call("grpc-timeout", "1S").await.header("grpc-status"), Some("4"));
    let connect = gate.enqueue(call("connect-timeout-ms", "60000")).await;
    sleep(millis(10)).await;
    shop.list([pod.ready()]);
    Pending::all_succeed([grpc, connect]).await;

    let told = |name| pod.requests().iter().find_map(|it| it.headers.get(name).cloned()).unwrap();
    let micros = told("grpc-timeout").to_str().unwrap().strip_suffix('u').unwrap().parse().unwrap();
    assert!((30_000_000..=59_000_000).contains::<u64>(&micros), "{micros}");
    assert!(
        (30_000..60_000).contains(&told("connect-timeout-ms").to_str().unwrap().parse().unwrap())
    );
    call("grpc-timeout", "60S").await.assert_ok();
    assert_eq!(pod.last_request().headers["grpc-timeout"], "60S");
}

#[tokio::test]
async fn a_stream_whose_pod_dies_ends_as_unavailable() {
    // A task for each connection and none for its streams, so that all ends at once.
    let pod = Pod::scripted(async |wire| {
        let mut connection = h2::server::handshake(wire.stream).await.unwrap();
        let (_request, mut responder) = connection.accept().await.unwrap().unwrap();
        let head = http::Response::builder().header("content-type", "application/grpc");
        let mut body = responder.send_response(head.body(()).unwrap(), false).unwrap();
        body.send_data(b"\0\0\0\0\x04\x0a\x02hi"[..].into(), false).unwrap();
        connection.accept().await;
    });
    let (_shop, gate) = serve(Protocol::H2c.spec(), [pod.ready()]).await;
    let mut replies =
        Client::connect(gate.address, HOST).await.chat(futures_util::stream::pending()).await;
    assert_eq!(within("a reply", replies.message()).await.unwrap().unwrap(), "hi");
    pod.exit().await;
    assert_eq!(within("the end", replies.message()).await.unwrap_err().code(), Code::Unavailable);
}

//! Real clients, first from zero and then warm.

use std::net::SocketAddr;

use futures_util::{SinkExt, StreamExt, stream};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, IntoRequest, Request, client::Grpc};
use tonic_prost::ProstCodec;

use crate::harness::caller::HOST;
use crate::harness::workload::{Protocol, Workload};
use crate::harness::{Fixture, command, in_time};

/// Runs `client` twice. The first time, no pod listens until `held` requests are waiting.
async fn from_zero_then_warm(protocol: Protocol, held: usize, client: impl AsyncFn(SocketAddr)) {
    let Fixture { gate, journal, .. } =
        &Fixture::new(Workload { protocol, ..Workload::ASLEEP }).await;
    journal.stall_new_pods();
    tokio::join!(in_time("the client", client(gate.address)), async {
        gate.until_waiting(held).await;
        journal.let_pods_listen();
    });
    gate.until_ready_pods(1).await;
    in_time("the client", client(gate.address)).await;
}

#[tokio::test]
async fn curl_speaks_every_http_version() {
    // Past the replay limit, so it must be streamed.
    let upload = "0123456789".repeat(20_000);
    from_zero_then_warm(Protocol::Http1, 6, async |address| {
        let curl = async |flags: &str, path: &str, input: &str| {
            let mut curl = Command::new("curl");
            curl.args("--disable --silent --show-error --fail --noproxy *".split(' '));
            curl.args(flags.split(' ')).args(["--header", &format!("Host: {HOST}")]);
            command::run(curl.arg(format!("http://{address}{path}")), input).await.unwrap()
        };
        let get = async |version: &str, expected: &str| {
            let flags = format!("{version} --write-out ,%{{http_version}}");
            assert!(curl(&flags, "/", "").await.starts_with(expected), "{version}");
        };
        let echo = async |flags| assert!(curl(flags, "/echo", &upload).await == upload, "{flags}");
        tokio::join!(
            get("--http1.0", "hello,1"),
            get("--http1.1", "hello,1.1"),
            get("--http2-prior-knowledge", "hello,2"),
            echo("--http1.1 --data-binary @-"),
            // Chunked, and with `Expect: 100-continue`.
            echo("--http1.1 --upload-file -"),
            echo("--http2-prior-knowledge --data-binary @-"),
        );
    })
    .await;
}

#[tokio::test]
async fn h2load_reaches_an_http1_pod() {
    h2load(Protocol::Http1).await;
}

#[tokio::test]
async fn h2load_reaches_an_h2c_pod() {
    h2load(Protocol::H2c).await;
}

async fn h2load(upstream: Protocol) {
    // Four connections of ten streams each, and four HTTP/1.1 connections.
    from_zero_then_warm(upstream, 44, async |address| {
        let run = async |mode| {
            let mut h2load = Command::new("h2load");
            h2load.args(["--requests=1000", "--clients=4", mode, &format!("http://{address}/")]);
            h2load.arg(format!("--header=:authority: {HOST}"));
            let report = command::run(&mut h2load, "").await.unwrap();
            assert!(report.contains(" 1000 succeeded") && report.contains(" 1000 2xx"), "{report}");
        };
        tokio::join!(run("--max-concurrent-streams=10"), run("--h1"));
    })
    .await;
}

#[tokio::test]
async fn tonic_makes_all_four_kinds_of_call() {
    from_zero_then_warm(Protocol::H2c, 4, async |address| {
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        let endpoint = endpoint.origin(format!("http://{HOST}").parse().unwrap());
        let channel = &endpoint.connect().await.unwrap();
        tokio::join!(unary(channel), from_server(channel), from_client(channel), duplex(channel));
    })
    .await;
}

type Codec = ProstCodec<String, String>;

async fn prepare(channel: &Channel, method: &str) -> (Grpc<Channel>, http::uri::PathAndQuery) {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await.unwrap();
    (grpc, format!("/test.Words/{method}").parse().unwrap())
}

async fn unary(channel: &Channel) {
    let (mut grpc, path) = prepare(channel, "Shout").await;
    let reply = grpc.unary("wake".to_owned().into_request(), path, Codec::default()).await;
    assert_eq!(reply.unwrap().into_inner(), "WAKE");
}

async fn from_server(channel: &Channel) {
    let (mut grpc, path) = prepare(channel, "Split").await;
    let text = "wake up".to_owned().into_request();
    let mut words = grpc.server_streaming(text, path, Codec::default()).await.unwrap().into_inner();
    for word in ["wake", "up"] {
        assert_eq!(words.message().await.unwrap().unwrap(), word);
    }
    let end = words.message().await.unwrap_err();
    assert_eq!((end.code(), end.message()), (Code::OutOfRange, "no more words"));
}

async fn from_client(channel: &Channel) {
    let (mut grpc, path) = prepare(channel, "Join").await;
    let words = Request::new(stream::iter(["wake", "up"].map(String::from)));
    let reply = grpc.client_streaming(words, path, Codec::default()).await;
    assert_eq!(reply.unwrap().into_inner(), "wake up");
}

/// Sends each word only once the last came back, which a proxy that buffers would never allow.
async fn duplex(channel: &Channel) {
    let (mut grpc, path) = prepare(channel, "ShoutEach").await;
    let (say, mut said) = mpsc::channel(1);
    let words = Request::new(stream::poll_fn(move |context| said.poll_recv(context)));
    let mut shouts = grpc.streaming(words, path, Codec::default()).await.unwrap().into_inner();
    for word in ["rise", "and", "shine"] {
        say.send(word.to_owned()).await.unwrap();
        assert_eq!(shouts.message().await.unwrap().unwrap(), word.to_uppercase());
    }
    drop(say);
    assert_eq!(shouts.message().await.unwrap(), None);
}

#[tokio::test]
async fn tungstenite_talks_over_a_websocket() {
    from_zero_then_warm(Protocol::Http1, 1, async |address| {
        let stream = TcpStream::connect(address).await.unwrap();
        let url = format!("ws://{HOST}/websocket");
        let (mut socket, _) = tokio_tungstenite::client_async(url, stream).await.unwrap();
        for message in [Message::text("wake up"), Message::binary(vec![7; 300_000])] {
            socket.send(message.clone()).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap() == message);
        }
        socket.close(None).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().is_close());
    })
    .await;
}

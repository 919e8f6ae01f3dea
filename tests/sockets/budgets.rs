//! A service that floods the proxy stays within the budgets, and another is answered throughout.
//!
//! The loads are scaled to a small limit. `FLOOD=N` makes them N times the loads in
//! `docs/performance.md`, against a limit of 1 GiB.

use std::cell::Cell;
use std::net::Ipv4Addr;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

const MIB: u64 = 1 << 20;
static BODY: [u8; 1 << 20] = [b'x'; 1 << 20];

/// The flooded service is `shop`, and its neighbour is `blog`.
struct Fixture {
    gate: Wakegate,
    limit: u64,
    /// In hundredths of the documented loads.
    load: usize,
    _neighbour: Pod,
}

impl Fixture {
    async fn new(spec: Value, pods: impl IntoIterator<Item = Listed>) -> Self {
        let times = std::env::var("FLOOD").ok().map(|times| times.parse::<usize>().unwrap());
        let (limit, load) = times.map_or((128 * MIB, 25), |times| (1024 * MIB, 100 * times));
        let launch = |launch: Launch| launch.env("WAKEGATE_MAX_MEMORY", &limit.to_string());
        Self::launched(launch, limit, load, spec, pods).await
    }

    async fn launched(
        launch: impl Fn(Launch) -> Launch,
        limit: u64,
        load: usize,
        mut spec: Value,
        pods: impl IntoIterator<Item = Listed>,
    ) -> Self {
        let (api, _neighbour) = (Api::start(), Pod::listening());
        spec["queue"] = json!({"size": 1_000_000});
        api.app("shop").running(pods).activated(spec);
        api.app("blog").running([_neighbour.ready()]).activated(json!({}));
        Self { gate: launch(api.serve()).ready().await, limit, load, _neighbour }
    }

    fn times(&self, documented: usize) -> usize {
        documented * self.load / 100
    }

    fn memory(&self, field: &str) -> u64 {
        let status = format!("/proc/{}/status", self.gate.pid().as_raw_pid());
        let status = std::fs::read_to_string(status).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    /// From an address of its own, since one address has too few ports.
    async fn connect(&self, number: usize) -> std::io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(64 << 10)?;
        socket.bind((Ipv4Addr::new(127, 2, 0, 1 + (number % 200) as u8), 0).into())?;
        socket.connect(self.gate.address).await
    }

    /// Runs `flood`, and keeps what it returns until memory has stopped growing.
    async fn withstands<T>(&self, name: &str, flood: impl Future<Output = T>) {
        let neighbour = || self.gate.get("/").host("blog.test");
        neighbour().await.assert_ok();
        let (idle, answers) = (self.memory("RssAnon"), Cell::new(0));
        let ask = async {
            loop {
                neighbour().await.assert_ok();
                self.gate.admin("/healthz").await.assert_ok();
                answers.set(answers.get() + 1);
                sleep(millis(20)).await;
            }
        };
        let press = async {
            let _kept = tokio::time::timeout(secs(400), flood).await.expect("the flood hangs");
            let mut peak = 0;
            while std::mem::replace(&mut peak, self.memory("VmHWM")) + MIB < peak {
                sleep(secs(2)).await;
            }
            self.memory("VmRSS")
        };
        let held = tokio::select! { held = press => held, () = ask => unreachable!() };
        let peak = self.memory("VmHWM");
        assert!(peak < self.limit, "{name}: the peak is {} MiB", peak / MIB);
        let (ended, refused) = (Instant::now(), self.gate.metric("wakegate_errors_total").await);
        let is_back = async || self.memory("RssAnon") < idle + (self.limit / 10).min(30 * MIB);
        eventually_within(secs(60), "memory is given back", is_back).await;
        println!(
            "measured: {name}: peak {} MiB, then {} MiB; {} MiB above idle after {:.0?}; \
             {refused} refused or cut; {} answers for the neighbour",
            peak / MIB,
            held / MIB,
            self.memory("RssAnon").saturating_sub(idle) / MIB,
            ended.elapsed(),
            answers.get(),
        );
    }

    /// Opens 256 streams on each of so many connections, and reads none.
    async fn streams(&self, connections: usize, path: &str, upload: usize) -> impl Sized + use<> {
        let mut kept = Vec::new();
        for number in 0..self.times(connections) {
            let Ok(caller) = h2c::Caller::over(self.connect(number).await.unwrap()).await else {
                continue;
            };
            for _ in 0..256 {
                let head = h2c::Caller::request(if upload > 0 { "POST" } else { "GET" }, path);
                let Ok((response, mut body)) = caller.try_send(head, upload == 0) else { break };
                body.send_data(Bytes::from_static(&BODY[..upload]), false).ok();
                kept.push((response, body));
            }
            sleep(millis(20)).await;
        }
        kept
    }

    /// Sends `request` on so many connections. Returns those that are not closed by `is_kept`.
    async fn connections(
        &self,
        count: usize,
        request: &[u8],
        is_kept: impl AsyncFn(&mut TcpStream) -> bool,
    ) -> Vec<TcpStream> {
        let one = async |number| {
            let mut stream = self.connect(number).await.ok()?;
            stream.write_all(request).await.ok()?;
            is_kept(&mut stream).await.then_some(stream)
        };
        let (mut all, mut kept) =
            (stream::iter(0..self.times(count)).map(one).buffer_unordered(32), Vec::new());
        while let Some(stream) = all.next().await {
            kept.extend(stream);
            // This process has a file limit too, so it lets go of what was refused or closed.
            if kept.len() % 500 == 499 {
                kept.retain(|it: &TcpStream| {
                    it.try_read(&mut [0; 512])
                        .is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
                });
            }
        }
        kept
    }
}

/// Takes no body, and answers `/N` with N bytes.
fn pod_that_does_not_read() -> Pod {
    h2c::pod(Default::default(), async |request, mut responder| {
        let Ok(length) = request.uri().path()[1..].parse() else {
            return drop(std::future::poll_fn(|cx| responder.poll_reset(cx)).await);
        };
        if let Ok(mut body) = responder.send_response(Default::default(), false) {
            body.send_data(Bytes::from_static(&BODY[..length]), true).ok();
        }
    })
}

#[tokio::test]
async fn uploads_that_the_pod_does_not_read() {
    let pod = pod_that_does_not_read();
    let fixture = Fixture::new(Protocol::H2c.spec(), [pod.ready()]).await;
    fixture.withstands("uploads", fixture.streams(16, "/", BODY.len())).await;
}

#[tokio::test]
async fn downloads_that_the_callers_do_not_read() {
    let pod = pod_that_does_not_read();
    let fixture = Fixture::new(Protocol::H2c.spec(), [pod.ready()]).await;
    fixture.withstands("downloads", fixture.streams(20, "/1048576", 0)).await;
}

#[tokio::test]
async fn downloads_that_begin_only_once_all_have_been_admitted() {
    let go = tokio_util::sync::CancellationToken::new();
    let pod = h2c::pod(Default::default(), {
        let go = go.clone();
        move |_, responder| {
            let (go, mut body) = (go.clone(), h2c::begin(responder));
            async move {
                go.cancelled().await;
                body.send_data(Bytes::from_static(&BODY), true).ok();
            }
        }
    });
    let fixture = Fixture::new(Protocol::H2c.spec(), [pod.ready()]).await;
    let flood = async {
        let kept = fixture.streams(20, "/", 0).await;
        sleep(secs(2)).await;
        go.cancel();
        kept
    };
    fixture.withstands("late downloads", flood).await;
}

/// Sends bytes of stream 1 in frames of their own, each in another read buffer than the last.
async fn trickle(wire: &mut Wire, frames: usize) {
    let ignored = [&b"\0\x20\0\xff\0\0\0\0\0"[..], &BODY[..0x2000]].concat();
    let frame = [&b"\0\0\x01\0\0\0\0\0\x01x"[..], &ignored].concat().repeat(100);
    for _ in 0..frames / 100 {
        wire.send(&frame).await;
    }
}

#[tokio::test]
async fn tiny_frames_that_nobody_reads() {
    const POST: &[u8] = b"\0\0\x0e\x01\x04\0\0\0\x01\x83\x86\x84\x01\x09shop.test";
    const STATUS_200: &[u8] = b"\0\0\x01\x01\x04\0\0\0\x01\x88";
    // A window of zero, so that neither side takes anything.
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
    // Room for the buffers that one burst pins until it is compacted, but not for all 312 MiB.
    const LIMIT: u64 = 256 * MIB;
    let launch = |launch: Launch| launch.env("WAKEGATE_MAX_MEMORY", &LIMIT.to_string());
    let (pod, listener) = Pod::manual();
    let fixture = Fixture::launched(launch, LIMIT, 100, Protocol::H2c.spec(), [pod.ready()]).await;
    let flood = async {
        let mut caller = fixture.gate.wire().await;
        caller.send([PREFACE, POST].concat()).await;
        let mut server = Wire::accept(&listener).await;
        server.send(&PREFACE[24..]).await;
        // Past the preface and the settings, and into the request's HEADERS.
        server.skip(100).await;
        trickle(&mut caller, 20_000).await;
        server.send(STATUS_200).await;
        trickle(&mut server, 20_000).await;
        assert_eq!(fixture.gate.metric("wakegate_errors_total").await, 0.0);
        (caller, server)
    };
    fixture.withstands("tiny frames", flood).await;
}

#[tokio::test]
async fn connections_that_go_idle_after_a_large_post() {
    let pod = Pod::scripted(async |mut wire| {
        while wire.try_until("\r\n\r\n").await.is_some() {
            wire.skip(BODY.len()).await;
            wire.send(EMPTY_OK).await;
        }
    });
    let fixture = Fixture::new(json!({}), [pod.ready()]).await;
    let head = format!("POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {}\r\n\r\n", BODY.len());
    let is_served = async |stream: &mut TcpStream| {
        let mut answer = [0; 512];
        stream.read(&mut answer).await.is_ok() && answer.starts_with(b"HTTP/1.1 200")
    };
    let request = [head.as_bytes(), &BODY].concat();
    let flood = async {
        let kept = fixture.connections(5300, &request, is_served).await;
        assert!(kept.len() >= fixture.times(5300).min(5300), "only {} were served", kept.len());
        kept
    };
    fixture.withstands("idle connections", flood).await;
}

#[tokio::test]
async fn held_requests_with_many_headers() {
    let fixture = Fixture::new(json!({}), []).await;
    let headers: String = (0..250).map(|number| format!("x-{number}: 1\r\n")).collect();
    let request = format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n{headers}\r\n");
    let flood = fixture.connections(10_000, request.as_bytes(), async |_| true);
    fixture.withstands("held requests", flood).await;
}

#[tokio::test]
async fn heads_that_never_end() {
    let fixture = Fixture::new(json!({}), []).await;
    let request = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(60_000));
    let flood = fixture.connections(10_000, request.as_bytes(), async |_| true);
    fixture.withstands("unfinished heads", flood).await;
}

#[tokio::test]
async fn sockets_to_pods_leave_descriptors_for_the_neighbour_and_the_admin_port() {
    let pod = Pod::listening();
    let low_limit = |launch: Launch| launch.under(r#"ulimit -n 300; exec "$@""#);
    let fixture = Fixture::launched(low_limit, u64::MAX, 100, json!({}), [pod.ready()]).await;
    let flood = async {
        let open = async |_| Connection::open(fixture.gate.address, Protocol::H2c).await;
        let connections = join_all((0..2).map(open)).await;
        let call =
            async |n: usize| connections[n % 2].share().send(fixture.gate.get("/hold")).await;
        let release = async {
            pod.receives(100).await;
            let callers = fixture.connections(
                400,
                b"GET /hold HTTP/1.1\r\nHost: shop.test\r\n\r\n",
                async |_| true,
            );
            let _callers = callers.await;
            fixture.gate.admin("/healthz").await.assert_ok();
            fixture.gate.get("/").host("blog.test").await.assert_ok();
            pod.release();
        };
        // Those that were admitted wait for a socket, and none is lost.
        let (replies, ()) = tokio::join!(join_all((0..500).map(call)), release);
        replies.iter().for_each(|reply| _ = reply.assert_ok());
    };
    fixture.withstands("descriptors", flood).await;
}

//! One port, caller, stream or stalled reader takes no other down.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::Response;
use tokio::io::AsyncReadExt;

use crate::support::*;

#[tokio::test]
async fn a_port_on_which_nothing_listens_holds_up_no_other() {
    let (pod, shop) = (Pod::listening(), Api::start().app("shop"));
    shop.set_ports(json!([{"name": "http", "port": 80}, {"name": "http-metrics", "port": 90}]));
    let mut slice = shop.slice("shop", "http", [pod.ready()]);
    slice["ports"].as_array_mut().unwrap().push(json!({"name": "http-metrics", "port": 1}));
    shop.api.put(slice);
    let shop = shop.activated(json!({"front": FRONT, "port": "http", "queue": {"size": 2}}));
    let [gate] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&gate]).await;
    let ports = shop.front_slice().unwrap()["ports"].take();
    let metrics = ports.as_array().unwrap().iter().find(|it| it["name"] == "http-metrics").unwrap();
    let metrics = (front.ip(), metrics["port"].as_u64().unwrap() as u16).into();
    let scrape = || Call::new(metrics, "GET", "/");

    // One that has tried the pod returns to the queue even if that is full, so more may be needed.
    let mut scrapes = Vec::new();
    eventually("its queue is full", async || {
        scrapes.push(scrape().spawn());
        gate.metric(r#"error="queue-full""#).await >= 1.0
    })
    .await;
    for _ in 0..50 {
        assert_eq!(gate.get("/").await.assert_ok().header("server-timing"), None);
    }
    assert!(scrapes.iter().filter(|it| !it.is_answered()).count() >= 2);

    shop.list([]);
    gate.sees_leave(&pod).await;
    let held = gate.get("/").spawn();
    throughout(A_WHILE, "the other port's queue has room", async || !held.is_answered()).await;
    let successor = Pod::listening();
    shop.api.put(shop.slice("shop", "http", [successor.ready()]));
    held.reply().await.assert_from(&successor);
}

#[tokio::test]
async fn many_pods_that_refuse_are_retried_no_faster_than_one() {
    let pods: Vec<_> = (0..300).map(|_| Pod::new()).collect();
    let (_shop, gate) = serve(json!({}), pods.iter().map(|it| it.ready().without_pod())).await;
    let requests = gate.burst(50, "/");
    let retries = async || gate.metric("wakegate_retries_total").await;
    eventually("every pod has refused", async || retries().await > 700.0).await;

    let (began, before) = (Instant::now(), retries().await);
    sleep(secs(2)).await;
    let rate = (retries().await - before) / began.elapsed().as_secs_f64();
    assert!(rate < 300.0, "{rate} retries a second");
    pods[0].listen();
    Pending::all_succeed(requests).await;
}

/// Ends its connection for a head above 16 KiB, and streams `/stream` for as long as it is read.
fn pod_with_small_heads(states_its_limit: bool) -> Pod {
    Pod::scripted(move |wire| async move {
        let mut settings = h2::server::Builder::new();
        if states_its_limit {
            settings.max_header_list_size(16 << 10);
        }
        let mut connection = settings.handshake::<_, bytes::Bytes>(wire.stream).await.unwrap();
        while let Some(Ok((request, responder))) = connection.accept().await {
            // Like nginx, it goes by the encoded size, in which `~` is far longer than `a`.
            let bits = |byte: &u8| if *byte == b'~' && !states_its_limit { 26 } else { 8 };
            let is_large = |value: &[u8]| value.iter().map(bits).sum::<usize>() > 8 * (16 << 10);
            if request.headers().values().any(|value| is_large(value.as_bytes())) {
                return;
            }
            tokio::spawn(async {
                let mut body = h2c::begin(responder);
                h2c::finish(request.into_body()).await.ok();
                body.send_data("whole".into(), true).ok();
            });
        }
    })
}

#[tokio::test]
async fn a_head_that_is_too_large_for_a_pod_costs_only_its_own_request() {
    for (states_its_limit, status) in [(true, 431), (false, 502)] {
        let pod = pod_with_small_heads(states_its_limit);
        let (_shop, gate) =
            serve_with(&["--workers", "1"], Protocol::H2c.spec(), [pod.ready()]).await;
        let with_cookie = |bytes| gate.get("/").header("cookie", &"a".repeat(bytes));
        let (feed, body) = piped();
        let neighbour = gate.post("/").over(Protocol::H2c).streamed(body).start().await;

        let refused = with_cookie(20_000).await;
        assert_eq!((refused.status, refused.header("wakegate-error").is_some()), (status, true));
        with_cookie(10_000).await.assert_ok();
        let connections = pod.host.accepted();
        with_cookie(10_000).await.assert_ok();
        assert_eq!(pod.host.accepted(), connections, "a size that the pod takes is not learnt");
        let long_once_encoded = gate.get("/").header("cookie", &"~".repeat(9_000)).await;
        assert_eq!(long_once_encoded.status, if states_its_limit { 200 } else { 502 });

        drop(feed);
        assert_eq!(neighbour.finish().await.body, "whole");
    }
}

#[tokio::test]
async fn an_http2_head_past_a_limit_gets_431_and_its_connection_goes_on() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    let caller = h2c::Caller::connect(gate.address).await;
    let get = || h2c::Caller::request("GET", "/");
    let with_headers = |count| (0..count).fold(get(), |head, n| head.header(format!("x-{n}"), "1"));

    assert_eq!(caller.fetch(with_headers(1000)).await.status(), 431);
    assert_eq!(caller.fetch(get().header("cookie", "~".repeat(120_000))).await.status(), 431);
    assert_eq!(caller.fetch(with_headers(200)).await.status(), 200);
    assert_eq!(pod.served(), 1);
}

#[tokio::test]
async fn cancels_during_a_stall_are_harmless_but_a_flood_of_them_is_refused() {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0all read";
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.ready()]).await;
    for (count, expected) in [(256, "all read"), (1200, "too_many_resets")] {
        let cancelled = (0..count).flat_map(|number: u32| {
            let id = (2 * number + 1).to_be_bytes();
            let get = [b"\0\0\x0e\x01\x05", &id[..], b"\x82\x86\x84\x01\x09shop.test"];
            [get.concat(), [b"\0\0\x04\x03\0", &id[..], b"\0\0\0\x08"].concat()].concat()
        });
        let mut caller = gate.wire().await;
        gate.signal(Signal::STOP);
        caller.send([PREFACE, &Vec::from_iter(cancelled), PING].concat()).await;
        gate.signal(Signal::CONT);
        caller.until(expected).await;
    }
    assert_eq!(pod.served(), 0);
}

#[tokio::test]
async fn a_log_that_nobody_reads_is_dropped_and_holds_nothing_up() {
    let (pod, shop) = (Pod::listening(), Api::start().app("shop").activated(scaled("1h")));
    let unread = r#"mkfifo pipe; sed '/admin on/q' <pipe >&2 & exec "$@" 2<>pipe"#;
    let gate = shop.api.serve().args(&["--log-level", "info,h2=trace"]).under(unread).ready().await;
    let connection = Connection::open(gate.address, Protocol::H2c).await;
    eventually("lines are dropped", async || {
        join_all((0..20).map(async |_| connection.share().send(gate.get("/").host("x")).await))
            .await;
        gate.metric("wakegate_log_lines_dropped_total").await > 0.0
    })
    .await;

    let request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
    shop.list([pod.ready()]);
    request.reply().await.assert_ok();
    gate.admin("/healthz").await.assert_ok();
    gate.signal(Signal::TERM);
    gate.exits_with(0).await;
}

/// Serves one connection at a time, and notes the most that were open or waiting for it.
fn serial_pod(protocol: Protocol, served: &Arc<AtomicUsize>) -> Pod {
    let (turn, served) = (Arc::new(tokio::sync::Mutex::new(())), served.clone());
    Pod::scripted(move |mut wire| {
        let (turn, served) = (turn.clone(), served.clone());
        async move {
            let _turn = turn.lock().await;
            served.fetch_add(1, SeqCst);
            if protocol == Protocol::H2c {
                let mut connection = h2::server::handshake(wire.stream).await.unwrap();
                while let Some(Ok((_, mut responder))) = connection.accept().await {
                    responder.send_response(Response::new(()), true).unwrap();
                }
                return;
            }
            while wire.try_until("\r\n\r\n").await.is_some() {
                wire.send(EMPTY_OK).await;
            }
        }
    })
}

#[tokio::test]
async fn connections_to_a_pod_stay_within_its_limit_over_workers_and_replicas() {
    for protocol in [Protocol::Http1, Protocol::H2c] {
        let (connections, mut spec) = (Arc::default(), protocol.spec());
        let pod = serial_pod(protocol, &connections);
        spec["concurrency"] = json!(1);
        let shop = Api::start().app("shop").running([pod.ready()]).activated(spec);
        let replicas: [Replica; 2] = shop.api.replicas().await;
        for gate in [&replicas[0], &replicas[1], &replicas[0]] {
            // Each is given to the worker that has the fewest.
            let open = || Connection::open(gate.address, Protocol::Http1);
            let mut callers = [open().await, open().await];
            for turn in 0..20 {
                callers[turn % 2].send(gate.get("/")).await.assert_ok();
            }
        }
        let reuses = connections.load(SeqCst) < 20;
        assert!(reuses || protocol == Protocol::H2c, "workers do not share their connection");
    }
}

#[tokio::test]
async fn a_caller_that_stalls_its_upload_gets_408_and_the_pod_no_blame() {
    let impatient = Pod::scripted(async |mut wire| {
        wire.until("half").await;
        tokio::time::timeout(secs(2), wire.stream.read(&mut [0])).await.ok();
    });
    for timeout in ["500ms", "never"] {
        let spec = json!({"timeouts": {"responseStart": timeout}});
        let (_shop, gate) = serve(spec, [impatient.ready()]).await;
        let mut caller = gate.raw("PUT /", &["Content-Length: 100"]).await;
        caller.send("half").await;
        assert!(caller.expect_status(408).await.contains("wakegate-error: bad-request"));
        assert_eq!(gate.metric("wakegate_retries_total").await, 0.0);
    }
}

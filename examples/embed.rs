//! A pool with no cluster: requests are held, served early, balanced and drained.
//!
//! `cargo run --example embed --no-default-features`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::sync::{mpsc, oneshot};
use tower::ServiceExt;
use wakegate::Condition::{NotReady, Ready, Terminating};
use wakegate::{Endpoint, Pool, PoolBuilder};

/// A request for `/slow` has arrived, and is answered once this is dropped.
type SlowRequest = oneshot::Sender<()>;

#[tokio::main]
async fn main() -> Result<()> {
    let pool = PoolBuilder::new().queue_timeout(Duration::from_secs(10)).build();
    let (slow, mut slow_requests) = mpsc::channel(1);
    let ((a, socket_a), (b, socket_b)) = (reserve_port()?, reserve_port()?);
    let report =
        |of_a, of_b| pool.report([Endpoint::new("a", a, of_a), Endpoint::new("b", b, of_b)]);

    report(NotReady, NotReady);
    let held: Vec<_> = (0..3).map(|_| tokio::spawn(get(pool.clone(), "/"))).collect();
    while pool.held() < 3 {
        tokio::task::yield_now().await;
    }
    println!("held: {} requests wait, since neither server listens yet", pool.held());

    tokio::spawn(serve("a", socket_a, slow.clone()));
    for request in held {
        ensure!(request.await?? == "a");
    }
    println!("served early: a answered them before it was called ready");

    let open_at_a = tokio::spawn(get(pool.clone(), "/slow"));
    let unanswered = slow_requests.recv().await;
    tokio::spawn(serve("b", socket_b, slow));
    report(Ready, Ready);
    while get(pool.clone(), "/").await? != "b" {}
    println!("balanced: b has started, and takes requests too");

    report(Terminating, Ready);
    for _ in 0..10 {
        ensure!(get(pool.clone(), "/").await? == "b");
    }
    drop(unanswered);
    ensure!(open_at_a.await?? == "a");
    println!("drained: a got no new request, and finished the one that it had");
    Ok(())
}

/// Returns the name of the server that answered.
async fn get(pool: Pool, path: &str) -> Result<String> {
    let response = pool.oneshot(Request::get(path).body(String::new())?).await?;
    Ok(String::from_utf8(response.collect().await?.to_bytes().into())?)
}

/// A port that refuses connections until it is served.
fn reserve_port() -> Result<(SocketAddr, TcpSocket)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    Ok((socket.local_addr()?, socket))
}

async fn serve(
    name: &'static str,
    socket: TcpSocket,
    slow: mpsc::Sender<SlowRequest>,
) -> Result<()> {
    let listener = socket.listen(128)?;
    loop {
        let (stream, slow) = (TokioIo::new(listener.accept().await?.0), slow.clone());
        let answer =
            service_fn(move |request| answer(name, request.uri() == "/slow", slow.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(stream, answer));
    }
}

async fn answer(
    name: &str,
    is_slow: bool,
    slow: mpsc::Sender<SlowRequest>,
) -> Result<Response<String>> {
    if is_slow {
        let (unanswered, released) = oneshot::channel();
        slow.send(unanswered).await?;
        released.await.ok();
    }
    Ok(Response::new(name.to_owned()))
}

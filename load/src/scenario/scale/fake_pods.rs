//! Listeners that play every pod of a run, and the accept loop that the API proxy shares.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// A request with this header has its arrival timed.
pub const TIMED_HEADER: &str = "x-timed";

pub struct FakePods {
    pub addresses: Vec<SocketAddr>,
    timed_arrival: Arc<Mutex<Option<Instant>>>,
    _serving: JoinSet<Infallible>,
}

impl FakePods {
    /// Listens on each address. That proves it to be this machine's, so no load can go elsewhere.
    pub async fn listen(ips: impl Iterator<Item = Ipv4Addr>) -> Result<Self> {
        let (mut addresses, mut serving) = (Vec::new(), JoinSet::new());
        let timed_arrival = Arc::new(Mutex::new(None));
        for ip in ips {
            // A slice has one port for all its endpoints.
            let listener = TcpListener::bind((ip, addresses.first().map_or(0, SocketAddr::port)))
                .await
                .with_context(|| format!("--addresses: cannot listen on {ip}"))?;
            addresses.push(listener.local_addr()?);
            let timed_arrival = timed_arrival.clone();
            serving.spawn(serve(listener, move |request| {
                if request.headers().contains_key(TIMED_HEADER) {
                    *timed_arrival.lock() = Some(Instant::now());
                }
                std::future::ready(Ok(Response::new(Full::from("ok\n"))))
            }));
        }
        Ok(Self { addresses, timed_arrival, _serving: serving })
    }

    pub fn take_timed_arrival(&self) -> Option<Instant> {
        self.timed_arrival.lock().take()
    }
}

/// Answers HTTP/1.1 until it is dropped, which also ends its connections.
pub async fn serve<F, B>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Infallible
where
    F: Future<Output = Result<Response<B>>> + Send + 'static,
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely no file descriptor is left, and trying at once would spin.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        // This fails only on a connection that is already dead.
        let _ = stream.set_nodelay(true);
        let service = service_fn(answer.clone());
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

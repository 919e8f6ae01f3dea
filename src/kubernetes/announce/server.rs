//! The HTTP server that takes announcements.
//!
//! The message is a token and nothing else. Which pod it is comes from the API server, and its
//! address from the connection.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::nodes::Nodes;
use super::rate_limit::RateLimiter;
use super::verify::{Delivery, Rejection};
use crate::kubernetes::client::Cluster;
use crate::kubernetes::workload::pod;
use crate::metrics::PROCESS;
use crate::model::printable;
use crate::{accept_loop, clock};

const MAX_CONNECTIONS: usize = 256;
/// The deadline for one announcement. By then the slice has long said the same.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The deadline for a connection that only gets a 429.
const THROTTLED_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_HEAD_BYTES: usize = 16 << 10;

struct Server {
    cluster: Arc<Cluster>,
    nodes: Nodes,
    /// Only this machine can reach the port, so the pods are here too.
    is_on_loopback: bool,
    controller: mpsc::Sender<Delivery>,
}

pub async fn serve(
    listener: std::net::TcpListener,
    cluster: Arc<Cluster>,
    controller: mpsc::Sender<Delivery>,
) -> io::Result<()> {
    let is_on_loopback = listener.local_addr()?.ip().is_loopback();
    let server = Arc::new(Server { cluster, nodes: Nodes::default(), is_on_loopback, controller });
    let mut limiter = RateLimiter::default();
    let connection = |stream, peer| {
        server.clone().serve_connection(stream, peer, limiter.admits(peer, clock::now()))
    };
    tokio::select! {
        ended = accept_loop::serve(listener, MAX_CONNECTIONS, connection) => ended,
        () = server.nodes.follow(&server.cluster) => Ok(()),
    }
}

impl Server {
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, peer: IpAddr, is_admitted: bool) {
        let answer = |request| {
            let (server, token) = (self.clone(), token_of(&request));
            async move {
                let outcome = if is_admitted {
                    server.accept(token, peer).await
                } else {
                    Err(Rejection::TooMany)
                };
                Ok::<_, Infallible>(respond(outcome, peer))
            }
        };
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
        let connection = http.serve_connection(TokioIo::new(stream), service_fn(answer));
        let limit = if is_admitted { TIMEOUT } else { THROTTLED_TIMEOUT };
        // A sender that is slow or gone has nobody to tell.
        let _ = tokio::time::timeout(limit, connection).await;
    }

    async fn accept(
        &self,
        token: Result<String, Rejection>,
        peer: IpAddr,
    ) -> Result<(), Rejection> {
        let token = token?;
        if pod::is_local(peer) && !self.is_on_loopback {
            return Err(Rejection::ForeignAddress(peer));
        }
        let announcement = super::verify::verify(&self.cluster, &self.nodes, token, peer).await?;
        let (reply, outcome) = oneshot::channel();
        self.controller.send((announcement, reply)).await.map_err(|_| Rejection::NotReady)?;
        outcome.await.map_err(|_| Rejection::NotReady)?
    }
}

fn token_of<B>(request: &Request<B>) -> Result<String, Rejection> {
    if (request.method(), request.uri().path()) != (&Method::POST, "/announce") {
        return Err(Rejection::NotAnAnnouncement);
    }
    let credentials = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    match credentials.and_then(|it| it.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim().into()),
        _ => Err(Rejection::NoToken),
    }
}

fn respond(outcome: Result<(), Rejection>, peer: IpAddr) -> Response<String> {
    let (status, line, counter) = match outcome {
        Ok(()) => (StatusCode::OK, "accepted".to_owned(), &PROCESS.announcements_accepted),
        Err(rejection) => {
            let line = printable(&rejection.to_string());
            tracing::debug!("refused an announcement from {peer}: {line}");
            (rejection.status(), line, &PROCESS.announcements_refused)
        }
    };
    counter.add_one();
    let mut response = Response::new(line + "\n");
    *response.status_mut() = status;
    response
}

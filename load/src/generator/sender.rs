//! Sends single requests over a bounded set of connections.

use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::Semaphore;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::cause::Cause;

/// The streams on one connection, which nearly every server allows. Past a server's limit, the
/// client would queue requests unseen, and their wait would pass for the server's.
const MAX_STREAMS: u32 = 100;

pub type Request = http::Request<Full<Bytes>>;
type Connector = BoxCloneSyncService<
    Uri,
    <HttpConnector as tower::Service<Uri>>::Response,
    <HttpConnector as tower::Service<Uri>>::Error,
>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    /// HTTP/1.1
    Http,
    /// HTTP/2 without TLS, with prior knowledge
    H2c,
}

impl Protocol {
    /// Enough connections that `callers` do not wait for one.
    pub fn usual_connections(self, callers: u32) -> u32 {
        match self {
            Self::Http => callers.max(1024),
            Self::H2c => callers.div_ceil(MAX_STREAMS).clamp(4, 100),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Http { "HTTP/1.1" } else { "h2c" })
    }
}

pub fn http_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(url.scheme_str() == Some("http"), "the URL must begin with http://");
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = url.host().filter(|host| !host.is_empty()).context("the URL has no host")?;
    ensure!(!authority.contains('@'), "give credentials in a header, not in the URL");
    // The client would take a port that it cannot read for port 80.
    ensure!(authority == host || url.port().is_some(), "the port must be a number up to 65535");
    Ok(url)
}

/// Where requests go, and how.
pub struct Route {
    pub url: Uri,
    pub protocol: Protocol,
}

impl Route {
    pub fn request(
        &self,
        method: Method,
        headers: &[(HeaderName, HeaderValue)],
        body: Bytes,
    ) -> Result<Request> {
        let mut url = self.url.clone().into_parts();
        let mut request = http::Request::builder().method(method);
        for (name, value) in headers {
            // As the authority it reaches both protocols; the connector ignores it.
            if name == HOST {
                url.authority = Some(value.as_bytes().try_into().context("bad Host header")?);
            } else {
                request = request.header(name, value);
            }
        }
        Ok(request.uri(Uri::from_parts(url)?).body(Full::new(body))?)
    }
}

pub struct Sender {
    /// One pool for HTTP/1.1; for h2c, one client a connection, used in turn.
    clients: Vec<Client<Connector, Full<Bytes>>>,
    turn: AtomicUsize,
    free_connections: Semaphore,
    waits: AtomicU64,
}

impl Sender {
    /// Sends every request to the route's address, whatever its Host.
    pub fn new(route: &Route, connections: u32) -> Self {
        let url = route.url.clone();
        Self::connecting_to(move |_| url.clone(), route.protocol, connections)
    }

    /// Sends each request over HTTP/1.1 to the address in its own URL.
    pub fn by_url(connections: u32) -> Self {
        Self::connecting_to(|url| url, Protocol::Http, connections)
    }

    fn connecting_to(
        address: impl Fn(Uri) -> Uri + Clone + Send + Sync + 'static,
        protocol: Protocol,
        connections: u32,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let connector = Connector::new(tcp.map_request(address));
        let (clients, permits) = match protocol {
            Protocol::Http => (1, connections as usize),
            Protocol::H2c => (connections, connections as usize * MAX_STREAMS as usize),
        };
        let mut builder = Client::builder(TokioExecutor::new());
        builder.http2_only(protocol == Protocol::H2c);
        Self {
            clients: (0..clients).map(|_| builder.build(connector.clone())).collect(),
            turn: AtomicUsize::new(0),
            free_connections: Semaphore::new(permits),
            waits: AtomicU64::new(0),
        }
    }

    /// Reads the response to its end. The caller sets the deadline.
    pub async fn send(&self, request: Request) -> Result<(), Cause> {
        if self.free_connections.available_permits() == 0 {
            self.waits.fetch_add(1, Relaxed);
        }
        let _connection = self.free_connections.acquire().await;
        let client = &self.clients[self.turn.fetch_add(1, Relaxed) % self.clients.len()];
        let response = client.request(request).await.map_err(|error| Cause::of_error(&error))?;
        let failure = Cause::of_response(&response);
        let mut body = response.into_body();
        while let Some(frame) = body.frame().await {
            frame.map_err(|_| Cause::BrokenBody)?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// How many requests found every connection busy.
    pub fn waits(&self) -> u64 {
        self.waits.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_urls_pass() {
        for good in ["http://localhost", "http://[::1]:8080/a?b"] {
            assert!(http_url(good).is_ok(), "{good}");
        }
        let bad = ["localhost:80", "https://a", "/a", "http://:80", "http://a:99999", "http://u@a"];
        for bad in bad {
            assert!(http_url(bad).is_err(), "{bad}");
        }
    }
}

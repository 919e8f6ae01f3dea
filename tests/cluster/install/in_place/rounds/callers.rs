//! One service's callers: of each kind, on each of two nodes. They never send a request twice.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::body::Body;

use crate::harness::TIMEOUT;
use crate::harness::caller::{self, Connection};
use crate::harness::node::Node;
use crate::harness::workload::Protocol;
use crate::install::in_place::support::app::App;
use crate::install::in_place::support::callers::{PERIOD, nodes};
use crate::install::in_place::support::destinations::ConnectionId;
use crate::wire;

pub const HTTP_PORT: u16 = 80;
pub const GRPC_PORT: u16 = 81;
const MAX_REQUESTS_PER_CALLER: usize = 100_000;
/// Longer than a wake that has to wait for a failover.
const REQUEST_TIMEOUT: Duration = TIMEOUT.checked_div(2).unwrap();
/// gRPC messages that hold the strings "a" and "A".
const WORD: &[u8] = b"\0\0\0\0\x03\x0a\x01a";
const SHOUTED: &[u8] = b"\0\0\0\0\x03\x0a\x01A";

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Kept connections stay open.
    Nothing,
    /// The same requests with Prometheus' header, which wakegate never takes for activity.
    Scrapes,
    Requests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NewConnection,
    KeptConnection,
    Grpc,
}

#[derive(Clone, Debug)]
pub enum Failure {
    Unconnected(String),
    Broken(String),
    WrongAnswer(String),
    TimedOut,
}

#[derive(Clone)]
pub struct Call {
    pub id: String,
    pub kind: Kind,
    pub node: &'static str,
    pub connection: ConnectionId,
    /// Whether the connection had served a request before.
    pub is_reused: bool,
    pub open: Range<SystemTime>,
    pub outcome: Result<(), Failure>,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, node, is_reused, open, .. } = self;
        let (began, ended) = (super::clock(open.start), super::clock(open.end));
        write!(f, "{kind:?} from {node}, reused: {is_reused}, {began} to {ended}: ")?;
        match &self.outcome {
            Ok(()) => write!(f, "served"),
            Err(Failure::Unconnected(cause)) => write!(f, "no connection: {cause}"),
            Err(Failure::Broken(cause)) => write!(f, "broken: {cause}"),
            Err(Failure::WrongAnswer(answer)) => write!(f, "answered {answer}"),
            Err(Failure::TimedOut) => write!(f, "no answer"),
        }
    }
}

pub struct Callers {
    traffic: watch::Sender<Traffic>,
    tasks: JoinSet<Vec<Call>>,
}

impl Callers {
    pub async fn start(app: &App) -> Self {
        let service = app.addresses().await[0].ip();
        let (traffic, mut tasks) = (watch::Sender::new(Traffic::Nothing), JoinSet::new());
        for node in nodes().await {
            for kind in [Kind::NewConnection, Kind::KeptConnection, Kind::Grpc] {
                tasks.spawn(Caller { kind, node, service }.run(traffic.subscribe()));
            }
        }
        Self { traffic, tasks }
    }

    pub fn send(&self, traffic: Traffic) {
        self.traffic.send_replace(traffic);
    }

    pub async fn finish(self) -> Vec<Call> {
        drop(self.traffic);
        self.tasks.join_all().await.into_iter().flatten().collect()
    }
}

#[derive(Clone, Copy)]
struct Caller {
    kind: Kind,
    node: &'static Node,
    service: IpAddr,
}

type Kept = Option<(ConnectionId, Connection)>;

impl Caller {
    async fn run(self, mut orders: watch::Receiver<Traffic>) -> Vec<Call> {
        let (mut calls, mut apart, mut kept) = (Vec::new(), JoinSet::new(), None);
        for _ in 0..MAX_REQUESTS_PER_CALLER {
            let traffic = orders.wait_for(|it| *it != Traffic::Nothing).await.map(|it| *it);
            let (Ok(traffic), Ok(_)) = (traffic, orders.has_changed()) else {
                calls.extend(apart.join_all().await);
                return calls;
            };
            if self.kind == Kind::NewConnection {
                // One that is held must not keep the next from trying the node's rules.
                apart.spawn(async move { self.call(traffic, &mut None).await });
            } else {
                calls.push(self.call(traffic, &mut kept).await);
            }
            tokio::time::sleep(PERIOD).await;
        }
        panic!("the load ran out before the test stopped it");
    }

    async fn call(self, traffic: Traffic, kept: &mut Kept) -> Call {
        let now = SystemTime::now();
        let mut call = Call {
            id: format!("{:032x}", fastrand::u128(..)),
            kind: self.kind,
            node: self.node.name,
            connection: ConnectionId::next(),
            is_reused: false,
            open: now..now,
            outcome: Ok(()),
        };
        let exchange = self.exchange(self.request(&call.id, traffic), &mut call, kept);
        let outcome = tokio::time::timeout(REQUEST_TIMEOUT, exchange).await;
        call.outcome = outcome.unwrap_or(Err(Failure::TimedOut));
        call.open.end = SystemTime::now();
        if call.outcome.is_err() {
            eprintln!("to {}: {call}", self.service);
        }
        call
    }

    /// Leaves the connection in `kept` if the request was served.
    async fn exchange(
        self,
        mut request: Request<Body>,
        call: &mut Call,
        kept: &mut Kept,
    ) -> Result<(), Failure> {
        if let Some((id, mut connection)) = kept.take() {
            let unused = std::mem::replace(&mut call.connection, id);
            call.is_reused = true;
            match try_send(&mut connection, request).await? {
                Ok(response) => {
                    self.check(response).await?;
                    *kept = Some((id, connection));
                    return Ok(());
                }
                // As in any pool, a connection that is known to be closed is replaced.
                Err(unsent) => (request, call.connection, call.is_reused) = (unsent, unused, false),
            }
        }
        let (port, protocol) = match self.kind {
            Kind::Grpc => (GRPC_PORT, Protocol::H2c),
            Kind::NewConnection | Kind::KeptConnection => (HTTP_PORT, Protocol::Http1),
        };
        let stream = call.connection.connect(self.node, SocketAddr::new(self.service, port)).await;
        let stream = stream.map_err(|error| Failure::Unconnected(error.to_string()))?;
        let mut connection = Connection::over(stream, protocol).await.map_err(broken)?;
        let response = try_send(&mut connection, request).await?;
        self.check(response.map_err(|_| Failure::Broken("closed at once".into()))?).await?;
        *kept = Some((call.connection, connection));
        Ok(())
    }

    /// A POST, because nothing on its way may repeat one to cover up a failure.
    fn request(self, id: &str, traffic: Traffic) -> Request<Body> {
        let mut request = Request::builder().method(Method::POST).header(wire::REQUEST_ID, id);
        if traffic == Traffic::Scrapes {
            request = request.header("x-prometheus-scrape-timeout-seconds", "10");
        }
        request = match self.kind {
            Kind::Grpc => request
                .uri(format!("http://{}/test.Words/Shout", caller::HOST))
                .header("content-type", "application/grpc")
                .header("te", "trailers"),
            Kind::NewConnection | Kind::KeptConnection => {
                request.uri("/slow/20").header("host", caller::HOST)
            }
        };
        request.body(Body::new(Full::new(Bytes::from_static(WORD)))).unwrap()
    }

    async fn check(self, response: Response<Incoming>) -> Result<(), Failure> {
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(broken)?;
        let (trailers, body) = (body.trailers().cloned().unwrap_or_default(), body.to_bytes());
        let is_right = match self.kind {
            Kind::Grpc => {
                body == SHOUTED && trailers.get("grpc-status").is_some_and(|it| it == "0")
            }
            Kind::NewConnection | Kind::KeptConnection => body == "done",
        };
        if head.status == 200 && is_right {
            return Ok(());
        }
        Err(Failure::WrongAnswer(format!(
            "{} {:?} {body:?} {trailers:?}",
            head.status, head.headers
        )))
    }
}

/// Hands the request back if the connection closed before any of it was written.
async fn try_send(
    connection: &mut Connection,
    request: Request<Body>,
) -> Result<Result<Response<Incoming>, Request<Body>>, Failure> {
    // If it is not ready, the send says so too.
    let sent = match connection {
        Connection::Http1(sender) => {
            let _ = sender.ready().await;
            sender.try_send_request(request).await
        }
        Connection::H2c(sender) => sender.try_send_request(request).await,
    };
    match sent {
        Ok(response) => Ok(Ok(response)),
        Err(mut error) => error.take_message().map(Err).ok_or_else(|| broken(error.into_error())),
    }
}

fn broken(error: hyper::Error) -> Failure {
    Failure::Broken(format!("{error:?}"))
}

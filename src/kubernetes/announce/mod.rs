//! Announcements: a pod says that it is starting, before any EndpointSlice does.
//!
//! The message is a token and nothing else. Which pod it is comes from the API server, and its
//! address from the connection.

mod nodes;
mod pace;
mod vet;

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
use k8s_openapi::api::core::v1::Pod;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use self::nodes::Nodes;
use self::pace::Pace;
use super::api::{ApiError, Cluster};
use super::backend::ServiceFacts;
use super::pod;
use crate::metrics::PROCESS;
use crate::model::{AUDIENCE, Location, Name, PodRef, printable};
use crate::{clock, side_port};

const MAX_CONNECTIONS: usize = 256;
/// By then the slice has long said the same.
const TIMEOUT: Duration = Duration::from_secs(5);
/// For a sender that is only to be told to slow down.
const SURPLUS_TIMEOUT: Duration = Duration::from_millis(250);
const LARGEST_HEAD: usize = 16 << 10;

/// A pod that has proved who and where it is.
pub struct Announcement {
    pub namespace: Name,
    pub reference: Arc<PodRef>,
    pod: Pod,
    pub address: IpAddr,
}

pub type Delivery = (Announcement, oneshot::Sender<Result<(), Refusal>>);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this port takes only POST /announce")]
    NotAnAnnouncement,
    #[error("too many announcements")]
    TooMany,
    #[error("there is no bearer token")]
    NoToken,
    #[error("the token is not valid for the audience {AUDIENCE}: {0}")]
    BadToken(String),
    #[error("the token is not bound to a pod")]
    NotAPod,
    #[error("the token's pod is deleted, has ended or is on no node")]
    PodGone,
    #[error("a pod on the host's network cannot announce itself")]
    HostNetwork,
    #[error("{0} is not the address of the token's pod")]
    ForeignAddress(IpAddr),
    #[error("no Service that an Activation of this install names selects the pod")]
    NotSelected,
    #[error("this replica is not ready")]
    NotReady,
    #[error("cannot check the announcement: {0}")]
    Api(#[from] ApiError),
}

impl Refusal {
    /// The sender tries again after 429 and 503.
    fn status(&self) -> StatusCode {
        match self {
            Self::NotAnAnnouncement => StatusCode::NOT_FOUND,
            Self::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Self::NoToken | Self::BadToken(_) => StatusCode::UNAUTHORIZED,
            Self::NotAPod
            | Self::PodGone
            | Self::HostNetwork
            | Self::ForeignAddress(_)
            | Self::NotSelected => StatusCode::FORBIDDEN,
            Self::NotReady | Self::Api(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Announcement {
    /// What a slice of the Service will say of the pod, if the Service selects it.
    pub fn location_in(&self, service: &ServiceFacts) -> Option<Location> {
        let labels = self.pod.metadata.labels.as_ref()?;
        service.selector.as_ref().filter(|selector| selector.matches(labels))?;
        let spec = self.pod.spec.as_ref()?;
        let ports = service.targets.iter().filter_map(|(name, target)| {
            Some((
                name.clone(),
                pod::lasting_containers(spec).find_map(|it| pod::port(it, target))?,
            ))
        });
        Some(Location { addresses: [self.address].into(), ports: ports.collect() })
    }
}

struct Desk {
    cluster: Arc<Cluster>,
    nodes: Nodes,
    /// Only this machine can reach the port, so the pods are here too.
    is_on_loopback: bool,
    discovery: mpsc::Sender<Delivery>,
}

pub async fn serve(
    listener: std::net::TcpListener,
    cluster: Arc<Cluster>,
    discovery: mpsc::Sender<Delivery>,
) -> io::Result<()> {
    let is_on_loopback = listener.local_addr()?.ip().is_loopback();
    let desk = Arc::new(Desk { cluster, nodes: Nodes::default(), is_on_loopback, discovery });
    let mut pace = Pace::default();
    let connection =
        |stream, peer| desk.clone().attend(stream, peer, pace.admits(peer, clock::now()));
    tokio::select! {
        ended = side_port::serve(listener, MAX_CONNECTIONS, connection) => ended,
        () = desk.nodes.follow(&desk.cluster) => Ok(()),
    }
}

impl Desk {
    async fn attend(self: Arc<Self>, stream: TcpStream, peer: IpAddr, is_admitted: bool) {
        let answer = |request| {
            let (desk, token) = (self.clone(), token_of(&request));
            async move {
                let outcome =
                    if is_admitted { desk.take(token, peer).await } else { Err(Refusal::TooMany) };
                Ok::<_, Infallible>(respond(outcome, peer))
            }
        };
        let mut server = http1::Builder::new();
        server.keep_alive(false).max_buf_size(LARGEST_HEAD);
        let connection = server.serve_connection(TokioIo::new(stream), service_fn(answer));
        let limit = if is_admitted { TIMEOUT } else { SURPLUS_TIMEOUT };
        // A sender that is slow or gone has nobody to tell.
        let _ = tokio::time::timeout(limit, connection).await;
    }

    async fn take(&self, token: Result<String, Refusal>, peer: IpAddr) -> Result<(), Refusal> {
        let token = token?;
        if pod::is_local(peer) && !self.is_on_loopback {
            return Err(Refusal::ForeignAddress(peer));
        }
        let announcement = vet::vet(&self.cluster, &self.nodes, token, peer).await?;
        let (reply, outcome) = oneshot::channel();
        self.discovery.send((announcement, reply)).await.map_err(|_| Refusal::NotReady)?;
        outcome.await.map_err(|_| Refusal::NotReady)?
    }
}

fn token_of<B>(request: &Request<B>) -> Result<String, Refusal> {
    if (request.method(), request.uri().path()) != (&Method::POST, "/announce") {
        return Err(Refusal::NotAnAnnouncement);
    }
    let credentials = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    match credentials.and_then(|it| it.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim().into()),
        _ => Err(Refusal::NoToken),
    }
}

fn respond(outcome: Result<(), Refusal>, peer: IpAddr) -> Response<String> {
    let (status, line, counter) = match outcome {
        Ok(()) => (StatusCode::OK, "accepted".to_owned(), &PROCESS.announcements_accepted),
        Err(refusal) => {
            let line = printable(&refusal.to_string());
            tracing::debug!("refused an announcement from {peer}: {line}");
            (refusal.status(), line, &PROCESS.announcements_refused)
        }
    };
    counter.add_one();
    let mut response = Response::new(line + "\n");
    *response.status_mut() = status;
    response
}

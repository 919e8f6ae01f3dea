//! One request of each kind, and the check that its answer is whole and its own.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use prost::Message as _;
use tokio_tungstenite::tungstenite::{self, Message, client::IntoClientRequest};
use tonic::body::Body;

use crate::harness::caller::{self, Connection, HOST, Transport};
use crate::harness::workload::Protocol;
use crate::wire;

/// A stream or a WebSocket carries this many messages each way, a pause apart.
const MESSAGES: usize = 5;
const PAUSE: Duration = Duration::from_millis(100);
/// More than wakegate keeps for a second try, and enough for it to splice the answer.
static UPLOAD: [u8; 256 * 1024] = [b'x'; 256 * 1024];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Get,
    /// Takes the app 50 ms, so that faults find some of these inside a pod.
    SlowGet,
    Post,
    SlowPost,
    Upload,
    Grpc,
    GrpcStream,
    WebSocket,
}

/// The strings are for whoever reads the report; the audit takes no notice of them.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the connection closed before it was written, or its stream was turned down")]
    Unsent,
    #[error("wakegate answered upstream-failed")]
    UpstreamFailed,
    #[error("the connection or the stream broke before a response began: {0}")]
    Broken(String),
    #[error("the response broke off: {0}")]
    Cut(String),
    /// Any other error of wakegate's too.
    #[error("a wrong answer came: {0}")]
    Wrong(String),
    #[error("no answer came")]
    Unanswered,
}

pub fn describe(cause: impl std::fmt::Debug) -> String {
    format!("{cause:?}").chars().take(400).collect()
}

impl Kind {
    pub fn is_idempotent(self) -> bool {
        matches!(self, Self::Get | Self::SlowGet | Self::WebSocket)
    }

    pub fn protocol(self) -> Protocol {
        if matches!(self, Self::Grpc | Self::GrpcStream) { Protocol::H2c } else { Protocol::Http1 }
    }
}

/// Makes a call of any kind but `WebSocket`.
pub async fn exchange(connection: &mut Connection, kind: Kind, id: u64) -> Result<(), Failure> {
    let (mut request, expected) = request(kind, id);
    request.headers_mut().insert(wire::REQUEST_ID, id.into());
    let (head, body) = connection.send(request).await.map_err(classify)?.into_parts();
    let body = body.collect().await.map_err(|error| Failure::Cut(describe(error)))?;
    check_head(head.status == StatusCode::OK, &head.headers, id)?;
    let grpc_status = body.trailers().and_then(|trailers| trailers.get("grpc-status"));
    if kind.protocol() == Protocol::H2c && grpc_status.is_none_or(|status| status != "0") {
        return Err(Failure::Cut(describe(body.trailers())));
    }
    let body = body.to_bytes();
    if body == expected { Ok(()) } else { Err(Failure::Wrong(describe(body))) }
}

pub async fn exchange_messages(stream: impl Transport, id: u64) -> Result<(), Failure> {
    let cut = |error| Failure::Cut(describe(error));
    let mut request = format!("ws://{HOST}/websocket").into_client_request().unwrap();
    request.headers_mut().insert(wire::REQUEST_ID, id.into());
    let (mut socket, response) = match tokio_tungstenite::client_async(request, stream).await {
        Err(tungstenite::Error::Http(answer)) => return check_head(false, answer.headers(), id),
        upgraded => upgraded.map_err(|error| Failure::Broken(describe(error)))?,
    };
    check_head(true, response.headers(), id)?;
    let words = (0..MESSAGES).map(|number| Message::text(format!("{id} {number}")));
    for message in words.chain([Message::Close(None)]) {
        tokio::time::sleep(PAUSE).await;
        socket.send(message.clone()).await.map_err(cut)?;
        let echo = socket.next().await.unwrap_or(Err(tungstenite::Error::ConnectionClosed));
        match echo.map_err(cut)? {
            echo if echo == message => {}
            other => return Err(Failure::Wrong(describe(other))),
        }
    }
    Ok(())
}

/// The request, and the body that must come back.
fn request(kind: Kind, id: u64) -> (Request<Body>, Bytes) {
    let whole = |body: &Bytes| Body::new(Full::new(body.clone()));
    let get = |path| caller::request(Method::GET, path, Body::empty());
    let post = |path, body| caller::request(Method::POST, path, body);
    let grpc = |path, body| {
        let mut request = post(path, body);
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        request
    };
    let echo = |body: Bytes| (post("/echo", whole(&body)), body);
    let word = || grpc_message(format!("word {id}"));
    let shout = || grpc_message(format!("WORD {id}"));
    match kind {
        Kind::Get => (get("/"), "hello".into()),
        Kind::SlowGet => (get("/slow/50"), "done".into()),
        Kind::Post => echo(id.to_string().into()),
        Kind::SlowPost => (post("/slow/50", whole(&"an order".into())), "done".into()),
        Kind::Upload => echo(Bytes::from_static(&UPLOAD)),
        Kind::Grpc => (grpc("/test.Words/Shout", whole(&word())), shout()),
        Kind::GrpcStream => {
            let words = stream::repeat(word()).take(MESSAGES).then(async |word| {
                tokio::time::sleep(PAUSE).await;
                Ok::<_, Infallible>(Frame::data(word))
            });
            let request = grpc("/test.Words/ShoutEach", Body::new(StreamBody::new(words)));
            (request, shout().repeat(MESSAGES).into())
        }
        Kind::WebSocket => unreachable!("a WebSocket takes a connection of its own"),
    }
}

fn grpc_message(text: String) -> Bytes {
    let length = u32::try_from(text.encoded_len()).unwrap().to_be_bytes();
    [&[0][..], &length, &text.encode_to_vec()].concat().into()
}

fn check_head(has_right_status: bool, headers: &HeaderMap, id: u64) -> Result<(), Failure> {
    if has_right_status && headers.get(wire::REQUEST_ID) == Some(&id.into()) {
        Ok(())
    } else if headers.get("wakegate-error").is_some_and(|error| error == "upstream-failed") {
        Err(Failure::UpstreamFailed)
    } else {
        Err(Failure::Wrong(describe(headers)))
    }
}

fn classify(error: hyper::Error) -> Failure {
    let http2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    let is_turned_down = http2.is_some_and(|error| {
        error.is_remote()
            && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    });
    if is_turned_down || error.is_canceled() || error.is_closed() {
        Failure::Unsent
    } else {
        Failure::Broken(describe(error))
    }
}

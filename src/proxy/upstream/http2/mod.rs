//! Requests to pods over HTTP/2.

mod connections;
mod size;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::Reason;
use http::header::{EXPECT, HOST};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri};
use hyper::body::Frame;
use tokio::task::spawn_local;

pub use connections::Connections;

use self::connections::OpenStream;
use self::size::Http2Size;
use super::failure::{Failure, is_silence};
use crate::budget::Account;
use crate::pool::Slot;
use crate::proxy::h2_body::{Receiver, Sender};
use crate::proxy::headers::HeadSize;
use crate::proxy::request_body::RequestBody;
use crate::tasks::{BoxError, OwnedTask};

pub struct UpstreamBody {
    body: Receiver,
    _uploading: Option<OwnedTask>,
    _stream: OpenStream,
}

/// Sends a request, and waits for its response's head. `scheme` replaces the one that the caller
/// gave.
pub async fn send(
    connections: &Connections,
    slot: &mut Slot,
    head: &Parts,
    scheme: Option<Scheme>,
    body: Option<&RequestBody>,
    account: &Arc<Account>,
    on_interim: &dyn Fn(Response<()>),
) -> Result<Response<UpstreamBody>, Failure> {
    let head = translate(head, scheme).map_err(Failure::InvalidResponse)?;
    let size = Http2Size::of(&head);
    let (stream, was_reused) = match connections.with_room(slot, size)? {
        Some(stream) => (stream, true),
        None => (Box::pin(connections.open(slot, size, account)).await?, false),
    };
    let (mut answer, sink) = connections.send(&stream, head, body.is_none())?;
    let mut upload = body.map(|body| {
        let sender = Sender::new(sink, Some(account.clone()), stream.max_trailer_bytes());
        Box::pin(upload(body.clone(), sender))
    });
    let response = poll_fn(|cx| {
        upload.take_if(|upload| upload.poll_unpin(cx).is_ready());
        while let Poll::Ready(Some(Ok(interim))) = answer.poll_informational(cx) {
            if interim.status() != StatusCode::CONTINUE && fits(&interim) {
                on_interim(interim);
            }
        }
        Pin::new(&mut answer).poll(cx)
    });
    let response = response.await.inspect_err(|_| connections.failed(size));
    let response = response.map_err(|error| classify(error, was_reused))?;
    if !fits(&response) {
        return Err(Failure::InvalidResponse("the head is too large".into()));
    }
    connections.answered(&stream, size, response.status());
    let _uploading = upload.map(|upload| OwnedTask::new(spawn_local(upload)));
    Ok(response.map(|body| UpstreamBody { body: Receiver::new(body), _uploading, _stream: stream }))
}

fn fits<B>(response: &Response<B>) -> bool {
    HeadSize::of_fields(response.headers()).is_within_limits()
}

fn translate(head: &Parts, scheme: Option<Scheme>) -> Result<Request<()>, BoxError> {
    let mut sent = Request::new(());
    *sent.method_mut() = head.method.clone();
    *sent.headers_mut() = head.headers.clone();
    // The body is read at once, which answers the caller's expectation.
    sent.headers_mut().remove(EXPECT);
    let host = sent.headers_mut().remove(HOST);
    let mut uri = head.uri.clone().into_parts();
    uri.scheme = scheme.or(uri.scheme).or(Some(Scheme::HTTP));
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    if uri.authority.is_none() {
        let host = host
            .as_ref()
            .filter(|host| !host.is_empty())
            .map_or(&b"localhost"[..], |host| host.as_bytes());
        uri.authority = Some(Authority::try_from(host)?);
    }
    *sent.uri_mut() = Uri::from_parts(uri)?;
    Ok(sent)
}

fn classify(error: h2::Error, was_reused: bool) -> Failure {
    // A GOAWAY fails only the streams that it says were not processed.
    if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) {
        return Failure::Unsent;
    }
    let is_silent = error.get_io().is_some_and(is_silence);
    // Unlike a closed connection, a reset stream is the pod's answer to this very request.
    Failure::Lost { was_reused: was_reused && error.is_io(), is_silent, cause: error.into() }
}

/// Sends the request's body. A failure shows in the response.
async fn upload(mut body: RequestBody, mut sender: Sender) {
    if poll_fn(|cx| sender.poll_send(cx, &mut body)).await.is_err() {
        sender.reset(Reason::CANCEL);
    }
}

impl UpstreamBody {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.body.poll_frame(cx).map_err(reset_for_caller)
    }

    pub fn compact(&mut self) {
        self.body.compact();
    }

    pub fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// The reason for a stream's reset is passed on, unless it would say "complete" or "safe to
/// repeat". The end of the pod's connection is no such reason.
fn reset_for_caller(error: h2::Error) -> BoxError {
    let misleads = matches!(error.reason(), Some(Reason::NO_ERROR | Reason::REFUSED_STREAM));
    let is_about_stream = !(error.is_io() || error.is_go_away());
    if is_about_stream && !misleads { error.into() } else { error.to_string().into() }
}

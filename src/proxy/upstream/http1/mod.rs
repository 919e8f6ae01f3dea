//! Requests to pods over HTTP/1.1.
//!
//! Whoever waits for the response reads and writes the socket, so a request crosses no task and no
//! channel. That, and not copying the request for each try, is why this is not hyper's client.

mod decode;
mod encode;
#[cfg(any(test, feature = "fuzz"))]
pub mod oracle;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::header::EXPECT;
use http::{Response, StatusCode, Version};
use hyper::body::Frame;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use self::decode::Decoder;
use self::encode::{Framing, Unfinished};
use super::connection::Connection;
use super::failure::{Failure, is_silence};
use super::login::Login;
use super::pool::ConnectionPool;
use super::request::{Attempt, Reuse, Upgrade, UpstreamRequest};
use crate::budget::Pressure;
use crate::pool::{Owner, Slot};
use crate::proxy::header_case::HeaderCase;
use crate::proxy::request_body::RequestBody;
use crate::proxy::socket::{Raw, Socket};
use crate::proxy::splice;
use crate::tasks::BoxError;

/// A body this small fits the pod's socket buffer whether or not the pod reads it.
const SMALL_BODY: u64 = 16 * 1024;
/// How long a pod has to answer `Expect` before the body is sent anyway.
const EXPECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The request's side of an exchange, which goes on while the response is read.
enum Sending {
    Done,
    Body {
        writing: LocalBoxFuture<'static, Result<(), Unfinished>>,
        go_ahead: Option<Rc<Notify>>,
    },
    /// The pod may have answered before it stopped reading, so this is not yet a failure.
    Refused(io::Error),
}

pub struct UpstreamBody {
    decoder: Decoder,
    /// Taken only as the body is dropped.
    connection: Option<Box<Connection>>,
    sending: Sending,
    pool: Rc<ConnectionPool>,
    login: Option<Rc<Login>>,
    splice_to: Option<Socket>,
}

pub async fn send(
    pool: &Rc<ConnectionPool>,
    slot: &mut Slot,
    attempt: Attempt<'_>,
) -> Result<Response<UpstreamBody>, Failure> {
    let Attempt { request, now, .. } = attempt;
    let reuse = if slot.is_half_open() { Reuse::None } else { attempt.reuse };
    let pooled = pool.take_http1(slot, owner(request.login.as_deref()), reuse, now);
    let was_reused = pooled.is_some();
    let mut connection = match pooled {
        Some(connection) => connection,
        None => Box::pin(Connection::open(slot, request.memory.account())).await?,
    };
    let is_large = |body: &RequestBody| body.length().is_none_or(|length| length > SMALL_BODY);
    let may_push_back = request.upgrade.is_some() || request.body.as_ref().is_some_and(is_large);
    connection.begin_request(now, may_push_back);

    let is_stream = request.upgrade == Some(Upgrade::Stream);
    let mut sending = match request.body.as_ref().filter(|_| !is_stream) {
        Some(body) => Sending::body(connection.socket.clone(), request, body.clone()),
        None => {
            let head = encode::head(&request.head, request.raw_head.as_ref(), Framing::NoBody);
            let written = connection.socket.write_all(&head).await;
            written.map_or_else(Sending::Refused, |()| Sending::Done)
        }
    };
    let response = poll_fn(|cx| poll_head(cx, &mut connection, &mut sending, attempt)).await;
    let mut response = response.map_err(|cause| classify(&connection.socket, cause, was_reused))?;
    if is_stream && response.status() == StatusCode::SWITCHING_PROTOCOLS {
        response.body_mut().read_until_close();
        sending = Sending::raw(connection.socket.clone(), request.body.clone());
    }
    Ok(response.map(|decoder| UpstreamBody {
        decoder,
        connection: Some(connection),
        sending: sending.detach(),
        pool: pool.clone(),
        login: request.login.clone(),
        splice_to: None,
    }))
}

fn owner(login: Option<&Login>) -> Owner {
    login.map_or(Owner::ANYONE, |login| login.owner)
}

fn poll_head(
    cx: &mut Context<'_>,
    connection: &mut Connection,
    sending: &mut Sending,
    attempt: Attempt<'_>,
) -> Poll<Result<Response<Decoder>, BoxError>> {
    let method = &attempt.request.head.method;
    loop {
        if ready!(sending.poll_alongside(cx, |cx| connection.poll_fill(cx, false)))? == 0 {
            return Poll::Ready(Err("the pod closed the connection".into()));
        }
        while let Some(response) = decode::head(&mut connection.unread, method)? {
            match response.status() {
                StatusCode::CONTINUE => sending.go_ahead(),
                status if decode::is_interim(status) => {
                    let (mut head, mut decoder) = response.into_parts();
                    head.extensions.insert(decoder.take_header_case());
                    (attempt.on_interim)(Response::from_parts(head, ()));
                }
                _ => return Poll::Ready(Ok(response)),
            }
        }
    }
}

fn classify(socket: &Socket, cause: BoxError, was_reused: bool) -> Failure {
    if !socket.has_written() {
        return Failure::Unsent;
    }
    if socket.has_read() {
        return Failure::InvalidResponse(cause);
    }
    let is_silent = cause.downcast_ref().is_some_and(is_silence);
    Failure::Lost { was_reused, is_silent, cause }
}

impl Sending {
    fn body(mut socket: Socket, request: &UpstreamRequest, upload: RequestBody) -> Self {
        let head = &request.head;
        let framing = upload.length().map_or(Framing::Chunked, Framing::Length);
        let mut unsent = encode::head(head, request.raw_head.as_ref(), framing);
        let trailers = encode::allowed_trailers(&head.headers);
        let expects = head.version == Version::HTTP_11 && head.headers.contains_key(EXPECT);
        let go_ahead = expects.then(Rc::<Notify>::default);
        let asked = go_ahead.clone();
        let writing = async move {
            // Reading the body is what sends the caller its 100, so that waits for the pod's.
            if let Some(asked) = asked {
                socket.write_all(&std::mem::take(&mut unsent)).await?;
                let _ = tokio::time::timeout(EXPECT_TIMEOUT, asked.notified()).await;
            }
            encode::body(socket, unsent, upload, framing, &trailers).await
        };
        Self::Body { writing: writing.boxed_local(), go_ahead }
    }

    /// Sends the body with no framing, and then closes the sending side.
    fn raw(socket: Socket, body: Option<RequestBody>) -> Self {
        let writing = async move {
            if let Some(body) = body {
                encode::body(socket.clone(), Vec::new(), body, Framing::UntilClose, &[]).await?;
            }
            socket.close_write();
            Ok(())
        };
        Self::Body { writing: writing.boxed_local(), go_ahead: None }
    }

    fn go_ahead(&self) {
        if let Self::Body { go_ahead: Some(go_ahead), .. } = self {
            go_ahead.notify_one();
        }
    }

    /// Gives what is left a task, since a response is polled only while its caller reads it.
    fn detach(self) -> Self {
        let Self::Body { writing, .. } = self else { return self };
        let task = AbortOnDropHandle::new(spawn_local(writing));
        let writing = task.map(|joined| joined.unwrap_or(Err(Unfinished::Body))).boxed_local();
        Self::Body { writing, go_ahead: None }
    }

    /// Writes what can be written, then polls `read`, which gives a count of bytes.
    fn poll_alongside(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if let Self::Body { writing, .. } = self
            && let Poll::Ready(written) = writing.poll_unpin(cx)
        {
            *self = match written {
                Ok(()) => Self::Done,
                Err(Unfinished::Socket(error)) => Self::Refused(error),
                Err(broken @ Unfinished::Body) => {
                    *self = Self::Refused(io::ErrorKind::ConnectionAborted.into());
                    return Poll::Ready(Err(io::Error::other(broken)));
                }
            };
        }
        Poll::Ready(match (ready!(read(cx))?, self) {
            // A socket reports its error once. After that a reset reads like a clean close.
            (0, Self::Refused(error)) => Err(error.kind().into()),
            (count, _) => Ok(count),
        })
    }
}

impl UpstreamBody {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(None) };
        loop {
            let frame = self.decoder.frame(&mut connection.unread)?;
            if frame.is_some() || self.decoder.has_ended() {
                return Poll::Ready(frame.map(Ok));
            }
            let ahead = self.decoder.data_ahead();
            // Large reads are for a caller that has its connection to itself, while there is room.
            let account = connection.socket.descriptor().map(|it| it.account());
            let account = account.filter(|it| it.highest_pressure() == Pressure::None);
            let bulk = self.splice_to.as_ref().zip(account);
            let may_read_bulk = bulk.is_some();
            let mut route = bulk
                .filter(|(caller, _)| ahead >= splice::MIN_BYTES && caller.takes_pipe())
                .filter(|_| !connection.socket.is_tls())
                .and_then(|(caller, account)| Some((caller, self.pool.pipe(account)?)));
            let count = ready!(self.sending.poll_alongside(cx, |cx| match &mut route {
                Some((_, pipe)) => connection.socket.poll_fill(cx, pipe, ahead),
                None => connection.poll_fill(cx, may_read_bulk),
            }))?;
            if count == 0 {
                self.decoder.closed();
                let cut = || Err("the pod closed the connection in mid-response".into());
                return Poll::Ready((!self.decoder.has_ended()).then(cut));
            }
            if let Some((caller, pipe)) = route {
                self.decoder.skip(count);
                return Poll::Ready(Some(Ok(Frame::data(caller.placeholder_for(pipe)))));
            }
        }
    }

    pub fn splice_to(&mut self, caller: &Socket) {
        self.splice_to = Some(caller.clone());
    }

    pub fn take_header_case(&mut self) -> HeaderCase {
        self.decoder.take_header_case()
    }

    pub fn is_end_stream(&self) -> bool {
        self.decoder.has_ended()
    }

    pub fn take_raw(&mut self) -> Option<Raw> {
        self.connection
            .take()
            .map(|connection| Raw { socket: connection.socket, unread: connection.unread })
    }
}

impl Drop for UpstreamBody {
    fn drop(&mut self) {
        if self.decoder.allows_reuse()
            && matches!(self.sending, Sending::Done)
            && let Some(mut connection) =
                self.connection.take_if(|connection| connection.unread.is_empty())
        {
            // Even an empty slice keeps its buffer alive.
            connection.unread = Bytes::new();
            self.pool.put_http1(connection, owner(self.login.as_deref()));
        }
    }
}

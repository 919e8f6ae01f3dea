//! One HTTP/1 connection as hyper sees it: its bytes, and the service that answers its requests.

use std::cell::{Cell, Ref, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::reader::{NoHead, Reader};
use super::writer::Writer;
use crate::model::Moment;
use crate::proxy::connection::Downstream;
use crate::proxy::forward::{Forwarding, ResponseBody, Tunnel};
use crate::proxy::limits;
use crate::proxy::request_body::Source;
use crate::proxy::socket::Peer;
use crate::proxy::timer::TICK;

/// How often a close is looked for behind bytes that are unread, since it wakes nobody.
const CLOSE_POLL: Duration = Duration::from_millis(250);
/// A caller that closes during a response is taken for gone if no write tests that for so long.
const UNTESTED_CLOSE: Duration = Duration::from_secs(1);

pub struct Session {
    pub downstream: Rc<Downstream>,
    reader: RefCell<Reader>,
    writer: RefCell<Writer>,
    /// What the connection turns into once its 101 is written.
    tunnel: Cell<Option<Box<Tunnel>>>,
    response: Cell<ResponseState>,
    /// A response was sent in parts, so the kernel may still have much of it.
    has_streamed: Cell<bool>,
    /// When the caller was seen to have closed its sending side.
    closed_at: Cell<Option<Moment>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ResponseState {
    #[default]
    NotBegun,
    Chunked,
    Plain,
}

/// What is known of a caller whose request is open.
pub enum CallerState {
    Gone,
    LookAgainAt(Moment),
}

pub struct Io(pub Rc<Session>);

impl Session {
    pub fn new(downstream: Rc<Downstream>, first_bytes: Vec<u8>) -> Rc<Self> {
        let (writer, tunnel, response, has_streamed, closed_at) = Default::default();
        let reader = Reader::new(first_bytes).into();
        Rc::new(Self { downstream, reader, writer, tunnel, response, has_streamed, closed_at })
    }

    /// Starts to answer a request. The future is boxed because it is large, and hyper would copy
    /// it.
    pub fn answer(
        self: Rc<Self>,
        request: Request<Incoming>,
    ) -> Pin<Box<impl Future<Output = io::Result<Response<ResponseBody>>>>> {
        self.response.set(ResponseState::NotBegun);
        let raw_head = self.reader.borrow_mut().begin_body(request.body().size_hint().exact());
        let is_http11 = request.version() == Version::HTTP_11;
        let connection = request.headers().get(CONNECTION);
        let is_last = connection.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"close"));
        let (head, body) = request.into_parts();
        let forwarding = Forwarding::begin(&self.downstream, head, Source::Http1(body), raw_head);
        Box::pin(async move {
            let on_interim = |interim| {
                if is_http11 {
                    self.writer.borrow_mut().send_interim(&self.downstream.socket, &interim);
                }
            };
            let mut response = forwarding.response(&on_interim).await;
            if response.body().is_reset() {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            self.begin_response(&mut response, is_http11, is_last);
            Ok(response)
        })
    }

    fn begin_response(
        &self,
        response: &mut Response<ResponseBody>,
        is_http11: bool,
        is_last: bool,
    ) {
        let is_chunked = is_http11
            && response.body().is_streamed()
            && !response.headers().contains_key(CONTENT_LENGTH);
        self.response.set(if is_chunked { ResponseState::Chunked } else { ResponseState::Plain });
        self.writer.borrow_mut().respell_next_head(response.body_mut().take_header_case());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self.tunnel.set(response.body_mut().take_tunnel());
        }
        let is_streamed = response.body().is_streamed();
        if is_streamed {
            self.has_streamed.set(true);
            response.body_mut().splice_to(&self.downstream.socket);
        }
        let leaves_body_unread = !is_streamed && !self.reader.borrow().is_between_requests();
        if is_last || leaves_body_unread || self.downstream.should_close() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            if !is_streamed {
                self.downstream.socket.cork();
            }
        }
    }

    /// Tells a caller that has left from one that is only done sending.
    ///
    /// Both look the same until something is written: only the first answers that with a reset.
    pub fn caller_state(&self, cx: &mut Context<'_>) -> CallerState {
        let (socket, now) = (&self.downstream.socket, self.downstream.worker.timers.last_tick());
        let closed_at = match (self.closed_at.get(), socket.poll_peer(cx)) {
            (Some(closed_at), _) => closed_at,
            (None, Peer::Silent) => return CallerState::LookAgainAt(now + limits::IDLE_CONNECTION),
            (None, Peer::HasSent) => return CallerState::LookAgainAt(now + CLOSE_POLL),
            (None, Peer::HasClosed) => {
                socket.mark();
                self.closed_at.set(Some(now));
                now
            }
        };
        let mut writer = self.writer.borrow_mut();
        match self.response.get() {
            ResponseState::NotBegun => writer.send_ahead(cx, socket),
            ResponseState::Chunked if !socket.has_written() => writer.pad_chunk_size(cx, socket),
            ResponseState::Chunked | ResponseState::Plain => {}
        }
        // Nothing can be added to a plain body, but a close right after the request is a half-close.
        let came_with_request = self.response.get() == ResponseState::Plain
            && self.downstream.last_request().is_some_and(|it| closed_at < it + UNTESTED_CLOSE);
        let is_tested = came_with_request || socket.has_written() || writer.blocked_bytes() > 0;
        if socket.is_broken() || (!is_tested && closed_at + UNTESTED_CLOSE <= now) {
            return CallerState::Gone;
        }
        CallerState::LookAgainAt(now + (now - closed_at).clamp(TICK, UNTESTED_CLOSE))
    }

    pub fn reader(&self) -> Ref<'_, Reader> {
        self.reader.borrow()
    }

    /// Ready once the next request's head is all there.
    pub fn poll_head(&self, cx: &mut Context<'_>) -> Poll<Result<(), NoHead>> {
        self.reader.borrow_mut().poll_head(cx, &self.downstream.socket)
    }

    /// hyper is gone, and its buffers with it.
    pub fn release_buffers(&self) {
        self.reader.borrow_mut().forget_reads();
        self.writer.take();
    }

    pub fn blocked_bytes(&self) -> usize {
        self.writer.borrow().blocked_bytes()
    }

    pub fn has_streamed(&self) -> bool {
        self.has_streamed.get()
    }

    pub fn take_tunnel(&self) -> Option<Box<Tunnel>> {
        self.tunnel.take()
    }
}

impl AsyncRead for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut reader = self.0.reader.borrow_mut();
        // The next request waits until the last response is out. The write that ends it wakes us.
        if reader.is_between_requests() && self.0.blocked_bytes() > 0 {
            return Poll::Pending;
        }
        reader.poll_read(cx, &self.0.downstream, buf)
    }
}

impl AsyncWrite for Io {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Session { downstream, reader, writer, .. } = &*self.0;
        // hyper's answer to a head that it cannot parse names no cause. We write our own.
        if let [only] = parts
            && reader.borrow().is_at_head()
            && (only.starts_with(b"HTTP/1.1 4") || only.starts_with(b"HTTP/1.0 4"))
        {
            return Poll::Ready(Ok(only.len()));
        }
        let was_blocked = self.0.blocked_bytes() > 0;
        let written = writer.borrow_mut().poll_write(cx, &downstream.socket, parts);
        if was_blocked && written.is_ready() && !downstream.is_busy() {
            cx.waker().wake_by_ref();
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Left to the owner, who knows whether it should be a close, a reset or a tunnel.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

//! Reads a caller's requests, and hands them to hyper one at a time.
//!
//! hyper never gets a byte past the request that it is working on. So each head is seen here as it
//! came, and between two requests hyper holds nothing that would be lost with it.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::io::ReadBuf;

use super::framing::Framing;
use super::head::{Head, HeadFinder};
use crate::budget::Pressure;
use crate::proxy::connection::Downstream;
use crate::proxy::forward::LocalReply;
use crate::proxy::socket::Socket;
use crate::proxy::upstream::RawHead;

/// The size of a read for a head. It is small, since what follows a head is better left with the
/// kernel while a request waits.
pub const HEAD_READ_BYTES: usize = 8 * 1024;

pub struct Reader {
    /// Read from the socket, and not yet handed on.
    unread: Vec<u8>,
    finder: HeadFinder,
    state: State,
    /// The most that hyper was handed at once.
    largest_read: usize,
}

enum State {
    /// hyper has asked for a head that has yet to come.
    Waiting,
    /// A head is being handed on, or hyper is parsing it.
    Head(Head),
    Body(Framing),
}

/// Why no head is coming.
pub enum NoHead {
    Closed,
    Refused(LocalReply),
}

impl Reader {
    pub fn new(unread: Vec<u8>) -> Self {
        Self { unread, finder: HeadFinder::default(), state: State::Waiting, largest_read: 0 }
    }

    /// Ready once the next request's head is all there.
    pub fn poll_head(&mut self, cx: &mut Context<'_>, socket: &Socket) -> Poll<Result<(), NoHead>> {
        loop {
            if !self.unread.is_empty()
                && let Some(head) = self.finder.take(&mut self.unread).map_err(NoHead::Refused)?
            {
                self.state = State::Head(head);
                return Poll::Ready(Ok(()));
            }
            if !matches!(ready!(socket.poll_append(cx, &mut self.unread, HEAD_READ_BYTES)), Ok(1..))
            {
                return Poll::Ready(Err(NoHead::Closed));
            }
        }
    }

    /// hyper's read. It ends, as if by a close, where a head is refused.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        downstream: &Downstream,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_between_requests() {
            self.state = State::Waiting;
            if ready!(self.poll_head(cx, &downstream.socket)).is_err() {
                return Poll::Ready(Ok(()));
            }
        }
        // hyper's buffer grows only when a read fills it.
        if matches!(self.state, State::Body(_))
            && self.unread.is_empty()
            && downstream.memory_pressure() >= Pressure::Trim
        {
            ready!(downstream.socket.poll_append(cx, &mut self.unread, HEAD_READ_BYTES / 2))?;
        }
        let before = buf.filled().len();
        match &mut self.state {
            State::Waiting => {}
            State::Head(Head { bytes, .. }) => {
                let length = bytes.len().min(buf.remaining());
                buf.put_slice(&bytes[..length]);
                bytes.advance(length);
            }
            State::Body(framing) if self.unread.is_empty() => {
                ready!(downstream.socket.poll_read_buf(cx, buf))?;
                let end = before + framing.advance(&buf.filled()[before..]);
                self.unread = buf.filled()[end..].to_vec();
                buf.set_filled(end);
            }
            State::Body(framing) => {
                let length =
                    framing.advance(&self.unread[..self.unread.len().min(buf.remaining())]);
                buf.put_slice(&self.unread[..length]);
                self.unread = self.unread.split_off(length);
            }
        }
        self.largest_read = self.largest_read.max(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }

    /// hyper has parsed the head, and found a body of this length or else a chunked one.
    pub fn begin_body(&mut self, length: Option<u64>) -> Option<RawHead> {
        match std::mem::replace(&mut self.state, State::Body(Framing::new(length))) {
            State::Head(head) => Some(head.raw_head),
            State::Waiting | State::Body(_) => None,
        }
    }

    /// Whether hyper has a head that has not become a request.
    pub fn is_at_head(&self) -> bool {
        matches!(self.state, State::Head(_))
    }

    pub fn is_between_requests(&self) -> bool {
        matches!(self.state, State::Waiting | State::Body(Framing::Ended))
    }

    /// Whether hyper has finished its last request, and asked for another.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    pub fn largest_read(&self) -> usize {
        self.largest_read
    }

    pub fn forget_reads(&mut self) {
        self.largest_read = 0;
    }
}

//! Writes hyper's responses to a caller, with what hyper has no way to say: interim responses, and
//! header names in the pod's case.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use http::Response;

use crate::proxy::header_case::HeaderCase;
use crate::proxy::limits::HEAD_BYTES;
use crate::proxy::socket::Socket;

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// How every response starts.
const FIRST_BYTE: u8 = b'H';
/// The most parts that are written together with a head.
const MAX_PARTS: usize = 4;

#[derive(Default)]
pub struct Writer {
    /// Interim responses, which go out before anything of hyper's.
    interim: Vec<u8>,
    /// For the head that hyper writes next.
    case: Option<HeaderCase>,
    /// What is sent in place of the start of hyper's next write.
    respelled: Vec<u8>,
    /// The first byte of hyper's next write has been sent ahead.
    is_ahead: bool,
    /// What hyper had in hand when the socket last took nothing.
    blocked_bytes: usize,
}

impl Writer {
    pub fn respell_next_head(&mut self, case: Option<HeaderCase>) {
        self.case = case;
    }

    pub fn blocked_bytes(&self) -> usize {
        self.blocked_bytes
    }

    /// Sends an interim response. They are only hints, so one that cannot go out in its turn is
    /// dropped.
    pub fn send_interim(&mut self, socket: &Socket, response: &Response<()>) {
        if self.is_ahead || self.blocked_bytes > 0 || self.interim.len() > HEAD_BYTES {
            return;
        }
        self.interim.extend(head(response));
        // What is left goes out with the final response, which also meets any error.
        let _ = self.poll_interim(&mut Context::from_waker(Waker::noop()), socket);
    }

    /// Sends the first byte of the response to come. A caller that is gone answers with a reset.
    pub fn send_ahead(&mut self, cx: &mut Context<'_>, socket: &Socket) {
        if !self.is_ahead && self.blocked_bytes == 0 && self.interim.is_empty() {
            self.is_ahead = socket.try_write(cx, FIRST_BYTE);
        }
    }

    /// Sends a leading zero of the next chunk's size, to the same end.
    pub fn pad_chunk_size(&self, cx: &mut Context<'_>, socket: &Socket) {
        // hyper is between two chunks whenever it has written all that it had.
        if self.blocked_bytes == 0 {
            socket.try_write(cx, b'0');
        }
    }

    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Socket,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        socket.check_placeholders(parts)?;
        let written = self.poll_parts(cx, socket, parts);
        self.blocked_bytes = match written {
            Poll::Pending => parts.iter().map(|part| part.len()).sum(),
            Poll::Ready(_) => 0,
        };
        written
    }

    fn poll_parts(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Socket,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let [first, rest @ ..] = parts else { return Poll::Ready(Ok(0)) };
        if let Some(case) = self.case.take() {
            self.respelled.extend_from_slice(first);
            let start = if first.starts_with(CONTINUE) { CONTINUE.len() } else { 0 };
            case.restore(&mut self.respelled[start..]);
        }
        ready!(self.poll_interim(cx, socket))?;
        let written = if std::mem::take(&mut self.is_ahead) {
            size_of_val(&FIRST_BYTE)
        } else if self.respelled.is_empty() {
            return socket.poll_write_parts(cx, parts);
        } else {
            let is_whole = self.respelled.len() == first.len();
            let rest = if is_whole { &rest[..rest.len().min(MAX_PARTS - 1)] } else { &[] };
            let mut parts = [IoSlice::new(&self.respelled); MAX_PARTS];
            parts[1..=rest.len()].copy_from_slice(rest);
            ready!(socket.poll_write_parts(cx, &parts[..=rest.len()]))?
        };
        self.respelled.drain(..written.min(self.respelled.len()));
        Poll::Ready(Ok(written))
    }

    fn poll_interim(&mut self, cx: &mut Context<'_>, socket: &Socket) -> Poll<io::Result<()>> {
        while !self.interim.is_empty() {
            let written = ready!(socket.poll_write_parts(cx, &[IoSlice::new(&self.interim)]))?;
            self.interim = self.interim.split_off(written);
        }
        Poll::Ready(Ok(()))
    }
}

/// The head of a response that hyper does not write.
pub fn head<B>(response: &Response<B>) -> Vec<u8> {
    let status = response.status();
    let reason = status.canonical_reason().unwrap_or_default();
    let mut head = format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).into_bytes();
    for (name, value) in response.headers() {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    response.extensions().get::<HeaderCase>().inspect(|case| case.restore(&mut head));
    head
}

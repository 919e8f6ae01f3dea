//! A TCP stream, with or without TLS, that hyper reads and writes while we keep a hand on it.

mod io_traits;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::splice::{self, Backlog, Pipe};
use super::tls::TlsSession;
use crate::budget::Charge;
use crate::clock;
use crate::model::Moment;

/// Up to this size, joining the parts of a message costs less than a vectored write.
const JOINED_BYTES: usize = 2048;

/// Up to this much is read through the stack, which stays in the cache, and kept at its own size.
pub const STACK_READ_BYTES: usize = 32 * 1024;
/// A write that has waited so long waits for a peer that is not reading.
const STALL: Duration = Duration::from_millis(20);

/// What a peer has done that has yet to be read.
pub enum Peer {
    Silent,
    HasSent,
    HasClosed,
}

/// A connection that HTTP is done with, and what had already been read from it.
pub struct Raw {
    pub socket: Socket,
    pub unread: Bytes,
}

#[derive(Clone)]
pub struct Socket(Rc<Inner>);

struct Inner {
    stream: RefCell<TcpStream>,
    tls: RefCell<Option<Box<TlsSession>>>,
    spliced: RefCell<Backlog>,
    has_read: Cell<bool>,
    has_written: Cell<bool>,
    was_reset: Cell<bool>,
    is_corked: Cell<bool>,
    /// Since when writes have had to wait.
    blocked_at: Cell<Moment>,
    descriptor: Option<Charge>,
}

/// What a socket consists of, in a form that another thread can take over.
pub struct Parts {
    pub stream: TcpStream,
    tls: Option<Box<TlsSession>>,
    descriptor: Option<Charge>,
}

impl From<Parts> for Socket {
    fn from(Parts { stream, tls, descriptor }: Parts) -> Self {
        Self(Rc::new(Inner {
            stream: RefCell::new(stream),
            tls: RefCell::new(tls),
            spliced: RefCell::default(),
            has_read: Cell::new(false),
            has_written: Cell::new(false),
            was_reset: Cell::new(false),
            is_corked: Cell::new(false),
            blocked_at: Cell::new(Moment::NEVER),
            descriptor,
        }))
    }
}

impl Socket {
    pub fn new(stream: TcpStream, descriptor: Option<Charge>) -> Self {
        Parts { stream, tls: None, descriptor }.into()
    }

    /// Takes it apart. `None` if something else still uses it.
    pub fn into_parts(self) -> Option<Parts> {
        let Inner { stream, tls, descriptor, .. } = Rc::into_inner(self.0)?;
        Some(Parts { stream: stream.into_inner(), tls: tls.into_inner(), descriptor })
    }

    /// Runs the handshake. From then on, all that is read and written goes through the session.
    pub async fn start_tls(&self, mut session: Box<TlsSession>) -> io::Result<()> {
        poll_fn(|cx| self.poll_transport(cx, |it| session.handshake(it))).await?;
        self.0.tls.replace(Some(session));
        Ok(())
    }

    pub fn is_tls(&self) -> bool {
        self.0.tls.borrow().is_some()
    }

    pub fn tls_memory(&self) -> usize {
        self.0.tls.borrow().as_ref().map_or(0, |it| it.memory())
    }

    /// Tells a TLS peer that the close to come cuts nothing short.
    pub fn end_tls(&self) {
        if let Some(tls) = &mut *self.0.tls.borrow_mut() {
            tls.close(&mut Transport { socket: self, cx: &mut Context::from_waker(Waker::noop()) });
        }
    }

    fn poll_transport<T>(
        &self,
        cx: &mut Context<'_>,
        action: impl FnOnce(&mut Transport<'_, '_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let outcome = action(&mut Transport { socket: self, cx });
        if would_block(&outcome) { Poll::Pending } else { Poll::Ready(outcome) }
    }

    pub fn descriptor(&self) -> Option<&Charge> {
        self.0.descriptor.as_ref()
    }

    pub fn with<T>(&self, action: impl FnOnce(SockRef<'_>) -> T) -> T {
        action(SockRef::from(&*self.0.stream.borrow()))
    }

    /// Starts the record that [`Self::has_read`] and [`Self::has_written`] keep.
    pub fn mark(&self) {
        self.0.has_read.set(false);
        self.0.has_written.set(false);
    }

    pub fn has_read(&self) -> bool {
        self.0.has_read.get()
    }

    pub fn has_written(&self) -> bool {
        self.0.has_written.get()
    }

    /// Whether a write has found that the peer broke off, and had not closed first.
    pub fn was_reset(&self) -> bool {
        self.0.was_reset.get()
    }

    /// Whether a write is waiting for a peer that has stopped reading.
    pub fn is_stalled(&self, now: Moment) -> bool {
        let blocked_at = self.0.blocked_at.get();
        blocked_at < now && blocked_at + STALL < now
    }

    /// What the peer has done. It sees a close even behind data that is unread. Only while the peer
    /// is silent does a change wake the task.
    pub fn poll_peer(&self, cx: &mut Context<'_>) -> Peer {
        let stream = self.0.stream.borrow();
        if stream.poll_read_ready(cx).is_pending() {
            return Peer::Silent;
        }
        match stream.ready(Interest::READABLE).now_or_never() {
            Some(Ok(ready)) if ready.is_read_closed() => Peer::HasClosed,
            Some(Err(_)) => Peer::HasClosed,
            _ => Peer::HasSent,
        }
    }

    /// Waits for a byte, which stays unread. False if the connection ends first.
    pub async fn has_data(&self) -> bool {
        let peek = |cx: &mut Context<'_>| {
            self.0.stream.borrow().poll_peek(cx, &mut ReadBuf::new(&mut [0]))
        };
        matches!(std::future::poll_fn(peek).await, Ok(1..))
    }

    /// Whether it was reset or has timed out.
    pub fn is_broken(&self) -> bool {
        self.with(|socket| socket.peer_addr().is_err())
    }

    /// Asks the kernel, not the runtime's cached view, whether it is open with nothing to read.
    pub fn is_quiet(&self) -> bool {
        self.is_drained() && would_block(&self.peek())
    }

    /// Like [`Self::is_quiet`], but asks the kernel only if the runtime has seen something arrive.
    pub fn seems_quiet(&self) -> bool {
        self.is_drained()
            && would_block(&self.0.stream.borrow().try_io(Interest::READABLE, || self.peek()))
    }

    fn is_drained(&self) -> bool {
        self.0.tls.borrow().as_ref().is_none_or(|it| it.is_drained())
    }

    fn peek(&self) -> io::Result<usize> {
        self.with(|socket| socket.peek(&mut [MaybeUninit::uninit()]))
    }

    /// Makes the close a reset, which nobody can take for the end of a message.
    pub fn reset_on_close(&self) {
        // It fails only on a connection that is already broken.
        let _ = self.with(|socket| socket.set_linger(Some(Duration::ZERO)));
    }

    /// Has the kernel keep small writes until [`Self::close_write`] or [`Self::all_sent`], so that
    /// the last message and the close share a packet.
    pub fn cork(&self) {
        self.0.is_corked.set(true);
    }

    pub fn close_write(&self) {
        self.end_tls();
        // It fails only on a connection that is already broken.
        let _ = self.with(|socket| socket.shutdown(std::net::Shutdown::Write));
    }

    /// Resolves when the kernel has sent all that was written, or never will.
    pub async fn all_sent(&self) {
        if self.0.is_corked.take() {
            // Setting it again sends what was kept.
            let _ = self.with(|socket| socket.set_tcp_nodelay(true));
        }
        // With this mark, a socket counts as writable only while nothing is unsent.
        let _ = self.with(|socket| socket.set_tcp_notsent_lowat(1));
        let ask = |socket: BorrowedFd<'_>| match is_ready(socket, PollFlags::OUT)? {
            true => Ok(0),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        let _ = poll_fn(|cx| self.poll_io(cx, Interest::WRITABLE, ask)).await;
    }

    /// Reads and drops what arrives, until the peer closes or fails.
    pub async fn discard_input(&self) {
        let _ = tokio::io::copy(&mut self.clone(), &mut tokio::io::sink()).await;
    }

    /// Adds up to `max` bytes to `bytes`, and says how many. It needs no buffer while it waits.
    pub fn poll_append(
        &self,
        cx: &mut Context<'_>,
        bytes: &mut Vec<u8>,
        max: usize,
    ) -> Poll<io::Result<usize>> {
        let mut space = [const { MaybeUninit::uninit() }; STACK_READ_BYTES];
        let mut read = ReadBuf::uninit(&mut space[..max.min(STACK_READ_BYTES)]);
        ready!(self.poll_read_buf(cx, &mut read))?;
        match bytes.capacity() {
            0 => *bytes = read.filled().to_vec(),
            _ => bytes.extend_from_slice(read.filled()),
        }
        Poll::Ready(Ok(read.filled().len()))
    }

    pub fn poll_read_buf(
        &self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let polled = match &mut *self.0.tls.borrow_mut() {
            Some(tls) => self.poll_transport(cx, |it| tls.read(it, buf)),
            None => Pin::new(&mut *self.0.stream.borrow_mut()).poll_read(cx, buf),
        };
        if buf.filled().len() > before {
            self.0.has_read.set(true);
        }
        polled
    }

    /// Writes a byte if that needs no wait, and says whether it did.
    pub fn try_write(&self, cx: &mut Context<'_>, byte: u8) -> bool {
        matches!(self.poll_write_parts(cx, &[IoSlice::new(&[byte])]), Poll::Ready(Ok(1)))
            || self.0.tls.borrow_mut().as_mut().is_some_and(|it| it.abandon_write())
    }

    /// Writes from several buffers. After `Pending`, the next write has to begin with the same
    /// bytes.
    pub fn poll_write_parts(
        &self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(tls) = &mut *self.0.tls.borrow_mut() {
            return self.poll_transport(cx, |it| tls.write(it, parts));
        }
        let parts = match parts.iter().position(|part| splice::is_placeholder(part)) {
            Some(0) => {
                let mut spliced = self.0.spliced.borrow_mut();
                let send = |socket: BorrowedFd<'_>| spliced.send(&parts[0], socket);
                return self.note_write(self.poll_io(cx, Interest::WRITABLE, send));
            }
            Some(placeholder) => &parts[..placeholder],
            None => parts,
        };
        if parts.iter().map(|part| part.len()).sum::<usize>() <= JOINED_BYTES {
            let mut space = [const { MaybeUninit::uninit() }; JOINED_BYTES];
            let mut joined = ReadBuf::uninit(&mut space);
            parts.iter().for_each(|part| joined.put_slice(part));
            let more = if self.0.is_corked.get() { SendFlags::MORE } else { SendFlags::empty() };
            let send = |socket: BorrowedFd<'_>| {
                Ok(rustix::net::send(socket, joined.filled(), more | SendFlags::NOSIGNAL)?)
            };
            return self.note_write(self.poll_io(cx, Interest::WRITABLE, send));
        }
        self.note_write(Pin::new(&mut *self.0.stream.borrow_mut()).poll_write_vectored(cx, parts))
    }

    /// Reads into a pipe, not into memory.
    pub fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        max: u64,
    ) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Interest::READABLE, |socket| pipe.fill(socket, max))
    }

    pub fn takes_pipe(&self) -> bool {
        !self.is_tls() && self.0.spliced.borrow().has_room()
    }

    /// Fails if `parts`, which are all that hyper has to write, lack a placeholder that it was given.
    pub fn check_placeholders(&self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        self.0.spliced.borrow().check(parts)
    }

    /// Returns bytes that, written to this socket, send the pipe's content.
    pub fn placeholder_for(&self, pipe: Pipe) -> Bytes {
        self.0.spliced.borrow_mut().push(pipe)
    }

    fn poll_io(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream = self.0.stream.borrow();
        loop {
            ready!(match interest {
                Interest::READABLE => stream.poll_read_ready(cx),
                _ => stream.poll_write_ready(cx),
            })?;
            let outcome = stream.try_io(interest, || call(stream.as_fd()));
            if !would_block(&outcome) {
                return Poll::Ready(outcome);
            }
        }
    }

    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match written {
            Poll::Ready(Ok(1..)) => {
                self.0.has_written.set(true);
                self.0.blocked_at.set(Moment::NEVER);
            }
            Poll::Pending => self.0.blocked_at.set(self.0.blocked_at.get().min(clock::now())),
            Poll::Ready(Err(ref error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.0.was_reset.set(true);
            }
            Poll::Ready(_) => {}
        }
        written
    }
}

/// Whether the socket is ready for these events. It asks the kernel, without waiting.
pub fn is_ready(socket: impl AsFd, events: PollFlags) -> io::Result<bool> {
    Ok(rustix::event::poll(&mut [PollFd::new(&socket, events)], Some(&Timespec::default()))? > 0)
}

fn would_block<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The stream below TLS, for code that expects `WouldBlock`.
struct Transport<'a, 'b> {
    socket: &'a Socket,
    cx: &'a mut Context<'b>,
}

fn unless_pending<T>(polled: Poll<io::Result<T>>) -> io::Result<T> {
    match polled {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl io::Read for Transport<'_, '_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let (mut stream, mut buf) = (self.socket.0.stream.borrow_mut(), ReadBuf::new(buf));
        unless_pending(Pin::new(&mut *stream).poll_read(self.cx, &mut buf))?;
        Ok(buf.filled().len())
    }
}

impl io::Write for Transport<'_, '_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(buf)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let stream = &mut *self.socket.0.stream.borrow_mut();
        unless_pending(self.socket.note_write(match parts {
            [only] => Pin::new(stream).poll_write(self.cx, only),
            _ => Pin::new(stream).poll_write_vectored(self.cx, parts),
        }))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! The HTTP/2 connections to one port of one pod.
//!
//! A stream is opened only on a connection that has room for it by the pod's own settings, so no
//! request ever waits, unbounded and unseen, inside a connection.
//!
//! Many servers end a whole connection for one head that is too large. So a head that a pod is not
//! known to take goes on a connection of its own, which is shared once the pod has answered.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use h2::SendStream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use http::{Request, StatusCode};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, spawn_local};
use tokio_util::io::InspectReader;

use super::size::{Http2Size, SAFE_HEAD};
use crate::budget::{Account, Charge, Resource};
use crate::clock;
use crate::model::{Moment, Protocol};
use crate::pool::{CONNECT_TIMEOUT, IdleKey, Outcome, Owner, Slot, Target};
use crate::proxy::h2_body::Chunk;
use crate::proxy::limits;
use crate::proxy::upstream::dial::{dial, is_worth_keeping};
use crate::proxy::upstream::failure::Failure;
use crate::tasks::OwnedTask;

/// The most that `h2` decodes of a head or trailers. It is far above wakegate's own limit, which is
/// enforced stream by stream. Past this one, `h2` drops trailers or ends the connection.
const MAX_DECODED_BYTES: u32 = 16 << 20;
/// The buffers and header tables of one connection.
const BUFFERED_BYTES: u64 = 48 * 1024;
/// Holds a first SETTINGS frame with every setting there is.
const SETTINGS_BYTES: usize = 128;

#[derive(Default)]
pub struct Connections {
    shared: RefCell<Vec<Rc<Connection>>>,
    /// Held while a connection opens, so that a burst shares it.
    opening: Mutex<()>,
    /// The pod's `SETTINGS_MAX_HEADER_LIST_SIZE`, if it has one.
    stated_limit: Cell<Option<usize>>,
    /// The largest that the pod has answered, in each respect.
    largest_head: Cell<Http2Size>,
}

struct Connection {
    sender: RefCell<SendRequest<Chunk>>,
    target: Arc<Target>,
    streams: Cell<usize>,
    last_used: Cell<Moment>,
    stated_limit: Option<usize>,
    /// Set while it is idle and counts against its pod's limit.
    idle_key: Cell<Option<IdleKey>>,
    driver: OwnedTask,
    memory: Charge,
}

/// Stands for an idle connection among its pod's. Dropping it closes the connection.
struct Idle(Option<AbortHandle>);

/// Counts a stream, and keeps its connection open.
pub struct OpenStream(Rc<Connection>);

impl Connections {
    /// A stream on a connection that is open already, if the head may go on one.
    pub fn with_room(&self, slot: &Slot, head: Http2Size) -> Result<Option<OpenStream>, Failure> {
        let may_share = self.may_share(head)? && !slot.is_half_open();
        let mut shared = self.shared.borrow_mut();
        shared.retain(|it| it.is_alive() && it.target.tls == slot.target().tls);
        Ok(shared.iter().filter(|it| may_share && it.has_room()).find_map(OpenStream::on))
    }

    pub async fn open(
        &self,
        slot: &mut Slot,
        head: Http2Size,
        account: &Arc<Account>,
    ) -> Result<OpenStream, Failure> {
        let open = async {
            let _turn = self.opening.lock().await;
            if slot.is_half_open() {
                self.shared.borrow_mut().clear();
            } else if let Some(stream) = self.with_room(slot, head)? {
                return Ok(stream);
            }
            let connection = Connection::open(slot, account).await?;
            slot.report(Outcome::Connected);
            self.stated_limit.set(connection.stated_limit);
            if !matches!(self.may_share(head), Ok(false)) {
                self.shared.borrow_mut().push(connection.clone());
            }
            let stream = OpenStream::on(&connection).ok_or(Failure::Unsent)?;
            self.may_share(head).map(|_| stream)
        };
        // Leaves time for a second address, after the first has timed out.
        let opened = tokio::time::timeout(CONNECT_TIMEOUT * 3 / 2, open).await;
        opened.map_err(|late| Failure::Handshake(late.into()))?
    }

    pub fn send(
        &self,
        stream: &OpenStream,
        head: Request<()>,
        is_end: bool,
    ) -> Result<(ResponseFuture, SendStream<Chunk>), Failure> {
        let sent = stream.0.sender.borrow().clone().send_request(head, is_end);
        sent.map_err(|error| {
            // Such as one that has run out of stream numbers.
            self.shared.borrow_mut().retain(|it| !Rc::ptr_eq(it, &stream.0));
            tracing::debug!("cannot open a stream: {error}");
            Failure::Unsent
        })
    }

    /// Learns that the pod takes a head of this size, unless the status says otherwise.
    pub fn answered(&self, stream: &OpenStream, head: Http2Size, status: StatusCode) {
        if head.is_within(Http2Size::SAFE) || matches!(status.as_u16(), 400 | 413 | 414 | 431) {
            return;
        }
        self.largest_head.set(self.largest_head.get().max(head));
        let mut shared = self.shared.borrow_mut();
        if !shared.iter().any(|it| Rc::ptr_eq(it, &stream.0) || it.has_room()) {
            shared.push(stream.0.clone());
        }
    }

    /// Forgets what it has learnt, if a head of this size may be why the request failed.
    pub fn failed(&self, head: Http2Size) {
        if !head.is_within(Http2Size::SAFE) {
            self.largest_head.take();
        }
    }

    /// Whether the head is safe beside other streams. It fails if the pod is sure to refuse it.
    fn may_share(&self, head: Http2Size) -> Result<bool, Failure> {
        match self.stated_limit.get() {
            Some(limit) if head.plain.as_http2() >= limit => Err(Failure::HeadTooLarge),
            Some(_) => Ok(true),
            None => Ok(head.is_within(Http2Size::SAFE.max(self.largest_head.get()))),
        }
    }

    pub fn is_worth_keeping(self: &Rc<Self>, now: Moment) -> bool {
        let mut shared = self.shared.borrow_mut();
        let is_used = |it: &Connection| {
            it.streams.get() > 0 || is_worth_keeping(it.memory.account(), it.last_used.get(), now)
        };
        shared.retain(|it| it.is_alive() && is_used(it));
        !shared.is_empty() || Rc::strong_count(self) > 1
    }
}

impl Connection {
    /// Opens a connection, and returns once the pod's settings are in.
    async fn open(slot: &mut Slot, account: &Arc<Account>) -> Result<Rc<Self>, Failure> {
        let socket = dial(slot, account, Protocol::H2c).await?;
        let memory = account.charge(Resource::Memory, BUFFERED_BYTES + socket.tls_memory() as u64);
        let _dialing = slot.dialing();
        let first_bytes = Rc::new(RefCell::new(Vec::new()));
        let socket = InspectReader::new(socket, {
            let first_bytes = Rc::downgrade(&first_bytes);
            move |read: &[u8]| {
                if let Some(first_bytes) = first_bytes.upgrade() {
                    let room = SETTINGS_BYTES - first_bytes.borrow().len();
                    first_bytes.borrow_mut().extend(read.iter().take(room));
                }
            }
        });
        let classify = |error: h2::Error| match error.is_io() || error.is_remote() {
            true => Failure::Handshake(error.into()),
            false => {
                Failure::InvalidResponse(format!("the pod does not speak h2c: {error}").into())
            }
        };
        let (sender, mut driver) = Builder::new()
            .enable_push(false)
            // The windows bound what is buffered. By default one slow reader of tiny messages
            // would close the connection for everyone on it, and so would many failed streams.
            .data_frame_budget(usize::MAX)
            .max_local_error_reset_streams(None)
            .initial_max_send_streams(0)
            .initial_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW)
            .max_send_buffer_size(limits::STREAM_SEND_BYTES)
            .max_header_list_size(MAX_DECODED_BYTES)
            .handshake(socket)
            .await
            .map_err(classify)?;
        poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
            Poll::Ready(Ok(())) => Poll::Ready(Err(Failure::Handshake("closed at once".into()))),
            Poll::Ready(Err(error)) => Poll::Ready(Err(classify(error))),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        Ok(Rc::new(Self {
            sender: RefCell::new(sender),
            target: slot.target().clone(),
            streams: Cell::new(0),
            last_used: Cell::new(clock::now()),
            stated_limit: stated_limit(&first_bytes.take()),
            idle_key: Cell::new(None),
            driver: OwnedTask::new(spawn_local(driver.map(drop))),
            memory,
        }))
    }

    /// False after a GOAWAY or an error.
    fn is_alive(&self) -> bool {
        let ready = self.sender.borrow_mut().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_))) && !self.driver.is_finished()
    }

    fn has_room(&self) -> bool {
        let allowed = self.sender.borrow().current_max_send_streams();
        self.streams.get() < allowed.min(limits::STREAMS as usize)
    }

    /// Takes it back from among its pod's idle connections. False if it was closed there.
    fn reclaim(&self) -> bool {
        let Some(key) = self.idle_key.get() else { return true };
        let Some(mut idle) = self.target.endpoint.idle.take::<Idle>(key) else { return false };
        idle.0 = None;
        self.idle_key.set(None);
        true
    }
}

/// Finds `SETTINGS_MAX_HEADER_LIST_SIZE` in a server's first frame, since `h2` does not tell it.
fn stated_limit(first_bytes: &[u8]) -> Option<usize> {
    let [0, 0, length, 0x4, _, _, _, _, _, settings @ ..] = first_bytes else { return None };
    let (settings, _) = settings[..settings.len().min(usize::from(*length))].as_chunks::<6>();
    settings.iter().rev().find_map(|setting| match *setting {
        [0, 0x6, value @ ..] => Some(u32::from_be_bytes(value) as usize),
        _ => None,
    })
}

impl OpenStream {
    fn on(connection: &Rc<Connection>) -> Option<Self> {
        connection.reclaim().then(|| {
            connection.streams.set(connection.streams.get() + 1);
            Self(connection.clone())
        })
    }

    /// The limit on a request's trailers. Larger ones could end the connection.
    pub fn max_trailer_bytes(&self) -> usize {
        self.0.stated_limit.unwrap_or(SAFE_HEAD.as_http2())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let Connection { target, streams, last_used, idle_key, driver, .. } = &*self.0;
        streams.set(streams.get() - 1);
        last_used.set(clock::now());
        let is_kept = Rc::strong_count(&self.0) > 1;
        if streams.get() == 0 && is_kept && target.endpoint.limit().is_some() {
            let key = IdleKey { port: target.port, owner: Owner::unique() };
            idle_key.set(Some(key));
            let idle = Idle(Some(driver.abort_handle()));
            target.endpoint.keep_idle(key, last_used.get(), Box::new(idle));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.reclaim();
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

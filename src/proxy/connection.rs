//! A downstream connection: what a caller's requests and the task that serves them both know.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::filter::{ConcurrencyGuard, Filter};
use super::limits;
use super::listener::Origin;
use super::shared::{Shared, Stage};
use super::socket::Socket;
use super::upstream::Logins;
use super::worker::Worker;
use crate::budget::{Account, Charge, Pressure, Resource};
use crate::clock;
use crate::model::Moment;
use crate::pool::Route;
use crate::telemetry::Recording;

/// How long a connection has for its next request once wakegate wants to close it.
pub const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// The memory of a connection that holds no buffer.
const IDLE_BYTES: u64 = 3 * 1024;

/// Counts a connection for as long as it is open.
pub struct Permit {
    shared: Arc<Shared>,
    worker: usize,
    peer: IpAddr,
    origin: Origin,
    /// Past `--max-connections`: it is kept only to be told so.
    is_over_limit: bool,
    /// Both are on the account of the service that it last used.
    descriptor: RefCell<Charge>,
    memory: RefCell<Charge>,
}

pub struct Downstream {
    pub worker: Rc<Worker>,
    pub socket: Socket,
    pub accepted: Moment,
    pub logins: Logins,
    permit: Permit,
    /// Its first request was refused for lack of room, and so is the connection.
    is_refused: Cell<bool>,
    open_requests: Cell<u32>,
    /// When the latest request arrived.
    last_request: Cell<Option<Moment>>,
    idle_since: Cell<Moment>,
    forwarded_for: OnceCell<HeaderValue>,
}

/// Keeps a connection from counting as idle.
pub struct OpenRequest {
    downstream: Rc<Downstream>,
    is_first: bool,
    /// For the access log and traces, if they are on.
    pub recording: Option<Box<Recording>>,
    pub concurrency_guard: Option<ConcurrencyGuard>,
}

impl Permit {
    pub fn new(shared: &Arc<Shared>, worker: usize, peer: IpAddr, origin: Origin) -> Self {
        let is_over_limit = shared.open_connections() >= shared.settings.max_connections;
        shared.count_opened(worker);
        let descriptor = shared.unrouted.charge(Resource::Descriptors, 1).into();
        let memory = shared.unrouted.charge(Resource::Memory, IDLE_BYTES).into();
        Self { shared: shared.clone(), worker, peer, origin, is_over_limit, descriptor, memory }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shared.count_closed(self.worker);
    }
}

impl Downstream {
    pub fn new(worker: Rc<Worker>, socket: Socket, permit: Permit) -> Rc<Self> {
        let accepted = clock::now();
        Rc::new(Self {
            worker,
            socket,
            accepted,
            logins: Logins::default(),
            permit,
            is_refused: Cell::new(false),
            open_requests: Cell::new(0),
            last_request: Cell::new(None),
            idle_since: Cell::new(accepted),
            forwarded_for: OnceCell::new(),
        })
    }

    pub fn open_request(self: &Rc<Self>, now: Moment) -> OpenRequest {
        self.open_requests.set(self.open_requests.get() + 1);
        let is_first = self.last_request.replace(Some(now)).is_none();
        self.worker.note_arrival();
        OpenRequest { downstream: self.clone(), is_first, recording: None, concurrency_guard: None }
    }

    pub fn peer(&self) -> IpAddr {
        self.permit.peer
    }

    pub fn origin(&self) -> &Origin {
        &self.permit.origin
    }

    pub fn is_over_limit(&self) -> bool {
        self.permit.is_over_limit
    }

    /// How far the shutdown is, as far as this connection is concerned.
    pub fn stage(&self) -> Stage {
        let own = self.origin().listener().map_or(Stage::Serving, |it| it.stage());
        own.max(self.worker.stage())
    }

    /// Whether its caller is asked to use it no more.
    pub fn should_close(&self) -> bool {
        self.stage() >= Stage::Leaving || self.is_over_limit() || self.is_refused.get()
    }

    /// Where its listener leads, if it came through one.
    pub fn listener_route(&self) -> Option<Arc<Route>> {
        self.origin().listener().map(|listener| listener.route())
    }

    pub fn filter(&self) -> Option<&dyn Filter> {
        self.worker.shared.settings.filter.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        self.open_requests.get() > 0
    }

    pub fn last_request(&self) -> Option<Moment> {
        self.last_request.get()
    }

    /// Since when it has been idle, to a tick of the worker's timers.
    pub fn idle_since(&self) -> Moment {
        self.idle_since.get()
    }

    /// When it is closed, if no request begins to arrive.
    pub fn idle_deadline(&self) -> Moment {
        match self.last_request() {
            None => self.head_deadline(self.accepted),
            Some(_) if self.pressure() >= Pressure::Trim => self.idle_since() + CLOSE_GRACE,
            Some(_) => self.idle_since() + limits::IDLE_CONNECTION,
        }
    }

    /// When it is closed, if the request that `began` to arrive has no whole head by then.
    pub fn head_deadline(&self, began: Moment) -> Moment {
        let deadline = self.worker.shared.settings.header_timeout.deadline(began);
        let pressure = self.pressure();
        if pressure >= Pressure::Refuse && self.last_request().is_none() {
            // While such connections fill their account, nobody is accepted.
            return deadline.min(began + CLOSE_GRACE / 5);
        }
        let is_unwanted = self.is_over_limit()
            || pressure >= Pressure::Trim
            || (self.stage() >= Stage::Closing && self.last_request().is_none());
        if is_unwanted { deadline.min(began + CLOSE_GRACE) } else { deadline }
    }

    /// Charges for the buffers that it has now.
    pub fn set_buffered(&self, bytes: usize) {
        self.permit.memory.borrow_mut().set(IDLE_BYTES + (bytes + self.socket.tls_memory()) as u64);
    }

    pub fn memory_pressure(&self) -> Pressure {
        self.permit.memory.borrow().pressure()
    }

    pub fn pressure(&self) -> Pressure {
        self.permit.memory.borrow().account().highest_pressure()
    }

    /// Whether it has to be cut, because its caller has stopped reading and memory is short.
    pub fn must_be_shed(&self) -> bool {
        self.socket.is_stalled(self.worker.timers.last_tick())
            && self.permit.memory.borrow().account().must_shed()
    }

    pub fn forwarded_for(&self) -> &HeaderValue {
        self.forwarded_for.get_or_init(|| {
            let address = Bytes::from(self.peer().to_string());
            HeaderValue::from_maybe_shared(address).unwrap_or(HeaderValue::from_static("unknown"))
        })
    }

    pub fn is_trusted(&self) -> bool {
        let trusted = self.worker.shared.settings.trusted_proxies.as_ref();
        trusted.is_none_or(|networks| networks.iter().any(|it| it.contains(&self.peer())))
    }
}

impl OpenRequest {
    /// Puts the connection on `account`. Returns whether that has room for this request.
    pub fn admit(&self, account: &Arc<Account>) -> bool {
        let Permit { descriptor, memory, .. } = &self.permit;
        if !Arc::ptr_eq(memory.borrow().account(), account) {
            descriptor.borrow_mut().move_to(account);
            memory.borrow_mut().move_to(account);
        }
        if !self.is_first {
            return account.pressure(Resource::Memory) < Pressure::Refuse;
        }
        self.is_refused.set(account.highest_pressure() >= Pressure::Refuse);
        !self.is_refused.get()
    }

    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.recording.iter_mut().for_each(|recording| recording.answered(status, headers));
    }
}

impl std::ops::Deref for OpenRequest {
    type Target = Rc<Downstream>;

    fn deref(&self) -> &Rc<Downstream> {
        &self.downstream
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.open_requests.set(self.open_requests.get() - 1);
        self.idle_since.set(self.worker.timers.last_tick().max(self.idle_since()));
    }
}

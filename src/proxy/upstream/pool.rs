//! One worker's open connections, by pod and port. They are closed when their pod leaves service.
//!
//! Idle connections to a pod with a limit are kept by its endpoint instead. They count against the
//! limit, so whichever worker needs one has to be able to take it.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use http::HeaderValue;
use tokio::sync::Notify;

use super::connection::Connection;
use super::dial::SHORT_IDLE_TIMEOUT;
use super::http2;
use super::request::Reuse;
use crate::budget::{Account, Pressure, Resource};
use crate::clock;
use crate::model::Moment;
use crate::pool::{EndpointKey, IDLE_TIMEOUT, Owner, RECENT, Service, Slot, Target};
use crate::proxy::splice::{Pipe, Pipes};

/// How often idle connections are checked. An app that waits for its connections to close on
/// SIGTERM waits about this long for ours.
const SWEEP_EVERY: Duration = Duration::from_millis(250);
const MAX_IDLE: usize = 1024;
const ROOM_POLL: Duration = Duration::from_millis(20);

type Key = (EndpointKey, u16);

#[derive(Default)]
pub struct ConnectionPool {
    pods: RefCell<HashMap<Key, Pod>>,
    pipes: Rc<Pipes>,
    first_added: Notify,
}

struct Pod {
    target: Arc<Target>,
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "a connection moves with every request")]
    http1: Vec<Box<Connection>>,
    http2: Option<Rc<http2::Connections>>,
    authority: Option<HeaderValue>,
}

fn key(target: &Target) -> Key {
    (target.endpoint.key(), target.port)
}

impl ConnectionPool {
    /// An idle connection that `owner` may use.
    pub(super) fn take_http1(
        &self,
        slot: &Slot,
        owner: Owner,
        reuse: Reuse,
        now: Moment,
    ) -> Option<Box<Connection>> {
        let is_detached = owner != Owner::ANYONE || slot.endpoint().limit().is_some();
        let idle = std::iter::from_fn(|| match is_detached {
            true => Connection::take_detached(slot, owner),
            false => self.pods.borrow_mut().get_mut(&key(slot.target()))?.http1.pop(),
        });
        // One from before a change of `ports[].tls` was not verified as it would be now.
        let mut idle = idle.filter(|it| it.target.tls == slot.target().tls);
        match reuse {
            Reuse::Any => idle.find(|it| it.socket.seems_quiet()),
            // A new connection would not be logged in.
            Reuse::Recent => idle
                .take_while(|it| owner != Owner::ANYONE || it.was_used_within(RECENT, now))
                .find(|it| it.socket.is_quiet()),
            Reuse::None => None,
        }
    }

    pub(super) fn put_http1(&self, connection: Box<Connection>, owner: Owner) {
        let endpoint = &connection.target.endpoint;
        if !endpoint.is_in_service() {
            return;
        }
        let mut pods = self.pods.borrow_mut();
        // Its entry has the sweep look after the endpoint's idle connections too.
        let idle = &mut self.pod(&mut pods, &connection.target).http1;
        if owner != Owner::ANYONE || endpoint.limit().is_some() {
            connection.detach(owner);
        } else if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
    }

    pub(super) fn http2(&self, slot: &Slot) -> Rc<http2::Connections> {
        self.pod(&mut self.pods.borrow_mut(), slot.target()).http2.get_or_insert_default().clone()
    }

    /// The pod's address and port, as a Host.
    pub fn authority(&self, slot: &Slot) -> HeaderValue {
        let spell = || {
            let address = SocketAddr::new(*slot.endpoint().addresses().first()?, slot.port());
            address.to_string().try_into().ok()
        };
        let mut pods = self.pods.borrow_mut();
        let known = &mut self.pod(&mut pods, slot.target()).authority;
        known.get_or_insert_with(|| spell().unwrap_or(HeaderValue::from_static(""))).clone()
    }

    pub(super) fn pipe(&self, account: &Arc<Account>) -> Option<Pipe> {
        self.first_added.notify_one();
        self.pipes.take(account)
    }

    fn pod<'a>(&self, pods: &'a mut HashMap<Key, Pod>, target: &Arc<Target>) -> &'a mut Pod {
        let pod = pods.entry(key(target)).or_insert_with(|| {
            self.first_added.notify_one();
            Pod { target: target.clone(), http1: Vec::new(), http2: None, authority: None }
        });
        // A pod that left its pool and came back is a new target.
        if !Arc::ptr_eq(&pod.target, target) {
            pod.target = target.clone();
        }
        pod
    }

    /// Resolves when it is worth trying again to open a connection for the service.
    pub async fn make_room(&self, service: &Service) {
        let is_full = || service.account.pressure(Resource::Descriptors) == Pressure::Shed;
        if !is_full() {
            // It is the system that has run out, so everyone gives back what is idle.
            self.close_unused_at(Moment::NEVER);
            return tokio::time::sleep(ROOM_POLL).await;
        }
        let _turn = service.account.take_turn().await;
        while is_full() {
            self.close_unused_at(clock::now() + SHORT_IDLE_TIMEOUT);
            if is_full() {
                tokio::time::sleep(ROOM_POLL).await;
            }
        }
    }

    pub async fn sweep(&self) {
        loop {
            self.first_added.notified().await;
            while !(self.pods.borrow().is_empty() && self.pipes.are_closed()) {
                tokio::time::sleep(SWEEP_EVERY).await;
                self.close_unused_at(clock::now());
            }
        }
    }

    fn close_unused_at(&self, now: Moment) {
        self.pipes.close_spare();
        self.pods.borrow_mut().retain(|_, Pod { target, http1, http2, .. }| {
            let endpoint = &target.endpoint;
            http1.retain(|it| it.is_worth_keeping(now) && endpoint.limit().is_none());
            http2.take_if(|connections| !connections.is_worth_keeping(now));
            // One that was unreachable may be a node that died with these connections open.
            let is_usable = endpoint.is_in_service() && target.is_reachable();
            let has_detached = endpoint.idle.close_older_than(now.before(IDLE_TIMEOUT));
            if !is_usable {
                endpoint.idle.close_all_to(target.port);
            }
            is_usable && (!http1.is_empty() || http2.is_some() || has_detached)
        });
    }
}

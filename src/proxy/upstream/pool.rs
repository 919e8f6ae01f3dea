//! One worker's open connections, by pod and port. They are closed when their pod leaves service.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use http::HeaderValue;
use tokio::sync::Notify;

use super::{http1, http2};
use crate::clock;
use crate::model::Moment;
use crate::proxy::splice::{Pipe, Pipes};
use crate::routing::{Endpoint, EndpointKey, Slot};

/// An app that waits for its connections to close on SIGTERM waits about this long for ours.
const SWEEP_EVERY: Duration = Duration::from_millis(250);
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_IDLE: usize = 1024;

pub type Key = (EndpointKey, u16);

#[derive(Default)]
pub struct Pool {
    pods: RefCell<HashMap<Key, Pod>>,
    pipes: Rc<Pipes>,
    first_added: Notify,
}

struct Pod {
    endpoint: Arc<Endpoint>,
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "a link moves with every request")]
    http1: Vec<Box<http1::Link>>,
    http2: Option<Rc<http2::Links>>,
    authority: Option<HeaderValue>,
}

impl Pool {
    pub fn key(slot: &Slot) -> Key {
        (slot.endpoint().key(), slot.port())
    }

    pub fn take_http1(&self, key: Key) -> Option<Box<http1::Link>> {
        self.pods.borrow_mut().get_mut(&key)?.http1.pop()
    }

    pub fn put_http1(&self, link: Box<http1::Link>) {
        let (endpoint, port) = link.destination();
        if endpoint.is_in_service() {
            let mut pods = self.pods.borrow_mut();
            let idle = &mut self.pod(&mut pods, endpoint, port).http1;
            if idle.len() < MOST_IDLE {
                idle.push(link);
            }
        }
    }

    pub fn http2(&self, slot: &Slot) -> Rc<http2::Links> {
        let mut pods = self.pods.borrow_mut();
        self.pod(&mut pods, slot.endpoint(), slot.port()).http2.get_or_insert_default().clone()
    }

    /// The pod's address and port, as a Host.
    pub fn authority(&self, slot: &Slot) -> HeaderValue {
        let spell = || {
            let address = SocketAddr::new(*slot.endpoint().addresses().first()?, slot.port());
            address.to_string().try_into().ok()
        };
        let mut pods = self.pods.borrow_mut();
        let known = &mut self.pod(&mut pods, slot.endpoint(), slot.port()).authority;
        known.get_or_insert_with(|| spell().unwrap_or(HeaderValue::from_static(""))).clone()
    }

    pub fn pipe(&self) -> Option<Pipe> {
        self.first_added.notify_one();
        self.pipes.take()
    }

    fn pod<'a>(
        &self,
        pods: &'a mut HashMap<Key, Pod>,
        endpoint: &Arc<Endpoint>,
        port: u16,
    ) -> &'a mut Pod {
        pods.entry((endpoint.key(), port)).or_insert_with(|| {
            self.first_added.notify_one();
            Pod { endpoint: endpoint.clone(), http1: Vec::new(), http2: None, authority: None }
        })
    }

    /// Gives back file descriptors, and gives others a moment to.
    pub async fn make_room(&self) {
        self.close_unused_at(Moment::NEVER);
        tokio::time::sleep(Duration::from_millis(20)).await;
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
        self.pods.borrow_mut().retain(|_, pod| {
            pod.http1.retain(|link| link.is_worth_keeping(now));
            pod.http2.take_if(|links| !links.is_worth_keeping(now));
            // One that was unreachable may be a node that died with these connections open.
            let is_usable = pod.endpoint.is_in_service();
            is_usable && (!pod.http1.is_empty() || pod.http2.is_some())
        });
    }
}

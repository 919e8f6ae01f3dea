//! Listeners that each lead to one port of one service, whatever host a request names.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tokio::sync::{Notify, mpsc, watch};

use super::bind::bind;
use super::shared::Stage;
use crate::budget::{Charge, Resource};
use crate::pool::Route;

pub(super) type Opened = (TcpListener, Arc<ListenerState>);

/// Opens listeners in a running proxy.
#[derive(Clone)]
pub struct Listeners {
    pub(super) opened: mpsc::Sender<Opened>,
    pub(super) stage: watch::Sender<Stage>,
}

/// An open port. Dropping this stops the listening, and closes its connections as their requests end.
pub struct Listener {
    state: Arc<ListenerState>,
    stage: watch::Sender<Stage>,
}

/// A listener as its connections see it.
pub(super) struct ListenerState {
    route: ArcSwap<Route>,
    is_closed: AtomicBool,
    closed: Notify,
    _descriptor: Charge,
}

impl Listeners {
    /// Connections are taken from the moment that this returns.
    pub fn open(&self, address: SocketAddr, route: Route) -> io::Result<Listener> {
        self.attach(bind(address)?, route.into())
    }

    /// Like [`Self::open`], for a socket that is bound already.
    pub fn attach(&self, listener: TcpListener, route: Arc<Route>) -> io::Result<Listener> {
        let _descriptor = route.service.account.charge(Resource::Descriptors, 1);
        let (route, closed) = (ArcSwap::new(route), Notify::new());
        let state = Arc::new(ListenerState { route, is_closed: false.into(), closed, _descriptor });
        let opened = self.opened.try_send((listener, state.clone()));
        opened.map_err(|_| io::Error::other("the proxy is no longer accepting"))?;
        Ok(Listener { state, stage: self.stage.clone() })
    }
}

impl Listener {
    pub fn lead_to(&self, route: Route) {
        self.state.route.store(Arc::new(route));
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Relaxed);
        self.state.closed.notify_one();
        // Makes every worker's connections look at their stage again.
        self.stage.send_modify(|_| {});
    }
}

impl ListenerState {
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub async fn closed(&self) {
        self.closed.notified().await;
    }

    pub fn route(&self) -> Arc<Route> {
        self.route.load_full()
    }
}

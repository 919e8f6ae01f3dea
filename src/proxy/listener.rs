//! Listeners: listeners that each lead to one port of one service, whatever host a request names.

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

#[derive(Clone)]
pub struct Listeners {
    pub(super) opened: mpsc::Sender<Opened>,
    pub(super) stage: watch::Sender<Stage>,
}

/// Dropping it stops the listening, and closes its connections as their requests end.
pub struct Listener {
    listener_state: Arc<ListenerState>,
    stage: watch::Sender<Stage>,
}

/// A listener as its connections see it.
pub(super) struct ListenerState {
    pub route: ArcSwap<Route>,
    is_closed: AtomicBool,
    pub closed: Notify,
    _listener: Charge,
}

impl Listeners {
    /// Connections are taken from the moment that this returns.
    pub fn open(&self, address: SocketAddr, route: Route) -> io::Result<Listener> {
        self.attach(bind(address)?, route.into())
    }

    /// Makes a listener of a listener that is already bound.
    pub fn attach(&self, listener: TcpListener, route: Arc<Route>) -> io::Result<Listener> {
        let _listener = route.service.account.charge(Resource::Descriptors, 1);
        let (route, closed) = (ArcSwap::new(route), Notify::new());
        let listener_state =
            Arc::new(ListenerState { route, is_closed: false.into(), closed, _listener });
        let opened = self.opened.try_send((listener, listener_state.clone()));
        opened.map_err(|_| io::Error::other("the proxy is no longer accepting"))?;
        Ok(Listener { listener_state, stage: self.stage.clone() })
    }
}

impl Listener {
    pub fn lead_to(&self, route: Route) {
        self.listener_state.route.store(Arc::new(route));
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.listener_state.is_closed.store(true, Relaxed);
        self.listener_state.closed.notify_one();
        // Makes every worker's connections look at their stage again.
        self.stage.send_modify(|_| {});
    }
}

impl ListenerState {
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

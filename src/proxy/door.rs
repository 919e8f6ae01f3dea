//! Doors: listeners that each lead to one port of one service, whatever host a request names.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tokio::sync::{Notify, mpsc, watch};

use super::listen::bind;
use super::shared::Stage;
use crate::budget::{Charge, Resource};
use crate::routing::Route;

pub(super) type Opened = (TcpListener, Arc<Entrance>);

#[derive(Clone)]
pub struct Doors {
    pub(super) opened: mpsc::Sender<Opened>,
    pub(super) stage: watch::Sender<Stage>,
}

/// Dropping it stops the listening, and closes its connections as their requests end.
pub struct Door {
    entrance: Arc<Entrance>,
    stage: watch::Sender<Stage>,
}

/// A door as its connections see it.
pub(super) struct Entrance {
    pub route: ArcSwap<Route>,
    is_closed: AtomicBool,
    pub closed: Notify,
    _listener: Charge,
}

impl Doors {
    /// Connections are taken from the moment that this returns.
    pub fn open(&self, address: SocketAddr, route: Route) -> io::Result<Door> {
        self.attach(bind(address)?, route.into())
    }

    /// Makes a door of a listener that is already bound.
    pub fn attach(&self, listener: TcpListener, route: Arc<Route>) -> io::Result<Door> {
        let _listener = route.service.account.charge(Resource::Descriptors, 1);
        let (route, closed) = (ArcSwap::new(route), Notify::new());
        let entrance = Arc::new(Entrance { route, is_closed: false.into(), closed, _listener });
        let opened = self.opened.try_send((listener, entrance.clone()));
        opened.map_err(|_| io::Error::other("the proxy is no longer accepting"))?;
        Ok(Door { entrance, stage: self.stage.clone() })
    }
}

impl Door {
    pub fn lead_to(&self, route: Route) {
        self.entrance.route.store(Arc::new(route));
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.entrance.is_closed.store(true, Relaxed);
        self.entrance.closed.notify_one();
        // Makes every worker's connections look at their stage again.
        self.stage.send_modify(|_| {});
    }
}

impl Entrance {
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

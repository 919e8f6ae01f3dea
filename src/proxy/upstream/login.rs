//! Connections to pods that belong to one caller.
//!
//! NTLM and its kin log in the connection, not the request. Whoever used that connection next would
//! be served as the one who logged in. So it is kept for that caller, and closes with it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::http2;
use crate::model::PortName;
use crate::pool::{Owner, Preference, Route, Service, Slot, Target};

/// Beyond this many, a caller's oldest login is closed.
const MAX_LOGINS: usize = 16;

/// The logins of one downstream connection, at most one for each route.
#[derive(Default)]
pub struct Logins(RefCell<Vec<Rc<Login>>>);

pub struct Login {
    service: Arc<Service>,
    port: PortName,
    target: Arc<Target>,
    /// Marks its HTTP/1 connections among the pod's idle ones.
    pub(super) owner: Owner,
    pub(super) http2: Rc<http2::Connections>,
}

impl Logins {
    /// The pod at which the caller is logged in, if there is one.
    pub fn preference(&self, route: &Route) -> Preference {
        let logins = self.0.borrow();
        let login = logins.iter().find(|login| login.is_for(route));
        login.map_or(Preference::Any, |login| Preference::Prefer(login.target.endpoint.key()))
    }

    /// The caller's login at the slot's pod. It is made if the request `logs_in`.
    pub fn at(&self, route: &Route, slot: &Slot, logs_in: bool) -> Option<Rc<Login>> {
        let mut logins = self.0.borrow_mut();
        let is_there =
            |it: &Target| (it.endpoint.key(), it.port) == (slot.endpoint().key(), slot.port());
        let known = logins.iter().find(|login| is_there(&login.target)).cloned();
        if known.is_some() || !logs_in {
            return known;
        }
        logins.retain(|login| !login.is_for(route));
        if logins.len() == MAX_LOGINS {
            logins.remove(0);
        }
        logins.push(Rc::new(Login {
            service: route.service.clone(),
            port: route.port.name.clone(),
            target: slot.target().clone(),
            owner: Owner::unique(),
            http2: Rc::default(),
        }));
        logins.last().cloned()
    }
}

impl Login {
    fn is_for(&self, route: &Route) -> bool {
        Arc::ptr_eq(&self.service, &route.service) && self.port == route.port.name
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        self.target.endpoint.idle.close_all_of(self.owner);
    }
}

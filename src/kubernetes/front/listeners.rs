//! This replica's listeners on the ports that fronts lead to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::allocator::{FrontLimits, PortAllocator};
use crate::clock;
use crate::kubernetes::install::Replica;
use crate::model::{Port, ServiceId};
use crate::pool::{Route, Service};
use crate::proxy::{Listener, Listeners};

pub struct FrontListeners {
    pub allocator: PortAllocator,
    replica: Option<Replica>,
    listeners: Listeners,
    open: HashMap<ServiceId, BTreeMap<u16, (Port, Listener)>>,
}

impl FrontListeners {
    pub fn new(replica: Option<Replica>, listeners: Listeners, limits: FrontLimits) -> Self {
        Self { allocator: PortAllocator::new(limits), replica, listeners, open: HashMap::new() }
    }

    /// Opens and closes a service's listeners to match `wanted`, and returns whether all are open.
    /// A number that comes with no port keeps any listener that it has.
    pub fn sync(&mut self, service: &Arc<Service>, wanted: &BTreeMap<u16, Option<&Port>>) -> bool {
        let Some(replica) = &self.replica else { return true };
        let (id, now) = (&service.id, clock::now());
        let mut open = self.open.remove(id).unwrap_or_default();
        for (number, _) in open.extract_if(.., |number, _| !wanted.contains_key(number)) {
            self.allocator.release(number, id, now);
        }
        let mut all_are_open = true;
        for (&number, port) in wanted.iter().filter_map(|(number, port)| Some((number, (*port)?))) {
            let route = || Route::new(service.clone(), port.clone());
            match open.get_mut(&number) {
                Some((current, _)) if current == port => {}
                Some((current, listener)) => {
                    listener.lead_to(route());
                    current.clone_from(port);
                }
                None if self.allocator.is_quarantined_for(number, id, now) => all_are_open = false,
                None => match self.listeners.open((replica.address, number).into(), route()) {
                    Ok(listener) => _ = open.insert(number, (port.clone(), listener)),
                    Err(error) => {
                        tracing::warn!(service = %id, "cannot listen on front port {number}: {error}");
                        all_are_open = false;
                    }
                },
            }
        }
        replica.fleet.set_listeners(id, open.keys().copied().collect());
        if !open.is_empty() {
            self.open.insert(id.clone(), open);
        }
        all_are_open
    }

    pub fn has_any(&self, id: &ServiceId) -> bool {
        self.open.contains_key(id)
    }
}

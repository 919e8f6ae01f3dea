//! Keeps this replica listening on the ports that one Activation's status records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::numbers::Numbers;
use crate::clock;
use crate::kubernetes::install::Replica;
use crate::model::{Port, ServiceId};
use crate::pool::{Route, Service};
use crate::proxy::{Listener, Listeners};

/// What opening a listener takes.
pub struct Hall<'a> {
    pub replica: &'a Replica,
    pub listeners: &'a Listeners,
    pub numbers: &'a mut Numbers,
}

#[derive(Default)]
pub struct OpenListeners(BTreeMap<u16, (Port, Listener)>);

impl OpenListeners {
    /// A number that comes with no port keeps any listener that it has. Returns whether all are open.
    pub fn follow(
        &mut self,
        wanted: &BTreeMap<u16, Option<&Port>>,
        service: &Arc<Service>,
        hall: &mut Hall<'_>,
    ) -> bool {
        let (id, now) = (&service.id, clock::now());
        self.close(id, hall, |number| !wanted.contains_key(&number));
        let mut all_are_open = true;
        for (&number, port) in wanted.iter().filter_map(|(number, port)| Some((number, (*port)?))) {
            let route = || Route::new(service.clone(), port.clone());
            match self.0.get_mut(&number) {
                Some((current, _)) if current == port => {}
                Some((current, listener)) => {
                    listener.lead_to(route());
                    current.clone_from(port);
                }
                None if hall.numbers.rests_for_another(number, id, now) => all_are_open = false,
                None => match hall.listeners.open((hall.replica.address, number).into(), route()) {
                    Ok(listener) => _ = self.0.insert(number, (port.clone(), listener)),
                    Err(error) => {
                        tracing::warn!(service = %id, "cannot listen on front port {number}: {error}");
                        all_are_open = false;
                    }
                },
            }
        }
        hall.replica.fleet.set_listeners(id, self.0.keys().copied().collect());
        all_are_open
    }

    pub fn close(
        &mut self,
        id: &ServiceId,
        hall: &mut Hall<'_>,
        is_unwanted: impl Fn(u16) -> bool,
    ) {
        for (number, _) in self.0.extract_if(.., |number, _| is_unwanted(*number)) {
            hall.numbers.rest(number, id, clock::now());
        }
        hall.replica.fleet.set_listeners(id, self.0.keys().copied().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

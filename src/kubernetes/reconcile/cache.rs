//! The Services and EndpointSlices that some Activation names.

use std::collections::HashMap;

use super::sources::{Input, Sources};
use crate::kubernetes::service::{ServiceName, ServiceView, SliceView};
use crate::kubernetes::watch::Store;
use crate::model::ServiceId;

#[derive(Default)]
pub struct Cache {
    pub services: Store<ServiceView>,
    pub slices: Store<SliceView>,
    /// The Activations that name each Service.
    users: HashMap<ServiceName, Vec<ServiceId>>,
}

impl Cache {
    pub fn users_of(&self, service: &ServiceName) -> Vec<ServiceId> {
        self.users.get(service).cloned().unwrap_or_default()
    }

    /// Caches a Service for an Activation, and looks it up if no other names it.
    pub fn retain(&mut self, service: &ServiceName, id: &ServiceId, sources: &Sources) {
        let users = self.users.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1));
        if users.is_empty() {
            self.services
                .want(service, |lookup| sources.look_up(service, lookup, None, Input::Service));
            self.slices.want(service, |lookup| sources.look_up_slices(service, lookup));
        }
        users.push(id.clone());
    }

    pub fn release(&mut self, service: &ServiceName, id: &ServiceId) {
        let Some(users) = self.users.get_mut(service) else { return };
        users.retain(|user| user != id);
        if users.is_empty() {
            self.users.remove(service);
            self.services.forget(service);
            self.slices.forget(service);
        }
    }
}

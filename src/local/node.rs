//! What the command's replicas share, as pods share a node: ports, and the list of endpoints.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::port::Ports;
use super::process::CommandLine;
use crate::control::ServiceController;
use crate::model::{EndpointId, EndpointReport};

pub struct Node {
    pub command: CommandLine,
    pub ports: Ports,
    pub listed: Mutex<BTreeMap<EndpointId, Vec<EndpointReport>>>,
    pub controller: OnceLock<Weak<ServiceController>>,
}

impl Node {
    pub fn controller(&self) -> Option<Arc<ServiceController>> {
        self.controller.get()?.upgrade()
    }

    pub fn is_serving(&self, id: &EndpointId) -> bool {
        let endpoints = self.controller().map(|it| it.report().endpoints).unwrap_or_default();
        endpoints.iter().any(|it| it.name == id.to_string() && it.state.takes_requests())
    }

    /// Answers the waiting requests with an error, unless another replica can serve them.
    pub fn fail_waiting(&self) {
        if let Some(controller) = self.controller().filter(|it| !it.service.has_pods()) {
            controller.service.fail_waiting();
        }
    }

    /// Returns once a request waits and no replica can serve it.
    pub async fn until_needed(&self) {
        let Some(controller) = self.controller() else { return };
        loop {
            let held = controller.service.next_waiter();
            if controller.service.waiting() > 0 && !controller.service.has_pods() {
                return;
            }
            held.await;
        }
    }

    /// Replaces an endpoint's reports. An empty list removes the endpoint.
    pub fn list(&self, id: &EndpointId, reports: Vec<EndpointReport>) {
        let mut listed = self.listed.lock();
        listed.insert(id.clone(), reports);
        listed.retain(|_, reports| !reports.is_empty());
        if let Some(controller) = self.controller() {
            controller.observe(listed.values().flatten());
        }
    }
}

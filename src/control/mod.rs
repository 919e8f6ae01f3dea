//! Control: the only writer of the routing table.
//!
//! A platform tells it about services and endpoints. It runs the tracker, the prober and the
//! scaler for each service, and publishes the pods that may take requests.

mod companions;
mod controller;
mod demand;
mod orders;
mod platform;
mod probing;
mod report;
mod scale;
mod share;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast, watch};

pub use controller::ServiceController;
pub use demand::{Call, Demand};
pub use platform::EventReason as Happening;
pub use platform::{
    CallError, Candidate, EndpointSource, EventReason, Health, Inspection, Leadership, Platform,
    Scale, ScaledObject, StatusSink, WorkloadScaler,
};
pub use share::{Elsewhere, PodKey, PodShare, Share, Usage};

use crate::model::{HostPattern, ServiceId, ServiceSpec};
use crate::pool::{Limits, Service, Sharing};
use crate::probe::Prober;
use crate::routing::Table;
use crate::tasks::{Owned, Tasks};

/// Routine calls to the platform that may be under way at once. Wakes do not wait for a turn.
const ROUTINE_CALLS: usize = 16;
const UNREAD_CALLS: usize = 256;

pub struct Control {
    services: DashMap<ServiceId, (Arc<ServiceController>, Owned)>,
    table: Arc<Table>,
    limits: Arc<Limits>,
    sharing: Option<Arc<Sharing>>,
    common: Arc<Common>,
    companions_task: Mutex<Option<Owned>>,
    is_stale: AtomicBool,
    synced: watch::Sender<bool>,
}

/// What all controllers share.
struct Common {
    tasks: Tasks,
    prober: Prober,
    routine_calls: Semaphore,
    calls: broadcast::Sender<Call>,
}

impl Control {
    /// `sharing` is for one replica of several.
    pub fn new(limits: Limits, sharing: Option<Arc<Sharing>>, tasks: Tasks) -> Arc<Self> {
        let routine_calls = Semaphore::new(ROUTINE_CALLS);
        Arc::new(Self {
            services: DashMap::new(),
            table: Arc::default(),
            limits: Arc::new(limits),
            sharing,
            common: Arc::new(Common {
                tasks,
                prober: Prober::default(),
                routine_calls,
                calls: broadcast::Sender::new(UNREAD_CALLS),
            }),
            companions_task: Mutex::default(),
            is_stale: AtomicBool::new(false),
            synced: watch::Sender::new(false),
        })
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.clone()
    }

    pub fn tasks(&self) -> &Tasks {
        &self.common.tasks
    }

    /// Starts to look after a service. It gets requests once [`Self::route`] gives it hosts.
    pub fn add(
        &self,
        id: ServiceId,
        spec: ServiceSpec,
        platform: Platform,
    ) -> Arc<ServiceController> {
        self.remove(&id);
        let service = Service::new(id.clone(), self.limits.clone(), self.sharing.clone());
        let controller = ServiceController::new(service, spec, platform, self.common.clone());
        controller.set_stale(self.is_stale.load(SeqCst));
        let task = self.tasks().spawn_owned("service", controller.clone().run());
        self.services.insert(id, (controller.clone(), task));
        controller
    }

    /// Requests that are at a pod finish; those that wait are refused.
    pub fn remove(&self, id: &ServiceId) {
        if let Some((_, (controller, _task))) = self.services.remove(id) {
            controller.close();
        }
    }

    /// Replaces the whole table of hosts, and works out anew who wakes with whom.
    pub fn route<'a>(&self, hosts: impl IntoIterator<Item = (HostPattern, &'a ServiceController)>) {
        self.table.replace(hosts.into_iter().map(|(host, controller)| (host, controller.route())));
        self.link_companions();
    }

    /// Says whether the platform's reports of endpoints may be out of date.
    pub fn set_stale(&self, is_stale: bool) {
        if self.is_stale.swap(is_stale, SeqCst) != is_stale {
            self.controllers().iter().for_each(|controller| controller.set_stale(is_stale));
        }
    }

    /// The table now holds everything that was there at the start.
    pub fn mark_synced(&self) {
        self.synced.send_if_modified(|synced| !std::mem::replace(synced, true));
    }

    pub fn synced(&self) -> watch::Receiver<bool> {
        self.synced.subscribe()
    }

    pub fn sharing(&self) -> Option<Arc<Sharing>> {
        self.sharing.clone()
    }

    pub fn controller(&self, id: &ServiceId) -> Option<Arc<ServiceController>> {
        self.services.get(id).map(|entry| entry.0.clone())
    }

    pub fn select(&self, is_wanted: impl Fn(&ServiceController) -> bool) -> Vec<ServiceId> {
        self.services
            .iter()
            .filter(|entry| is_wanted(&entry.0))
            .map(|it| it.key().clone())
            .collect()
    }

    /// In the order of their names.
    pub fn controllers(&self) -> Vec<Arc<ServiceController>> {
        let mut controllers: Vec<_> = self.services.iter().map(|entry| entry.0.clone()).collect();
        controllers.sort_by(|a, b| a.service.id.cmp(&b.service.id));
        controllers
    }
}

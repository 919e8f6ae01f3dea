//! Filters: hooks into the request path, for a platform that has its own rules for requests.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Response};

use crate::clock;
use crate::model::Moment;
use crate::pool::{Route, Service};
use crate::routing::Table;

/// A platform's hooks. They are called on the workers for every request, so none may block.
pub trait Filter: Send + Sync {
    /// The answer to a request that is meant for the proxy itself. It counts as no service's.
    fn answer(&self, headers: &HeaderMap, is_stopping: bool) -> Option<Response<String>>;

    /// Finds the request's route.
    fn find(&self, headers: &HeaderMap, host: &[u8], table: &Table) -> Option<Arc<Route>>;

    /// A request has come to a service whose occupancy nobody was reading.
    fn first_request(&self, service: &Arc<Service>, arrived: Moment);

    /// Readies a request for a pod. It must leave no host in the target: the pod's address is sent
    /// as Host.
    fn rewrite(&self, head: &mut Parts);
}

/// Counts a request in its service's occupancy, until dropped.
pub struct ConcurrencyGuard(Arc<Service>);

impl ConcurrencyGuard {
    pub fn enter(filter: &dyn Filter, service: &Arc<Service>, arrived: Moment) -> Self {
        let occupancy = &service.counters.occupancy;
        // Counted first: a reader lets go, and then looks for requests.
        occupancy.enter(arrived);
        if occupancy.claim_reader() {
            filter.first_request(service, arrived);
        }
        Self(service.clone())
    }
}

impl Drop for ConcurrencyGuard {
    fn drop(&mut self) {
        self.0.counters.occupancy.leave(clock::now());
    }
}

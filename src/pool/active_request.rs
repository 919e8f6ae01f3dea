//! A guard that counts one request as use of its service, from its arrival to its last byte.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::route::Route;
use crate::clock;
use crate::model::RequestSample;

#[derive(Debug)]
pub struct ActiveRequest {
    route: Arc<Route>,
    is_activity: bool,
    /// Its place among the service's long requests.
    listed: Cell<Option<usize>>,
}

impl ActiveRequest {
    pub fn begin(route: Arc<Route>) -> Self {
        route.service.active.fetch_add(1, SeqCst);
        Self::new(route, true)
    }

    /// One that neither wakes the service nor keeps it awake.
    pub fn begin_passive(route: Arc<Route>) -> Self {
        Self::new(route, false)
    }

    fn new(route: Arc<Route>, is_activity: bool) -> Self {
        route.service.counters.requests.add_one();
        Self { route, is_activity, listed: Cell::new(None) }
    }

    pub fn is_activity(&self) -> bool {
        self.is_activity
    }

    /// Lists it among the reasons why the service is awake.
    pub fn list_as_open(&self, describe: impl FnOnce() -> RequestSample) {
        if self.is_activity && self.listed.get().is_none() {
            self.listed.set(self.service.sampler.list(describe));
        }
    }
}

impl std::ops::Deref for ActiveRequest {
    type Target = Route;

    fn deref(&self) -> &Route {
        &self.route
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.listed.get().inspect(|key| self.service.sampler.unlist(*key));
        if self.is_activity {
            self.service.last_used.set_release(clock::now());
            self.service.active.fetch_sub(1, SeqCst);
        }
    }
}

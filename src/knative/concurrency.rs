//! Works out each revision's load for Knative's autoscaler, with no I/O and no clock.
//!
//! The autoscaler adds up all reports within a second, so nothing may be said twice: the request
//! that is announced at once, to wake its revision, is left out of the next report.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::metrics::Reading;
use crate::model::{Moment, ServiceId};
use crate::pool::Service;

/// The revisions that have had a first request. Each is here once at most.
#[derive(Default)]
pub struct FirstRequests {
    first: Mutex<Vec<(Arc<Service>, Moment)>>,
    has_some: Notify,
}

impl FirstRequests {
    pub fn push(&self, service: &Arc<Service>, arrived: Moment) {
        self.first.lock().push((service.clone(), arrived));
        self.has_some.notify_one();
    }

    pub async fn next(&self) -> Vec<(Arc<Service>, Moment)> {
        self.has_some.notified().await;
        std::mem::take(&mut self.first.lock())
    }
}

#[derive(Debug, PartialEq)]
pub struct Load {
    pub revision: ServiceId,
    pub concurrency: f64,
    pub requests: f64,
}

/// A revision's counters, as they were last reported.
#[derive(Clone, Copy, Default)]
struct Counters {
    occupancy: Reading,
    requests: u64,
}

/// A revision that has been used since the last report.
struct Active {
    service: Arc<Service>,
    counters: Counters,
    since: Moment,
    was_announced: bool,
}

#[derive(Default)]
pub struct ConcurrencyReporter {
    open: Vec<Active>,
    /// The last counters of idle revisions, from which their next report goes on.
    closed: HashMap<ServiceId, (Weak<Service>, Counters)>,
}

impl ConcurrencyReporter {
    /// Starts to report on a revision. Returns the load that announces its first request.
    pub fn open(&mut self, service: Arc<Service>, arrived: Moment) -> Load {
        let closed = self.closed.remove(&service.id);
        let counters = closed.filter(|(known, _)| known.as_ptr() == Arc::as_ptr(&service));
        let counters = counters.map(|(_, counters)| counters).unwrap_or_default();
        let mut active = Active { service, counters, since: arrived, was_announced: false };
        let load = active.announce();
        self.open.push(active);
        load
    }

    /// Announces every revision with an open request, for an autoscaler that has just connected.
    pub fn reopen(&mut self, now: Moment) -> Vec<Load> {
        self.report(now);
        let in_use = self.open.iter_mut().filter(|active| active.counters.occupancy.open > 0);
        in_use.map(Active::announce).collect()
    }

    /// The load since the last report. A revision that had none is reported this one last time.
    pub fn report(&mut self, now: Moment) -> Vec<Load> {
        let mut loads = Vec::with_capacity(self.open.len());
        let known = self.closed.len();
        self.open.retain_mut(|active| {
            let (load, was_used) = active.take_load(now);
            loads.push(load);
            let stays_open = was_used || !active.try_close(now);
            if !stays_open {
                let closed = (Arc::downgrade(&active.service), active.counters);
                self.closed.insert(active.service.id.clone(), closed);
            }
            stays_open
        });
        if self.closed.len() > known {
            self.closed.retain(|_, (service, _)| service.strong_count() > 0);
        }
        loads
    }
}

impl Counters {
    fn of(service: &Service, now: Moment) -> Self {
        let counters = &service.counters;
        Self { occupancy: counters.occupancy.read(now), requests: counters.requests.get() }
    }

    fn shows_use_since(self, earlier: Self) -> bool {
        self.occupancy.open > 0
            || self.requests > earlier.requests
            || !self.occupancy.spent_since(earlier.occupancy).is_zero()
    }
}

impl Active {
    fn announce(&mut self) -> Load {
        self.was_announced = true;
        Load { revision: self.service.id.clone(), concurrency: 1.0, requests: 1.0 }
    }

    fn take_load(&mut self, now: Moment) -> (Load, bool) {
        let latest = Counters::of(&self.service, now);
        let earlier = std::mem::replace(&mut self.counters, latest);
        let span = now - std::mem::replace(&mut self.since, now);
        let average = match span.is_zero() {
            true => latest.occupancy.open.into(),
            false => latest.occupancy.spent_since(earlier.occupancy).div_duration_f64(span),
        };
        let announced = f64::from(std::mem::take(&mut self.was_announced));
        let load = Load {
            revision: self.service.id.clone(),
            concurrency: (average - announced).max(0.0),
            requests: (latest.requests.saturating_sub(earlier.requests) as f64 - announced)
                .max(0.0),
        };
        (load, latest.shows_use_since(earlier))
    }

    /// Stops reporting. A request that comes just now is either seen here, or is a first request.
    fn try_close(&self, now: Moment) -> bool {
        let occupancy = &self.service.counters.occupancy;
        occupancy.release_reader();
        let latest = Counters::of(&self.service, now);
        !(latest.shows_use_since(self.counters) && occupancy.claim_reader())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::Name;
    use crate::pool::Limits;

    fn at(millis: u64) -> Moment {
        Moment::START + Duration::from_millis(millis)
    }

    fn figures(loads: impl IntoIterator<Item = Load>) -> Vec<(f64, f64)> {
        loads.into_iter().map(|load| (load.concurrency, load.requests)).collect()
    }

    fn revision() -> Arc<Service> {
        let id = ServiceId { namespace: Name::literal("team"), name: Name::literal("shop-1") };
        Service::new(id, Arc::new(Limits::none()), None)
    }

    /// Returns whether it is a first request.
    fn arrive(service: &Service, millis: u64) -> bool {
        service.counters.requests.add_one();
        service.counters.occupancy.enter(at(millis));
        service.counters.occupancy.claim_reader()
    }

    #[test]
    fn a_period_of_use_is_announced_then_averaged_and_ends_with_a_zero() {
        let (service, mut reporter) = (revision(), ConcurrencyReporter::default());
        for start in [0, 10_000] {
            assert!(arrive(&service, start + 500));
            assert_eq!(figures([reporter.open(service.clone(), at(start + 500))]), [(1.0, 1.0)]);
            assert!(!arrive(&service, start + 750));
            assert_eq!(figures(reporter.report(at(start + 1000))), [(0.5, 1.0)]);
            service.counters.occupancy.leave(at(start + 1250));
            service.counters.occupancy.leave(at(start + 1500));
            assert_eq!(figures(reporter.report(at(start + 2000))), [(0.75, 0.0)]);
            assert_eq!(figures(reporter.report(at(start + 3000))), [(0.0, 0.0)]);
            assert_eq!(figures(reporter.report(at(start + 4000))), []);
        }
    }

    #[test]
    fn a_returning_autoscaler_hears_of_open_requests_and_of_nothing_past() {
        let (service, mut reporter) = (revision(), ConcurrencyReporter::default());
        for _ in 0..3 {
            arrive(&service, 0);
        }
        reporter.open(service.clone(), at(0));
        service.counters.occupancy.leave(at(4000));
        assert_eq!(figures(reporter.reopen(at(5000))), [(1.0, 1.0)]);
        assert_eq!(figures(reporter.report(at(6000))), [(1.0, 0.0)]);
    }
}

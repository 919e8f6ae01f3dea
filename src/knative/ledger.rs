//! What the autoscaler is told of each revision's load, with no I/O and no clock.
//!
//! It adds up all that it hears within a second, so nothing may be said twice: the request that is
//! announced at once, to wake its revision, is left out of the report that follows.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::metrics::Reading;
use crate::model::{Moment, ServiceId};
use crate::pool::Service;

/// The revisions that have had a first request. Each is here once at most.
#[derive(Default)]
pub struct Arrivals {
    first: Mutex<Vec<(Arc<Service>, Moment)>>,
    has_some: Notify,
}

impl Arrivals {
    pub fn note(&self, service: &Arc<Service>, arrived: Moment) {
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

/// Where a revision's counters stood when they were last reported.
#[derive(Clone, Copy, Default)]
struct Mark {
    occupancy: Reading,
    requests: u64,
}

struct Account {
    service: Arc<Service>,
    mark: Mark,
    since: Moment,
    was_announced: bool,
}

#[derive(Default)]
pub struct Ledger {
    open: Vec<Account>,
    /// Counters go on from where they were when a revision fell idle.
    closed: HashMap<ServiceId, (Weak<Service>, Mark)>,
}

impl Ledger {
    /// Returns what to say at once of a first request.
    pub fn open(&mut self, service: Arc<Service>, arrived: Moment) -> Load {
        let closed = self.closed.remove(&service.id);
        let mark = closed.filter(|(known, _)| known.as_ptr() == Arc::as_ptr(&service));
        let mark = mark.map(|(_, mark)| mark).unwrap_or_default();
        let mut account = Account { service, mark, since: arrived, was_announced: false };
        let load = account.announce();
        self.open.push(account);
        load
    }

    /// For an autoscaler that has heard nothing so far: wakes whatever has a request open.
    pub fn reopen(&mut self, now: Moment) -> Vec<Load> {
        self.report(now);
        let in_use = self.open.iter_mut().filter(|account| account.mark.occupancy.open > 0);
        in_use.map(Account::announce).collect()
    }

    /// The load since the last report. A revision that had none is reported this one last time.
    pub fn report(&mut self, now: Moment) -> Vec<Load> {
        let mut loads = Vec::with_capacity(self.open.len());
        let known = self.closed.len();
        self.open.retain_mut(|account| {
            let (load, was_used) = account.settle(now);
            loads.push(load);
            let stays_open = was_used || !account.try_close(now);
            if !stays_open {
                let closed = (Arc::downgrade(&account.service), account.mark);
                self.closed.insert(account.service.id.clone(), closed);
            }
            stays_open
        });
        if self.closed.len() > known {
            self.closed.retain(|_, (service, _)| service.strong_count() > 0);
        }
        loads
    }
}

impl Mark {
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

impl Account {
    fn announce(&mut self) -> Load {
        self.was_announced = true;
        Load { revision: self.service.id.clone(), concurrency: 1.0, requests: 1.0 }
    }

    fn settle(&mut self, now: Moment) -> (Load, bool) {
        let mark = Mark::of(&self.service, now);
        let earlier = std::mem::replace(&mut self.mark, mark);
        let span = now - std::mem::replace(&mut self.since, now);
        let average = match span.is_zero() {
            true => mark.occupancy.open.into(),
            false => mark.occupancy.spent_since(earlier.occupancy).div_duration_f64(span),
        };
        let announced = f64::from(std::mem::take(&mut self.was_announced));
        let load = Load {
            revision: self.service.id.clone(),
            concurrency: (average - announced).max(0.0),
            requests: (mark.requests.saturating_sub(earlier.requests) as f64 - announced).max(0.0),
        };
        (load, mark.shows_use_since(earlier))
    }

    /// A request that comes just now is either seen here, or finds no reader and opens an account.
    fn try_close(&self, now: Moment) -> bool {
        let occupancy = &self.service.counters.occupancy;
        occupancy.release_reader();
        !(Mark::of(&self.service, now).shows_use_since(self.mark) && occupancy.claim_reader())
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
    fn a_spell_of_use_is_announced_then_averaged_and_ends_with_a_zero() {
        let (service, mut ledger) = (revision(), Ledger::default());
        for start in [0, 10_000] {
            assert!(arrive(&service, start + 500));
            assert_eq!(figures([ledger.open(service.clone(), at(start + 500))]), [(1.0, 1.0)]);
            assert!(!arrive(&service, start + 750));
            assert_eq!(figures(ledger.report(at(start + 1000))), [(0.5, 1.0)]);
            service.counters.occupancy.leave(at(start + 1250));
            service.counters.occupancy.leave(at(start + 1500));
            assert_eq!(figures(ledger.report(at(start + 2000))), [(0.75, 0.0)]);
            assert_eq!(figures(ledger.report(at(start + 3000))), [(0.0, 0.0)]);
            assert_eq!(figures(ledger.report(at(start + 4000))), []);
        }
    }

    #[test]
    fn a_returning_autoscaler_hears_of_open_requests_and_of_nothing_past() {
        let (service, mut ledger) = (revision(), Ledger::default());
        for _ in 0..3 {
            arrive(&service, 0);
        }
        ledger.open(service.clone(), at(0));
        service.counters.occupancy.leave(at(4000));
        assert_eq!(figures(ledger.reopen(at(5000))), [(1.0, 1.0)]);
        assert_eq!(figures(ledger.report(at(6000))), [(1.0, 0.0)]);
    }
}

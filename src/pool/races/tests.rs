use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::FutureExt;
use loom::thread::{Builder, JoinHandle};

use super::active_request::ActiveRequest;
use super::endpoint::Endpoint;
use super::limits::Limits;
use super::picker::Preference;
use super::queue::Ticket;
use super::route::{Route, Waiter};
use super::service::{Admission, Service, View};
use super::slot::Slot;
use crate::model::{Moment, Name, Policy, Port, PortName, Protocol, ServiceId, StableHash};

/// A service with one pod.
#[derive(Clone)]
struct Fixture {
    service: Arc<Service>,
    route: Arc<Route>,
    pod: Arc<Endpoint>,
    limit: u32,
}

fn explore(limit: u32, race: fn(Fixture)) {
    loom::model(move || {
        let run = spawn(move || {
            let id = ServiceId { namespace: Name::literal("team"), name: Name::literal("shop") };
            let service = Service::new(id, Arc::new(Limits::none()), None);
            let port = Port::new(PortName::default(), Protocol::Http);
            let route = Arc::new(Route::new(service.clone(), port));
            let fixture =
                Fixture { service, route, pod: Endpoint::new(StableHash(0), [].into()), limit };
            fixture.publish(true);
            race(fixture);
        });
        run.join().unwrap();
    });
}

/// loom's own stacks are too small for an unoptimised build.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 15).spawn(body).unwrap()
}

impl Fixture {
    fn beside<T: Send + 'static>(&self, body: fn(&Self) -> T) -> JoinHandle<T> {
        let fixture = self.clone();
        spawn(move || body(&fixture))
    }

    fn publish(&self, has_pod: bool) {
        let policy = Policy { concurrency: NonZeroU32::new(self.limit), ..Policy::default() };
        let mut view = View::new(policy, Admission::Open);
        if has_pod {
            view.add(&self.pod, &[(PortName::default(), 80)]);
        }
        self.service.publish(view);
    }

    fn try_slot(&self) -> Option<Slot> {
        self.route.try_slot(Preference::Any)
    }

    fn wait(&self) -> Ticket {
        let (arrived, preference) = (Moment::START, Preference::Any);
        self.route
            .enqueue(Waiter { arrived, preference, bytes: 0, returning: false, wakes: true })
            .unwrap()
    }

    /// Nothing else is going to happen, so the waiter must have the slot by now.
    fn assert_served(&self, ticket: Ticket) {
        let slot = ticket.now_or_never().expect("a request waits beside a free slot").unwrap();
        assert_eq!((self.pod.in_flight(), self.service.waiting()), (1, 0));
        drop(slot);
        assert_eq!(self.pod.in_flight(), 0);
    }
}

#[test]
fn a_request_that_gets_a_pod_is_seen_by_the_sleep() {
    explore(0, |fixture| {
        let request = fixture.beside(|fixture| {
            let active = ActiveRequest::begin(fixture.route.clone());
            (fixture.try_slot(), active)
        });
        fixture.publish(false);
        let is_idle = fixture.service.active() == 0;
        let (slot, _active) = request.join().unwrap();
        assert!(!(is_idle && slot.is_some()), "it sleeps while in use");
    });
}

#[test]
fn a_waiter_gets_the_slot_that_is_being_freed() {
    explore(1, |fixture| {
        let slot = fixture.try_slot().unwrap();
        let waiter = fixture.beside(Fixture::wait);
        drop(slot);
        fixture.assert_served(waiter.join().unwrap());
    });
}

#[test]
fn a_waiter_gets_the_pod_that_is_being_published() {
    explore(1, |fixture| {
        fixture.publish(false);
        let waiter = fixture.beside(Fixture::wait);
        fixture.publish(true);
        fixture.assert_served(waiter.join().unwrap());
    });
}

#[test]
fn a_waiter_gets_the_share_that_is_being_granted() {
    explore(1, |fixture| {
        fixture.pod.set_quota(0);
        let waiter = fixture.beside(Fixture::wait);
        fixture.pod.set_quota(1);
        fixture.service.dispatch();
        fixture.assert_served(waiter.join().unwrap());
    });
}

#[test]
fn a_slot_passes_over_a_waiter_that_is_leaving() {
    explore(1, |fixture| {
        let (slot, first, second) = (fixture.try_slot().unwrap(), fixture.wait(), fixture.wait());
        let leaver = spawn(|| drop(first));
        drop(slot);
        leaver.join().unwrap();
        fixture.assert_served(second);
    });
}

#[test]
fn a_request_on_a_share_that_is_being_recalled_is_reported() {
    explore(1, |fixture| {
        fixture.pod.set_quota(1);
        let request = fixture.beside(Fixture::try_slot);
        fixture.pod.set_quota(0);
        let reported = fixture.pod.quota_and_in_flight();
        let slot = request.join().unwrap();
        assert_eq!(reported, (0, slot.is_some().into()));
        assert_eq!(reported, fixture.pod.quota_and_in_flight());
    });
}

#[test]
fn one_of_two_requests_gets_the_last_slot() {
    explore(1, |fixture| {
        let rival = fixture.beside(Fixture::try_slot);
        let slots = [fixture.try_slot(), rival.join().unwrap()];
        assert_eq!(slots.iter().flatten().count(), 1);
    });
}

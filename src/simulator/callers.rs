//! Requests, which take their slots in the same steps as `proxy::forward`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::plan::InjectedBug;
use super::random;
use super::replica::Replica;
use super::world::World;
use crate::clock;
use crate::pool::{ActiveRequest, Outcome, Preference, Route, Slot, Waiter};

#[derive(Clone, Copy)]
pub struct Request {
    /// How long its caller waits for a pod.
    pub timeout: Duration,
    /// From the head of its response to the end.
    pub length: Duration,
}

/// Bursts, with gaps for sleeps in between, and requests that race sleeps and switches.
pub async fn run(world: &Arc<World>) {
    let bursts = async {
        loop {
            random::pause(world.plan.between_bursts.clone()).await;
            for _ in 0..fastrand::u32(1..8) {
                call_any(world);
                random::pause(0..100).await;
            }
        }
    };
    let racers = async |event: &Notify, odds| loop {
        event.notified().await;
        if random::one_in(odds) {
            random::pause(0..random::pick(&[60, 60, 5_000])).await;
            call_any(world);
        }
    };
    tokio::join!(bursts, racers(&world.sleep_begins, 2), racers(&world.step_begins, 4));
}

fn call_any(world: &Arc<World>) {
    if world.plan.is_in_place && !world.route() {
        return;
    }
    let timeout = if random::one_in(5) { random::millis(0..2_000) } else { Duration::MAX };
    let length =
        random::millis(if random::one_in(world.plan.stream_odds) { 0..20_000 } else { 0..300 });
    let open = world.living().into_iter().filter(|replica| replica.takes_callers());
    if let Some(replica) = fastrand::choice(open.collect::<Vec<_>>()) {
        Request { timeout, length }.send(&replica);
    }
}

impl Request {
    pub fn send(self, replica: &Arc<Replica>) {
        replica.spawn(replica.requests.track_future(self.run(replica.clone())));
    }

    async fn run(self, replica: Arc<Replica>) {
        let world = &replica.api.world;
        let active = ActiveRequest::begin(replica.control.table().find(b"shop").unwrap());
        let Ok(mut slot) = timeout(self.timeout, reach_a_pod(&replica, &active)).await else {
            return world.note(format_args!("a caller of {} gives up", replica.name));
        };
        let _at_pod = world.check_arrival(&replica.name, slot.port());
        random::pause(1..30).await;
        slot.report(Outcome::Answered(None));
        match world.plan.bug {
            Some(InjectedBug::FreeSlotsAtTheHead) => drop(slot),
            Some(InjectedBug::ForgetSlots) if random::one_in(10) => std::mem::forget(slot),
            _ => {}
        }
        sleep(self.length).await;
    }
}

async fn reach_a_pod(replica: &Replica, route: &Route) -> Slot {
    let world = &replica.api.world;
    let (arrived, mut preference) = (clock::now(), Preference::Any);
    loop {
        let mut slot = match route.try_slot(preference) {
            Some(slot) => slot,
            None => {
                world.note_demand(replica);
                let returning = preference != Preference::Any;
                let waiter = Waiter { arrived, bytes: 0, preference, returning, wakes: true };
                route.enqueue(waiter).unwrap().await.unwrap()
            }
        };
        if world.workload.value.lock().pods.contains_key(&slot.port()) {
            slot.report(Outcome::Connected);
            return slot;
        }
        random::pause(1..50).await;
        slot.report(Outcome::Unreachable);
        preference = Preference::Avoid(slot.endpoint().key());
    }
}

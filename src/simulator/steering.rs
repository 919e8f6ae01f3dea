//! One replica's part in serving the Service in place: its watch, its writes and the counters.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;

use super::api::{Api, CALL_TIMEOUT};
use super::faults::Fault;
use super::plan::InjectedBug;
use super::random;
use super::replica::Replica;
use super::service::Stored;
use crate::clock;
use crate::control::{
    CallError, CounterSource, EventReason, Health, PathRecord, ServicePath, StatusSink, Unreadable,
};
use crate::model::{
    Allowance, CountedPod, Listing, ObservedPath, PodRef, TrafficSample, Transition,
};

const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Steering {
    seen: Option<Stored>,
    transition: Option<Transition>,
}

#[async_trait]
impl ServicePath for Api {
    fn observed(&self) -> Option<ObservedPath> {
        Some(self.steering.value.lock().seen?.path).filter(|_| self.fleet.leads())
    }

    fn steer(&self, transition: Option<Transition>) {
        if self.steering.value.lock().transition != transition {
            self.steering.change(|it| it.transition = transition);
        }
    }

    fn recorded(&self) -> PathRecord {
        self.world.service.value.lock().record.clone()
    }

    async fn accepts(&self, address: SocketAddr) -> bool {
        random::pause(1..10).await;
        self.world.workload.value.lock().pods.contains_key(&address.port())
    }
}

impl StatusSink for Api {
    fn record(&self, _: EventReason, message: &str) {
        self.world.note(format_args!("{}: {message}", self.caller));
    }

    fn report(&self, health: &Health) {
        if let Some(record) = health.path.clone().filter(|_| self.fleet.leads()) {
            self.world.service.value.lock().record = record;
        }
    }

    fn recorded_cold_start(&self) -> Option<Duration> {
        None
    }
}

#[async_trait]
impl CounterSource for Api {
    async fn check_access(&self) -> Result<(), Unreadable> {
        Ok(())
    }

    async fn describe(&self, pod: &Arc<PodRef>) -> Result<Option<CountedPod>, CallError> {
        let (node, probes) = (Some(Ipv4Addr::LOCALHOST.into()), Allowance::default());
        let counted = CountedPod { pod: pod.clone(), node, probes, predates_service: false };
        self.call(CALL_TIMEOUT, |_| Ok(Some(counted))).await
    }

    async fn sample(&self, counted: &CountedPod) -> Result<Option<TrafficSample>, Unreadable> {
        random::pause(1..50).await;
        if self.faults.has(Fault::CutFromKubelets) {
            return Err(Unreadable("no answer".to_owned()));
        }
        let (at, received) = self.world.sample(counted.pod.uid.parse().unwrap());
        let is_hidden = self.world.plan.bug == Some(InjectedBug::HideTraffic);
        let received = if is_hidden { 0 } else { received };
        let at = clock::now().before(at.elapsed());
        Ok((at > Default::default()).then_some(TrafficSample { at, received }))
    }
}

pub async fn watch(replica: Arc<Replica>) {
    let Api { world, faults, steering, .. } = &*replica.api;
    loop {
        faults.wait_out(Fault::CutFromApi).await;
        let changed = world.service.changed.notified();
        let stored = world.service.value.lock().stored;
        random::pause(if faults.has(Fault::FlakySlices) { 1..2_000 } else { 1..50 }).await;
        steering.change(|it| it.seen = Some(stored));
        replica.controller.notify_scaler();
        changed.await;
    }
}

/// Takes each step as `kubernetes::front` does: on condition of the version that it saw.
pub async fn write(replica: Arc<Replica>) {
    let api = &replica.api;
    loop {
        let changed = api.steering.changed.notified();
        let Steering { seen, transition } = *api.steering.value.lock();
        if let Some((seen, Transition { from, to })) =
            seen.zip(transition).filter(|_| api.fleet.leads())
        {
            let steering = seen.path.steering;
            let listing = if steering.is_diverted { Listing::Ready } else { to.listing };
            let diverts = from == steering && to.is_diverted != steering.is_diverted;
            if (listing != steering.listing || diverts) && api.world.begin_step(&replica) {
                let step = api.call(CALL_TIMEOUT, move |world| {
                    let stored = world.service.value.lock().stored;
                    if listing != steering.listing && stored.slice_version == seen.slice_version {
                        world.set_listing(listing);
                    } else if listing == steering.listing
                        && stored.service_version == seen.service_version
                    {
                        world.set_diverted(to.is_diverted);
                    }
                    Ok(())
                });
                _ = step.await;
            }
        }
        _ = timeout(WATCH_LAG, changed).await;
    }
}

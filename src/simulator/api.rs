//! One replica's client of the API server: the platform that control calls, and the watch of pods.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::checker::PROMPT_WRITE;
use super::faults::{Fault, Faults};
use super::plan::InjectedBug;
use super::random;
use super::replica::{Replica, service_id};
use super::steering::Steering;
use super::world::{Watched, World};
use crate::control::{
    CallError, Candidate, EndpointSource, Inspection, Leadership, Scale, WorkloadScaler,
};
use crate::fleet::Fleet;
use crate::model::{Moment, Name, WorkloadRef};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A fresh list makes up for what a watch lost.
const RELIST_EVERY: Duration = Duration::from_secs(3);

pub struct Api {
    pub world: Arc<World>,
    pub caller: Name,
    pub faults: Arc<Faults>,
    pub fleet: Arc<Fleet>,
    pub steering: Watched<Steering>,
}

impl Api {
    /// Once sent, a call takes effect or not whatever becomes of its caller.
    pub async fn call<T: Send + 'static>(
        &self,
        within: Duration,
        effect: impl FnOnce(&World) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (world, faults) = (self.world.clone(), self.faults.clone());
        let (answer, answered) = oneshot::channel();
        self.world.spawn(async move {
            travel(&faults).await;
            let result = effect(&world);
            travel(&faults).await;
            drop(answer.send(result));
        });
        let answer = timeout(within, answered).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| CallError::Unavailable("no answer".to_owned()))?
    }
}

/// Never ends for a message that is lost.
async fn travel(faults: &Faults) {
    let is_flaky = faults.has(Fault::FlakyApi);
    if faults.has(Fault::CutFromApi) || (is_flaky && random::one_in(8)) {
        std::future::pending::<()>().await;
    }
    random::pause(if is_flaky && random::one_in(2) { 1..2_500 } else { 1..20 }).await;
}

#[async_trait]
impl EndpointSource for Api {
    async fn inspect(&self, _: &Candidate) -> Result<Inspection, CallError> {
        Ok(Inspection::Never("a probe would need a socket"))
    }
}

#[async_trait]
impl WorkloadScaler for Api {
    async fn read_scale(&self, _: &WorkloadRef) -> Result<Scale, CallError> {
        self.call(CALL_TIMEOUT, |world| {
            let workload = world.workload.value.lock();
            let version = Some(workload.version.to_string());
            Ok(Scale { replicas: workload.count, version, ..Scale::default() })
        })
        .await
    }

    async fn write_scale(
        &self,
        _: &WorkloadRef,
        seen: &Scale,
        count: u32,
    ) -> Result<(), CallError> {
        self.world.note(format_args!("{} writes {count}", self.caller));
        let (writer, seen, sent) = (self.world.replica(&self.caller), seen.clone(), Instant::now());
        if count == 0 {
            self.world.check_sleep(&writer, sent);
            if self.world.plan.is_in_place && !self.world.begin_step(&writer) {
                return Err(CallError::Conflict);
            }
        }
        self.call(CALL_TIMEOUT, move |world| {
            if seen.version != Some(world.workload.value.lock().version.to_string()) {
                return Err(CallError::Conflict);
            }
            if count == 0 {
                world.check_sleep(&writer, sent);
                world.check_direct_callers(sent.elapsed() < PROMPT_WRITE);
            }
            if seen.replicas > 0 || world.plan.bug != Some(InjectedBug::DropWakes) {
                world.scale(count);
            }
            Ok(())
        })
        .await
    }

    async fn record_restore(&self, _: NonZeroU32) -> Result<(), CallError> {
        self.world.sleep_begins.notify_waiters();
        self.call(CALL_TIMEOUT, |_| Ok(())).await
    }

    async fn check_sole_autoscaler(&self, _: &WorkloadRef) -> Result<(), CallError> {
        Ok(())
    }
}

#[async_trait]
impl Leadership for Api {
    fn authority(&self) -> Option<Moment> {
        self.fleet.authority()
    }

    fn may_scale_up(&self) -> bool {
        self.fleet.leads()
    }

    async fn suspend_peers(&self) -> bool {
        self.world.note(format_args!("{} proposes a sleep", self.caller));
        self.world.plan.bug == Some(InjectedBug::SkipAgreement)
            || self.fleet.suspend_others(&service_id()).await
    }

    fn resume_peers(&self, has_slept: bool) {
        self.fleet.resume_others(&service_id(), has_slept);
    }
}

pub async fn watch_pods(replica: Arc<Replica>) {
    let (world, faults) = (&replica.api.world, &replica.api.faults);
    loop {
        if faults.has(Fault::CutFromApi) {
            replica.control.set_stale(true);
            faults.wait_out(Fault::CutFromApi).await;
            replica.control.set_stale(false);
        }
        let changed = world.workload.changed.notified();
        let (reports, controller) =
            (world.workload.value.lock().reports(), replica.controller.clone());
        if !faults.has(Fault::FlakySlices) {
            random::pause(1..50).await;
            controller.observe(&reports);
            replica.control.mark_synced();
        } else if !random::one_in(3) {
            replica.spawn(async move {
                random::pause(1..4_000).await;
                controller.observe(&reports);
            });
        }
        // Over either way: something has changed, or a list is due.
        let _ = timeout(RELIST_EVERY, changed).await;
    }
}

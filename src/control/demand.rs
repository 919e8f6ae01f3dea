//! What is told to a scaler outside wakegate, which then writes the count itself.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, oneshot};

use super::{Control, ServiceController};
use crate::clock;
use crate::model::{Moment, Phase, ScaledBy, ServiceId};

/// Questions about one service that may wait for its scaler at once.
const MAX_QUESTIONS: usize = 16;
/// The scaler may be busy with a slow call, and then KEDA gets an error.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// A service's use through all replicas. It holds no point in time, so it can travel between them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Demand {
    /// wakegate itself would have the workload awake now.
    pub is_needed: bool,
    /// Open and waiting requests.
    pub load: f64,
    /// The load that one pod should take.
    pub target: NonZeroU32,
    /// Since a request was last open, if one was.
    idle_for: Option<Duration>,
}

/// A workload at zero is wanted. It is repeated until the count has left zero.
#[derive(Clone, Debug)]
pub struct Call {
    pub service: ServiceId,
    /// It came from another replica, so it is not passed on.
    pub is_relayed: bool,
}

/// KEDA's questions about one service. Only the leader gets them.
#[derive(Default)]
pub(super) struct KedaQuestions {
    pub last_asked: Option<Moment>,
    /// Those that may make KEDA write zero, each with its latch.
    pub open: Vec<(Duration, oneshot::Sender<Demand>)>,
}

impl Demand {
    /// The answer to KEDA, for which a request counts for `latch` after its end.
    pub fn is_active(&self, latch: Duration) -> bool {
        self.is_needed || self.was_used_within(latch)
    }

    pub fn was_used_within(&self, span: Duration) -> bool {
        self.idle_for.is_some_and(|idle| idle < span)
    }
}

impl Control {
    pub fn calls(&self) -> broadcast::Receiver<Call> {
        self.common.calls.subscribe()
    }

    pub fn relay_call(&self, service: ServiceId) {
        // With nobody listening there is nobody to tell.
        let _ = self.common.calls.send(Call { service, is_relayed: true });
    }
}

impl ServiceController {
    pub fn is_scaled_by_keda(&self) -> bool {
        self.state.lock().spec.scale.as_ref().is_some_and(|scale| scale.by != ScaledBy::Wakegate)
    }

    /// The demand to answer KEDA with. If it is inactive, no request goes to a pod until it is
    /// clear whether KEDA has written zero.
    pub async fn answer_keda(&self, latch: Duration) -> Option<Demand> {
        let (demand, (answer, answered)) = (self.demand(), oneshot::channel());
        {
            let mut state = self.state.lock();
            state.keda.last_asked = Some(clock::now());
            let is_asleep = state.scaling.phase == Some(Phase::Asleep) && !state.is_serving;
            if is_asleep || demand.is_none_or(|demand| demand.is_active(latch)) {
                return demand;
            }
            state.keda.open.retain(|(_, asker)| !asker.is_closed());
            if state.keda.open.len() >= MAX_QUESTIONS {
                return None;
            }
            state.keda.open.push((latch, answer));
        }
        self.nudge();
        tokio::time::timeout(ANSWER_WITHIN, answered).await.ok()?.ok()
    }

    /// Complete only in the leader, and unknown until the workload has been read.
    pub(super) fn demand(&self) -> Option<Demand> {
        let (usage, state) = (self.total_usage(), self.state.lock());
        let ScaledBy::Keda { target } = state.spec.scale.as_ref()?.by else { return None };
        // The load at which KEDA keeps every pod that must not be removed.
        let least = f64::from(state.scaler_status.floor) * f64::from(target.get());
        if state.spec.paused {
            // Until the workload has been read, it is not known whether there are such pods.
            state.scaler_status.is_needed?;
            return Some(Demand { is_needed: least > 0.0, load: least, target, idle_for: None });
        }
        // After an order to sleep, the requests that were left open are no reason to be awake.
        let idle_for = match usage.active {
            _ if state.scaler_status.is_dismissed => None,
            0 => (usage.last_used > Moment::START).then(|| clock::now() - usage.last_used),
            _ => Some(Duration::ZERO),
        };
        Some(Demand {
            is_needed: usage.waiting > 0 || state.scaler_status.is_needed?,
            load: state.scaler_status.recent_load.max(usage.active.into()).max(least),
            target,
            idle_for,
        })
    }

    pub(super) fn call(&self) {
        let _ =
            self.common.calls.send(Call { service: self.service.id.clone(), is_relayed: false });
    }
}

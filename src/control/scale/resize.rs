//! Changes a count above zero, unless something else is doing that too.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::Driver;
use crate::clock;
use crate::control::{CallError, EventReason};
use crate::model::{EndpointId, PodRef};

/// How often to look for another autoscaler: rarely, but soon again while there is one.
const RIVAL_CHECK: Duration = Duration::from_secs(60);
const RIVAL_RECHECK: Duration = Duration::from_secs(5);

impl Driver<'_> {
    pub(super) async fn has_no_rival(&mut self) -> bool {
        let checked = self.workload.check_sole_autoscaler(&self.target).await;
        self.check_rivals_at =
            clock::now() + if checked.is_ok() { RIVAL_CHECK } else { RIVAL_RECHECK };
        match &checked {
            Ok(()) => self.rival = None,
            Err(CallError::Fault(fault)) => self.rival = Some(fault.clone()),
            Err(_) => self.scaler.failed(clock::now()),
        }
        checked.is_ok()
    }

    pub(super) async fn resize(&mut self, replicas: NonZeroU32) {
        let (controller, former, replicas) = (self.controller, self.scale.replicas, replicas.get());
        if !self.has_no_rival().await {
            return;
        }
        if replicas < former {
            self.workload.prefer_to_remove(&self.idlest_pods((former - replicas) as usize)).await;
        }
        if self.leadership.authority().is_some() || (replicas > former && self.leadership.may_add())
        {
            let written = self.workload.write_scale(&self.target, &self.scale, replicas).await;
            if self.wrote(written, replicas, clock::now()) {
                controller.record(
                    EventReason::Scaled,
                    format!("scaling {} from {former} to {replicas}", self.target),
                );
            }
        }
    }

    fn idlest_pods(&self, count: usize) -> Vec<Arc<PodRef>> {
        let state = self.controller.state.lock();
        let serving = state.members.iter().filter(|(_, member)| member.endpoint.is_in_service());
        let mut pods: Vec<_> = serving
            .filter_map(|(id, member)| {
                let EndpointId::Pod(pod) = id else { return None };
                let elsewhere = state.elsewhere.in_flight.get(&id.key()).copied().unwrap_or(0);
                Some((member.endpoint.in_flight().saturating_add(elsewhere), pod.clone()))
            })
            .collect();
        pods.sort();
        pods.into_iter().take(count).map(|(_, pod)| pod).collect()
    }
}

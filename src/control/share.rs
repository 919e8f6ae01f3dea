//! What a controller tells the other replicas about its service, and what it is told by them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ServiceController;
use crate::model::Moment;

/// How long a replica keeps from dispatching for a sleep that it hears no more about.
pub const AGREEMENT: Duration = Duration::from_secs(3);

/// An endpoint's name among replicas.
pub type PodKey = String;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub active: u32,
    pub waiting: u32,
    pub last_used: Moment,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            active: self.active.saturating_add(other.active),
            waiting: self.waiting.saturating_add(other.waiting),
            last_used: self.last_used.max(other.last_used),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodShare {
    pub quota: u32,
    pub in_flight: u32,
    pub in_service: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Share {
    pub usage: Usage,
    pub first_waiter: Option<Moment>,
    pub limit: Option<NonZeroU32>,
    /// Empty unless the service is limited or autoscaled.
    pub pods: BTreeMap<PodKey, PodShare>,
}

/// The use of a service through all the other replicas.
#[derive(Debug, Default)]
pub struct Elsewhere {
    pub usage: Usage,
    pub in_flight: BTreeMap<PodKey, u32>,
}

impl ServiceController {
    pub fn usage(&self) -> Usage {
        let service = &self.service;
        // In this order: a request that ends in between has set its time by then.
        let (active, waiting) = (service.active(), service.waiting());
        Usage { active, waiting, last_used: service.last_used().max(service.last_held()) }
    }

    /// Whether its usage has changed since [`Self::share`].
    pub fn has_news(&self) -> bool {
        *self.shared_usage.lock() != self.usage()
    }

    /// The caller has to pass this on to the leader.
    pub fn share(&self) -> Share {
        let state = self.state.lock();
        let limit = state.spec.policy.concurrency;
        let is_autoscaled = state.spec.scale.as_ref().is_some_and(|it| it.autoscale.is_some());
        let members = state.members.iter().filter(|_| limit.is_some() || is_autoscaled);
        let pods = members.map(|(id, member)| {
            let (quota, in_flight) = member.endpoint.quota_and_in_flight();
            let quota = limit.map_or(0, |_| quota);
            (id.key(), PodShare { quota, in_flight, in_service: member.endpoint.is_in_service() })
        });
        let usage = self.usage();
        *self.shared_usage.lock() = usage;
        Share { usage, first_waiter: self.service.first_waiter(), limit, pods: pods.collect() }
    }

    /// A pod that is not named gets no slot.
    pub fn set_quotas(&self, quotas: &BTreeMap<PodKey, u32>) {
        let state = self.state.lock();
        if state.spec.policy.concurrency.is_some() {
            for (id, member) in &state.members {
                member.endpoint.set_quota(quotas.get(&id.key()).copied().unwrap_or(0));
            }
        }
        drop(state);
        self.service.dispatch();
    }

    pub fn set_elsewhere(&self, elsewhere: Elsewhere) {
        let mut state = self.state.lock();
        let was_unused = state.elsewhere.usage.active == 0;
        state.elsewhere = elsewhere;
        if was_unused != (state.elsewhere.usage.active == 0) {
            self.nudge();
        }
    }

    /// Stops dispatching until [`Self::resume`], or for as long as an agreement lasts.
    pub fn suspend(self: &Arc<Self>) {
        self.update(|state, now| state.suspended_until = Some(now + AGREEMENT));
    }

    /// Ends a suspension. If zero was written, the pods that are there now get nothing more.
    pub fn resume(self: &Arc<Self>, has_slept: bool) {
        self.update(|state, now| {
            state.suspended_until = None;
            if has_slept {
                state.slept_at = Some(now);
                state.members.values_mut().for_each(|member| member.is_condemned = true);
            }
        });
    }

    /// Has the scaler look again, because something that it asks the platform about has changed.
    pub fn nudge(&self) {
        self.changed.notify_waiters();
    }
}

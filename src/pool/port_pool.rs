//! A pool serves one port of one service. It has its own pods' reachability and its own queue, so
//! a port on which nothing listens holds up no other.

use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

use super::endpoint::Endpoint;
use super::picker::{self, Preference, Source};
use super::queue::Queue;
use super::slot::{Dispatcher, Slot};
use super::sync::ArcSwap;
use super::target::Target;
use crate::clock::AtomicMoment;
use crate::model::PortName;

#[derive(Debug)]
pub struct PortPool {
    pub port: PortName,
    members: ArcSwap<Members>,
    pub queue: Arc<Queue>,
    next_trial: Arc<AtomicMoment>,
}

#[derive(Debug, Default)]
struct Members {
    targets: Vec<Arc<Target>>,
    /// For each pod, over all its ports.
    limit: Option<NonZeroU32>,
}

impl PortPool {
    pub fn new(port: PortName) -> Arc<Self> {
        let (members, next_trial) = (ArcSwap::default(), Arc::default());
        Arc::new(Self { port, members, queue: Queue::new(), next_trial })
    }

    /// Replaces the pods, each given with its number for the port. One that stays keeps its record.
    pub fn update(&self, pods: Vec<(Arc<Endpoint>, u16)>, limit: Option<NonZeroU32>) {
        let former = self.members.load();
        let known: HashMap<_, _> =
            former.targets.iter().map(|it| ((it.endpoint.key(), it.port), it)).collect();
        let target = |(endpoint, port): (Arc<Endpoint>, u16)| {
            endpoint.set_limit(limit);
            match known.get(&(endpoint.key(), port)) {
                Some(&target) => target.clone(),
                None => Arc::new(Target::new(endpoint, port, self.next_trial.clone())),
            }
        };
        let targets = pods.into_iter().map(target).collect();
        self.members.store(Arc::new(Members { targets, limit }));
    }

    pub fn is_empty(&self) -> bool {
        self.members.load().targets.is_empty()
    }

    pub fn has_reachable_pod(&self) -> bool {
        self.members.load().targets.iter().any(|target| target.is_reachable())
    }

    pub fn is_unreachable(&self, endpoint: &Endpoint) -> bool {
        let members = self.members.load();
        members.targets.iter().any(|it| it.endpoint.key() == endpoint.key() && !it.is_reachable())
    }

    pub fn widen_slow_starts(&self) {
        self.members.load().targets.iter().for_each(|target| target.slow_start.widen());
    }

    /// A limited pod is picked only while `has_quota` holds.
    pub(super) fn take_slot(
        &self,
        source: Source,
        preference: Preference,
        has_quota: impl FnOnce() -> bool,
        dispatcher: &Arc<impl Dispatcher + 'static>,
    ) -> Option<Slot> {
        let members = self.members.load();
        let (targets, limit) = (&members.targets, members.limit);
        if limit.is_some() && !has_quota() {
            return None;
        }
        let pick = picker::pick(targets, limit, source, preference)?;
        let may_be_awaited = limit.is_some() || pick.half_open || source == Source::Queue;
        Some(Slot::new(pick, source, may_be_awaited.then(|| dispatcher.clone() as _)))
    }
}

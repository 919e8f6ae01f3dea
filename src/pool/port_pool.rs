//! A pool serves one port of one service. It has its own pods' reachability and its own queue, so
//! a port on which nothing listens holds up no other.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ejector::{Change, Ejection, Ejector};
use super::endpoint::{Endpoint, EndpointKey};
use super::maglev::Maglev;
use super::picker::{Members, Preference, Source};
use super::queue::Queue;
use super::slot::{Dispatcher, Slot};
use super::sync::ArcSwap;
use super::target::{PoolState, Target, Unreachable};
use crate::model::{Balance, EjectionMode, Moment, PodTls, PortName};

#[derive(Debug)]
pub struct PortPool {
    pub port: PortName,
    members: ArcSwap<Members>,
    pub queue: Arc<Queue>,
    state: Arc<PoolState>,
    /// By pod and serial number.
    ejector: Mutex<Ejector<(EndpointKey, u32)>>,
}

impl PortPool {
    pub fn new(port: PortName, needs_review: Arc<Notify>) -> Arc<Self> {
        let (members, state) = (ArcSwap::default(), PoolState::new(needs_review));
        Arc::new(Self { port, members, queue: Queue::new(), state, ejector: Mutex::default() })
    }

    /// Replaces the pods, each given with its number for the port. One that stays keeps its record.
    pub fn update(
        &self,
        pods: Vec<(Arc<Endpoint>, u16)>,
        limit: Option<NonZeroU32>,
        balance: &Balance,
        tls: Option<&Arc<PodTls>>,
    ) {
        let former = self.members.load();
        let known: HashMap<_, _> =
            former.targets.iter().map(|it| ((it.endpoint.key(), it.port), it)).collect();
        let target = |(endpoint, port): (Arc<Endpoint>, u16)| {
            endpoint.set_limit(limit);
            match known.get(&(endpoint.key(), port)) {
                Some(&target) if target.tls.as_ref() == tls => target.clone(),
                _ => Arc::new(Target::new(endpoint, port, tls.cloned(), self.state.clone())),
            }
        };
        // `collect` would keep the larger buffer of `pods`.
        let mut targets = Vec::with_capacity(pods.len());
        targets.extend(pods.into_iter().map(target));
        let in_zone = targets.iter().filter(|it| balance.prefers_zone && it.endpoint.is_in_zone());
        let in_zone = in_zone.cloned().collect();
        let hashes = || targets.iter().map(|it| it.endpoint.hash);
        let sessions = (balance.affinity.is_some() && targets.len() > 1).then(|| {
            let is_same = hashes().eq(former.targets.iter().map(|it| it.endpoint.hash));
            former
                .sessions
                .clone()
                .filter(|_| is_same)
                .unwrap_or_else(|| Maglev::new(hashes()).into())
        });
        self.members.store(Arc::new(Members { targets, in_zone, sessions, limit }));
        if self.state.ejected.load(Relaxed) > 0 {
            self.state.needs_review.notify_one();
        }
    }

    /// Ejects pods and lets them return. Gives those changes, and when to review again.
    pub fn review(&self, mode: EjectionMode, now: Moment) -> (Vec<(EndpointKey, Change)>, Moment) {
        let (members, mut ejector) = (self.members.load(), self.ejector.lock());
        let pods = Vec::from_iter(
            members.targets.iter().map(|it| ((it.endpoint.key(), it.serial), &it.health)),
        );
        let max_out = if mode == EjectionMode::Auto { pods.len() / 2 } else { 0 };
        let changes = ejector.review(&pods, max_out, now);
        self.state.ejected.store(ejector.ejected().count() as u32, Relaxed);
        (changes.into_iter().map(|((key, _), it)| (key, it)).collect(), ejector.due(now))
    }

    pub fn ejected(&self) -> Vec<(EndpointKey, Ejection)> {
        match self.state.ejected.load(Relaxed) {
            0 => Vec::new(),
            _ => self.ejector.lock().ejected().map(|((key, _), it)| (key, it)).collect(),
        }
    }

    /// The pods that it gives no request, though they are in service.
    pub fn unused(&self) -> BTreeSet<EndpointKey> {
        let targets = &self.members.load().targets;
        let has_others = targets.iter().any(|it| it.can_serve());
        targets
            .iter()
            .filter(|it| has_others && it.health.is_out())
            .map(|it| it.endpoint.key())
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.members.load().targets.is_empty()
    }

    pub fn has_reachable_pod(&self) -> bool {
        self.members.load().targets.iter().any(|target| target.is_reachable())
    }

    pub fn unreachable(&self, endpoint: &Endpoint) -> Option<Unreachable> {
        let members = self.members.load();
        members.targets.iter().find(|it| it.endpoint.key() == endpoint.key())?.unreachable()
    }

    pub fn widen_slow_starts(&self) {
        self.members.load().targets.iter().for_each(|target| target.slow_start.widen());
    }

    /// Picks a pod and takes one of its slots. A limited pod is picked only while `has_quota`
    /// holds.
    pub(super) fn take_slot(
        &self,
        source: Source,
        preference: Preference,
        has_quota: impl FnOnce() -> bool,
        dispatcher: &Arc<impl Dispatcher + 'static>,
    ) -> Option<Slot> {
        let members = self.members.load();
        let limit = members.limit;
        if limit.is_some() && !has_quota() {
            return None;
        }
        let pick = members.pick(source, preference)?;
        let may_be_awaited = limit.is_some() || pick.half_open || source == Source::Queue;
        let dispatcher = may_be_awaited.then(|| dispatcher.clone() as _);
        Some(Slot::new(pick, source, preference, members.sessions.is_some(), dispatcher))
    }
}

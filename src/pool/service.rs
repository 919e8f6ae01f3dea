//! One service as the request path sees it: its pools, its limits and how much it is used.
//!
//! A request is counted before it looks at the pods. So whoever withdraws the pods and then finds
//! no request counted knows that none is on its way to them.
//!
//! A request is also counted as waiting before it looks for a slot, and a slot is freed before its
//! holder looks for waiters. One of the two always sees the other, so nobody waits beside a free
//! slot.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderValue;
use http::request::Parts;
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::ejector::{Change, Ejection};
use super::endpoint::{Endpoint, EndpointKey};
use super::limits::Limits;
use super::picker::{Preference, Source};
use super::port_pool::PortPool;
use super::queue::{Answer, Denied};
use super::retry_budget::RetryBudget;
use super::sampler::RequestSampler;
use super::sharing::QuotaSync;
use super::slot::{Dispatcher, Slot};
use super::sync::{ArcSwap, AtomicU32, Mutex};
use super::target::Unreachable;
use crate::budget::Account;
use crate::clock::{self, AtomicMoment};
use crate::metrics::{Counter, ServiceCounters};
use crate::model::{
    Affinity, Balance, GroupMembers, Moment, NoWake, NoWakeAnswer, PodTls, Policy, Port, PortName,
    ServiceId, Timeout, fnv1a,
};

/// The pace at which slow starts widen and unreachable pods are tried while requests wait.
const TICK: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Service {
    /// Without its pods, which are in the pools.
    view: ArcSwap<View>,
    /// Locked while slots are handed out, because all ports share each pod's limit.
    pools: Mutex<Vec<Arc<PortPool>>>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) active: AtomicU32,
    pub(super) arrivals: Counter,
    pub(super) last_used: AtomicMoment,
    last_held: AtomicMoment,
    /// A request has begun to wait.
    demand: Notify,
    /// The queues or the pods have changed, which `run_queues` has to see.
    queues_changed: Notify,
    /// Some requests are not activity. It spares the other services a look at the view.
    has_exceptions: AtomicBool,
    has_affinity: AtomicBool,
    /// A pod has failed a request, or an ejected one has had its trial.
    pub needs_review: Arc<Notify>,
    pub sampler: RequestSampler,
    pub fallback: ArcSwapOption<Fallback>,
    /// A request waited for a pod in vain.
    pub timed_out: Notify,
    pub counters: ServiceCounters,
    pub account: Arc<Account>,
    retries: Mutex<RetryBudget>,
    sharing: Option<Arc<QuotaSync>>,
    /// Identifies the service in the header that reveals loops. It shows callers no name.
    pub loop_id: HeaderValue,
    pub id: ServiceId,
}

/// What control last said about a service.
#[derive(Debug, Default)]
pub struct View {
    pub policy: Policy,
    pub balance: Balance,
    pub tls: BTreeMap<PortName, Arc<PodTls>>,
    pub admission: Admission,
    pub no_wake: Arc<[NoWake]>,
    pub group: Option<Arc<GroupMembers>>,
    pods: BTreeMap<PortName, Vec<(Arc<Endpoint>, u16)>>,
}

/// Where the requests to one port go that have waited too long.
#[derive(Debug)]
pub struct Fallback {
    pub of_port: PortName,
    pub after: Timeout,
    pub service: Arc<Service>,
    pub port: Port,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Admission {
    #[default]
    Open,
    Paused,
    Removed,
}

impl View {
    pub fn new(policy: Policy, admission: Admission) -> Self {
        Self { policy, admission, ..Self::default() }
    }

    pub fn add(&mut self, endpoint: &Arc<Endpoint>, ports: &[(PortName, u16)]) {
        for (name, port) in ports {
            self.pods.entry(name.clone()).or_default().push((endpoint.clone(), *port));
        }
    }
}

impl Service {
    pub fn new(id: ServiceId, limits: Arc<Limits>, sharing: Option<Arc<QuotaSync>>) -> Arc<Self> {
        Arc::new(Self {
            view: ArcSwap::default(),
            pools: Mutex::default(),
            account: limits.budgets.open_account(),
            backlog: Backlog::new(limits),
            active: AtomicU32::new(0),
            arrivals: Counter::new(),
            last_used: AtomicMoment::default(),
            last_held: AtomicMoment::default(),
            demand: Notify::new(),
            queues_changed: Notify::new(),
            has_exceptions: AtomicBool::new(false),
            has_affinity: AtomicBool::new(false),
            needs_review: Arc::default(),
            fallback: ArcSwapOption::empty(),
            sampler: RequestSampler::default(),
            timed_out: Notify::new(),
            counters: ServiceCounters::default(),
            retries: Mutex::default(),
            sharing,
            loop_id: fnv1a(&id.to_string()).into(),
            id,
        })
    }

    pub(super) fn pool(&self, port: &PortName) -> Arc<PortPool> {
        let mut pools = self.pools.lock();
        pools.iter().find(|pool| pool.port == *port).cloned().unwrap_or_else(|| {
            let pool = PortPool::new(port.clone(), self.needs_review.clone());
            pools.push(pool.clone());
            pool
        })
    }

    pub fn publish(self: &Arc<Self>, mut view: View) {
        let (mut pods, limit) = (std::mem::take(&mut view.pods), view.policy.concurrency);
        self.has_exceptions.store(!view.no_wake.is_empty() || view.group.is_some(), SeqCst);
        self.has_affinity.store(view.balance.affinity.is_some(), SeqCst);
        let view = Arc::new(view);
        self.view.store(view.clone());

        let update = |pool: &PortPool, pods| {
            pool.update(pods, limit, &view.balance, view.tls.get(&pool.port))
        };
        let mut pools = self.pools.lock();
        let is_routed_to = |pool: &Arc<PortPool>| Arc::strong_count(pool) > 1;
        pools.retain(|pool| is_routed_to(pool) || pods.contains_key(&pool.port));
        for pool in pools.iter() {
            update(pool, pods.remove(&pool.port).unwrap_or_default());
        }
        for (port, pods) in pods {
            let pool = PortPool::new(port, self.needs_review.clone());
            update(&pool, pods);
            pools.push(pool);
        }
        drop(pools);

        self.dispatch();
        self.queues_changed.notify_one();
        self.tell_peers();
    }

    pub fn is_shared(&self) -> bool {
        self.sharing.is_some()
    }

    fn tell_peers(&self) {
        self.sharing.iter().for_each(|sharing| sharing.note(&self.id));
    }

    fn quotas_have_lapsed(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| sharing.valid_until.get() <= clock::now())
    }

    pub fn policy(&self) -> Policy {
        self.view.load().policy
    }

    /// Why no request may wait for it now.
    pub(super) fn denial(&self) -> Option<Denied> {
        match self.view.load().admission {
            Admission::Open => None,
            Admission::Paused => Some(Denied::Paused),
            Admission::Removed => Some(Denied::Removed),
        }
    }

    /// If a `noWake` rule matches the request, what it gets while no pod serves.
    pub fn no_wake(&self, head: &Parts) -> Option<NoWakeAnswer> {
        let view = self.has_exceptions.load(SeqCst).then(|| self.view.load())?;
        view.no_wake.iter().find(|rule| rule.matches(head)).map(|rule| rule.answer)
    }

    /// Reads its setting for affinity, if it has one.
    pub fn with_affinity<T>(&self, read: impl FnOnce(&Affinity) -> Option<T>) -> Option<T> {
        let view = self.has_affinity.load(SeqCst).then(|| self.view.load())?;
        read(view.balance.affinity.as_ref()?)
    }

    /// Ejects pods and lets them return. Gives those changes, and when to review again.
    pub fn review(&self, now: Moment) -> (Vec<(EndpointKey, Change)>, Moment) {
        let (pools, mode) = (self.pools.lock().clone(), self.view.load().balance.ejection);
        let (changes, due): (Vec<_>, Vec<_>) = pools.iter().map(|it| it.review(mode, now)).unzip();
        if self.policy().concurrency.is_some() {
            self.tell_peers();
        }
        (changes.into_iter().flatten().collect(), due.into_iter().min().unwrap_or(Moment::NEVER))
    }

    /// The pods that are ejected from some port.
    pub fn ejected(&self) -> BTreeMap<EndpointKey, Ejection> {
        self.pools.lock().iter().flat_map(|it| it.ejected()).collect()
    }

    /// Those of them whose slots would serve none of the requests that wait.
    pub fn unused(&self) -> BTreeSet<EndpointKey> {
        let pools = self.pools.lock();
        let awaited = pools.iter().filter(|it| it.queue.length() > 0);
        awaited.map(|it| it.unused()).reduce(|all, it| &all & &it).unwrap_or_default()
    }

    /// The group that it is an entry of.
    pub fn group(&self) -> Option<Arc<GroupMembers>> {
        self.view.load().group.clone()
    }

    /// Whether a caller belongs to that group, so that its calls are not activity.
    pub fn is_member(&self, caller: IpAddr) -> bool {
        let has = |group: &GroupMembers| group.addresses.binary_search(&caller).is_ok();
        self.has_exceptions.load(SeqCst) && self.view.load().group.as_deref().is_some_and(has)
    }

    /// Whether every port that requests wait for, or else any port, has a pod that can be reached.
    pub fn has_pods(&self) -> bool {
        let pools = self.pools.lock();
        let mut awaited = pools.iter().filter(|pool| pool.queue.length() > 0);
        awaited.all(|pool| pool.has_reachable_pod())
            && pools.iter().any(|it| it.has_reachable_pod())
    }

    /// Why the last connection to one of the pod's ports failed, if it did.
    pub fn unreachable(&self, endpoint: &Endpoint) -> Option<Unreachable> {
        self.pools.lock().iter().find_map(|pool| pool.unreachable(endpoint))
    }

    pub(super) fn take_slot(
        self: &Arc<Self>,
        pool: &PortPool,
        source: Source,
        preference: Preference,
    ) -> Option<Slot> {
        pool.take_slot(source, preference, || !self.quotas_have_lapsed(), self)
    }

    pub fn waiting(&self) -> u32 {
        self.backlog.waiting()
    }

    /// When the request that has waited longest arrived.
    pub fn first_waiter(&self) -> Option<Moment> {
        self.pools.lock().iter().filter_map(|pool| pool.queue.first_arrival()).min()
    }

    /// When a request last asked for a place in a queue.
    pub fn last_held(&self) -> Moment {
        self.last_held.get()
    }

    /// Counts as a request that waited and left, and so as a reason to wake.
    pub fn note_demand(&self) {
        self.last_held.set(clock::now());
    }

    /// Resolves when a request has to wait, later than this call. A burst may be told of only once.
    pub fn next_waiter(&self) -> impl Future<Output = ()> {
        self.demand.notified()
    }

    /// A request has asked for a place in one of its queues.
    pub(super) fn note_waiter(self: &Arc<Self>, is_first: bool, wakes: bool) {
        let now = clock::now();
        // Those ahead of it may all be requests that wake nothing.
        let is_news = is_first || (wakes && self.last_held() + TICK < now);
        if wakes {
            self.last_held.set(now);
        }
        self.dispatch();
        if is_news {
            self.demand.notify_waiters();
            self.queues_changed.notify_one();
        }
        if self.policy().concurrency.is_some() {
            self.tell_peers();
        }
    }

    /// Hands free slots to those who have waited longest.
    pub fn dispatch(self: &Arc<Self>) {
        if self.waiting() > 0 {
            self.answer_waiters(|pool, preference| match self.denial() {
                Some(denied) => Some(Err(denied)),
                None => self.take_slot(pool, Source::Queue, preference).map(Ok),
            });
        }
    }

    /// Tells the requests that wait now that no pod is coming.
    pub fn fail_waiting(&self) {
        self.answer_waiters(|_, _| Some(Err(Denied::StartFailed)));
    }

    /// Goes through the queues in the order of arrival, each until `answer` has nothing for it.
    fn answer_waiters(&self, answer: impl Fn(&PortPool, Preference) -> Option<Answer>) {
        // A slot's drop takes the lock, so any that finds no taker has to outlive it.
        let mut unclaimed = Vec::new();
        let pools = self.pools.lock();
        let mut open: Vec<_> = pools.iter().collect();
        loop {
            let heads = open.iter().enumerate();
            let heads = heads.filter_map(|(index, it)| Some((it.queue.first_arrival()?, index)));
            let Some((_, oldest)) = heads.min() else { break };
            let pool = open[oldest];
            if !pool.queue.answer_head(|preference| answer(pool, preference), &mut unclaimed) {
                open.swap_remove(oldest);
            }
        }
    }

    /// Keeps the queues moving where only time can: run it for as long as the service exists.
    pub async fn run_queues(self: Arc<Self>) {
        let can_move = |pool: &Arc<PortPool>| pool.queue.length() > 0 && !pool.is_empty();
        loop {
            self.queues_changed.notified().await;
            while self.pools.lock().iter().any(can_move) {
                clock::sleep(TICK).await;
                self.pools.lock().iter().for_each(|pool| pool.widen_slow_starts());
                self.dispatch();
            }
        }
    }

    /// Open requests, waiting ones included.
    pub fn active(&self) -> u32 {
        self.active.load(SeqCst)
    }

    /// How many requests and connections have been activity.
    pub fn arrivals(&self) -> u64 {
        self.arrivals.get()
    }

    /// When a request last ended. Read it after [`Self::active`], and none is missed.
    pub fn last_used(&self) -> Moment {
        self.last_used.get()
    }

    pub fn may_retry(&self) -> bool {
        self.retries.lock().withdraw(self.counters.requests.get(), clock::now())
    }
}

impl Dispatcher for Service {
    fn room_made(self: Arc<Self>) {
        self.dispatch();
    }

    fn excess_freed(&self) {
        self.tell_peers();
    }
}

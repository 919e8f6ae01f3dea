//! This replica's view of the fleet, and the questions that it can put to the others.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::coordinator::Coordinator;
use super::roster::Roster;
use super::wire::ToMember;
use crate::clock::{self, AtomicMoment};
use crate::control::{Control, Demand};
use crate::model::{Moment, Name, RequestSamples, ServiceId};
use crate::pool::QuotaSync;

pub const MAX_QUESTIONS: usize = 1024;
/// How long a question between replicas waits for its answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

pub struct Fleet {
    pub me: Name,
    pub control: Arc<Control>,
    pub(super) sharing: Arc<QuotaSync>,
    pub(super) roster: watch::Sender<Roster>,
    leads_until: Arc<AtomicMoment>,
    /// Set while this replica is the roster's coordinator.
    pub(super) coordinator: Mutex<Option<Coordinator>>,
    /// When this replica last heard from a coordinator.
    pub(super) last_heard: AtomicMoment,
    /// The front ports that this replica listens on.
    pub(super) listeners: Mutex<HashMap<ServiceId, Vec<u16>>>,
    pub(super) changed: watch::Sender<()>,
    /// The services whose demand the leader is to be asked for, and what it says.
    pub(super) questions: broadcast::Sender<(ServiceId, Duration)>,
    pub(super) answers: broadcast::Sender<(ServiceId, Option<Demand>)>,
}

impl Fleet {
    pub fn new(me: Name, control: Arc<Control>) -> Arc<Self> {
        Arc::new(Self {
            me,
            sharing: control.sharing().unwrap_or_default(),
            control,
            roster: watch::Sender::default(),
            leads_until: Arc::default(),
            coordinator: Mutex::default(),
            last_heard: AtomicMoment::default(),
            listeners: Mutex::default(),
            changed: watch::Sender::new(()),
            questions: broadcast::Sender::new(MAX_QUESTIONS),
            answers: broadcast::Sender::new(MAX_QUESTIONS),
        })
    }

    /// Creates the state of a new leader. `predecessor` is the former leader, and when it was last
    /// known to be alive.
    pub(super) fn new_coordinator(&self, predecessor: Option<(Name, Moment)>) -> Coordinator {
        Coordinator::new(
            self.me.clone(),
            self.control.clone(),
            self.leads_until.clone(),
            predecessor,
        )
    }

    pub fn set_roster(&self, roster: Roster) {
        self.roster.send_replace(roster);
    }

    /// Sets until when this replica may count on holding the leader's Lease.
    pub fn lead_until(&self, until: Moment) {
        self.leads_until.set(until);
    }

    pub fn leads(&self) -> bool {
        clock::now() < self.leads_until.get()
    }

    /// Since when this replica, as the leader, has known what every other one is doing.
    pub fn authority(&self) -> Option<Moment> {
        self.coordinator.lock().as_ref().filter(|_| self.leads())?.complete_since()
    }

    /// Marked whenever the answer of [`Self::leads`] or [`Self::listening`] may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn set_listeners(&self, service: &ServiceId, ports: Vec<u16>) {
        let mut listeners = self.listeners.lock();
        if listeners.get(service).map_or(&[][..], Vec::as_slice) != ports {
            match ports.is_empty() {
                true => listeners.remove(service),
                false => listeners.insert(service.clone(), ports),
            };
            self.sharing.note(service);
        }
    }

    /// The replicas that a front with these ports should list. `None` while that is not known.
    pub fn listening(&self, service: &ServiceId, ports: &[u16]) -> Option<Vec<IpAddr>> {
        self.coordinator.lock().as_ref()?.listening(service, ports)
    }

    pub fn is_connected(&self, peer: &Name) -> bool {
        self.coordinator.lock().as_ref().is_some_and(|it| it.is_connected(peer))
    }

    /// Asks every other replica to stop dispatching, and gets their latest usage of the service.
    /// Returns whether all have answered.
    pub async fn suspend_others(&self, service: &ServiceId) -> bool {
        let question = |round| ToMember::Suspend { service: service.clone(), round };
        self.authority().is_some()
            && self.ask(question).await.is_some_and(|all| all.iter().all(Option::is_some))
    }

    /// What the other replicas, or those that answer, have seen of the service's requests.
    pub async fn peer_samples(&self, service: &ServiceId) -> RequestSamples {
        let answers = self.ask(|round| ToMember::Show { service: service.clone(), round }).await;
        let answers = answers.into_iter().flatten().flatten();
        answers.fold(RequestSamples::default(), RequestSamples::merge)
    }

    /// The service's demand, as the leader knows it.
    pub async fn demand(&self, service: &ServiceId, latch: Duration) -> Option<Demand> {
        let mut answers = self.answers.subscribe();
        self.questions.send((service.clone(), latch)).ok()?;
        let answer = async {
            loop {
                if let (about, demand) = answers.recv().await.ok()?
                    && about == *service
                {
                    return demand;
                }
            }
        };
        // The leader may first put a question of its own to every replica.
        tokio::time::timeout(ANSWER_WITHIN * 2, answer).await.ok()?
    }

    async fn ask(&self, question: impl Fn(u64) -> ToMember) -> Option<Vec<Option<RequestSamples>>> {
        let answers = self.coordinator.lock().as_mut()?.ask(question);
        let in_time = |answer: Option<_>| async {
            tokio::time::timeout(ANSWER_WITHIN, answer?).await.ok().and_then(Result::ok)
        };
        Some(futures_util::future::join_all(answers.into_iter().map(in_time)).await)
    }

    pub fn resume_others(&self, service: &ServiceId, has_slept: bool) {
        if let Some(coordinator) = self.coordinator.lock().as_mut() {
            coordinator.resume(service, has_slept);
        }
    }
}

//! Several replicas acting as one. Each keeps a connection to the leader, which adds up their
//! load, collects their agreement to a sleep and hands out the slots of limited pods.
//!
//! Requests never travel between replicas. Who the replicas and the leader are is the platform's
//! knowledge, which it passes in as a [`Roster`].

mod coordinator;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod hub;
mod member;
mod quota;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{broadcast, watch};

pub use tls::Identity;

use self::coordinator::Coordinator;
use self::wire::ToMember;
use crate::clock::{self, AtomicMoment};
use crate::control::{Control, Demand};
use crate::model::{Moment, Name, RequestSamples, ServiceId};
use crate::pool::Sharing;
use crate::tasks::BoxError;

/// How long a replica may be silent before the others go on without it.
pub const FAILOVER: Duration = Duration::from_secs(10);
/// How long a replica acts on what it was last told. The rest of [`FAILOVER`] is the margin.
pub const TENURE: Duration = Duration::from_secs(7);
/// A connection between replicas that is silent for this long is opened anew.
const SILENCE: Duration = Duration::from_secs(4);
const TICK: Duration = Duration::from_millis(200);
const OPEN_QUESTIONS: usize = 1024;
/// How long a question between replicas waits for its answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub peers: BTreeMap<Name, Peer>,
    /// The latest leader. It goes on handing out slots until there is a next.
    pub coordinator: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub certificate: CertificateDer<'static>,
    pub is_leaving: bool,
    /// When the platform last saw a sign of life from it.
    pub renewed: Moment,
}

pub struct Fleet {
    me: Name,
    control: Arc<Control>,
    sharing: Arc<Sharing>,
    roster: watch::Sender<Roster>,
    leads_until: AtomicMoment,
    /// There while this replica is the roster's coordinator.
    coordinator: Mutex<Option<Coordinator>>,
    /// When this replica last heard from a coordinator.
    last_heard: AtomicMoment,
    /// The front ports that this replica listens on.
    listeners: Mutex<HashMap<ServiceId, Vec<u16>>>,
    changed: watch::Sender<()>,
    /// The services whose demand the leader is to be asked for, and what it says.
    questions: broadcast::Sender<(ServiceId, Duration)>,
    answers: broadcast::Sender<(ServiceId, Option<Demand>)>,
}

/// Opens connections to other replicas.
pub trait Dial: Sync {
    type Stream: AsyncRead + AsyncWrite + Send + Unpin;

    fn connect(&self, peer: &Peer) -> impl Future<Output = Result<Self::Stream, BoxError>> + Send;
}

impl Fleet {
    pub fn start(
        me: Name,
        identity: Identity,
        listener: TcpListener,
        control: Arc<Control>,
    ) -> Arc<Self> {
        let fleet = Self::new(me, control);
        let running = fleet.clone();
        fleet.control.tasks().spawn("fleet", async move {
            tokio::join!(hub::accept(&running, &identity, listener), running.take_part(&identity));
            Ok::<(), BoxError>(())
        });
        fleet
    }

    pub fn new(me: Name, control: Arc<Control>) -> Arc<Self> {
        Arc::new(Self {
            me,
            sharing: control.sharing().unwrap_or_default(),
            control,
            roster: watch::Sender::default(),
            leads_until: AtomicMoment::default(),
            coordinator: Mutex::default(),
            last_heard: AtomicMoment::default(),
            listeners: Mutex::default(),
            changed: watch::Sender::new(()),
            questions: broadcast::Sender::new(OPEN_QUESTIONS),
            answers: broadcast::Sender::new(OPEN_QUESTIONS),
        })
    }

    /// Follows the leader, and coordinates while this replica is the one.
    pub async fn take_part(&self, dialler: &impl Dial) {
        tokio::join!(hub::keep_order(self), member::run(self, dialler));
    }

    pub fn set_roster(&self, roster: Roster) {
        self.roster.send_replace(roster);
    }

    /// This replica holds the leader's Lease, and may count on that until the given time.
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

    /// Asks every other replica to stop dispatching, and takes in their latest use of the service.
    /// Returns whether all have answered.
    pub async fn suspend_others(&self, service: &ServiceId) -> bool {
        let question = |round| ToMember::Suspend { service: service.clone(), round };
        self.authority().is_some()
            && self.ask(question).await.is_some_and(|all| all.iter().all(Option::is_some))
    }

    /// What the other replicas, or those that answer, have seen of the service's requests.
    pub async fn samples_elsewhere(&self, service: &ServiceId) -> RequestSamples {
        let answers = self.ask(|round| ToMember::Show { service: service.clone(), round }).await;
        answers
            .into_iter()
            .flatten()
            .flatten()
            .fold(RequestSamples::default(), RequestSamples::merge)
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

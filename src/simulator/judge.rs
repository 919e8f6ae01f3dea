//! The four promises, judged by what happens at the pods and to the count.
//!
//! The exceptions here are those that `docs/replicas.md` names, and no others.

use std::collections::BTreeMap;
use std::time::Duration;

use slab::Slab;
use tokio::time::{Instant, sleep};

use super::api::CALL_TIMEOUT;
use super::replica::Replica;
use super::trouble::Trouble;
use super::workload::{Pod, endpoint_id};
use super::world::World;
use crate::fleet::{FAILOVER, TENURE};
use crate::model::Name;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A call that was lost has to time out, and then the wake is tried again.
const WAKE_WITHIN: Duration = CALL_TIMEOUT.saturating_add(Duration::from_secs(3));
/// A zero that takes longer to arrive may find the pods in use again.
const PROMPT_WRITE: Duration = Duration::from_secs(1);
/// A leader's two Leases are not renewed together, so its last sign of life is known only roughly.
const SILENT_AFTER: Duration = FAILOVER.saturating_sub(Duration::from_millis(2_500));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    LostWake,
    SleepWhileInUse,
    LimitExceeded,
    LeakedSlot,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

#[derive(Default)]
pub struct Judge {
    /// The first.
    pub violation: Option<Violation>,
    at_pods: Slab<AtPod>,
    /// Since when each replica has owed a wake.
    demands: BTreeMap<Name, Instant>,
    /// When bytes last went from one replica to another.
    contacts: BTreeMap<(Name, Name), Instant>,
    reign: Option<Reign>,
}

#[derive(Debug)]
struct AtPod {
    pod: Pod,
    through: Name,
    since: Instant,
    /// Its replica fell silent, so its slot may have been given to another.
    is_written_off: bool,
}

struct Reign {
    leader: Name,
    renewed: Instant,
    /// Nobody can be blamed for silence from before it led, or while it was frozen.
    listening_since: Instant,
    /// The former leader, and when that last renewed.
    predecessor: Option<(Name, Instant)>,
}

/// A request's time at a pod.
pub struct Stay<'a> {
    world: &'a World,
    key: usize,
}

impl Judge {
    pub fn woke(&mut self) {
        self.demands.clear();
    }

    pub fn delivered(&mut self, from: &Name, to: &Name) {
        self.contacts.insert((from.clone(), to.clone()), Instant::now());
    }

    pub fn requests_at_pods(&self) -> usize {
        self.at_pods.len()
    }

    fn write_off_the_silent(&mut self, world: &World) {
        let Some(reign) = &self.reign else { return };
        for (_, request) in self.at_pods.iter_mut().filter(|(_, it)| it.through != reign.leader) {
            let known = match &reign.predecessor {
                Some((name, renewed)) if *name == request.through => *renewed,
                _ => reign.listening_since,
            };
            let contact = self.contacts.get(&(request.through.clone(), reign.leader.clone()));
            let heard = contact.map_or(known, |contact| known.max(*contact));
            let sender = world.replica(&request.through);
            let knows_the_leader = sender.seen.lock().roster.peers.contains_key(&reign.leader);
            let had_a_share = request.since <= heard + TENURE || !knows_the_leader;
            request.is_written_off |= heard.elapsed() >= SILENT_AFTER && had_a_share;
        }
    }
}

impl World {
    pub fn violated(&self, breach: Breach, detail: String) {
        self.note(format_args!("{breach:?}: {detail}"));
        self.judge.lock().violation.get_or_insert(Violation { breach, detail });
    }

    pub fn judge_leader(&self, leader: &Name) {
        let (mut judge, now) = (self.judge.lock(), Instant::now());
        if let Some(reign) = judge.reign.as_mut().filter(|reign| reign.leader == *leader) {
            reign.renewed = now;
            return;
        }
        self.note(format_args!("{leader} leads"));
        let predecessor = judge.reign.take().map(|former| (former.leader, former.renewed));
        judge.reign =
            Some(Reign { leader: leader.clone(), renewed: now, listening_since: now, predecessor });
    }

    /// A request has found no pod. It is owed a wake even if it gives up.
    pub fn judge_demand(&self, replica: &Replica) {
        if self.count() == 0 {
            self.judge.lock().demands.entry(replica.name.clone()).or_insert_with(Instant::now);
        }
    }

    pub fn judge_arrival(&self, through: &Name, pod: Pod) -> Stay<'_> {
        let mut judge = self.judge.lock();
        let (through, since) = (through.clone(), Instant::now());
        self.note(format_args!("pod {pod} takes a request from {through}"));
        let key = judge.at_pods.insert(AtPod { pod, through, since, is_written_off: false });
        judge.write_off_the_silent(self);
        let counted = judge.at_pods.iter().filter(|(_, it)| it.pod == pod && !it.is_written_off);
        let senders: Vec<_> = counted.map(|(_, it)| it.through.to_string()).collect();
        drop(judge);
        if self.limit().is_some_and(|limit| senders.len() > limit as usize) {
            self.violated(Breach::LimitExceeded, format!("pod {pod} serves {senders:?}"));
        }
        Stay { world: self, key }
    }

    /// Called when a write of zero is sent, and again when it takes effect.
    pub fn judge_sleep(&self, writer: &Replica, sent: Instant) {
        let known = writer.seen.lock().roster.peers.clone();
        let senders: Vec<_> =
            self.judge.lock().at_pods.iter().map(|(_, it)| it.through.clone()).collect();
        if let Some(sender) = senders.iter().find(|sender| known.contains_key(sender))
            && sent.elapsed() < PROMPT_WRITE
        {
            let detail = format!("{} writes zero during a request from {sender}", writer.name);
            self.violated(Breach::SleepWhileInUse, detail);
        }
    }

    fn judge_wake(&self, replica: &Replica) {
        let troubles = [Trouble::Frozen, Trouble::CutFromApi, Trouble::FlakyApi];
        if troubles.into_iter().any(|trouble| replica.api.troubles.has(trouble)) {
            self.judge.lock().demands.remove(&replica.name);
        } else if replica.controller.service.waiting() > 0 {
            self.judge_demand(replica);
        }
        let owed_since = self.judge.lock().demands.get(&replica.name).copied();
        if owed_since.is_some_and(|since| since.elapsed() > WAKE_WITHIN) {
            self.violated(Breach::LostWake, format!("{} owes a wake", replica.name));
        }
    }

    fn judge_slots(&self, replica: &Replica) {
        let pods = self.workload.value.lock().pods_that(|_| true);
        let slots: u32 =
            pods.iter().map(|pod| replica.controller.in_flight(&endpoint_id(*pod))).sum();
        let (usage, requests) = (replica.controller.usage(), replica.requests.len());
        if usage.active.max(slots + usage.waiting) as usize > requests {
            let name = &replica.name;
            let detail = format!("{name} has {requests} requests, but {slots} slots and {usage:?}");
            self.violated(Breach::LeakedSlot, detail);
        }
    }
}

impl Drop for Stay<'_> {
    fn drop(&mut self) {
        let AtPod { pod, through, .. } = self.world.judge.lock().at_pods.remove(self.key);
        self.world.note(format_args!("pod {pod} ends a request from {through}"));
    }
}

/// Judges what only time can tell. It ends once a promise is violated.
pub async fn watch(world: &World) {
    while world.judge.lock().violation.is_none() {
        sleep(LOOK_EVERY).await;
        for replica in world.living() {
            world.judge_wake(&replica);
            world.judge_slots(&replica);
        }
        let mut judge = world.judge.lock();
        if let Some(reign) = &mut judge.reign
            && world.replica(&reign.leader).api.troubles.has(Trouble::Frozen)
        {
            reign.listening_since = Instant::now();
        }
        judge.write_off_the_silent(world);
    }
}

//! What the leader knows of every replica, and what it concludes from that.
//!
//! Missing data is never taken for idleness: a replica that has not reported holds back every
//! sleep, and holds back grants until it can no longer be using any.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::quota::{self, Holder};
use super::wire::{Report, ToLeader, ToMember};
use super::{FAILOVER, Fleet, Roster, TENURE};
use crate::control::PeerUsage;
use crate::model::{Moment, Name, RequestSamples, ServiceId};

/// News of a replica that is older than this may be from before it turned to another leader. With
/// [`TENURE`] on top, it is still short of [`FAILOVER`].
const FRESH: Duration = Duration::from_secs(2);

pub struct Coordinator {
    members: BTreeMap<Name, Member>,
    services: HashMap<ServiceId, BTreeMap<Name, Box<Standing>>>,
    /// The services that requests were waiting for when they were last reviewed.
    contended: BTreeSet<ServiceId>,
    /// The former leader, and its last sign of life.
    predecessor: Option<(Name, Moment)>,
    me: Name,
    complete_since: Option<Moment>,
    /// The live replicas, as fronts should see them.
    live: Vec<Live>,
    has_new_listeners: bool,
    last_tick: Moment,
    /// Numbers sessions, grants and rounds.
    counter: u64,
}

struct Member {
    session: Option<Session>,
    knowledge: Knowledge,
    heard: Moment,
}

#[derive(Clone, Copy, PartialEq)]
enum Knowledge {
    /// It may hold any slot.
    Unknown,
    Reported,
    /// It has been silent for so long that its quotas have lapsed.
    Lapsed,
}

struct Session {
    number: u64,
    outbox: mpsc::Sender<ToMember>,
    /// When the latest pong that it has echoed was sent. When its own messages arrive proves
    /// nothing, as they may have waited out a freeze in a buffer.
    followed_at: Moment,
    /// The questions that it has yet to answer, by round.
    asked: HashMap<u64, oneshot::Sender<RequestSamples>>,
}

/// One replica's part in one service.
#[derive(Default)]
struct Standing {
    holder: Holder,
    listeners: Vec<u16>,
}

#[derive(PartialEq)]
struct Live {
    name: Name,
    address: IpAddr,
    is_leaving: bool,
    knowledge: Knowledge,
}

impl Member {
    fn is_in_touch(&self) -> bool {
        self.session.is_some() && self.knowledge == Knowledge::Reported
    }

    fn follows(&self, now: Moment) -> bool {
        self.is_in_touch() && self.session.as_ref().is_some_and(|it| now < it.followed_at + FRESH)
    }

    fn send(&mut self, message: ToMember) {
        self.session.take_if(|session| session.outbox.try_send(message).is_err());
    }
}

impl Coordinator {
    pub fn new(me: Name, predecessor: Option<(Name, Moment)>) -> Self {
        Self {
            members: BTreeMap::new(),
            services: HashMap::new(),
            contended: BTreeSet::new(),
            predecessor,
            me,
            complete_since: None,
            live: Vec::new(),
            has_new_listeners: false,
            last_tick: Moment::START,
            counter: 0,
        }
    }

    /// Returns the session's number. Any earlier session of that replica ends.
    pub fn connect(&mut self, name: &Name, outbox: mpsc::Sender<ToMember>, now: Moment) -> u64 {
        self.counter += 1;
        let session = Some(Session {
            number: self.counter,
            outbox,
            followed_at: Moment::START,
            asked: HashMap::new(),
        });
        self.members
            .insert(name.clone(), Member { session, knowledge: Knowledge::Unknown, heard: now });
        self.services.values_mut().for_each(|standings| drop(standings.remove(name)));
        self.complete_since = None;
        self.counter
    }

    pub fn hear(
        &mut self,
        name: &Name,
        session: u64,
        message: ToLeader,
        fleet: &Fleet,
        now: Moment,
    ) {
        // Without the Lease, only being followed by everyone shows that nobody else has taken over.
        let is_followed = self.members.values().all(|member| member.follows(now));
        let Some(member) = self.members.get_mut(name) else { return };
        let Some(current) = member.session.as_mut().filter(|it| it.number == session) else {
            return;
        };
        member.heard = now;
        match message {
            ToLeader::Ping { mut sent, echo } => {
                current.followed_at = Moment::from_nanos(echo).min(now);
                if *name == fleet.me && !is_followed {
                    // A successor waits for the others, but gives our share away at once.
                    sent = sent.min(fleet.leads_until.get().before(TENURE).as_nanos());
                }
                let extends = is_followed || fleet.leads();
                member.send(ToMember::Pong { sent, extends, stamp: now.as_nanos() });
            }
            ToLeader::Synced => {
                member.knowledge = Knowledge::Reported;
                self.review_all(fleet, now);
            }
            ToLeader::Report(mut report) => {
                let asker = report.round.and_then(|round| current.asked.remove(&round));
                let samples = report.samples.take().unwrap_or_default();
                self.take_in(name, *report, fleet, now);
                // The asker may have given up.
                let _ = asker.map(|asker| asker.send(samples));
            }
            // The hub answers as many as it can.
            ToLeader::Ask { service, .. } => {
                member.send(ToMember::Demand { service, demand: None })
            }
            ToLeader::Call { service } => {
                let others = self.members.iter_mut().filter(|(other, _)| *other != name);
                others.for_each(|(_, it)| it.send(ToMember::Call { service: service.clone() }));
            }
            ToLeader::Unknown => {}
        }
    }

    fn take_in(&mut self, name: &Name, mut report: Report, fleet: &Fleet, now: Moment) {
        let service = report.service.clone();
        let standing =
            self.services.entry(service.clone()).or_default().entry(name.clone()).or_default();
        self.has_new_listeners |= standing.listeners != report.listeners;
        standing.listeners = std::mem::take(&mut report.listeners);
        standing.holder.reported(report.grant, report.into_share(now), now);
        self.review(&service, fleet, now);
    }

    fn review_all(&mut self, fleet: &Fleet, now: Moment) {
        for service in self.services.keys().cloned().collect::<Vec<_>>() {
            self.review(&service, fleet, now);
        }
    }

    /// Passes the others' use of a service to its controller here, and hands out its slots.
    fn review(&mut self, service: &ServiceId, fleet: &Fleet, now: Moment) {
        let Some(standings) = self.services.get_mut(service) else { return };
        if standings.values().any(|it| it.holder.share.usage.waiting > 0) {
            self.contended.insert(service.clone());
        }
        let others = standings.iter().filter(|(name, _)| **name != fleet.me);
        match fleet.control.controller(service) {
            Some(controller) => controller.set_peer_usage(add_up(others.map(|(_, it)| &it.holder))),
            None if standings
                .values()
                .all(|it| it.listeners.is_empty() && it.holder.share.pods.is_empty()) =>
            {
                self.services.remove(service);
                return;
            }
            None => {}
        }
        if self.members.values().any(|member| member.knowledge == Knowledge::Unknown) {
            return;
        }
        let names: Vec<_> = standings.keys().cloned().collect();
        let mut holders: Vec<_> = standings.values_mut().map(|it| &mut it.holder).collect();
        for (name, holder) in names.iter().zip(&mut holders) {
            holder.is_in_touch = self.members.get(name).is_some_and(Member::is_in_touch);
        }
        for (index, quotas) in quota::allocate(&holders, now) {
            self.counter += 1;
            holders[index].granted(self.counter, &quotas);
            if let Some(member) = self.members.get_mut(&names[index]) {
                member.send(ToMember::Grant {
                    service: service.clone(),
                    number: self.counter,
                    quotas,
                });
            }
        }
    }

    /// Returns whether fronts may have to list other replicas now.
    pub fn tick(&mut self, roster: &Roster, fleet: &Fleet, now: Moment) -> bool {
        if std::mem::replace(&mut self.last_tick, now) + FRESH < now {
            // This replica was frozen, so the silence was its own.
            self.members.values_mut().for_each(|member| member.heard = now);
        }
        for name in roster.peers.keys() {
            self.members.entry(name.clone()).or_insert_with(|| {
                let heard = self.predecessor.take_if(|(former, _)| former == name);
                Member {
                    session: None,
                    knowledge: Knowledge::Unknown,
                    heard: heard.map_or(now, |it| it.1),
                }
            });
        }
        let mut gone = Vec::new();
        self.members.retain(|name, member| {
            member.session.take_if(|session| session.outbox.is_closed());
            let has_left = member.session.is_none() && !roster.peers.contains_key(name);
            let has_lapsed =
                member.session.is_none() && member.heard + FAILOVER <= now && fleet.leads();
            if has_left || (has_lapsed && member.knowledge != Knowledge::Lapsed) {
                member.knowledge = Knowledge::Lapsed;
                gone.push(name.clone());
            }
            !has_left
        });
        if !gone.is_empty() {
            // What they last did is forgotten, so idleness counts anew.
            self.complete_since = None;
            self.services.values_mut().for_each(|all| all.retain(|name, _| !gone.contains(name)));
            self.review_all(fleet, now);
        }
        // Also what waited for time alone: a quota that its holder could not use.
        for service in std::mem::take(&mut self.contended) {
            self.review(&service, fleet, now);
        }

        // Our own renewals come by the same way as news of any new replica.
        let is_current = roster.peers.get(&fleet.me).is_some_and(|me| now < me.renewed + FAILOVER);
        let is_complete = is_current && self.members.values().all(Member::is_in_touch);
        self.complete_since = is_complete.then(|| self.complete_since.unwrap_or(now));
        let live = roster.peers.iter().filter_map(|(name, peer)| {
            let member = self.members.get(name)?;
            let (address, is_leaving) = (peer.address.ip(), peer.is_leaving);
            (member.session.is_some() || now < peer.renewed + FAILOVER).then(|| Live {
                name: name.clone(),
                address,
                is_leaving,
                knowledge: member.knowledge,
            })
        });
        let live = live.collect();
        std::mem::take(&mut self.has_new_listeners)
            | (std::mem::replace(&mut self.live, live) != self.live)
    }

    /// Another replica leads now, so what the others reported here will go stale.
    pub fn dissolve(&self, fleet: &Fleet) {
        let controllers =
            self.services.keys().filter_map(|service| fleet.control.controller(service));
        controllers.for_each(|controller| controller.set_peer_usage(PeerUsage::default()));
    }

    pub fn complete_since(&self) -> Option<Moment> {
        self.complete_since
    }

    pub fn is_connected(&self, name: &Name) -> bool {
        self.members.get(name).is_some_and(|member| member.session.is_some())
    }

    pub fn listening(&self, service: &ServiceId, ports: &[u16]) -> Option<Vec<IpAddr>> {
        let is_unknown = |live: &Live| {
            self.members.get(&live.name).is_none_or(|it| it.knowledge == Knowledge::Unknown)
        };
        if self.live.is_empty() || self.live.iter().any(is_unknown) {
            return None;
        }
        let listens = |live: &&Live| {
            let standing = self.services.get(service).and_then(|all| all.get(&live.name));
            standing.is_some_and(|it| ports.iter().all(|port| it.listeners.contains(port)))
        };
        let staying = || self.live.iter().filter(|live| !live.is_leaving);
        // One that is leaving stays listed while its successor is still opening its ports.
        let awaits_successor = staying().next().is_some() && staying().find(listens).is_none();
        let listed = self.live.iter().filter(|live| awaits_successor || !live.is_leaving);
        let mut addresses: Vec<_> = listed.filter(listens).map(|live| live.address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        Some(addresses)
    }

    /// Puts a question to each other replica. There is no answer to wait for from one that is away.
    pub fn ask(
        &mut self,
        question: impl Fn(u64) -> ToMember,
    ) -> Vec<Option<oneshot::Receiver<RequestSamples>>> {
        self.counter += 1;
        let round = self.counter;
        let ask = |member: &mut Member| {
            let (answer, answered) = oneshot::channel();
            let asked = &mut member.session.as_mut()?.asked;
            asked.retain(|_, asker| !asker.is_closed());
            asked.insert(round, answer);
            member.send(question(round));
            Some(answered)
        };
        self.others().map(ask).collect()
    }

    pub fn resume(&mut self, service: &ServiceId, slept: bool) {
        self.others().for_each(|it| it.send(ToMember::Resume { service: service.clone(), slept }));
    }

    fn others(&mut self) -> impl Iterator<Item = &mut Member> {
        self.members.iter_mut().filter(|(name, _)| **name != self.me).map(|it| it.1)
    }
}

fn add_up<'a>(holders: impl Iterator<Item = &'a Holder>) -> PeerUsage {
    let mut sum = PeerUsage::default();
    for share in holders.map(|holder| &holder.share) {
        sum.usage = sum.usage.plus(share.usage);
        for (key, pod) in share.pods.iter().filter(|(_, pod)| pod.in_flight > 0) {
            let in_flight = sum.in_flight.entry(key.clone()).or_default();
            *in_flight = in_flight.saturating_add(pod.in_flight);
        }
    }
    sum
}

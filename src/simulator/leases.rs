//! The Leases and the election, by the rules and the timing of `kubernetes::election`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::faults::Fault;
use super::random;
use super::replica::{Phase, Replica};
use super::world::World;
use crate::clock;
use crate::control::CallError;
use crate::fleet::{FAILOVER, Peer, RENEW_DEADLINE, Roster};
use crate::model::{Moment, Name};

const RENEW_EVERY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct Leases {
    /// How often each replica has renewed its own.
    pub replicas: BTreeMap<Name, u64>,
    pub leader: Leader,
}

#[derive(Clone, Default)]
pub struct Leader {
    pub holder: Option<Name>,
    version: u64,
}

/// The Leases as one replica has seen them.
#[derive(Default)]
pub struct Seen {
    leases: Leases,
    leader_changed: Moment,
    pub roster: Roster,
}

pub async fn renew_own(replica: &Replica) -> Result<(), CallError> {
    let name = replica.name.clone();
    let renew = move |world: &World| {
        // A dead replica's Lease would go with its Pod again.
        if world.replica(&name).is_alive() {
            world.leases.change(|leases| *leases.replicas.entry(name).or_default() += 1);
        }
        Ok(())
    };
    replica.api.call(CALL_TIMEOUT, renew).await
}

pub async fn keep(replica: Arc<Replica>) {
    let stay_alive = async {
        loop {
            sleep(RENEW_EVERY).await;
            drop(renew_own(&replica).await);
        }
    };
    tokio::join!(watch(&replica), stay_alive, contend(&replica));
}

async fn watch(replica: &Replica) {
    let (world, faults) = (&replica.api.world, &replica.api.faults);
    loop {
        let changed = world.leases.changed.notified();
        let leases = world.leases.value.lock().clone();
        random::pause(1..30).await;
        faults.wait_out(Fault::StalledLeases).await;
        faults.wait_out(Fault::CutFromApi).await;
        see_replicas(&replica.seen, leases.replicas);
        see_leader(replica, leases.leader);
        changed.await;
    }
}

fn see_replicas(seen: &Mutex<Seen>, replicas: BTreeMap<Name, u64>) {
    let mut seen = seen.lock();
    seen.roster.peers.retain(|name, _| replicas.contains_key(name));
    for (name, renewals) in &replicas {
        if seen.leases.replicas.get(name) != Some(renewals) {
            // The network knows a replica by its certificate alone.
            let (address, certificate) =
                ((Ipv4Addr::LOCALHOST, 0).into(), name.as_bytes().to_vec());
            let (certificate, renewed) = (certificate.into(), clock::now());
            let peer = Peer { address, certificate, is_leaving: false, renewed };
            seen.roster.peers.insert(name.clone(), peer);
        }
    }
    seen.leases.replicas = replicas;
}

fn see_leader(replica: &Replica, leader: Leader) {
    let mut seen = replica.seen.lock();
    if leader.version > seen.leases.leader.version {
        seen.roster.coordinator = leader.holder.clone().or(seen.roster.coordinator.take());
        (seen.leases.leader, seen.leader_changed) = (leader, clock::now());
    }
    if seen.leases.leader.holder.as_ref() != Some(&replica.name) {
        replica.api.fleet.lead_until(Moment::START);
    }
    replica.api.fleet.set_roster(seen.roster.clone());
}

async fn contend(replica: &Replica) {
    let (me, fleet) = (&replica.name, &replica.api.fleet);
    let mut renew_at = Moment::START;
    loop {
        sleep(POLL_EVERY).await;
        let now = clock::now();
        let (is_ours, is_free, steps_down) = {
            let seen = replica.seen.lock();
            let holder = seen.leases.leader.holder.as_ref();
            let is_free = holder.is_none() || seen.leader_changed + FAILOVER <= now;
            let has_successor = seen.roster.peers.keys().any(|name| name != me);
            let steps_down = replica.phase() == Phase::Leaving && has_successor;
            (holder == Some(me), is_free && !seen.roster.peers.is_empty(), steps_down)
        };
        if is_ours && steps_down {
            resign(replica).await;
        } else if (is_ours || is_free) && !steps_down && (renew_at <= now || !fleet.leads()) {
            let is_written = write(replica, Some(me.clone())).await;
            if is_written && replica.seen.lock().roster.coordinator.as_ref() == Some(me) {
                fleet.lead_until(now + RENEW_DEADLINE);
                renew_at = now + RENEW_EVERY;
            }
        }
    }
}

async fn resign(replica: &Replica) {
    replica.api.fleet.lead_until(Moment::START);
    write(replica, None).await;
}

/// Returns whether the write is known to have gone through. If not, the Lease is read afresh.
async fn write(replica: &Replica, holder: Option<Name>) -> bool {
    let version = replica.seen.lock().leases.leader.version;
    let write = replica.api.call(CALL_TIMEOUT, move |world| {
        if world.leases.value.lock().leader.version != version {
            return Err(CallError::Conflict);
        }
        holder.iter().for_each(|holder| world.note_leader(holder));
        let leader = Leader { holder, version: version + 1 };
        world.leases.change(|leases| leases.leader = leader.clone());
        Ok(leader)
    });
    let is_written = write.await.map(|leader| see_leader(replica, leader)).is_ok();
    if !is_written {
        let read = |world: &World| Ok(world.leases.value.lock().leader.clone());
        drop(replica.api.call(CALL_TIMEOUT, read).await.map(|leader| see_leader(replica, leader)));
    }
    is_written
}

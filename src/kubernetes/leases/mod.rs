//! Who the replicas are, and which of them leads, as Leases in the install's namespace.
//!
//! A Lease counts as expired when this process has seen no change to it for the failover time, so
//! no two clocks are ever compared.

mod directory;
mod election;
pub(super) mod object;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use directory::{Directory, ReplicaInfo};
pub use object::{Card, retire};

use self::directory::Placement;
use super::api::{ApiError, call_within, creating};
use super::install::{Install, InstallName};
use super::watch::{Event, Watcher};
use crate::clock;
use crate::fleet::{FAILOVER, Fleet, Peer, Roster};
use crate::metrics::Watched;
use crate::model::{Moment, Name};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Short, so that one lost call does not cost the Lease.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A silent replica holds back every sleep. Its Lease goes with its Pod, or else after this.
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
/// How long a leader that exits may take to leave the fronts. Its Lease lasts longer than this.
const UNLIST_WITHIN: Duration = Duration::from_secs(3);

pub struct Leases {
    api: Api<Lease>,
    card: Card,
    install: Arc<Install>,
    fleet: Arc<Fleet>,
    leaving: CancellationToken,
    placement: Mutex<Placement>,
    seen: Mutex<Seen>,
    changed: Notify,
}

#[derive(Default)]
struct Seen {
    replicas: BTreeMap<Name, Sighting>,
    leader: Option<Sighting>,
    /// The latest holder of the leader's Lease, also after it let go.
    coordinator: Option<Name>,
    listed: HashSet<String>,
    has_listed: bool,
}

#[derive(Clone)]
struct Sighting {
    lease: Lease,
    changed_at: Moment,
}

impl Leases {
    /// Makes this replica known. It must not serve before that, or it could not object to a sleep.
    pub async fn register(
        card: Card,
        install: Arc<Install>,
        fleet: Arc<Fleet>,
        leaving: CancellationToken,
    ) -> Result<Self, ApiError> {
        let api = install.cluster.api(Some(&card.install.namespace));
        let leases = Self {
            api,
            card,
            install,
            fleet,
            leaving,
            placement: Mutex::default(),
            seen: Mutex::default(),
            changed: Notify::new(),
        };
        leases.renew_own().await?;
        Ok(leases)
    }

    /// Keeps the Leases until `exiting`, then gives them up.
    pub async fn keep(&self, exiting: &CancellationToken) {
        let watcher = Watcher::new(self.api.clone(), Watched::Leases, |event| {
            self.take_in(event);
            std::future::ready(())
        });
        let watch = watcher.with_labels(object::selector(&self.card.install)).run();
        let locate = async {
            if let Some(found) = Placement::find(&self.install.cluster, &self.card).await {
                *self.placement.lock() = found;
            }
        };
        let work = async { tokio::join!(watch, locate, self.stay_alive(), self.contend()) };
        exiting.run_until_cancelled(work).await;
        self.unlist().await;
        // If these fail, the others go on after the failover time.
        let own_name = self.card.lease_name();
        let delete = async {
            call_within(CALL_TIMEOUT, self.api.delete(&own_name, &DeleteParams::default())).await
        };
        let _ = tokio::join!(self.resign(), delete);
    }

    /// The last replica to exit has no successor to take it out of the fronts.
    async fn unlist(&self) {
        let directory = &self.install.directory;
        if self.install.writes() {
            directory.replicas.send_modify(|all| drop(all.remove(&self.card.address.ip())));
            let mut is_listed = directory.lists_this_replica.subscribe();
            let _ = tokio::time::timeout(UNLIST_WITHIN, is_listed.wait_for(|it| !it)).await;
        }
    }

    async fn stay_alive(&self) {
        loop {
            let was_leaving = self.leaving.is_cancelled();
            if let Err(error) = self.renew_own().await {
                tracing::warn!("cannot renew this replica's Lease: {error}");
            }
            self.forget_the_dead().await;
            tokio::select! {
                () = tokio::time::sleep(RENEW_EVERY) => {}
                () = self.leaving.cancelled(), if !was_leaving => {}
            }
        }
    }

    async fn renew_own(&self) -> Result<(), ApiError> {
        let lease = self.card.lease(self.leaving.is_cancelled(), self.placement.lock().clone());
        let (name, params, patch) =
            (lease.name_any(), PatchParams::default(), Patch::Merge(&lease));
        match call_within(CALL_TIMEOUT, self.api.patch(&name, &params, &patch)).await {
            Err(error) if error.code() == Some(404) => {
                call_within(CALL_TIMEOUT, self.api.create(&creating(), &lease)).await.map(drop)
            }
            renewed => renewed.map(drop),
        }
    }

    async fn forget_the_dead(&self) {
        let dead = {
            let (seen, now) = (self.seen.lock(), clock::now());
            let sees_itself =
                seen.replicas.get(&self.card.pod).is_some_and(|it| !it.has_expired(now));
            let is_dead = |(name, it): &(&Name, &Sighting)| {
                it.changed_at + GIVE_UP_AFTER < now && !self.fleet.is_connected(name)
            };
            seen.replicas
                .iter()
                .find(is_dead)
                .filter(|_| sees_itself && self.fleet.leads())
                .map(|it| it.1.lease.clone())
        };
        if let Some(lease) = dead {
            let unchanged =
                Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
            let params = DeleteParams::default().preconditions(unchanged);
            if call_within(CALL_TIMEOUT, self.api.delete(&lease.name_any(), &params)).await.is_ok()
            {
                tracing::warn!(
                    "gave up on the silent replica that held Lease {}",
                    lease.name_any()
                );
            }
        }
    }

    fn take_in(&self, event: Event<Lease>) {
        let (mut seen, install) = (self.seen.lock(), &self.card.install);
        match event {
            Event::ListBegan => seen.listed.clear(),
            Event::Listed(lease) => {
                seen.listed.insert(lease.name_any());
                seen.put(lease, install);
            }
            Event::ListDone => {
                let listed = std::mem::take(&mut seen.listed);
                seen.retain(|name| listed.contains(name));
                seen.has_listed = true;
            }
            Event::Applied(lease) => seen.put(lease, install),
            Event::Deleted(lease) => seen.retain(|name| *name != lease.name_any()),
            Event::CannotList(error) => tracing::warn!("cannot list Leases: {error}"),
            Event::InTouch | Event::OutOfTouch => {}
        }
        if seen.leader.as_ref().and_then(|it| object::holder(&it.lease)).as_ref()
            != Some(&self.card.pod)
        {
            self.fleet.lead_until(Moment::START);
        }
        if seen.replicas.get(&self.card.pod).is_some_and(|own| object::is_retired(&own.lease))
            && !self.install.is_retired.swap(true, SeqCst)
        {
            tracing::info!(
                "retired by `wakegate leave`: from now on this replica only proxies and wakes"
            );
        }
        if seen.has_listed {
            let now = clock::now();
            let live = seen.replicas.values().filter(|it| !it.has_expired(now));
            let live = live.filter_map(|it| object::replica(&it.lease)).collect();
            let replicas = &self.install.directory.replicas;
            replicas.send_if_modified(|known| std::mem::replace(known, live) != *known);
            self.fleet.set_roster(Roster {
                peers: seen.peers().collect(),
                coordinator: seen.coordinator.clone(),
            });
            self.changed.notify_one();
        }
    }
}

impl Seen {
    fn put(&mut self, lease: Lease, install: &InstallName) {
        let holder = object::holder(&lease);
        let is_leader = lease.name_any() == object::leader_name(install);
        let known = if is_leader {
            self.leader.as_ref()
        } else {
            holder.as_ref().and_then(|it| self.replicas.get(it))
        };
        // The answer to our own write can overtake the watch.
        if is_leader && known.is_some_and(|known| object::is_older(&lease, &known.lease)) {
            return;
        }
        let unchanged = known.filter(|known| known.lease.spec == lease.spec);
        let sighting =
            Sighting { changed_at: unchanged.map_or_else(clock::now, |it| it.changed_at), lease };
        if is_leader {
            self.leader = Some(sighting);
            self.coordinator = holder.or(self.coordinator.take());
        } else if let Some(holder) = holder {
            self.replicas.insert(holder, sighting);
        }
    }

    fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.replicas.retain(|_, sighting| keep(&sighting.lease.name_any()));
        self.leader.take_if(|sighting| !keep(&sighting.lease.name_any()));
    }

    fn peers(&self) -> impl Iterator<Item = (Name, Peer)> {
        self.replicas
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), object::peer(&it.lease, it.changed_at)?)))
    }
}

impl Sighting {
    fn has_expired(&self, now: Moment) -> bool {
        self.changed_at + FAILOVER <= now
    }
}

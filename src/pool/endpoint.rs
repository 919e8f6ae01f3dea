//! One pod as the request path sees it: its addresses and its load, over all its ports.
//!
//! These counters outlive every snapshot that lists the pod.

use std::any::Any;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

use parking_lot::Mutex;

use super::idle::{IdleConnections, IdleKey};
use super::sync::AtomicU64;
use crate::clock::AtomicMoment;
use crate::model::{Moment, StableHash};

/// Identifies an endpoint. No key is used twice, so a new pod at an old address shares nothing with
/// the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointKey(usize);

#[derive(Debug)]
pub struct Endpoint {
    key: EndpointKey,
    /// Of its identity.
    pub(super) hash: StableHash,
    /// The quota in the high half and the open requests in the low, so that lowering the one and
    /// raising the other cannot pass each other unseen.
    load: AtomicU64,
    /// The most requests that it may have open through all replicas, or zero for no limit.
    limit: AtomicU32,
    in_service: AtomicBool,
    in_zone: AtomicBool,
    cut_at: AtomicMoment,
    /// Read only to open a connection.
    addresses: Mutex<Arc<[IpAddr]>>,
    working_address: AtomicU8,
    pub idle: IdleConnections,
}

fn pack(quota: u32, in_flight: u32) -> u64 {
    u64::from(quota) << 32 | u64::from(in_flight)
}

fn unpack(load: u64) -> (u32, u32) {
    ((load >> 32) as u32, load as u32)
}

impl Endpoint {
    /// The quota of a replica that shares the pod's slots with no other.
    pub const NO_QUOTA: u32 = u32::MAX;

    pub fn new(hash: StableHash, addresses: Arc<[IpAddr]>) -> Arc<Self> {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);
        Arc::new(Self {
            key: EndpointKey(NEXT_KEY.fetch_add(1, Relaxed)),
            hash,
            in_zone: AtomicBool::new(false),
            load: AtomicU64::new(pack(Self::NO_QUOTA, 0)),
            limit: AtomicU32::new(0),
            in_service: AtomicBool::new(false),
            cut_at: AtomicMoment::new(Moment::NEVER),
            addresses: Mutex::new(addresses),
            working_address: AtomicU8::new(0),
            idle: IdleConnections::default(),
        })
    }

    pub fn key(&self) -> EndpointKey {
        self.key
    }

    pub fn in_flight(&self) -> u32 {
        unpack(self.load.load(Relaxed)).1
    }

    pub fn quota_and_in_flight(&self) -> (u32, u32) {
        unpack(self.load.load(SeqCst))
    }

    /// How many of a limited pod's slots are this replica's to use.
    pub fn set_quota(&self, quota: u32) {
        self.load.update(SeqCst, SeqCst, |load| pack(quota, unpack(load).1));
        self.close_excess_idle();
    }

    pub fn limit(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.limit.load(Relaxed))
    }

    pub(super) fn set_limit(&self, limit: Option<NonZeroU32>) {
        self.limit.store(limit.map_or(0, NonZeroU32::get), Relaxed);
    }

    /// Whether new requests may go to it, and so whether idle connections to it are worth keeping.
    pub fn is_in_service(&self) -> bool {
        self.in_service.load(Relaxed)
    }

    pub fn set_in_service(&self, in_service: bool) {
        if self.in_service.swap(in_service, Relaxed) && !in_service {
            self.idle.truncate(|| 0);
        }
    }

    pub(super) fn is_in_zone(&self) -> bool {
        self.in_zone.load(Relaxed)
    }

    /// Says whether it is in this replica's zone, for the next view that is published.
    pub fn set_in_zone(&self, in_zone: bool) {
        self.in_zone.store(in_zone, Relaxed);
    }

    /// When requests that are still open at it are cut.
    pub fn cut_at(&self) -> Moment {
        self.cut_at.get()
    }

    pub fn set_cut_at(&self, cut_at: Moment) {
        self.cut_at.set(cut_at);
    }

    pub fn set_addresses(&self, addresses: &Arc<[IpAddr]>) {
        self.addresses.lock().clone_from(addresses);
    }

    /// Its addresses, starting with the one that worked last: a dual-stack pod may listen on one
    /// family only.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let mut addresses = self.addresses.lock().to_vec();
        let first = usize::from(self.working_address.load(Relaxed)) % addresses.len().max(1);
        addresses.rotate_left(first);
        addresses
    }

    pub fn prefer_address(&self, address: IpAddr) {
        if let Some(index) = self.addresses.lock().iter().position(|known| *known == address) {
            self.working_address.store(index.try_into().unwrap_or(0), Relaxed);
        }
    }

    pub(super) fn take_slot(&self, limit: Option<NonZeroU32>) -> bool {
        let Some(limit) = limit else {
            self.load.fetch_add(1, SeqCst);
            return true;
        };
        let add_one = |load| {
            let (quota, in_flight) = unpack(load);
            (in_flight < quota.min(limit.get())).then_some(load + 1)
        };
        self.load.try_update(SeqCst, SeqCst, add_one).is_ok()
    }

    /// Frees a slot. Returns whether it was beyond the quota, and so is owed to another replica.
    pub(super) fn free_slot(&self) -> bool {
        let (quota, in_flight) = unpack(self.load.fetch_sub(1, SeqCst));
        in_flight > quota
    }

    /// Keeps the connection of a request that is ending, in the place of that request.
    pub fn keep_idle(&self, key: IdleKey, last_used: Moment, connection: Box<dyn Any + Send>) {
        if self.is_in_service() {
            self.idle.put(key, last_used, connection);
            self.idle.truncate(|| self.free_slots() + 1);
        }
    }

    /// Closes the idle connections that the pod's limit has no room for beside the open requests.
    pub fn close_excess_idle(&self) {
        self.idle.truncate(|| self.free_slots());
    }

    fn free_slots(&self) -> usize {
        let (quota, in_flight) = self.quota_and_in_flight();
        let allowed = self.limit().map_or(u32::MAX - 1, |limit| quota.min(limit.get()));
        allowed.saturating_sub(in_flight) as usize
    }
}

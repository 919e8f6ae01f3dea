//! Divides the slots of one service's pods among the replicas, with no I/O and no clock.
//!
//! A slot is given only once no other replica can be using it, however late the messages are.
//! While nobody waits, slots are spread out so that requests need not ask. While someone does,
//! they are revoked and go to whoever has waited longest.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::control::{PodKey, Share};
use crate::model::Moment;

/// How long a replica keeps a slot that its waiting requests cannot use, as when the pod refuses
/// connections. Without this, the slot would be passed round endlessly.
const UNUSABLE_FOR: Duration = Duration::from_millis(100);

pub type Quotas = BTreeMap<PodKey, u32>;

/// What the leader knows of one replica's slots.
#[derive(Debug, Default)]
pub struct QuotaHolder {
    pub share: Share,
    pub is_reporting: bool,
    /// The most that it can be using of each pod.
    bound: Quotas,
    /// A grant that it has yet to confirm. Until it does, it is sent no other.
    unconfirmed: Option<u64>,
    stuck_since: Option<Moment>,
}

impl QuotaHolder {
    pub fn reported(&mut self, grant: u64, share: Share, now: Moment) {
        self.unconfirmed.take_if(|awaited| *awaited <= grant);
        if self.unconfirmed.is_none() {
            self.bound.clear();
        }
        self.raise_bound(share.pods.iter().map(|(key, pod)| (key, pod.quota.max(pod.in_flight))));
        let has_spare = share.pods.values().any(|pod| pod.in_service && pod.quota > pod.in_flight);
        let is_stuck = has_spare && share.usage.waiting > 0;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        self.share = share;
    }

    pub fn granted(&mut self, number: u64, quotas: &Quotas) {
        self.unconfirmed = Some(number);
        self.raise_bound(quotas.iter().map(|(key, quota)| (key, *quota)));
    }

    fn raise_bound<'a>(&mut self, counts: impl Iterator<Item = (&'a PodKey, u32)>) {
        for (key, count) in counts.filter(|(_, count)| *count > 0) {
            let bound = self.bound.entry(key.clone()).or_default();
            *bound = count.max(*bound);
        }
    }

    fn can_take_grant(&self) -> bool {
        self.is_reporting && self.unconfirmed.is_none() && self.share.limit.is_some()
    }

    fn quotas(&self) -> Quotas {
        let held = self.share.pods.iter().filter(|(_, pod)| pod.quota > 0);
        held.map(|(key, pod)| (key.clone(), pod.quota)).collect()
    }

    fn serving(&self) -> impl Iterator<Item = &PodKey> {
        self.share.pods.iter().filter(|(_, pod)| pod.in_service).map(|(key, _)| key)
    }

    fn waits(&self) -> bool {
        self.is_reporting && self.share.usage.waiting > 0 && self.serving().next().is_some()
    }
}

/// Returns new quotas for those holders, by index, whose quotas are to change.
pub fn allocate(holders: &[&mut QuotaHolder], now: Moment) -> Vec<(usize, Quotas)> {
    let Some(limit) = holders.iter().filter_map(|holder| holder.share.limit).min() else {
        return Vec::new();
    };
    let mut table = Allocation::new(holders, limit.get());
    let mut unmet: Vec<_> = (0..holders.len()).filter(|index| holders[*index].waits()).collect();
    unmet.sort_by_key(|index| holders[*index].share.first_waiter);
    unmet.retain(|index| !table.give(*index, holders[*index].share.usage.waiting));
    let grantees = || (0..holders.len()).filter(|index| holders[*index].can_take_grant());

    if unmet.is_empty() {
        table.spread(&grantees().collect::<Vec<_>>());
    }
    for index in grantees() {
        let holder = &holders[index];
        let others_wait = unmet.iter().any(|waiter| *waiter != index);
        let needs_time = holder.stuck_since.is_some_and(|since| now < since + UNUSABLE_FOR);
        if others_wait && !needs_time && table.quotas[index] == holder.quotas() {
            table.quotas[index].clear();
        }
        // After a limit was lowered, or a replica came back with slots that had lapsed.
        table.quotas[index].retain(|key, _| table.free.get(key).is_none_or(|free| *free >= 0));
    }
    let changed = grantees().filter(|index| table.quotas[*index] != holders[*index].quotas());
    changed.map(|index| (index, table.quotas[index].clone())).collect()
}

/// The quotas that are being worked out, and the slots of each pod that are left.
struct Allocation<'a> {
    holders: &'a [&'a mut QuotaHolder],
    quotas: Vec<Quotas>,
    free: BTreeMap<&'a PodKey, i64>,
}

impl<'a> Allocation<'a> {
    fn new(holders: &'a [&'a mut QuotaHolder], limit: u32) -> Self {
        let mut free = BTreeMap::new();
        for key in holders.iter().flat_map(|holder| holder.share.pods.keys()) {
            let used = holders.iter().filter_map(|holder| holder.bound.get(key));
            free.insert(key, i64::from(limit) - used.map(|count| i64::from(*count)).sum::<i64>());
        }
        Self { holders, quotas: holders.iter().map(|holder| holder.quotas()).collect(), free }
    }

    /// Gives up to `wanted` slots, evenly over the emptiest pods. Returns whether that was all.
    fn give(&mut self, index: usize, mut wanted: u32) -> bool {
        let holder = &self.holders[index];
        let mut pods: Vec<_> = holder.serving().filter(|_| holder.can_take_grant()).collect();
        pods.sort_by_key(|key| self.free.get(key).copied());
        pods.retain(|key| self.free.get(key).is_some_and(|free| *free > 0));
        // Fullest first, so that what one cannot take falls to those that have more room.
        for (done, key) in pods.iter().enumerate() {
            wanted -= self.take(index, key, wanted / (pods.len() - done) as u32);
        }
        wanted == 0
    }

    /// Divides all that is free, starting with whoever holds least.
    fn spread(&mut self, takers: &[usize]) {
        let free: Vec<_> = self.free.iter().filter(|it| *it.1 > 0).map(|(key, _)| *key).collect();
        for key in free {
            let serves = |index: &usize| {
                self.holders[*index].share.pods.get(key).is_some_and(|it| it.in_service)
            };
            let mut takers: Vec<_> = takers.iter().copied().filter(serves).collect();
            takers.sort_by_key(|index| {
                self.quotas[*index].values().map(|it| u64::from(*it)).sum::<u64>()
            });
            for (done, index) in takers.iter().enumerate() {
                let left = u32::try_from(self.free[key]).unwrap_or(0);
                self.take(*index, key, left.div_ceil((takers.len() - done) as u32));
            }
        }
    }

    fn take(&mut self, index: usize, key: &PodKey, wanted: u32) -> u32 {
        let Some(free) = self.free.get_mut(key) else { return 0 };
        let taken = wanted.min(u32::try_from(*free).unwrap_or(0));
        if taken > 0 {
            *free -= i64::from(taken);
            // On top of its open requests, which may be more than a quota that was revoked.
            let open = self.holders[index].share.pods.get(key).map_or(0, |pod| pod.in_flight);
            let quota = self.quotas[index].entry(key.clone()).or_default();
            *quota = (*quota).max(open) + taken;
        }
        taken
    }
}

#[cfg(test)]
mod tests;

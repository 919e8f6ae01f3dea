//! Replicas and a leader that exchange messages with any delay, under a seeded schedule.

use std::collections::VecDeque;

use super::*;
use crate::control::{PodShare, Usage};

#[derive(Default)]
struct Replica {
    pods: BTreeMap<PodKey, PodShare>,
    waiters: VecDeque<Moment>,
    grant: u64,
    grants: VecDeque<(u64, Quotas)>,
    reports: VecDeque<(u64, Share)>,
}

struct World {
    limit: u32,
    replicas: Vec<Replica>,
    holders: Vec<QuotaHolder>,
    now: Moment,
    grants: u64,
}

impl World {
    fn new(replicas: usize, pods: usize, limit: u32) -> Self {
        let pod = PodShare { in_service: true, ..PodShare::default() };
        let pods: BTreeMap<_, _> = (0..pods).map(|number| (number.to_string(), pod)).collect();
        let mut world = Self {
            limit,
            replicas: (0..replicas)
                .map(|_| Replica { pods: pods.clone(), ..Replica::default() })
                .collect(),
            holders: (0..replicas)
                .map(|_| QuotaHolder { is_reporting: true, ..QuotaHolder::default() })
                .collect(),
            now: Moment::START,
            grants: 0,
        };
        (0..replicas).for_each(|index| world.dispatch_and_report(index));
        world
    }

    fn dispatch_and_report(&mut self, index: usize) {
        let replica = &mut self.replicas[index];
        for pod in replica.pods.values_mut() {
            while pod.in_flight < pod.quota && replica.waiters.pop_front().is_some() {
                pod.in_flight += 1;
            }
        }
        let share = Share {
            usage: Usage { waiting: replica.waiters.len() as u32, ..Usage::default() },
            first_waiter: replica.waiters.front().copied(),
            limit: self.limit.try_into().ok(),
            pods: replica.pods.clone(),
        };
        replica.reports.push_back((replica.grant, share));
        assert!(self.loads().all(|load| load <= self.limit), "a pod's limit was passed");
    }

    fn loads(&self) -> impl Iterator<Item = u32> {
        let load = |key| self.replicas.iter().map(|it| it.pods[key].in_flight).sum();
        self.replicas[0].pods.keys().map(load)
    }

    fn arrive(&mut self, index: usize) {
        self.now = self.now + Duration::from_millis(1);
        self.replicas[index].waiters.push_back(self.now);
        self.dispatch_and_report(index);
    }

    fn finish(&mut self, index: usize) {
        if let Some(pod) = self.replicas[index].pods.values_mut().find(|pod| pod.in_flight > 0) {
            pod.in_flight -= 1;
            self.dispatch_and_report(index);
        }
    }

    fn deliver_grant(&mut self, index: usize) -> bool {
        let replica = &mut self.replicas[index];
        let Some((number, quotas)) = replica.grants.pop_front() else { return false };
        replica.grant = number;
        replica
            .pods
            .iter_mut()
            .for_each(|(key, pod)| pod.quota = quotas.get(key).copied().unwrap_or(0));
        self.dispatch_and_report(index);
        true
    }

    fn deliver_report(&mut self, index: usize) -> bool {
        let Some((grant, share)) = self.replicas[index].reports.pop_front() else { return false };
        self.holders[index].reported(grant, share, self.now);
        for (index, quotas) in allocate(&self.holders.iter_mut().collect::<Vec<_>>(), self.now) {
            self.grants += 1;
            self.holders[index].granted(self.grants, &quotas);
            self.replicas[index].grants.push_back((self.grants, quotas));
        }
        true
    }

    fn settle(&mut self) {
        let all = 0..self.replicas.len();
        let mut rounds = 0;
        while all.clone().filter(|it| self.deliver_report(*it) | self.deliver_grant(*it)).count()
            > 0
        {
            rounds += 1;
            assert!(rounds < 10_000, "messages never stop");
        }
    }
}

#[test]
fn the_limit_holds_and_nobody_waits_beside_a_free_slot() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(random.usize(1..=3), random.usize(1..=3), random.u32(1..=3));
        for _ in 0..200 {
            let index = random.usize(..world.replicas.len());
            match random.u8(..20) {
                0..3 => world.arrive(index),
                3..7 => world.finish(index),
                7..14 => _ = world.deliver_report(index),
                14..19 => _ = world.deliver_grant(index),
                _ => {
                    world.settle();
                    let waits = world.replicas.iter().any(|replica| !replica.waiters.is_empty());
                    assert!(!waits || world.loads().all(|load| load == world.limit), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn a_freed_slot_goes_to_whoever_has_waited_longest() {
    let mut world = World::new(3, 1, 1);
    for index in [0, 2, 1, 0] {
        world.arrive(index);
        world.settle();
    }
    for index in [0, 2, 1, 0] {
        assert_eq!(world.replicas[index].pods["0"].in_flight, 1);
        world.finish(index);
        world.settle();
    }
}

//! Makes things go wrong, at random and at the start of a sleep.

use std::sync::Arc;
use std::time::Duration;

use super::chance;
use super::replica::{Life, Replica};
use super::trouble::Trouble::{self, *};
use super::world::World;
use crate::model::Condition;

#[derive(Clone, Copy, Debug)]
pub enum FaultInjector {
    Afflict(&'static [Trouble]),
    AfflictAll(Trouble),
    Kill,
    /// It dies with its node, so no connection is reset.
    Vanish,
    Restart,
    CrashPod,
    UnreadyPod,
    DeletePod,
    /// Somebody else sets the count.
    Scale,
}

pub const KINDS: &[FaultInjector] = &[
    FaultInjector::Afflict(&[Frozen]),
    FaultInjector::Afflict(&[Frozen]),
    FaultInjector::Afflict(&[CutFromPeers]),
    FaultInjector::Afflict(&[FlakyPeers]),
    FaultInjector::Afflict(&[CutFromApi]),
    FaultInjector::Afflict(&[CutFromApi, CutFromPeers]),
    FaultInjector::Afflict(&[FlakyApi]),
    FaultInjector::Afflict(&[StalledLeases]),
    FaultInjector::AfflictAll(FlakySlices),
    FaultInjector::AfflictAll(FlakyApi),
    FaultInjector::AfflictAll(CutFromApi),
    FaultInjector::Kill,
    FaultInjector::Vanish,
    FaultInjector::Restart,
    FaultInjector::CrashPod,
    FaultInjector::UnreadyPod,
    FaultInjector::DeletePod,
    FaultInjector::Scale,
];

pub async fn make(world: &Arc<World>) {
    let at_random = async {
        loop {
            chance::pause(world.plan.between_fault_injector.clone()).await;
            chance::pick(&world.plan.fault_injector).strike(world);
        }
    };
    let during_sleeps = async {
        loop {
            world.sleep_begins.notified().await;
            if chance::one_in(3) {
                chance::pause(0..50).await;
                chance::pick(&world.plan.fault_injector).strike(world);
            }
        }
    };
    tokio::join!(at_random, during_sleeps);
}

impl FaultInjector {
    fn strike(self, world: &Arc<World>) {
        let Some(victim) = victim(world) else { return };
        let length = chance::millis(world.plan.trouble_lasts.clone());
        let afflict = |replica: &Replica, trouble| {
            world.note(format_args!("{} is {trouble:?} for {length:?}", replica.name));
            replica.api.troubles.add(trouble, length);
        };
        let pod = fastrand::choice(world.workload.value.lock().pods_that(|_| true));
        match (self, pod) {
            (Self::Afflict(troubles), _) => troubles.iter().for_each(|it| afflict(&victim, *it)),
            (Self::AfflictAll(it), _) => world.living().iter().for_each(|one| afflict(one, it)),
            (Self::Kill, _) => replace(world, victim.die(length)),
            (Self::Vanish, _) => {
                victim.api.troubles.add(CutFromPeers, Duration::from_secs(3_600));
                replace(world, victim.die(length));
            }
            (Self::Restart, _) => replace(world, victim.leave()),
            (Self::CrashPod, Some(pod)) => world.set_pod(pod, None),
            (Self::UnreadyPod, Some(pod)) => {
                world.pass_through(pod, Condition::NotReady, Some(Condition::Ready));
            }
            (Self::DeletePod, Some(pod)) => world.pass_through(pod, Condition::Terminating, None),
            (Self::CrashPod | Self::UnreadyPod | Self::DeletePod, None) => {}
            (Self::Scale, _) => world.scale(fastrand::u32(0..=3)),
        }
    }
}

/// The leader, more often than not.
fn victim(world: &World) -> Option<Arc<Replica>> {
    let mut running = world.living();
    running.retain(|replica| replica.life() == Life::Running);
    let leader = world.leases.value.lock().leader.holder.clone().filter(|_| chance::one_in(2));
    let leader = running.iter().find(|replica| Some(&replica.name) == leader.as_ref()).cloned();
    leader.or_else(|| fastrand::choice(running))
}

fn replace(world: &Arc<World>, end: impl Future<Output = ()> + Send + 'static) {
    world.spawn(end);
    let later = world.clone();
    world.spawn(async move {
        chance::pause(0..4_000).await;
        Replica::start(&later);
    });
}

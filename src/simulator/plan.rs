//! The settings of one run. Each has only a few kinds of fault, so that those often coincide.

use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use super::fault_injector::{self, Injection};
use super::random;
use crate::model::{
    Autoscale, InPlace, LoadTarget, Name, Port, PortName, Protocol, ScalePolicy, ServiceSpec,
    Timeout, WorkloadRef,
};

/// Times are in milliseconds.
#[derive(Debug)]
pub struct Plan {
    /// How long callers come and things go wrong. The run goes on until all has settled.
    pub length: Duration,
    pub replicas: u32,
    pub is_in_place: bool,
    /// How far one of the nodes is behind.
    pub node_lag: Duration,
    pub limit: Option<NonZeroU32>,
    pub max: Option<NonZeroU32>,
    pub idle_after: Range<u64>,
    pub between_bursts: Range<u64>,
    /// One request in this many is a long stream.
    pub stream_odds: u32,
    pub injections: Vec<Injection>,
    pub between_injections: Range<u64>,
    pub fault_lasts: Range<u64>,
    pub crash: Option<Crash>,
    pub bug: Option<InjectedBug>,
}

/// The leader is killed at one of its writes.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub step: u32,
    pub is_sent: bool,
}

/// A rule that the simulated surroundings break on purpose, to show that a check can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    DropWakes,
    SkipAgreement,
    FreeSlotsAtTheHead,
    ForgetSlots,
    HideTraffic,
}

impl Plan {
    pub fn any() -> Self {
        if random::one_in(2) { Self::often_asleep() } else { Self::contended() }
    }

    /// Many sleeps and wakes, and faults about as long as an agreement.
    pub fn often_asleep() -> Self {
        Self {
            length: Duration::from_secs(60),
            replicas: random::pick(&[1, 2, 2, 3, 3, 3]),
            is_in_place: false,
            node_lag: Duration::from_secs(3),
            limit: NonZeroU32::new(random::pick(&[0, 0, 1, 3])),
            max: NonZeroU32::new(random::pick(&[0, 0, 3])),
            idle_after: 100..1_500,
            between_bursts: random::pick(&[1..6_000, 1..12_000]),
            stream_odds: 40,
            injections: (0..fastrand::u32(1..6))
                .map(|_| random::pick(fault_injector::KINDS))
                .collect(),
            between_injections: 1..15_000,
            fault_lasts: random::pick(&[1..1_500, 2_500..5_000, 1..8_000, 1..25_000]),
            crash: None,
            bug: None,
        }
    }

    /// Few slots that are always wanted, and faults about as long as a failover.
    pub fn contended() -> Self {
        Self {
            replicas: random::pick(&[2, 2, 3]),
            limit: NonZeroU32::new(random::pick(&[1, 2, 3])),
            between_bursts: random::pick(&[1..700, 1..2_500]),
            stream_odds: random::pick(&[10, 40]),
            fault_lasts: random::pick(&[1..8_000, 8_000..11_000, 10_000..18_000, 1..25_000]),
            ..Self::often_asleep()
        }
    }

    /// A Service in place, with gaps between its callers in which it goes through every path.
    pub fn in_place() -> Self {
        let mut plan = Self {
            length: Duration::from_secs(180),
            is_in_place: true,
            limit: NonZeroU32::new(random::pick(&[0, 0, 0, 3])),
            max: None,
            idle_after: 1_000..5_000,
            between_bursts: random::pick(&[1..30_000, 1..70_000]),
            between_injections: 1..50_000,
            ..Self::often_asleep()
        };
        plan.injections.extend(fault_injector::IN_PLACE.iter().filter(|_| random::one_in(2)));
        plan
    }

    pub fn spec(&self) -> ServiceSpec {
        let mut spec = ServiceSpec::of(Port::new(PortName::default(), Protocol::Http));
        let name = Name::literal("shop");
        let target = WorkloadRef { api_version: "apps/v1".into(), kind: "Deployment".into(), name };
        spec.in_place = self.is_in_place.then(InPlace::default);
        spec.policy.concurrency = self.limit;
        spec.scale = Some(ScalePolicy {
            idle_after: Timeout::After(random::millis(self.idle_after.clone())),
            start_timeout: Timeout::After(random::millis(30_000..40_000)),
            autoscale: self.max.map(|max| Autoscale {
                max,
                target: LoadTarget::new(NonZeroU32::new(2), None, self.limit),
            }),
            ..ScalePolicy::of(target)
        });
        spec
    }
}

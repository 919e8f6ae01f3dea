//! What the scaler knows of a workload's use, and of what it may do.

use crate::model::{Moment, Raise, Rate};

/// What the scaler is told each time that it is asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScalerInput {
    /// Open requests, waiting ones included.
    pub active: u32,
    pub waiting: u32,
    /// How fast requests arrive. It is measured only for a rate target.
    pub rate: Rate,
    pub last_used: Moment,
    /// When a request last found no pod to take it.
    pub last_held: Moment,
    pub last_rollout: Moment,
    /// When the set of serving pods last changed.
    pub last_change: Moment,
    pub serving: bool,
    pub paused_since: Option<Moment>,
    /// The endpoints may be out of date.
    pub stale: bool,
    /// Since when this replica has led and known every other one's load. Without it, no pod goes.
    pub authority: Option<Moment>,
    /// This replica leads, which is enough to add pods.
    pub may_scale_up: bool,
    /// When an operator asked for a sleep that has yet to happen.
    pub sleep_ordered: Option<Moment>,
    /// An operator is deleting pods by force, which a write of zero would get ahead of.
    pub is_forcing: bool,
    /// Lowering the count would lose data.
    pub forbids_scale_down: bool,
    pub companions: CompanionUsage,
    pub direct: DirectTraffic,
    pub raise: Option<Raise>,
}

impl ScalerInput {
    /// Adds the use of another service that leads to the same workloads.
    pub fn with_use_of(self, other: Self) -> Self {
        let (own, theirs) = (self.companions, other.companions);
        Self {
            active: self.active.saturating_add(other.active),
            waiting: self.waiting.saturating_add(other.waiting),
            last_used: self.last_used.max(other.last_used),
            last_held: self.last_held.max(other.last_held),
            last_rollout: self.last_rollout.max(other.last_rollout),
            last_change: self.last_change.max(other.last_change),
            serving: self.serving || other.serving,
            stale: self.stale || other.stale,
            companions: CompanionUsage {
                is_in_use: own.is_in_use || theirs.is_in_use,
                last_used: own.last_used.max(theirs.last_used),
                last_held: own.last_held.max(theirs.last_held),
                awake_until: own.awake_until.max(theirs.awake_until),
            },
            direct: DirectTraffic {
                until: self.direct.until.max(other.direct.until),
                may_begin: self.direct.may_begin || other.direct.may_begin,
                busy_at: self.direct.busy_at.max(other.direct.busy_at),
                quiet_at: self.direct.quiet_at.into_iter().chain(other.direct.quiet_at).min(),
            },
            ..self
        }
    }
}

/// What is known of the traffic that goes past wakegate. By default there is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectTraffic {
    /// Until when new connections go past it.
    pub until: Moment,
    /// They would again as soon as a pod is called ready.
    pub may_begin: bool,
    /// When the pods' counters last showed use.
    pub busy_at: Moment,
    /// Up to when they show that there is none. `None` if no pod needs them.
    pub quiet_at: Option<Moment>,
}

impl DirectTraffic {
    /// Since when there is no sign of it.
    pub fn since(self) -> Moment {
        self.until.max(self.busy_at)
    }
}

/// The usage of the services that this one wakes and stays awake with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CompanionUsage {
    pub is_in_use: bool,
    pub last_used: Moment,
    pub last_held: Moment,
    pub awake_until: Moment,
}

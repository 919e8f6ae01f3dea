//! What the switch is told each time that it is asked.

use super::reason::PathReason;
use crate::model::{Moment, ObservedPath, Timeout};

#[derive(Clone, Copy, Debug)]
pub struct PathInput {
    pub observed: ObservedPath,
    pub pods: PodCounts,
    /// Why wakegate has to see every request, if it has to.
    pub must_proxy: Option<PathReason>,
    pub ready_comes_early: bool,
    /// `Never` for a workload that never sleeps.
    pub idle_after: Timeout,
    /// Requests wait, or the count is above zero.
    pub is_wanted: bool,
    /// The count is above zero, and the scaler means to write zero now.
    pub is_sleep_due: bool,
    pub has_open_requests: bool,
    /// The latest use that requests, companions or counters have shown.
    pub last_used: Moment,
    pub counters: Access,
    /// Up to when the counters show every pod to be quiet. `None` if no pod needs them.
    pub quiet_at: Option<Moment>,
    pub port_check: PortCheck,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PodCounts {
    /// Those that the selector could send callers to, now or once they are ready.
    pub selected: u32,
    /// Those of them that a sleep is about to end.
    pub scaled_away: u32,
    /// Those that the platform calls ready.
    pub ready: u32,
    /// Those of them that wakegate would send a request to. None are during a sleep.
    pub serving: u32,
    /// When the oldest that is not stopping was first seen.
    pub oldest: Option<Moment>,
}

/// Whether the pods' counters can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Access {
    #[default]
    Unknown,
    Readable,
    Unreadable,
}

/// How many of the ready pods accepted a connection from wakegate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PortCheck {
    #[default]
    Unknown,
    NoPod,
    SomePods,
    AllPods,
}

//! A service's workload, the policy by which it is scaled, and the phase that it is in.

use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Autoscale, LoadTarget, Name, Timeout};

#[derive(Clone, Debug, PartialEq)]
pub struct ScalePolicy {
    pub target: WorkloadRef,
    pub idle_after: Timeout,
    pub start_timeout: Timeout,
    /// The fewest replicas. Above zero, the workload never sleeps.
    pub min: u32,
    /// The same while a window of its schedule lasts. What is added for it is removed afterwards.
    pub scheduled_min: u32,
    /// Scaling by load. With `None`, wakegate leaves any count above zero alone.
    pub autoscale: Option<Autoscale>,
    pub by: ScaledBy,
}

/// Who writes a workload's count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScaledBy {
    Wakegate,
    /// wakegate only reports the load, as a multiple of the load that one pod should take.
    Keda {
        target: LoadTarget,
    },
}

impl ScalePolicy {
    pub fn of(target: WorkloadRef) -> Self {
        let (idle_after, start_timeout) = (Timeout::minutes(15), Timeout::minutes(15));
        let by = ScaledBy::Wakegate;
        Self { target, idle_after, start_timeout, min: 0, scheduled_min: 0, autoscale: None, by }
    }

    /// The load that one pod should take, if the count follows the load.
    pub fn load_target(&self) -> Option<LoadTarget> {
        match self.by {
            ScaledBy::Wakegate => self.autoscale.map(|it| it.target),
            ScaledBy::Keda { target } => Some(target),
        }
    }

    /// The fewest replicas now.
    pub fn floor(&self) -> u32 {
        self.min.max(self.scheduled_min)
    }
}

/// A count that was raised for a window of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Raise {
    /// The count to go back to.
    #[schemars(with = "u32")]
    pub from: NonZeroU32,
    /// The window's min.
    pub to: u32,
}

/// Something with a count of replicas, in its service's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    pub api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Name,
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Where the workload is between sleep and service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Asleep,
    Waking,
    Awake,
    Paused,
}

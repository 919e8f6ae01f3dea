//! What control asks of the place where a service's pods run.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::model::{
    EndpointId, Fault, Moment, Orders, Phase, PodRef, ProbePlan, ProbePolicy, Protocol, Reason,
    WorkloadRef,
};

/// One service's view of its platform. Every call ends within a bound of the platform's own.
#[async_trait]
pub trait Platform: Send + Sync + 'static {
    /// Finds out whether and how a starting endpoint may be probed.
    async fn inspect(&self, candidate: &Candidate) -> Result<Inspection, CallError>;

    /// How long the platform has called the endpoint ready, if it can tell.
    async fn ready_for(&self, _endpoint: &EndpointId) -> Option<Duration> {
        None
    }

    /// A platform that gives no service a scale policy can leave out all that follows.
    async fn read_scale(&self, workload: &WorkloadRef) -> Result<Scale, CallError> {
        Err(unscalable(workload))
    }

    /// Writes the count, unless the workload has changed since it was `seen`.
    async fn write_scale(
        &self,
        workload: &WorkloadRef,
        _seen: &Scale,
        _replicas: u32,
    ) -> Result<(), CallError> {
        Err(unscalable(workload))
    }

    /// Stores the count to wake to, where it outlives this process.
    async fn record_restore(&self, _replicas: NonZeroU32) -> Result<(), CallError> {
        Ok(())
    }

    fn recorded_restore(&self) -> Option<NonZeroU32> {
        None
    }

    /// Since when this replica has had the right, and the knowledge, to do more than wake.
    fn authority(&self) -> Option<Moment> {
        Some(Moment::START)
    }

    /// Whether it may add pods. That needs no word from silent replicas: they can only add load.
    fn may_add(&self) -> bool {
        true
    }

    /// Has every other replica stop dispatching and report its use. Returns whether all did.
    async fn suspend_peers(&self) -> bool {
        true
    }

    fn resume_peers(&self, _has_slept: bool) {}

    /// Fails if something else also scales the workload by its load.
    async fn check_for_rivals(&self, _workload: &WorkloadRef) -> Result<(), CallError> {
        Ok(())
    }

    /// KEDA's ScaledObject for the workload, if there is one.
    async fn scaled_object(
        &self,
        workload: &WorkloadRef,
    ) -> Result<Option<ScaledObject>, CallError> {
        Err(unscalable(workload))
    }

    /// Asks that these pods be the ones to go when the count is lowered next.
    async fn prefer_to_remove(&self, _pods: &[Arc<PodRef>]) {}

    fn recorded_cold_start(&self) -> Option<Duration> {
        None
    }

    /// Says in plain words why no pod serves, if the platform can tell.
    async fn diagnose(&self, _workload: Option<&WorkloadRef>) -> Option<String> {
        None
    }

    fn record(&self, _what: Happening, _message: &str) {}

    /// Called whenever the health changes.
    fn report(&self, _health: &Health) {}
}

fn unscalable(workload: &WorkloadRef) -> CallError {
    Reason::WorkloadNotFound.because(format_args!("{workload} is not ours to scale")).into()
}

pub struct Candidate {
    pub id: EndpointId,
    /// Its number for the port that serves requests.
    pub port: u16,
    pub protocol: Protocol,
    pub policy: ProbePolicy,
    /// When the pod itself said that it is starting, which the platform may not know yet.
    pub announced_at: Option<Moment>,
}

#[derive(Debug, PartialEq)]
pub enum Inspection {
    Probe(Box<ProbePlan>),
    /// Something that we cannot check holds it back for now.
    Later(&'static str),
    /// Only the platform can admit it.
    Never(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Scale {
    pub replicas: u32,
    pub version: Option<String>,
    pub uid: Option<String>,
    /// Why the count must not be lowered, if it must not.
    pub scale_down_veto: Option<Fault>,
}

#[derive(Clone, Debug)]
pub struct ScaledObject {
    pub name: String,
    /// Its owner has told KEDA not to add pods.
    pub is_paused: bool,
    pub polling_interval: Duration,
    /// Why KEDA does not use the service's trigger, and how to mend that.
    pub defect: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// It will fail again until someone acts.
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the object changed in the meantime")]
    Conflict,
    /// If it was a write, it may have gone through.
    #[error("{0}")]
    Unavailable(String),
}

impl CallError {
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(fault) => Some(fault),
            Self::Conflict | Self::Unavailable(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Unknown until the workload has been read.
    pub phase: Option<Phase>,
    pub fault: Option<Fault>,
    pub workload_uid: Option<String>,
    /// The latest orders that were carried out.
    pub obeyed: Orders,
}

/// The variants' names are the reasons of Events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Happening {
    Waking,
    Awake,
    Sleeping,
    Scaled,
    StartTimedOut,
    HoldTimeout,
    ScaleFailed,
}

impl Happening {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::StartTimedOut | Self::HoldTimeout | Self::ScaleFailed)
    }
}

//! The traits that a platform implements. A platform is the place where a service's pods run.
//!
//! Each call must end within a time limit of the platform's own. No default permits anything.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::model::{
    Commands, CountedPod, EndpointId, Fault, Moment, ObservedPath, PathStatus, Phase, PodRef,
    ProbePlan, ProbePolicy, Raise, Resources, Scheme, TrafficSample, Transition, WorkloadRef,
};

/// One service's platform, as the parts that it has.
pub struct Platform {
    pub endpoints: Arc<dyn EndpointSource>,
    /// Without it, the service is never scaled.
    pub scaling: Option<(Arc<dyn WorkloadScaler>, Arc<dyn Leadership>)>,
    /// Without it, the service cannot be served in place.
    pub path: Option<Arc<dyn ServicePath>>,
    /// Without it, a pod that may have connections past wakegate never sleeps.
    pub counters: Option<Arc<dyn CounterSource>>,
    pub status: Option<Arc<dyn StatusSink>>,
}

impl Platform {
    /// A platform that only has endpoints.
    pub fn new(endpoints: Arc<dyn EndpointSource>) -> Self {
        Self { endpoints, scaling: None, path: None, counters: None, status: None }
    }
}

/// Answers questions about the endpoints that the platform passes to `ServiceController::observe`.
#[async_trait]
pub trait EndpointSource: Send + Sync {
    /// Finds out whether and how a starting endpoint may be probed.
    async fn inspect(&self, candidate: &Candidate) -> Result<Inspection, CallError>;

    /// How long the platform has called the endpoint ready, if it can tell.
    async fn ready_for(&self, _endpoint: &EndpointId) -> Option<Duration> {
        None
    }

    /// Says in plain words why no pod serves, if the platform can tell.
    async fn diagnose(&self, _workload: Option<&WorkloadRef>) -> Option<String> {
        None
    }
}

/// Reads and writes a workload's replica count.
#[async_trait]
pub trait WorkloadScaler: Send + Sync {
    async fn read_scale(&self, workload: &WorkloadRef) -> Result<Scale, CallError>;

    /// Writes the count, unless the workload has changed since it was `seen`.
    async fn write_scale(
        &self,
        workload: &WorkloadRef,
        seen: &Scale,
        replicas: u32,
    ) -> Result<(), CallError>;

    /// Stores the count to wake to, so that it outlives this process.
    async fn record_restore(&self, replicas: NonZeroU32) -> Result<(), CallError>;

    fn recorded_restore(&self) -> Option<NonZeroU32> {
        None
    }

    /// The same for the count from before a window of its schedule.
    async fn record_raise(&self, _: Option<Raise>) -> Result<(), CallError> {
        Err(CallError::Unavailable("this platform has no schedules".to_owned()))
    }

    fn recorded_raise(&self) -> Option<Raise> {
        None
    }

    /// Fails if another autoscaler also scales the workload.
    async fn check_sole_autoscaler(&self, workload: &WorkloadRef) -> Result<(), CallError>;

    /// KEDA's ScaledObject for the workload, if there is one.
    async fn scaled_object(&self, _: &WorkloadRef) -> Result<Option<ScaledObject>, CallError> {
        Err(CallError::Unavailable("this platform has no KEDA".to_owned()))
    }

    /// Asks that these pods be the ones to go when the count is lowered next.
    async fn prefer_to_remove(&self, _pods: &[Arc<PodRef>]) {}
}

/// Says what this replica of wakegate may do to a workload. Any replica may wake it.
#[async_trait]
pub trait Leadership: Send + Sync {
    /// Since when this replica has led and known every other one's load. Without it, no pod goes.
    fn authority(&self) -> Option<Moment>;

    /// Whether it may add pods. That needs no report from silent replicas: they can only add load.
    fn may_scale_up(&self) -> bool;

    /// Has every other replica stop dispatching and report its usage. Returns whether all did.
    async fn suspend_peers(&self) -> bool;

    fn resume_peers(&self, has_slept: bool);
}

/// Moves the callers of a Service that is served in place.
#[async_trait]
pub trait ServicePath: Send + Sync {
    /// The path as it was last seen. `None` unless this replica steers it and its objects are set
    /// up.
    fn observed(&self) -> Option<ObservedPath>;

    /// Has a step taken, and tried again until it is replaced.
    fn steer(&self, transition: Option<Transition>);

    /// What the last leader reported.
    fn recorded(&self) -> PathRecord;

    /// Whether a pod accepts a connection from this replica.
    async fn accepts(&self, address: SocketAddr) -> bool;
}

/// The part of a service's path that outlives a leader.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathRecord {
    /// Unknown until the first switch is complete.
    pub status: Option<PathStatus>,
    pub was_direct: bool,
}

/// Reads pods' network counters, which show the connections that go past wakegate.
#[async_trait]
pub trait CounterSource: Send + Sync {
    /// Fails if no pod's counters can be read. It asks no node, and is cheap to repeat.
    async fn check_access(&self) -> Result<(), Unreadable>;

    /// Finds out what it takes to read and judge a pod's counters. `None` if the pod is gone.
    async fn describe(&self, pod: &Arc<PodRef>) -> Result<Option<CountedPod>, CallError>;

    /// The pod's latest sample, or `None` if its node has yet to take one. It is cheap to repeat.
    async fn sample(&self, pod: &CountedPod) -> Result<Option<TrafficSample>, Unreadable>;
}

/// Why counters cannot be read, in words that stay the same while the cause does.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// Shows a service's state to its operators.
pub trait StatusSink: Send + Sync {
    fn record(&self, reason: EventReason, message: &str);

    /// Called whenever the health changes.
    fn report(&self, health: &Health);

    /// How long the last cold start took, which may have been before this process started.
    fn recorded_cold_start(&self) -> Option<Duration>;

    /// What its sleeps have freed so far, in seconds. It never decreases.
    fn saved(&self) -> Option<Resources> {
        None
    }
}

/// An endpoint that may need a probe.
pub struct Candidate {
    pub id: EndpointId,
    /// Its number for the port that serves requests.
    pub port: u16,
    pub scheme: Scheme,
    pub policy: ProbePolicy,
    /// When the pod itself said that it is starting, which the platform may not know yet.
    pub announced_at: Option<Moment>,
}

/// Whether an endpoint may be probed, and else why not.
#[derive(Debug, PartialEq)]
pub enum Inspection {
    Probe(Box<ProbePlan>),
    /// Something that we cannot check holds it back for now.
    Later(&'static str),
    /// Only the platform can admit it.
    Never(&'static str),
}

/// A reading of a workload's count.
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

/// Why a call to the platform failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// It will fail again until someone acts.
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the object changed in the meantime")]
    Conflict,
    #[error("its namespace is being deleted")]
    NamespaceTerminating,
    /// If it was a write, it may have gone through.
    #[error("{0}")]
    Unavailable(String),
}

impl CallError {
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(fault) => Some(fault),
            Self::Conflict | Self::NamespaceTerminating | Self::Unavailable(_) => None,
        }
    }

    /// Whether it is part of normal operation, and so not worth a warning.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Conflict | Self::NamespaceTerminating)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Unknown until the workload has been read.
    pub phase: Option<Phase>,
    /// Its count is zero, which a pause does not tell.
    pub is_at_zero: bool,
    pub fault: Option<Fault>,
    pub workload_uid: Option<String>,
    /// The latest commands that were carried out.
    pub observed: Commands,
    /// Set in the replica that steers the path.
    pub path: Option<PathRecord>,
}

/// What happened to a service. The variants' names are the reasons of Kubernetes Events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventReason {
    Waking,
    Awake,
    Sleeping,
    Scaled,
    Holding,
    Direct,
    Proxied,
    Ejected,
    Returned,
    StartTimedOut,
    HoldTimeout,
    ScaleFailed,
}

impl EventReason {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Ejected | Self::StartTimedOut | Self::HoldTimeout | Self::ScaleFailed)
    }
}

//! What happened in a soak, as its callers, its pods, the node and its faults each saw it.
//!
//! None of it is wakegate's own account. All times are of one machine's clock.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::call::{Failure, Kind};
use super::faults::Fault;
use super::workloads::Role;

pub type Span = Range<SystemTime>;

#[derive(Default)]
pub struct Record {
    pub calls: Vec<Call>,
    pub pods: Vec<PodRecord>,
    /// The replica that kube-proxy chose for each connection, by the connection's source.
    pub dialed: HashMap<SocketAddr, IpAddr>,
    pub disruptions: Vec<Disruption>,
    /// From each fault's start until everything was whole again.
    pub faults: Vec<(Fault, Span)>,
}

pub struct Call {
    pub id: u64,
    pub service: Role,
    pub kind: Kind,
    /// Of the last connection that it was tried on.
    pub source: SocketAddr,
    pub open: Span,
    pub outcome: Result<(), Failure>,
}

/// One process of the app: a container that is restarted counts again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodId {
    pub service: Role,
    pub index: usize,
}

pub struct PodRecord {
    pub id: PodId,
    /// The calls that it began to execute.
    pub executed: Vec<u64>,
    pub stopping: Option<Span>,
}

/// What a fault did to one process, which may cost requests.
pub struct Disruption {
    pub effect: Effect,
    pub span: Span,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// Lasts until a new process listens at that address.
    ReplicaKilled(IpAddr),
    /// Lasts until the process is gone.
    PodKilled(PodId),
    /// Lasts until packets pass again.
    PodCutOff(PodId),
}

impl Call {
    pub fn was_open_during(&self, span: &Span) -> bool {
        self.open.start <= span.end && span.start <= self.open.end
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, service, kind, open, outcome, .. } = self;
        write!(f, "{kind:?} {id} to {service:?} {}", show(open))?;
        outcome.as_ref().err().map_or(Ok(()), |failure| write!(f, " ({failure})"))
    }
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.effect, show(&self.span))
    }
}

/// In the time of wakegate's log.
pub fn show(span: &Span) -> String {
    let start = jiff::Timestamp::try_from(span.start).unwrap();
    format!("at {start:.3} for {:.2?}", length(span))
}

pub fn length(span: &Span) -> Duration {
    span.end.duration_since(span.start).unwrap_or_default()
}

//! What happened in a soak, as its callers, its pods, the node and its faults each saw it.
//!
//! None of it is wakegate's own account. All times are of one machine's clock.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::call::{Failure, Kind};
use super::faults::Fault;
use super::workloads::Role;
use crate::install::in_place::support::destinations::ConnectionId;

pub type Span = Range<SystemTime>;

#[derive(Default)]
pub struct Record {
    pub calls: Vec<Call>,
    pub failed_dials: Vec<FailedDial>,
    /// How often a call was sent again because its protocol said that it had not been taken.
    pub resends: usize,
    pub pods: Vec<PodRecord>,
    /// The replica or pod that kube-proxy chose for each connection.
    pub destinations: HashMap<ConnectionId, IpAddr>,
    pub kills: Vec<Kill>,
    /// From each fault's start until everything was whole again.
    pub faults: Vec<(Fault, Span)>,
}

pub struct Call {
    pub id: u64,
    pub service: Role,
    pub kind: Kind,
    /// Of the last connection that it was tried on.
    pub connection: ConnectionId,
    pub dialed_at: SystemTime,
    pub open: Span,
    pub outcome: Result<(), Failure>,
}

/// A connection that did not come about. Nothing was sent on it, and its caller dialed again.
pub struct FailedDial {
    pub service: Role,
    pub address: IpAddr,
    pub connection: ConnectionId,
    pub open: Span,
    pub cause: String,
}

/// One process of the app: a container that is restarted counts again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodId {
    pub service: Role,
    pub index: usize,
}

pub struct PodRecord {
    pub id: PodId,
    pub ip: IpAddr,
    /// The calls that it began to execute.
    pub executed: Vec<u64>,
}

/// A process that got SIGKILL. Nothing else may cost a request.
pub struct Kill {
    pub victim: Victim,
    pub ip: IpAddr,
    /// From the fault's start until the process was gone.
    pub death: Span,
    pub notice: Notice,
    /// Until then, its address may refuse connections.
    pub replaced_at: SystemTime,
}

/// What told the peers of a killed process.
#[derive(Clone, Copy, PartialEq)]
pub enum Notice {
    /// Its kernel closed its connections.
    Reset,
    /// No packet left its node.
    Silence,
}

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Replica,
    Pod(PodId),
}

impl Record {
    /// Whether the call's connection led to one of its service's pods, past wakegate.
    pub fn was_direct(&self, call: &Call) -> bool {
        let destination = self.destinations.get(&call.connection);
        self.pods.iter().any(|pod| pod.id.service == call.service && Some(&pod.ip) == destination)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, service, kind, open, outcome, .. } = self;
        write!(f, "{kind:?} {id} to {service:?} {}", show(open))?;
        outcome.as_ref().err().map_or(Ok(()), |failure| write!(f, " ({failure})"))
    }
}

impl fmt::Display for FailedDial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a dial to {:?} {} ({})", self.service, show(&self.open), self.cause)
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "killed {:?} at {} {}", self.victim, self.ip, show(&self.death))
    }
}

pub fn overlap(one: &Span, other: &Span) -> bool {
    one.start <= other.end && other.start <= one.end
}

/// In the time of wakegate's log.
pub fn show(span: &Span) -> String {
    let start = jiff::Timestamp::try_from(span.start).unwrap();
    format!("at {start:.3} for {:.2?}", length(span))
}

pub fn length(span: &Span) -> Duration {
    span.end.duration_since(span.start).unwrap_or_default()
}

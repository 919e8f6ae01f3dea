//! Faults: problems in a service's configuration, which its status reports.

use std::fmt;

/// A configuration problem that the service's owner has to fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
}

/// The kind of a fault. The variant's name is the `Ready` condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    ServiceNotFound,
    PortNotFound,
    CaUnavailable,
    UnsupportedProtocol,
    HostConflict,
    DomainNotAllowed,
    FrontNotAdoptable,
    FrontUnavailable,
    FrontPending,
    CannotServeInPlace,
    ScalerConflict,
    ScaleDownDeletesVolumes,
    KedaNotAsking,
    CompanionNotFound,
    WorkloadNotFound,
    Forbidden,
    Rejected,
    UndecodableObject,
    EntryNotServed,
    MembersUnknown,
}

impl Reason {
    pub fn because(self, message: impl fmt::Display) -> Fault {
        Fault { reason: self, message: message.to_string() }
    }
}

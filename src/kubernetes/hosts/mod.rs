//! Decides which Activation holds each host name.

pub mod claims;
pub mod domains;

pub use claims::{HeldHosts, HostClaim};
pub use domains::DomainRule;

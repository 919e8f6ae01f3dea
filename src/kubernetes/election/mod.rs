//! Membership and leader election, through Leases in the namespace of the install.

mod leader;
mod membership;
pub mod object;

pub use membership::Leases;
pub use object::ReplicaSettings;

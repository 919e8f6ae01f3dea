//! From a host name to a slot on a pod: the table, and for each port of each service a pool.
//!
//! A request that finds a free slot takes no lock. Only one that has to wait does.

mod backlog;
mod balance;
mod endpoint;
mod glimpses;
mod idle;
mod limits;
mod pool;
mod queue;
#[cfg(test)]
mod races;
mod ramp;
mod retry_budget;
mod route;
mod service;
mod sharing;
mod slot;
mod sync;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod visit;

pub use balance::Preference;
pub use endpoint::{Endpoint, EndpointKey};
pub use idle::{IdleKey, Owner};
pub use limits::Limits;
pub use queue::Denied;
pub use route::{Route, Waiter};
pub use service::{Admission, Service, View};
pub use sharing::Sharing;
pub use slot::Slot;
pub use table::Table;
pub use target::Target;
pub use visit::Visit;

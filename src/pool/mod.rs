//! From a host name to a slot on a pod: the table, and for each port of each service a pool.
//!
//! A request that finds a free slot takes no lock. Only one that has to wait does.

mod active_request;
mod backlog;
mod endpoint;
mod idle;
mod limits;
mod picker;
mod port_pool;
mod queue;
#[cfg(test)]
mod races;
mod retry_budget;
mod route;
mod sampler;
mod service;
mod sharing;
mod slot;
mod slow_start;
mod sync;
mod target;
#[cfg(test)]
mod tests;

pub use active_request::ActiveRequest;
pub use endpoint::{Endpoint, EndpointKey};
pub use idle::{IdleKey, Owner};
pub use limits::Limits;
pub use picker::Preference;
pub use queue::Denied;
pub use route::{Route, Waiter};
pub use service::{Admission, Service, View};
pub use sharing::Sharing;
pub use slot::Slot;
pub use target::Target;

//! When wakegate enters and leaves the path of a Service that it serves in place, as state
//! machines with no I/O and no clock.

mod input;
mod meter;
mod reason;
mod switch;
#[cfg(test)]
mod tests;

pub use input::{Access, PathInput, PodCounts, PortCheck};
pub use meter::{Exposure, IdlePeriod, Meter};
pub use reason::PathReason;
pub use switch::{Decision, SPREAD, Switch};

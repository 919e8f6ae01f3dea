//! Fronts: Services that callers use by their ordinary names, pointed at wakegate's replicas.

mod allocator;
pub mod leave;
mod listeners;
pub mod objects;
mod pairing;
mod reconciler;

pub use allocator::{Allocation, FrontLimits, PortAllocator, PortRequest};
pub use leave::{POLL, PROPAGATION, START_WAIT};
pub use listeners::FrontListeners;
pub use pairing::{backend_port, check_front};
pub use reconciler::{FrontPlan, ObservedState, Plan, PublishedSlice, ServiceReconciler};

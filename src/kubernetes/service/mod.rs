//! What wakegate reads from Services and EndpointSlices.

mod blocker;
mod family;
mod leave_record;
mod listed;
pub mod ports;
mod renames;
pub mod selector;
mod service_view;
mod slice_view;
mod view;

pub use blocker::FrontBlocker;
pub use family::Family;
pub use leave_record::{LEAVE_ANNOTATION, LeaveRecord};
pub use listed::Listed;
pub use ports::ChosenPorts;
pub use renames::Renames;
pub use selector::{DIVERTED, Selector};
pub use service_view::{FRONT_FOR, ServicePort, ServiceView};
pub use slice_view::{Manager, SliceView};
pub use view::{
    MANAGER, Record, SERVICE_LABEL, SERVICE_MANAGER_LABEL, SLICE_MANAGER_LABEL, ServiceName, View,
};

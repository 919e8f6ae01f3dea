//! Announcements: a pod says that it is starting, before any EndpointSlice does.

mod nodes;
mod rate_limit;
mod server;
mod verify;

pub use server::serve;
pub use verify::{Announcement, Delivery, Rejection};

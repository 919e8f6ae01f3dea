//! Announcements: a pod says that it is starting, before any EndpointSlice does.

mod announcement;
mod nodes;
mod rate_limit;
mod server;
mod verify;

pub use announcement::{Announcement, Delivery, Rejection};
pub use server::serve;

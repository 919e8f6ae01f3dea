//! Writes an Activation's status and its Events.

pub mod activity;
mod events;
mod writer;

pub use activity::whole_seconds;
pub use writer::{Resolution, StatusWriter};

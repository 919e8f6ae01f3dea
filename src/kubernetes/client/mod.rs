//! The client of the API server: its configuration, its errors and the deadline on every call.

mod call;
mod cluster;
mod config;
mod error;
mod proxy;

pub use call::{CALL_TIMEOUT, call, call_within, creating, found, patching, unless_gone};
pub use cluster::Cluster;
pub use config::Access;
pub use error::{ApiError, StartError};

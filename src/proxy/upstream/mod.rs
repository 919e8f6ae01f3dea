//! The pod's side of a request: connections, their pools, and failures that say whether a second
//! try is safe.

mod connection;
mod dial;
mod failure;
pub(super) mod http1;
mod http2;
mod login;
mod pool;
mod request;
mod send;

pub use dial::dial_raw;
pub use failure::Failure;
pub use login::Logins;
pub use pool::ConnectionPool;
pub use request::{Attempt, OnInterim, RawHead, Reuse, Upgrade, UpstreamRequest};
pub use send::{UpstreamBody, UpstreamResponse, send};

//! The public library: the proxy's tracker, prober and pool, as a `tower::Service`.

mod body;
mod builder;
mod connection;
mod error;
mod pool;

pub use body::ResponseBody;
pub use builder::PoolBuilder;
pub use error::Error;
pub use pool::{Endpoint, Pool};

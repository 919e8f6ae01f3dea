//! The library's error.

use crate::tasks::BoxError;

/// Why a request through a [`Pool`](crate::Pool) got no response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The queue was full. No endpoint got the request.
    #[error("too many requests are waiting for an endpoint")]
    QueueFull,
    /// The request waited for as long as it may. No endpoint got it.
    #[error("no endpoint took the request in time")]
    QueueTimeout,
    /// The exchange with an endpoint failed, which may have executed the request.
    #[error("the request failed at its endpoint")]
    Http(#[source] BoxError),
    /// A name or a request's target is not valid.
    #[error(transparent)]
    Invalid(BoxError),
}

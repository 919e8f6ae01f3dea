//! Why the activator cannot start.

use crate::kubernetes::{ApiError, Cluster, StartError};

/// Each message says what to do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "config-network sets {0}, which wakegate does not support; turn it off, or keep Knative's own activator"
    )]
    Unsupported(String),
    #[error("the cluster has no Revisions; install Knative Serving first")]
    NoKnative,
    #[error("{0}; apply deploy/knative/rbac.yaml, and run as the service account `activator`")]
    Forbidden(ApiError),
    #[error(
        "cannot write this activator's Lease: {0}; apply deploy/knative/rbac.yaml, and check SYSTEM_NAMESPACE"
    )]
    NoLease(ApiError),
    #[error(transparent)]
    Start(#[from] StartError),
}

/// Logs a call that failed during the start if it is worth another try, and else fails.
pub fn allow_retry(error: ApiError, cluster: &Cluster) -> Result<(), Error> {
    match (error.code(), error) {
        (_, ApiError::Transport(cause)) => {
            let url = cluster.url.clone();
            tracing::warn!("not ready yet: {}", StartError::Unreachable { url, cause });
        }
        (Some(401), error) => return Err(StartError::Unauthorized(error.to_string()).into()),
        (Some(403), error) => return Err(Error::Forbidden(error)),
        (_, error) => tracing::warn!("not ready yet: {error}"),
    }
    Ok(())
}

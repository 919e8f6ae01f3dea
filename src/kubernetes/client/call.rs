//! Puts a deadline on each call to the API server.

use std::time::Duration;

use kube::api::{PatchParams, PostParams};

use super::error::ApiError;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The parameters of a create or a replace.
pub fn creating() -> PostParams {
    PostParams { field_manager: Some("wakegate".into()), ..PostParams::default() }
}

pub fn patching() -> PatchParams {
    PatchParams { field_manager: creating().field_manager, ..PatchParams::default() }
}

/// Ignores a 404, for a change that a deleted object no longer needs.
pub fn unless_gone<T>(outcome: Result<T, ApiError>) -> Result<(), ApiError> {
    found(outcome).map(drop)
}

/// Turns a 404 into `None`.
pub fn found<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    outcome.map(Some).or_else(|error| if error.code() == Some(404) { Ok(None) } else { Err(error) })
}

pub fn call<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T, ApiError>> {
    call_within(CALL_TIMEOUT, request)
}

pub fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T, ApiError>> {
    // Boxed, so that those who call now and then do not carry a request's state all the time.
    // An `async fn` would keep room for its argument all the same.
    Box::pin(async move {
        Ok(tokio::time::timeout(limit, request).await.map_err(|_| ApiError::TimedOut(limit))??)
    })
}

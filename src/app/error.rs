//! Why the process ends in failure.

use std::io;
use std::time::Duration;

use crate::model::HumanDuration;
use crate::proxy::BindError;
use crate::tasks::TaskFailure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("cannot start: {0}")]
    Start(io::Error),
    #[error("{0}")]
    Command(String),
    /// Flags that are each valid, but not together.
    #[error("{0}; see --help")]
    Usage(String),
    #[error(transparent)]
    Task(TaskFailure),
    #[error("the shutdown grace ran out: {0}; --shutdown-grace allows more time")]
    GraceExceeded(Aborted),
    #[error("a second signal ended the shutdown grace: {0}")]
    Interrupted(Aborted),
}

/// The work that was still open when the shutdown was cut short.
#[derive(Debug, thiserror::Error)]
#[error("aborted {requests} request(s) on {connections} connection(s) after {}", HumanDuration(*after))]
pub struct Aborted {
    pub requests: u32,
    pub connections: usize,
    pub after: Duration,
}

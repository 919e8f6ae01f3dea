//! Why the process ends in failure.

use std::time::Duration;
use std::{fmt, io};

use crate::model::Readable;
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

#[derive(Debug)]
pub struct Aborted {
    pub requests: u32,
    pub connections: usize,
    pub after: Duration,
}

impl fmt::Display for Aborted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, connections, after } = self;
        write!(
            f,
            "aborted {requests} request(s) on {connections} connection(s) after {}",
            Readable(*after)
        )
    }
}

/// Everything that went wrong, causes first. Never empty.
#[derive(Debug)]
pub struct Errors(Vec<Error>);

impl Errors {
    pub fn of(errors: impl IntoIterator<Item = Error>) -> Result<(), Self> {
        let errors: Vec<_> = errors.into_iter().collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Error> {
        self.0.iter()
    }
}

impl From<Error> for Errors {
    fn from(error: Error) -> Self {
        Self(vec![error])
    }
}

impl From<io::Error> for Errors {
    fn from(error: io::Error) -> Self {
        Error::Start(error).into()
    }
}

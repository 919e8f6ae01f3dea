//! Why a command failed.

use crate::kubernetes::StartError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] StartError),
    #[error("cannot {0}: {1}")]
    Call(String, String),
    /// The command cannot do what was asked. The text says what to do instead.
    #[error("{0}")]
    Unable(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] std::io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

/// For `map_err`: names what a failed call was for.
pub fn cannot<E: ToString>(what: impl ToString) -> impl FnOnce(E) -> Error {
    move |cause| Error::Call(what.to_string(), cause.to_string())
}

macro_rules! unable {
    ($($words:tt)*) => { $crate::ctl::error::Error::Unable(format!($($words)*)) };
}
pub(super) use unable;

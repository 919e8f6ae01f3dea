//! The operator's commands. They talk only to the Kubernetes API, with the user's own rights.

mod enable;
mod explain;
mod force;
mod power;
mod session;
mod status;
mod terminal;

use std::io;

pub use self::enable::{Announce, Enable, Supervisor, announce, enable};
pub use self::explain::explain;
pub use self::force::{Force, force};
pub use self::power::{sleep, wake};
pub use self::session::Session;
pub use self::status::{Format, Listing, status};
use crate::kubernetes::{StartError, found};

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
    Output(#[from] io::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// For `map_err`: names what a failed call was for.
fn cannot<E: ToString>(what: impl ToString) -> impl FnOnce(E) -> Error {
    move |cause| Error::Call(what.to_string(), cause.to_string())
}

macro_rules! unable {
    ($($words:tt)*) => { $crate::ctl::Error::Unable(format!($($words)*)) };
}
use unable;

//! Why a request failed.

use std::error::Error;
use std::{fmt, io, iter};

use http::{Response, StatusCode};
use rustix::io::Errno;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A status of 400 or above, or any answer with a `wakegate-error` header.
    Answer {
        status: StatusCode,
        wakegate_error: Option<String>,
    },
    Timeout,
    Refused,
    Unreachable,
    Closed,
    BrokenBody,
    Protocol,
    /// The harness ran out of file descriptors or ports.
    NoSocket,
    /// The harness had too many requests in flight to send another.
    NotSent,
}

impl Cause {
    /// Why the response counts as a failure, if it does.
    pub fn of_response<B>(response: &Response<B>) -> Option<Self> {
        let status = response.status();
        let header = response.headers().get("wakegate-error");
        let wakegate_error = header.map(|name| name.to_str().unwrap_or("?").to_owned());
        (status.as_u16() >= 400 || header.is_some())
            .then_some(Self::Answer { status, wakegate_error })
    }

    pub fn of_error(error: &hyper_util::client::legacy::Error) -> Self {
        let mut chain = iter::successors(error.source(), |&error| error.source());
        if error.is_connect() {
            match chain.find_map(|error| Errno::from_io_error(error.downcast_ref::<io::Error>()?)) {
                Some(Errno::CONNREFUSED) => Self::Refused,
                Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL) => Self::NoSocket,
                _ => Self::Unreachable,
            }
        } else if chain.any(|error| error.downcast_ref().is_some_and(hyper::Error::is_parse)) {
            Self::Protocol
        } else {
            Self::Closed
        }
    }

    pub fn is_our_own(&self) -> bool {
        matches!(self, Self::NoSocket | Self::NotSent)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Answer { status, wakegate_error } => {
                write!(f, "status {}", status.as_u16())?;
                return wakegate_error.iter().try_for_each(|name| write!(f, " {name}"));
            }
            Self::Timeout => "timeout",
            Self::Refused => "connection refused",
            Self::Unreachable => "cannot connect",
            Self::Closed => "closed before a response",
            Self::BrokenBody => "body cut short",
            Self::Protocol => "invalid response",
            Self::NoSocket => "harness out of sockets",
            Self::NotSent => "not sent",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wakegates_errors_count_even_under_status_200() {
        let cause = |response: http::response::Builder| {
            Cause::of_response(&response.body(()).unwrap()).map(|cause| cause.to_string())
        };
        assert_eq!(cause(Response::builder().status(304)), None);
        assert_eq!(cause(Response::builder().status(404)).unwrap(), "status 404");
        let to_grpc = Response::builder().header("wakegate-error", "queue-full");
        assert_eq!(cause(to_grpc).unwrap(), "status 200 queue-full");
    }
}

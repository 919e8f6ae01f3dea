//! Lines on the standard error stream, which the child shares and may have filled.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::model::printable;

/// How long a line waits for room before it is dropped.
const WRITE_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Writes the line in one piece, so that the child's output does not split it.
pub fn log(message: impl Display) {
    let line = format!("wakegate-init: {}\n", printable(&message.to_string()));
    let mut stderr = std::io::stderr();
    let has_room = || poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&WRITE_TIMEOUT));
    if rustix::io::retry_on_intr(has_room) != Ok(0) {
        stderr.write_all(line.as_bytes()).ok();
    }
}

/// Logs `cause`, and returns the failing exit status.
pub fn fail(cause: impl Display) -> ExitCode {
    log(cause);
    ExitCode::FAILURE
}

//! The processes under the supervisor: those it started, and the orphans that it adopts.

use std::io;
use std::process::Command;

use rustix::process::{self, Pid, Signal, WaitOptions};

/// A process that has not been reaped, so its id is still its own.
#[derive(Clone, Copy, PartialEq)]
pub struct Child(Pid);

#[derive(Clone, Copy)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Child {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.spawn().map(|child| Self(Pid::from_child(&child)))
    }

    pub fn signal(self, signal: Signal) -> io::Result<()> {
        Ok(process::kill_process(self.0, signal)?)
    }

    pub fn is_in_our_process_group(self) -> bool {
        process::getpgid(Some(self.0)) == process::getpgid(None)
    }
}

/// Makes this process a subreaper, for when it is not PID 1, as in a pod that shares its process
/// namespace. If the kernel refuses, PID 1 still gets the orphans.
pub fn adopt_orphans() {
    process::set_child_subreaper(Some(process::getpid())).ok();
}

/// Reaps one process that has ended, if there is any.
pub fn reap() -> Option<(Child, Exit)> {
    let (pid, status) = process::wait(WaitOptions::NOHANG).ok()??;
    let exit = match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.exit_status()? as u8),
    };
    Some((Child(pid), exit))
}

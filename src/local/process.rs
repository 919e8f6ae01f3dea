//! A child process that cannot outlive wakegate, and neither can its own children.
//!
//! Each runs in a process group led by a guard, which holds one end of a pipe from wakegate and
//! kills the group when that pipe closes. That works even when wakegate is killed outright.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use rustix::process::{self, Pid, Signal};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const PLACEHOLDER: &[u8] = b"{port}";

pub enum CommandLine {
    Sample,
    Given { program: OsString, arguments: Vec<OsString> },
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sample => f.write_str("the sample app"),
            Self::Given { program, .. } => write!(f, "`{}`", program.display()),
        }
    }
}

pub struct Process {
    child: Child,
    /// Not waited for until the end, so the group's number cannot pass to anyone else.
    guard: Child,
}

impl Process {
    pub fn start(line: &CommandLine, port: u16) -> io::Result<Self> {
        let mut guard = own_command("guard")?;
        let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn()?;
        let group = group_of(&guard).ok_or_else(|| io::Error::other("its guard did not start"))?;
        let mut command = match line {
            CommandLine::Sample => own_command("sample")?,
            CommandLine::Given { program, arguments } => {
                let mut command = Command::new(with_port(program, port));
                command.args(arguments.iter().map(|argument| with_port(argument, port)));
                command
            }
        };
        command.env("PORT", port.to_string()).stdin(Stdio::null());
        let child = command.process_group(group.as_raw_pid()).spawn()?;
        Ok(Self { child, guard })
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub async fn end(mut self) {
        self.signal(Signal::TERM);
        // Whether it exits or not, the group is killed next.
        let _ = tokio::time::timeout(GRACE, self.child.wait()).await;
        self.signal(Signal::KILL);
        let _ = tokio::time::timeout(GRACE, async {
            tokio::join!(self.child.wait(), self.guard.wait())
        })
        .await;
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = group_of(&self.guard) {
            // It fails only if the group is gone already.
            let _ = process::kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn group_of(guard: &Child) -> Option<Pid> {
    Pid::from_raw(guard.id()?.try_into().ok()?)
}

fn own_command(subcommand: &str) -> io::Result<Command> {
    // This path still leads to the running program after its file has been replaced.
    let on_linux = cfg!(target_os = "linux");
    let mut command =
        Command::new(if on_linux { "/proc/self/exe".into() } else { std::env::current_exe()? });
    command.arg0("wakegate").arg(subcommand);
    Ok(command)
}

fn with_port(word: &OsString, port: u16) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some(at) = memchr::memmem::find(rest, PLACEHOLDER) {
        filled.extend([&rest[..at], port.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    filled.extend(rest);
    OsString::from_vec(filled)
}

/// The guard's main function: kills its group once the pipe from wakegate closes.
pub async fn guard_group() -> io::Result<()> {
    if process::getpgrp() != process::getpid() {
        return Err(io::Error::other("this command is only for wakegate itself to run"));
    }
    // The group's SIGTERM is meant for the app.
    let _ignored = signal(SignalKind::terminate())?;
    // An error on the pipe means the same as its end.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Ok(process::kill_current_process_group(Signal::KILL)?)
}

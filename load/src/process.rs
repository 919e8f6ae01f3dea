//! Other processes: finding programs, running servers, and reading what they cost.
//!
//! A server never outlives its [`Server`].

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::NamedTempFile;

use crate::wait;

/// How long a server may take to start, which on a busy machine is long.
pub const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(15);

/// Looks on `PATH`, then where Debian keeps servers, which is off the `PATH` of most users.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    directories.map(|directory| directory.join(program)).find(|file| file.is_file())
}

/// Raises the soft limit on open files, for thousands of connections. Children inherit it.
pub fn raise_open_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("cannot raise the limit of open files")
}

/// A child process that runs until it is dropped.
pub struct Server {
    name: &'static str,
    child: Child,
    log: NamedTempFile,
}

impl Server {
    pub fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new().context("cannot create a log file")?;
        let sink = File::options().append(true).open(log.path())?;
        // In a group of its own it misses the terminal's Ctrl-C, and is stopped in order instead.
        command.process_group(0).stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink);
        let program = Path::new(command.get_program()).display().to_string();
        let child = command.spawn().with_context(|| format!("cannot start {program}"))?;
        Ok(Self { name, child, log })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// All that it has printed.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log.path())?).into_owned())
    }

    /// Fails with the server's own words if it has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} ended ({status}): {}", self.name, self.log()?.trim()),
            None => Ok(()),
        }
    }

    /// Sends SIGTERM at once. The future ends when it has exited, and fails unless that was clean.
    pub fn stop(mut self, limit: Duration) -> impl Future<Output = Result<()>> {
        self.terminate();
        async move {
            let what = format!("{} to exit", self.name);
            let status = wait::until(&what, limit, async || Ok(self.child.try_wait()?)).await?;
            if status.success() { Ok(()) } else { self.ensure_running() }
        }
    }

    fn terminate(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(self.pid(), Signal::TERM);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGTERM comes first so that wakegate can stop its own children.
        self.terminate();
        let deadline = Instant::now() + STOP_LIMIT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The text of `/proc/PID/FILE`.
pub fn describe(pid: Pid, file: &str) -> Result<String> {
    let path = format!("/proc/{}/{file}", pid.as_raw_nonzero());
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}

/// User plus system time of all its threads, and of none of its children.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    let ticks = cpu_ticks(&describe(pid, "stat")?).context("no CPU time in /proc")?;
    Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The program's name comes second, in parentheses, and may itself hold spaces and parentheses.
    let (_, after_name) = stat.rsplit_once(')')?;
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
}

/// How long this process's threads have run, or have waited for a core to run on.
pub fn own_busy_time() -> Duration {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    let busy = |stat: String| stat.split(' ').take(2).flat_map(str::parse::<u64>).sum::<u64>();
    Duration::from_nanos(stats.map(busy).sum())
}

pub fn resident_bytes(pid: Pid) -> Result<u64> {
    let statm = describe(pid, "statm")?;
    let pages: u64 = statm.split_whitespace().nth(1).context("no RSS in /proc")?.parse()?;
    Ok(pages * rustix::param::page_size() as u64)
}

pub fn peak_resident_bytes(pid: Pid) -> Result<u64> {
    let status = describe(pid, "status")?;
    let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(kibibytes.context("no peak RSS in /proc")?.parse::<u64>()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_leaves_out_children_whatever_the_name() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 30 12 500 600 20 0 1 0";
        assert_eq!(cpu_ticks(stat), Some(42));
    }

    #[test]
    fn a_dropped_server_is_gone() {
        let server = Server::start("sleep", Command::new("sleep").arg("600")).unwrap();
        let pid = server.pid();
        assert!(describe(pid, "stat").is_ok());
        drop(server);
        assert!(describe(pid, "stat").is_err());
    }
}

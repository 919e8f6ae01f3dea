//! Counts of a proxy's work, which vary far less with the machine's load than its time does.
//!
//! Counting slows a proxy down, so these have runs of their own.

use std::ffi::OsString;
use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::client::{Client, number_before};
use super::testbed::Target;
use crate::peer::Tool;
use crate::process::START_LIMIT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Count {
    /// Instructions in user space, with valgrind
    Instructions,
    /// System calls, with perf, which needs root for that
    Syscalls,
}

impl Count {
    pub fn tool(self) -> Tool {
        match self {
            Self::Instructions => Tool::Valgrind,
            Self::Syscalls => Tool::Perf,
        }
    }
}

/// Instructions per request: the difference between a life of the proxy with load and one without, so that
/// its start and its end drop out. `start` runs it under the command line that it is given.
pub async fn instructions(
    client: &Client,
    seconds: u32,
    start: impl AsyncFn(&[OsString]) -> Result<Target>,
) -> Result<f64> {
    let life = async |seconds: Option<u32>| -> Result<(f64, f64)> {
        let directory = TempDir::new()?;
        let mut files = OsString::from("--cachegrind-out-file=");
        files.push(directory.path().join("%p"));
        let (valgrind, flags) = (Tool::Valgrind.find()?, ["--tool=cachegrind", "--cache-sim=no"]);
        let target = start(&[valgrind.into(), flags[0].into(), flags[1].into(), files]).await?;
        let mut requests = 0.0;
        if let Some(seconds) = seconds {
            requests = client.full_load(&target.url, seconds).await?.requests;
        }
        let pids = target.pids();
        // valgrind writes its file as the process ends.
        drop(target);
        let count = |pid: &String| {
            let text = fs::read_to_string(directory.path().join(pid));
            let text = text.context("valgrind wrote no count")?;
            let (_, count) = text.rsplit_once("summary:").context("valgrind wrote no summary")?;
            Ok(count.trim().parse::<f64>()?)
        };
        Ok((pids.iter().map(count).sum::<Result<f64>>()?, requests))
    };
    let ((idle, _), (loaded, requests)) = (life(None).await?, life(Some(seconds)).await?);
    Ok((loaded - idle) / requests)
}

/// System calls per request, at full load.
pub async fn syscalls(client: &Client, seconds: u32, target: &Target) -> Result<f64> {
    const EVENT: &str = "raw_syscalls:sys_enter";
    // perf counts while its command runs, which says when it has begun and ends with its input.
    let mut perf = Command::new(Tool::Perf.find()?)
        .args(["stat", "--no-big-num", "--event", EVENT, "--pid", &target.pids().join(",")])
        .args(["--", "sh", "-c", "echo && exec cat"])
        .env("LC_ALL", "C")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let begun = perf.stdout.as_mut().context("perf has no output")?.read_u8();
    let has_begun = timeout(START_LIMIT, begun).await.context("perf hangs")?.is_ok();
    let served = if has_begun { Some(client.full_load(&target.url, seconds).await?) } else { None };
    let output = timeout(START_LIMIT, perf.wait_with_output()).await.context("perf hangs")??;
    let text = String::from_utf8_lossy(&output.stderr);
    let served = served.with_context(|| format!("perf cannot count: {}", text.trim()))?;
    Ok(number_before(EVENT, &text)? / served.requests)
}

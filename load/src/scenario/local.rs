//! A workload under a `wakegate local` of our own, whose one replica is changed by signals.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::options::Workload;
use super::platform::{Change, Platform, Target};
use super::run_id::RunId;
use crate::generator::Replicas;
use crate::journal::{Arrival, Entry};
use crate::wakegate::{Binary, LocalWakegate, State};
use crate::{output, process, wait};

pub struct Local {
    gate: LocalWakegate,
    journal: PathBuf,
    timeout: Duration,
    _directory: TempDir,
}

impl Local {
    pub async fn start(
        wakegate: &Binary,
        run: &RunId,
        workload: &Workload,
        timeout: Duration,
    ) -> Result<Self> {
        let directory = TempDir::with_prefix(format!("wakegate-{}-", run.object_name()))?;
        let journal = directory.path().join("journal");
        output::write(&journal, "")?;
        let mut backend = Command::new(std::env::current_exe()?);
        backend.args(&workload.backend_arguments).arg("--journal").arg(&journal);
        let flags = [
            &*format!("--concurrency={}", workload.limit),
            &format!("--queue-size={}", workload.queue_size),
            &format!("--idle-after={}ms", workload.idle_after.as_millis()),
        ];
        let gate = LocalWakegate::start(Command::new(wakegate.find()?), &flags, &backend).await?;
        Ok(Self { gate, journal, timeout, _directory: directory })
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let journal = std::fs::read_to_string(&self.journal).context("cannot read the journal")?;
        Ok(journal.lines().filter_map(Entry::parse).collect())
    }

    fn newest_replica(&self) -> Result<Pid> {
        let newest = self.entries()?.into_iter().rev().find_map(|entry| match entry {
            Entry::Listening { pid, .. } => Pid::from_raw(pid),
            Entry::Request(_) => None,
        });
        newest.context("no replica has started")
    }

    /// Signals the replica, if it names this run's journal: process ids get reused.
    fn signal(&self, replica: Pid, signal: Signal) -> Result<()> {
        let command = process::describe(replica, "cmdline").unwrap_or_default();
        ensure!(command.contains(&*self.journal.to_string_lossy()), "the replica has gone");
        kill_process(replica, signal).context("cannot signal the replica")
    }
}

impl Platform for Local {
    fn target(&self) -> Result<Target> {
        let url = format!("http://{}/", self.gate.address).parse()?;
        Ok(Target { url, host: HeaderValue::from_static("localhost") })
    }

    async fn replicas(&self) -> Result<Replicas> {
        State::fetch(&self.gate.state_url).await?.replicas(None)
    }

    fn arrivals(&self) -> Result<Vec<Arrival>> {
        Ok(self.entries()?.into_iter().filter_map(Entry::into_arrival).collect())
    }

    /// The one replica gets every request.
    async fn all_reached(&self) -> Result<bool> {
        Ok(true)
    }

    async fn change(&self, change: Change) -> Result<()> {
        let old = self.newest_replica()?;
        match change {
            Change::Rollout => self.signal(old, Signal::TERM)?,
            Change::Kill => self.signal(old, Signal::KILL)?,
            Change::ScaleToOne => return Ok(()),
        }
        wait::until("wakegate to replace the replica", self.timeout, async || {
            // The state comes first because it is cheap, and the journal grows long.
            let replaced = self.replicas().await?.ready == 1
                && process::describe(old, "stat").is_err()
                && self.newest_replica()? != old;
            Ok(replaced.then_some(()))
        })
        .await
    }
}

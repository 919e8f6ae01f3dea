//! One run of a container: wait for birth dependencies, run the child, write a tombstone.
//!
//! Each step looks at the signals and the graveyard as they are, and only then waits, so it does
//! not matter when something happened.

use std::future::pending;
use std::pin::pin;
use std::process::{Command, ExitCode};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::Signal;
use tokio::time::sleep;

use super::child::{self, Child, Exit};
use super::config::{Config, Dependencies};
use super::graveyard::{DeathWatcher, TombstoneWriter};
use super::log::{fail, log};
use super::signals::{Caught, Signals};
use super::{announce, birth};
use crate::model::Timeout;

#[derive(Clone, Copy)]
enum Outcome {
    Ran(Exit),
    /// A death dependency died before the child started.
    Skipped,
    NeverStarted,
}

struct Supervisor<'a> {
    config: &'a Config,
    signals: Signals,
    announcer: Option<Child>,
}

pub async fn run(config: Config) -> ExitCode {
    let signals = match Signals::catch() {
        Ok(signals) => signals,
        Err(error) => return fail(format_args!("cannot catch signals: {error}")),
    };
    child::adopt_orphans();
    let mut supervisor = Supervisor { config: &config, signals, announcer: None };
    let outcome = match &config.dependencies {
        Some(deps) => supervisor.run_with_dependencies(deps).await,
        None => supervisor.run_alone().await,
    };
    outcome.exit_status()
}

impl Supervisor<'_> {
    async fn run_alone(&mut self) -> Outcome {
        let Some(child) = self.start() else { return Outcome::NeverStarted };
        self.supervise(child, pending()).await
    }

    async fn run_with_dependencies(&mut self, deps: &Dependencies) -> Outcome {
        let Dependencies { name, graveyard, death_deps, .. } = deps;
        let mut writer = TombstoneWriter::new(graveyard, name);
        let mut watcher = DeathWatcher::new(name, graveyard, death_deps, writer.read_history());
        let outcome = match writer.begin_run().await {
            Ok(()) => self.run_child(deps, &mut writer, &mut watcher).await,
            Err(error) => never_started(error),
        };
        // The child's status stands even if this fails: the released lock shows the death.
        writer.record_death(outcome.exit_code(), watcher.end()).await.unwrap_or_else(log);
        outcome
    }

    async fn run_child(
        &mut self,
        deps: &Dependencies,
        writer: &mut TombstoneWriter,
        watcher: &mut DeathWatcher,
    ) -> Outcome {
        if let Err(outcome) = self.await_birth(deps, watcher).await {
            return outcome;
        }
        let Some(child) = self.start() else { return Outcome::NeverStarted };
        self.supervise(child, async {
            let record_birth = writer.record_birth().map(|outcome| outcome.unwrap_or_else(log));
            tokio::join!(record_birth, stop_after_death(child, watcher, deps.grace_period));
        })
        .await
    }

    async fn await_birth(
        &mut self,
        deps: &Dependencies,
        watcher: &mut DeathWatcher,
    ) -> Result<(), Outcome> {
        let mut readiness = pin!(async {
            match &deps.birth {
                Some(birth) => birth::dependencies_ready(birth).await,
                None => Ok(()),
            }
        });
        let mut ready: Option<Result<(), String>> = None;
        loop {
            // A command that was run inside the container may have left orphans already.
            while child::reap().is_some() {}
            if let Some(death) = watcher.check() {
                log(format_args!("{death}; not starting the command"));
                return Err(Outcome::Skipped);
            }
            if self.signals.take().iter().any(Caught::is_stop_request) {
                return Err(never_started("told to stop before the command started"));
            }
            if let Some(ready) = ready {
                return ready.map_err(never_started);
            }
            tokio::select! {
                outcome = &mut readiness => ready = Some(outcome),
                () = self.signals.arrival() => {}
                () = watcher.change() => {}
            }
        }
    }

    fn start(&mut self) -> Option<Child> {
        let Config { program, arguments, announces, .. } = self.config;
        let child = Child::start(Command::new(program).args(arguments))
            .inspect_err(|error| log(format_args!("cannot start {}: {error}", program.display())))
            .ok()?;
        self.announcer = announces.then(announce::start).flatten();
        Some(child)
    }

    /// Forwards signals and reaps until the child ends. `background` runs no longer than that.
    async fn supervise(&mut self, child: Child, background: impl Future<Output = ()>) -> Outcome {
        let mut background = pin!(background.fuse());
        loop {
            tokio::select! {
                biased;
                () = &mut background => {}
                () = self.signals.arrival() => {}
            }
            for Caught { signal, reached_our_group } in self.signals.take() {
                if !(reached_our_group && child.is_in_our_process_group()) {
                    send(child, signal);
                }
            }
            if let Some(exit) = self.reap(child) {
                if let Some(announcer) = self.announcer.take() {
                    send(announcer, Signal::KILL);
                }
                return Outcome::Ran(exit);
            }
        }
    }

    /// Reaps all that has ended, and tells whether the child has.
    fn reap(&mut self, child: Child) -> Option<Exit> {
        let mut childs_exit = None;
        while let Some((ended, exit)) = child::reap() {
            if ended == child {
                childs_exit = Some(exit);
            } else if self.announcer.take_if(|announcer| *announcer == ended).is_some()
                && let Exit::Signal(number) = exit
            {
                log(format_args!("cannot announce: ended by signal {number}"));
            }
        }
        childs_exit
    }
}

async fn stop_after_death(child: Child, watcher: &mut DeathWatcher, grace_period: Timeout) {
    let death = watcher.death().await;
    log(format_args!("{death}; stopping the command"));
    send(child, Signal::TERM);
    sleep(grace_period.duration().unwrap_or(Duration::MAX)).await;
    log(format_args!("the command outlasted its grace period of {grace_period}; killing it"));
    send(child, Signal::KILL);
}

fn send(child: Child, signal: Signal) {
    if let Err(error) = child.signal(signal) {
        log(format_args!("cannot send signal {}: {error}", signal.as_raw()));
    }
}

fn never_started(cause: impl std::fmt::Display) -> Outcome {
    log(cause);
    Outcome::NeverStarted
}

impl Outcome {
    fn exit_status(self) -> ExitCode {
        match self {
            Self::Ran(Exit::Code(code)) => code.into(),
            Self::Ran(Exit::Signal(_)) => u8::MAX.into(),
            Self::Skipped => ExitCode::SUCCESS,
            Self::NeverStarted => ExitCode::FAILURE,
        }
    }

    /// The tombstone's `ExitCode`.
    fn exit_code(self) -> i32 {
        match self {
            Self::Ran(Exit::Code(code)) => code.into(),
            Self::Skipped => 0,
            Self::Ran(Exit::Signal(_)) | Self::NeverStarted => -1,
        }
    }
}

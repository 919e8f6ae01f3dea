//! The directory through which the containers of a pod learn of each other's deaths.
//!
//! Each name has up to three files, which only its own supervisor writes. kubexit reads the first
//! and ignores the others.
//!
//! | File | Holds |
//! |---|---|
//! | `NAME` | the tombstone |
//! | `.wakegate.NAME.lock` | when this run began; locked while it lasts, removed after the tombstone is written |
//! | `.wakegate.NAME.memory` | the history: how the last run ended, and the deaths that were acted on |
//!
//! A termination is written in the order history, tombstone, lock, and read in the opposite order,
//! so a reader who sees one of them changed finds the earlier ones changed too.

mod history;
pub(super) mod tombstone;
mod watcher;
mod writer;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::history::{History, Termination};
pub use self::tombstone::TombstoneName;
pub use self::watcher::DeathWatcher;
pub use self::writer::TombstoneWriter;
use super::files::{self, OWN_PREFIX};

/// The paths of one container's files.
struct Paths {
    name: TombstoneName,
    tombstone: PathBuf,
    lock: PathBuf,
    history: PathBuf,
}

impl Paths {
    fn new(graveyard: &Path, name: &TombstoneName) -> Self {
        let own = |kind| graveyard.join(format!("{OWN_PREFIX}{name}.{kind}"));
        let tombstone = graveyard.join(&name.0);
        Self { name: name.clone(), tombstone, lock: own("lock"), history: own("memory") }
    }

    /// How the latest run ended, unless it goes on or there was none.
    fn termination(&self) -> Option<Termination> {
        let killed = self.killed_run();
        let died = tombstone::died(&self.tombstone);
        let stamp = died.or(killed)?;
        // A run that could not write its tombstone may still have written its history.
        let is_this_one = |termination: &Termination| {
            termination.stamp == stamp || (died.is_none() && termination.stamp > stamp)
        };
        let recorded = self.recorded_termination().filter(is_this_one);
        Some(recorded.unwrap_or_else(|| Termination::own(&self.name, stamp)))
    }

    fn recorded_termination(&self) -> Option<Termination> {
        History::read(&self.history)?.last
    }

    /// When the run began that was killed: its lock file exists, but nobody holds it.
    fn killed_run(&self) -> Option<Timestamp> {
        let lock = files::open(&self.lock).ok()?;
        // A shared lock, so that readers do not take each other for the owner.
        lock.try_lock_shared().ok()?;
        files::text_of(&lock).ok()?.parse().ok()
    }
}

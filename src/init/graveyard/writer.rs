//! Writes this container's files in the graveyard. Every write is atomic, and retried for a while.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::history::{History, Origin, Termination};
use super::tombstone;
use super::{Paths, TombstoneName};
use crate::init::files::{self, TempFile};
use crate::init::log::log;
use crate::model::Backoff;

const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff::millis(10, 200);
const READABLE_BY_ALL: u32 = 0o644;

pub struct TombstoneWriter {
    graveyard: PathBuf,
    paths: Paths,
    born: Option<Timestamp>,
    /// The lock file. It is closed on `exec`, so no child holds it after the supervisor.
    lock: Option<File>,
}

impl TombstoneWriter {
    pub fn new(graveyard: &Path, name: &TombstoneName) -> Self {
        let paths = Paths::new(graveyard, name);
        Self { graveyard: graveyard.into(), paths, born: None, lock: None }
    }

    /// Reads what earlier runs of this container recorded.
    pub fn read_history(&self) -> History {
        let mut history = History::read(&self.paths.history).unwrap_or_default();
        if history.last.is_none() {
            history.acted_until = tombstone::died(&self.paths.tombstone);
        }
        history
    }

    /// Begins a run: takes the lock, and clears away the last run's tombstone.
    pub async fn begin_run(&mut self) -> Result<(), String> {
        let mut history = self.read_history();
        // A dependent that has yet to check must still find that the last run ended.
        if let Some(termination) =
            self.paths.termination().filter(|it| history.last.as_ref() != Some(it))
        {
            history.last = Some(termination);
            self.retry(|| self.write_history(&history)).await?;
        }
        self.lock = self.retry(|| self.take_lock()).await?;
        self.retry(|| files::remove(&self.paths.tombstone)).await
    }

    pub async fn record_birth(&mut self) -> Result<(), String> {
        self.born = Some(Timestamp::now());
        self.retry(|| self.write_tombstone(None)).await
    }

    /// Writes the death, with the watcher's history and the origin of the death that caused it.
    pub async fn record_death(
        self,
        exit_code: i32,
        (mut history, cause): (History, Option<Origin>),
    ) -> Result<(), String> {
        let stamp = Timestamp::now();
        let own = || Termination::own(&self.paths.name, stamp);
        history.last = Some(cause.map_or_else(own, |origin| Termination { stamp, origin }));
        self.retry(|| {
            let written = self.write_history(&history);
            self.write_tombstone(Some((stamp, exit_code)))?;
            written.and_then(|()| files::remove(&self.paths.lock))
        })
        .await
    }

    /// Creates the lock file. It is locked before it gets its name, so nobody sees it unlocked.
    fn take_lock(&self) -> io::Result<Option<File>> {
        let lock = self.temp_file(&Timestamp::now().to_string())?;
        if let Err(error) = lock.file.try_lock() {
            log(format_args!("a kill of this container would go unnoticed: {error}"));
            return files::remove(&self.paths.lock).map(|()| None);
        }
        lock.persist(&self.paths.lock).map(Some)
    }

    fn write_history(&self, history: &History) -> io::Result<()> {
        self.temp_file(&serde_json::to_string(history)?)?.persist(&self.paths.history).map(drop)
    }

    fn write_tombstone(&self, death: Option<(Timestamp, i32)>) -> io::Result<()> {
        let file = self.temp_file(&tombstone::render(self.born, death))?;
        file.persist(&self.paths.tombstone).map(drop)
    }

    fn temp_file(&self, text: &str) -> io::Result<TempFile> {
        if !self.graveyard.exists() {
            fs::create_dir_all(&self.graveyard)?;
            // As open as an emptyDir, for containers of other users. One of them may own it by now.
            fs::set_permissions(&self.graveyard, Permissions::from_mode(0o777)).ok();
        }
        TempFile::new(&self.graveyard, text.as_bytes(), READABLE_BY_ALL)
    }

    async fn retry<T>(&self, write: impl Fn() -> io::Result<T>) -> Result<T, String> {
        let (start, mut failures) = (Instant::now(), 0);
        loop {
            let failure = match write() {
                Ok(value) => return Ok(value),
                Err(error) => format!("cannot write {}: {error}", self.paths.tombstone.display()),
            };
            if start.elapsed() >= WRITE_TIMEOUT {
                return Err(failure);
            }
            failures += 1;
            if failures == 1 {
                log(format_args!("{failure}; trying again"));
            }
            tokio::time::sleep(RETRY.after(failures)).await;
        }
    }
}

//! Watches the death dependencies.
//!
//! Only the files' content counts. inotify just brings the next check forward, so a lost event, or
//! a node with no inotify instance left, only delays it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;

use super::history::{History, Origin, Termination};
use super::{Paths, TombstoneName};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct DeathWatcher {
    own_name: TombstoneName,
    graveyard: PathBuf,
    dependencies: Vec<Dependency>,
    notifications: Option<Receiver>,
    history: History,
    /// The origin of the first death that this run acted on.
    cause: Option<Origin>,
}

struct Dependency {
    paths: Paths,
    /// Its last termination before the watch began, which is ignored if it runs again.
    earlier: Option<Termination>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} has died")]
pub struct Death(String);

impl DeathWatcher {
    pub fn new(
        name: &TombstoneName,
        graveyard: &Path,
        deps: &[TombstoneName],
        history: History,
    ) -> Self {
        let dependency = |name| {
            let paths = Paths::new(graveyard, name);
            Dependency { earlier: paths.recorded_termination(), paths }
        };
        let dependencies: Vec<_> = deps.iter().map(dependency).collect();
        let notifications = dependencies.first().and_then(|_| {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Receiver::from_owned_fd_unchecked(inotify).ok()
        });
        let (own_name, graveyard) = (name.clone(), graveyard.into());
        Self { own_name, graveyard, dependencies, notifications, history, cause: None }
    }

    /// Finds a death that has not been acted on. From then on, all that it found count as acted on.
    pub fn check(&mut self) -> Option<Death> {
        // Added before each read, because the directory may have been recreated.
        if let Some(notifications) = &self.notifications {
            let events = WatchFlags::MOVED_TO | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
            inotify::add_watch(notifications, &self.graveyard, events).ok();
        }
        let mut death = None;
        for dependency in &self.dependencies {
            for Termination { origin, .. } in dependency.terminations() {
                if origin.name != self.own_name && !self.history.has_acted_on(&origin) {
                    self.cause.get_or_insert_with(|| origin.clone());
                    self.history.act_on(origin);
                    death.get_or_insert_with(|| Death(dependency.paths.name.to_string()));
                }
            }
        }
        death
    }

    /// Waits until it is time to check again.
    pub async fn change(&self) {
        if self.dependencies.is_empty() {
            return std::future::pending().await;
        }
        let notified = async {
            let notifications = self.notifications.as_ref()?;
            notifications.readable().await.ok()?;
            while notifications.try_read(&mut [0; 4096]).is_ok_and(|count| count > 0) {}
            Some(())
        };
        tokio::select! {
            Some(()) = notified => {}
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
    }

    pub async fn death(&mut self) -> Death {
        loop {
            match self.check() {
                Some(death) => return death,
                None => self.change().await,
            }
        }
    }

    /// Returns the history for the next run, and the origin of the death that ended this one.
    pub fn end(&mut self) -> (History, Option<Origin>) {
        // Those who died while the child was stopping must not stop the next run too.
        if self.cause.is_some() {
            self.check();
        }
        (std::mem::take(&mut self.history), self.cause.take())
    }
}

impl Dependency {
    /// Its current termination, and one that a quick restart has already hidden.
    fn terminations(&self) -> impl Iterator<Item = Termination> {
        let present = self.paths.termination();
        let covered =
            self.paths.recorded_termination().filter(|it| self.earlier.as_ref() != Some(it));
        present.into_iter().chain(covered)
    }
}

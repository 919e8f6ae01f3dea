//! Follows one kind of object for ever: list, watch, and list again when the watch cannot resume.
//!
//! kube's own watcher has no deadline on a list and does not relist after an HTTP 410, nor does it
//! say when it is disconnected, which the tracker has to know.

use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::sync::mpsc;

use super::event::Event;
use super::list::{Decode, first_value};
use super::paging::{PAGE_SIZE, Watched, list_each};
use crate::clock;
use crate::kubernetes::client::{ApiError, CALL_TIMEOUT, call, call_within};
use crate::metrics::{self, PROCESS};
use crate::model::Backoff;

/// The server is asked to end each watch this soon, so one that outlasts it is known to be dead.
const WATCH_SECONDS: std::ops::RangeInclusive<u32> = 20..=30;
const RETRY: Backoff = Backoff::millis(200, 10_000);
pub const ABSENT_RETRY: Duration = Duration::from_secs(15);
/// A watch that lasted this long was working, however it ended.
const HEALTHY: Duration = Duration::from_secs(5);

/// Watches objects of the kind `K`, and decodes those of a list as `L`.
pub struct Watcher<K, S, L = K> {
    api: Api<K>,
    what: metrics::Watched,
    labels: Option<String>,
    is_optional: bool,
    starts_from_cache: bool,
    decode_listed: Decode<L>,
    send: S,
}

impl<K: Watched, S: Fn(Event<K>) -> F, F: Future<Output = ()>> Watcher<K, S> {
    pub fn new(api: Api<K>, what: metrics::Watched, send: S) -> Self {
        Self::decoding(api, what, |json| first_value(json), send)
    }
}

impl<K: Watched, L, S: Fn(Event<K, L>) -> F, F: Future<Output = ()>> Watcher<K, S, L> {
    /// A watcher with its own way to decode the items of a list.
    pub fn decoding(api: Api<K>, what: metrics::Watched, listed: Decode<L>, send: S) -> Self {
        let (is_optional, starts_from_cache) = (false, false);
        Self {
            api,
            what,
            labels: None,
            is_optional,
            starts_from_cache,
            decode_listed: listed,
            send,
        }
    }

    /// Takes the first list from the API server's cache, as client-go's informers do, which is
    /// several times faster. It lags as a watch may, and the watch brings the rest. Any later list
    /// is current, so that nothing older replaces what has been seen.
    pub fn starting_from_cache(self) -> Self {
        Self { starts_from_cache: true, ..self }
    }

    pub fn with_labels(self, selector: String) -> Self {
        Self { labels: Some(selector).filter(|it| !it.is_empty()), ..self }
    }

    /// For a kind that the cluster may lack or refuse. That is no failure, and a list that is
    /// answered so is reported as `CannotList`, also if earlier ones have worked.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub async fn run(self) {
        let (mut version, mut has_listed, mut failures) = (None, false, 0u32);
        let mut from_cache = self.starts_from_cache;
        // An outage is logged as it begins and when its cause changes, not at each try.
        let mut logged = None;
        loop {
            let began = clock::now();
            let outcome = match &mut version {
                None => self
                    .list(std::mem::take(&mut from_cache))
                    .await
                    .map(|listed| version = Some(listed)),
                Some(version) => {
                    let outcome = self.watch(version, &mut logged).await;
                    if clock::now() - began >= HEALTHY {
                        failures = 0;
                    } else if outcome.is_ok() {
                        failures = failures.saturating_add(1);
                        tokio::time::sleep(RETRY.jittered(failures)).await;
                    }
                    outcome
                }
            };
            has_listed |= version.is_some();
            let Err(error) = outcome else { continue };
            if self.is_optional && version.is_none() && matches!(error.code(), Some(403 | 404)) {
                if std::mem::take(&mut has_listed) {
                    PROCESS.watch(self.what).set(error.code() == Some(404));
                }
                (self.send)(Event::CannotList(error)).await;
                tokio::time::sleep(ABSENT_RETRY).await;
                continue;
            }
            failures = failures.saturating_add(1);
            PROCESS.watch(self.what).set(false);
            if cannot_resume(&error) {
                version = None;
            }
            let cause = Some(error.to_string());
            if has_listed && error.code() != Some(410) && logged != cause {
                logged = cause;
                tracing::warn!(
                    "the watch of {} is down; serving what was last known: {error}",
                    self.what.plural()
                );
            }
            (self.send)(if has_listed { Event::Disconnected } else { Event::CannotList(error) })
                .await;
            tokio::time::sleep(RETRY.jittered(failures)).await;
        }
    }

    /// Lists all objects, and returns the version to watch from.
    async fn list(&self, from_cache: bool) -> Result<String, ApiError> {
        (self.send)(Event::ListBegan).await;
        let params = ListParams { label_selector: self.labels.clone(), ..ListParams::default() };
        let params = if from_cache { params.match_any() } else { params.limit(PAGE_SIZE) };
        let send = |item| (self.send)(Event::Listed(item));
        let version = list_each(&self.api, params, self.decode_listed, send).await?;
        (self.send)(Event::ListDone).await;
        Ok(version)
    }

    /// Runs one watch. Once that is open, the outage that was `logged` is over.
    async fn watch(
        &self,
        version: &mut String,
        logged: &mut Option<String>,
    ) -> Result<(), ApiError> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let params = WatchParams {
            label_selector: self.labels.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let events = call(self.api.watch(&params, version)).await?;
        *logged = None;
        PROCESS.watch(self.what).set(true);
        (self.send)(Event::Connected).await;
        read_events(events, seconds, version, &self.send).await
    }
}

/// Passes on the events of one watch, and keeps `version` at the last of them.
async fn read_events<K: Watched, L, F: Future<Output = ()>>(
    events: impl Stream<Item = kube::Result<WatchEvent<K>>>,
    seconds: u32,
    version: &mut String,
    mut send: impl FnMut(Event<K, L>) -> F,
) -> Result<(), ApiError> {
    let read = async {
        let mut events = pin!(events);
        while let Some(event) = events.try_next().await? {
            let (object, event): (K, fn(K) -> _) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    (object, Event::Applied)
                }
                WatchEvent::Deleted(object) => (object, Event::Deleted),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
            };
            let reached = object.meta().resource_version.clone();
            send(event(object)).await;
            if let Some(reached) = reached {
                *version = reached;
            }
        }
        Ok(())
    };
    call_within(Duration::from_secs(seconds.into()) + CALL_TIMEOUT, read).await
}

/// Sends `input`, if there is one.
pub async fn deliver<T>(inputs: mpsc::Sender<T>, input: Option<T>) {
    if let Some(input) = input {
        // The receiver is gone only when the process is stopping.
        let _ = inputs.send(input).await;
    }
}

/// Shows each change of an object from now on, for as long as one watch lasts.
pub async fn watch_changes<K: Watched>(
    api: &Api<K>,
    labels: &str,
    mut each: impl FnMut(Event<K>),
) -> Result<(), ApiError> {
    let seconds = *WATCH_SECONDS.end();
    let params = WatchParams::default().labels(labels).timeout(seconds);
    // A watch at no version, or at "0", is refused by a server whose etcd is not the newest.
    let cached = call(api.list_metadata(&ListParams::default().labels(labels).match_any())).await?;
    let mut version = cached.metadata.resource_version.unwrap_or_default();
    let events = call(api.watch(&params, &version)).await?;
    let send = |event| {
        each(event);
        std::future::ready(())
    };
    read_events(events, seconds, &mut version, send).await
}

/// Whether a new list is needed: the version is too old, is ahead of a restored server, or leads to
/// an event that is unreadable.
fn cannot_resume(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 404 | 410 | 422 | 504))
        || matches!(error, ApiError::Undecodable(_))
}

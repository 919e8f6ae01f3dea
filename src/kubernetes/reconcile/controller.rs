//! The event loop, which reconciles each Activation that an event concerns.
//!
//! Endpoints go to their tracker event by event. The routing table is rebuilt once for each batch
//! of events, only if a host or port changed, and in at most a fifth of the time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::activity_poller::ActivityPoller;
use super::entry::{Entries, Entry};
use super::gc::GarbageCollector;
use super::sources::{Cache, Input, Sources, Update};
use super::{assign, report};
use crate::clock;
use crate::control::Control;
use crate::kubernetes::announce::{Announcement, Delivery, Rejection};
use crate::kubernetes::client::{ApiError, StartError};
use crate::kubernetes::crd::StoredActivation;
use crate::kubernetes::front::{FrontLimits, FrontListeners};
use crate::kubernetes::hosts::DomainRule;
use crate::kubernetes::install::Install;
use crate::kubernetes::service::Listed;
use crate::kubernetes::timers::Timers;
use crate::kubernetes::watch::Event;
use crate::model::{EndpointId, Listing, Moment, ServiceId};
use crate::proxy::Listeners;
use crate::tasks::OwnedTask;

const BATCH: usize = 256;
/// How soon a front that found no port, or could not listen on one, is tried again.
const RETRY_FRONTS: Duration = Duration::from_secs(10);
/// A rebuild costs as much as there are Activations, so it is followed by a pause this many times
/// as long, in which changes gather and endpoints are handled.
const PAUSE_FACTOR: u32 = 4;
/// Caps that pause, since a rebuild that was only held up says nothing about the next.
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct Controller {
    control: Arc<Control>,
    domains: Vec<DomainRule>,
    omits_target_ref: bool,
    sources: Sources,
    inputs: mpsc::Receiver<Input>,
    /// What a list of Activations has brought so far.
    #[expect(clippy::vec_box, reason = "the entries keep these boxes")]
    listing: Vec<Box<StoredActivation>>,
    /// Started after the first list of Activations, which says what to cache.
    cache_watches: Option<[OwnedTask; 2]>,
    entries: Entries,
    cache: Cache,
    gc: GarbageCollector,
    listeners: FrontListeners,
    /// The Activations whose fronts list this replica.
    listed_by: HashMap<ServiceId, Listing>,
    pending: Pending,
    windows: Timers,
}

/// The work that is left for the end of a batch of events, or for later.
#[derive(Default)]
struct Pending {
    rebuild: bool,
    /// The routing table is not rebuilt again before this.
    rebuild_at: Moment,
    reports: BTreeSet<ServiceId>,
    retries: BTreeSet<ServiceId>,
    retry_at: Option<Moment>,
}

impl Controller {
    pub fn new(
        install: Arc<Install>,
        control: Arc<Control>,
        listeners: Listeners,
        domains: Vec<DomainRule>,
        front_limits: FrontLimits,
    ) -> Self {
        let ((sender, inputs), tasks) = (mpsc::channel(BATCH), control.tasks().clone());
        Self {
            control,
            domains,
            omits_target_ref: front_limits.omits_target_ref,
            listeners: FrontListeners::new(install.replica.clone(), listeners, front_limits),
            sources: Sources { install, tasks, inputs: sender, last_slice_event: Arc::default() },
            inputs,
            listing: Vec::new(),
            cache_watches: None,
            entries: Entries::new(),
            cache: Cache::default(),
            gc: GarbageCollector::default(),
            listed_by: HashMap::new(),
            pending: Pending::default(),
            windows: Timers::default(),
        }
    }

    pub async fn run(
        mut self,
        mut announcements: mpsc::Receiver<Delivery>,
    ) -> Result<(), StartError> {
        let _watch = self.sources.watch_activations();
        let (mut batch, mut poller) = (Vec::new(), ActivityPoller::default());
        loop {
            let Pending { rebuild, rebuild_at, retry_at, .. } = self.pending;
            tokio::select! {
                () = clock::sleep_until(rebuild_at), if rebuild && rebuild_at > Moment::START => {}
                () = clock::sleep_until(poller.next_at) => poller.advance(&self.entries, &self.sources.install),
                id = self.windows.next() => self.reconcile(id),
                _ = self.inputs.recv_many(&mut batch, BATCH) => {}
                () = clock::sleep_until(retry_at.unwrap_or(Moment::NEVER)) => {
                    (self.pending.rebuild, self.pending.retry_at) = (true, None);
                    self.pending.reports.append(&mut self.pending.retries);
                }
                Some((announcement, reply)) = announcements.recv() => {
                    let synced = self.control.synced().borrow().then_some(&self.entries).ok_or(Rejection::NotReady);
                    // The pod may have hung up.
                    let _ = reply.send(synced.and_then(|all| accept(&announcement, all)));
                }
            }
            batch.drain(..).try_for_each(|input| self.handle(input))?;
            if self.cache.services.has_listed && self.cache.slices.has_listed {
                self.publish();
            }
        }
    }

    fn handle(&mut self, input: Input) -> Result<(), StartError> {
        let changed = match input {
            Input::Activation(event) => return self.handle_activation(event),
            Input::Service(Update::Watched(Event::CannotList(error)))
            | Input::Slice(Update::Watched(Event::CannotList(error))) => return list_failed(error),
            Input::Service(Update::Watched(event)) => {
                let decode = |it: Listed| {
                    let is_named = self.cache.services.needs_listed(it.service.as_ref());
                    (is_named || it.has_leave_record).then(|| it.decode())?
                };
                let Some(event) = event.filter_map_each(Some, decode) else { return Ok(()) };
                let records = self.gc.handle(&event, &self.sources.install);
                let changed = self.cache.services.apply(event);
                records.into_iter().for_each(|(id, is_gone)| self.handle_record(id, is_gone));
                changed
            }
            Input::Slice(Update::Watched(event)) => {
                let decode = |it: Listed| {
                    self.cache.slices.needs_listed(it.service.as_ref()).then(|| it.decode())?
                };
                let Some(event) = event.filter_map_each(Some, decode) else { return Ok(()) };
                if matches!(event, Event::Connected | Event::Disconnected) {
                    self.control.set_stale(matches!(event, Event::Disconnected));
                }
                self.cache.slices.apply(event)
            }
            Input::Service(Update::LookedUp(service, id, found)) => {
                self.cache.services.looked_up(service, id, found)
            }
            Input::Slice(Update::LookedUp(service, id, found)) => {
                self.cache.slices.looked_up(service, id, found)
            }
            Input::Workload(id, target, outcome) => {
                if let Some(entry) = self.entries.get_mut(&id) {
                    entry.specs.checked_workload(&target, outcome);
                    self.reconcile(id);
                }
                return Ok(());
            }
            Input::Trust(id, name, outcome) => {
                self.entries.entry(id.clone()).and_modify(|it| it.trust.set(&name, outcome));
                self.reconcile(id);
                return Ok(());
            }
            Input::Profile(id, found) => {
                let reader = self.entries.get_mut(&id).and_then(|it| it.state.profile.as_mut());
                reader.into_iter().for_each(|it| it.set(found.clone()));
                self.reconcile(id);
                return Ok(());
            }
        };
        for service in changed {
            self.cache.users_of(&service).into_iter().for_each(|id| self.reconcile(id));
        }
        Ok(())
    }

    /// Handles a change of the leave record on one of an Activation's Services.
    fn handle_record(&mut self, id: ServiceId, is_gone: bool) {
        self.pending.rebuild |= is_gone;
        let Some(entry) = self.entries.get(&id) else { return };
        match is_gone && entry.state.is_terminating && self.gc.fronts_of(&id).is_empty() {
            true => self.remove(&id),
            false => self.reconcile(id),
        }
    }

    fn handle_activation(&mut self, event: Event<Box<StoredActivation>>) -> Result<(), StartError> {
        match event {
            Event::ListBegan => self.listing.clear(),
            Event::Listed(stored) => self.listing.push(stored),
            Event::ListDone => {
                let listing = std::mem::take(&mut self.listing);
                let listed: HashSet<_> = listing.iter().map(|stored| &stored.id).collect();
                let gone: Vec<_> =
                    self.entries.keys().filter(|id| !listed.contains(id)).cloned().collect();
                gone.iter().for_each(|id| self.delete(id));
                listing.into_iter().for_each(|stored| self.apply(stored));
                self.cache_watches.get_or_insert_with(|| self.sources.watch_services_and_slices());
            }
            Event::Applied(stored) => self.apply(stored),
            Event::Deleted(stored) => self.delete(&stored.id),
            Event::Connected | Event::Disconnected => {}
            Event::CannotList(ApiError::Transport(cause)) => {
                let url = self.sources.install.cluster.url.clone();
                tracing::warn!("not ready yet: {}", StartError::Unreachable { url, cause });
            }
            Event::CannotList(error) if error.code() == Some(404) => return Err(StartError::NoCrd),
            Event::CannotList(error) => return list_failed(error),
        }
        Ok(())
    }

    fn apply(&mut self, stored: Box<StoredActivation>) {
        let id = stored.id.clone();
        if stored.class != *self.sources.install.class {
            return self.delete(&id);
        }
        let known = self.entries.get(&id).map(|it| &it.state);
        if known.is_some_and(|it| it.stored.uid != stored.uid || it.is_terminating) {
            self.remove(&id);
        }
        match self.entries.get_mut(&id) {
            Some(entry) => self.pending.rebuild |= entry.update(stored),
            None => {
                let entry = Entry::new(stored, &self.sources, self.omits_target_ref);
                self.entries.insert(id.clone(), entry.into());
                self.pending.rebuild = true;
            }
        }
        self.reconcile(id);
    }

    /// Handles an Activation that is gone or has changed class. Its entry stays while a front
    /// still leads here.
    fn delete(&mut self, id: &ServiceId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if self.listeners.has_any(id) && self.gc.has_record_on_front(&entry.state) {
            entry.terminate();
            self.pending.rebuild = true;
            self.reconcile(id.clone());
        } else {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: &ServiceId) {
        let Some(entry) = self.entries.remove(id) else { return };
        entry.cached.iter().for_each(|service| self.cache.release(service, id));
        self.gc.dirty.extend(entry.cached);
        if let Some((controller, _)) = &entry.served {
            self.listeners.sync(&controller.service, &BTreeMap::new(), Default::default());
        }
        self.control.remove(id);
        self.pending.rebuild = true;
        self.pending.reports.insert(id.clone());
    }

    /// Brings one Activation into line with all that is known now.
    fn reconcile(&mut self, id: ServiceId) {
        let _span = tracing::debug_span!("reconcile", service = %id).entered();
        let Self { entries, cache, sources, gc, pending, .. } = self;
        let Some(entry) = entries.get_mut(&id) else { return };
        let recorded = std::mem::replace(&mut entry.fronts.recorded, gc.fronts_of(&id));
        pending.rebuild |= recorded != entry.fronts.recorded;
        let choice = entries.get(&id).filter(|it| !it.state.is_terminating).map(|it| {
            it.specs.choose(&it.state, &it.fronts, cache, |before, after| {
                assign::fault_of_edit(&id, before, after, entries)
            })
        });
        let Some(entry) = entries.get_mut(&id) else { return };
        pending.rebuild |= choice.is_some_and(|choice| entry.adopt(choice, sources));
        let now = Timestamp::now();
        pending.rebuild |= entry.sync_backend(cache, &self.control, sources, now) == Some(true);
        self.windows
            .set(&id, entry.state.declared.as_ref().and_then(|it| it.schedule.next_change(now)));
        pending.rebuild |= entry.fronts.observe(&entry.state, cache);

        let after = entry.needed_services();
        let before = std::mem::replace(&mut entry.cached, after.clone());
        before.iter().filter(|it| !after.contains(it)).for_each(|it| cache.release(it, &id));
        let mut is_loaded = false;
        for service in after.iter().filter(|it| !before.contains(it)) {
            cache.retain(service, &id, sources);
            is_loaded |= cache.services.get(service).is_some();
        }
        gc.dirty.extend(before.into_iter().chain(after));
        // A Service that was cached for another Activation brings no event.
        if is_loaded {
            return self.reconcile(id);
        }
        pending.reports.insert(id);
    }

    /// Ends a batch of events: rebuilds the routing table, opens listeners and reports.
    fn publish(&mut self) {
        if self.pending.rebuild {
            // Nothing is reported either, so that Ready still means that requests are served.
            if clock::now() < self.pending.rebuild_at {
                return;
            }
            self.rebuild_routes();
        }
        self.control.mark_synced();
        let Self { pending, sources, .. } = self;
        for id in std::mem::take(&mut pending.reports) {
            self.listed_by.remove(&id);
            let Some(entry) = self.entries.get(&id) else { continue };
            if entry.sync_listeners(&mut self.listeners) {
                pending.retry_at.get_or_insert(clock::now() + RETRY_FRONTS);
                pending.retries.insert(id.clone());
            }
            report::report(entry);
            let replica = sources.install.replica.as_ref();
            let listing = replica.and_then(|it| entry.fronts.listing_of(it));
            self.listed_by.extend(listing.map(|listing| (id, listing)));
        }
        let listing = self.listed_by.values().max().copied();
        sources.install.set_listing(listing.unwrap_or_default());
        self.gc.collect(sources, &self.entries, &self.listeners);
    }

    fn rebuild_routes(&mut self) {
        let began = clock::now();
        // What kept an edit from being served may have been another Activation.
        let refused = self.entries.iter().filter(|(_, it)| it.refusal().is_some());
        for id in refused.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.reconcile(id);
        }
        let Self { entries, domains, listeners, gc, pending, .. } = self;
        pending.reports.extend(assign::assign(entries, domains, &listeners.allocator, gc));
        let mut by_age = Vec::from_iter(entries.values());
        by_age.sort_by_key(|entry| entry.created());
        let served = by_age.iter().filter_map(|it| Some((&it.held, &it.served.as_ref()?.0)));
        self.control.route(served.flat_map(|(held, controller)| {
            held.rules.iter().map(move |rule| (rule.clone(), &**controller))
        }));
        let ended = clock::now();
        pending.rebuild = false;
        pending.rebuild_at = ended + ((ended - began) * PAUSE_FACTOR).min(MAX_PAUSE);
    }
}

/// A first list that is refused ends the process. Any other failure is tried again.
fn list_failed(error: ApiError) -> Result<(), StartError> {
    match error.code() {
        Some(401) => Err(StartError::Unauthorized(error.to_string())),
        Some(403) => Err(StartError::Forbidden(error.to_string())),
        _ => {
            tracing::warn!("not ready yet: a first list failed: {error}");
            Ok(())
        }
    }
}

/// Passes an announced pod to each service whose Service selects it.
fn accept(announcement: &Announcement, entries: &Entries) -> Result<(), Rejection> {
    let id = EndpointId::Pod(announcement.reference.clone());
    let mut outcome = Err(Rejection::NotSelected);
    for (_, entry) in entries.iter().filter(|(it, _)| it.namespace == announcement.namespace) {
        let location = entry.state.backend_view().and_then(|it| announcement.location_in(it));
        if let Some(((controller, _), location)) = entry.served.as_ref().zip(location) {
            let taken = |_| Rejection::ForeignAddress(announcement.address);
            controller.announce(&id, location).map_err(taken)?;
            outcome = Ok(());
        }
    }
    outcome
}

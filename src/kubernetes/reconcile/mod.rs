//! Discovery: joins Activations, Services and EndpointSlices, and tells control the result.
//!
//! Endpoints go to their tracker event by event. The table of hosts is rebuilt once for each
//! batch of events, only if a host or port changed, and in at most a fifth of the time.

mod announced;
mod entry;
mod feeds;
mod front_ports;
mod fronting;
mod last_good;
mod neighbours;
mod publish;
mod report;
mod rounds;
mod sweep;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use self::entry::{Backends, Entry};
use self::feeds::{Feeds, Input, News};
use self::rounds::Rounds;
use self::sweep::Sweep;
use super::activation::Stored;
use super::announce::Delivery;
use super::api::ApiError;
use super::backend::ServiceName;
use super::front::listeners::Hall;
use super::front::numbers::Numbers;
use super::install::Install;
use super::watch::Event;
use super::{DomainRule, FrontLimits, StartError};
use crate::clock;
use crate::control::Control;
use crate::model::{Condition, Moment, ServiceId};
use crate::proxy::Listeners;
use crate::tasks::Owned;

const BATCH: usize = 256;

pub struct Discovery {
    install: Arc<Install>,
    control: Arc<Control>,
    domains: Vec<DomainRule>,

    feeds: Feeds,
    inputs: mpsc::Receiver<Input>,
    /// What a list of Activations has brought so far.
    listing: Vec<Stored>,
    /// Started after the first list of Activations, which says what to keep.
    backend_watches: Option<[Owned; 2]>,
    has_listed_services: bool,
    has_listed_slices: bool,

    entries: BTreeMap<ServiceId, Box<Entry>>,
    /// The Activations that name each Service.
    users: HashMap<ServiceName, Vec<ServiceId>>,
    backends: Backends,
    sweep: Sweep,
    routes_are_stale: bool,
    /// The table is not rebuilt again before this.
    rebuild_at: Moment,
    unreported: BTreeSet<ServiceId>,

    listeners: Listeners,
    numbers: Numbers,
    omits_target_ref: bool,
    /// The Activations whose fronts list this replica, and as what.
    listed_by: HashMap<ServiceId, Condition>,
    is_listed: watch::Sender<bool>,
    to_retry: BTreeSet<ServiceId>,
    retry_at: Moment,
}

impl Discovery {
    pub fn new(
        install: Arc<Install>,
        control: Arc<Control>,
        listeners: Listeners,
        domains: Vec<DomainRule>,
        front_limits: FrontLimits,
        is_listed: watch::Sender<bool>,
    ) -> Self {
        let (sender, inputs) = mpsc::channel(BATCH);
        Self {
            feeds: Feeds {
                last_slice_event: Arc::default(),
                cluster: install.cluster.clone(),
                tasks: control.tasks().clone(),
                inputs: sender,
            },
            install,
            control,
            domains,
            inputs,
            listing: Vec::new(),
            backend_watches: None,
            has_listed_services: false,
            has_listed_slices: false,
            entries: BTreeMap::new(),
            users: HashMap::new(),
            backends: Backends::default(),
            sweep: Sweep::default(),
            routes_are_stale: false,
            rebuild_at: Moment::START,
            unreported: BTreeSet::new(),
            listeners,
            omits_target_ref: front_limits.omits_target_ref,
            numbers: Numbers::new(front_limits),
            listed_by: HashMap::new(),
            is_listed,
            to_retry: BTreeSet::new(),
            retry_at: Moment::NEVER,
        }
    }

    pub async fn run(
        mut self,
        mut announcements: mpsc::Receiver<Delivery>,
    ) -> Result<(), StartError> {
        let _watch = self.feeds.watch_activations();
        let (mut batch, mut rounds) = (Vec::new(), Rounds::default());
        loop {
            let is_put_off = self.routes_are_stale && self.rebuild_at > Moment::START;
            tokio::select! {
                () = clock::sleep_until(self.rebuild_at), if is_put_off => {}
                () = clock::sleep_until(rounds.next_at) => rounds.advance(&self.entries, &self.install),
                _ = self.inputs.recv_many(&mut batch, BATCH) => {}
                () = clock::sleep_until(self.retry_at) => self.retry_fronts(),
                Some((announcement, reply)) = announcements.recv() => {
                    // The pod may have hung up.
                    let _ = reply.send(self.take_in_announcement(&announcement));
                }
            }
            batch.drain(..).try_for_each(|input| self.take_in(input))?;
            if self.has_listed_services && self.has_listed_slices {
                self.publish();
            }
        }
    }

    fn take_in(&mut self, input: Input) -> Result<(), StartError> {
        let changed = match input {
            Input::Activation(event) => return self.take_in_activation(event),
            Input::Service(News::Watched(Event::CannotList(error)))
            | Input::Slice(News::Watched(Event::CannotList(error))) => return refusal(error),
            Input::Service(News::Watched(event)) => {
                self.has_listed_services |= matches!(event, Event::ListDone);
                let recorded = self.sweep.take_in(&event, &self.install);
                let changed = self.backends.services.apply(event);
                recorded.into_iter().for_each(|(id, is_gone)| self.follow_record(id, is_gone));
                changed
            }
            Input::Workload(id, target, outcome) => {
                if let Some(entry) = self.entries.get_mut(&id) {
                    entry.specs.checked_workload(&target, outcome);
                    self.join(id);
                }
                return Ok(());
            }
            Input::Slice(News::Watched(event)) => {
                self.has_listed_slices |= matches!(event, Event::ListDone);
                if matches!(event, Event::InTouch | Event::OutOfTouch) {
                    self.control.set_stale(matches!(event, Event::OutOfTouch));
                }
                self.backends.slices.apply(event)
            }
            Input::Service(News::LookedUp(service, id, found)) => {
                self.backends.services.looked_up(service, id, found)
            }
            Input::Slice(News::LookedUp(service, id, found)) => {
                self.backends.slices.looked_up(service, id, found)
            }
        };
        for service in changed {
            for id in self.users.get(&service).cloned().unwrap_or_default() {
                self.join(id);
            }
        }
        Ok(())
    }

    /// The record of how to leave has changed on one of the Activation's Services.
    fn follow_record(&mut self, id: ServiceId, is_gone: bool) {
        self.routes_are_stale |= is_gone;
        let Some(entry) = self.entries.get(&id) else { return };
        match is_gone && entry.is_departing() && self.sweep.fronts_of(&id).is_empty() {
            true => self.remove(&id),
            false => self.join(id),
        }
    }

    fn take_in_activation(&mut self, event: Event<Box<Stored>>) -> Result<(), StartError> {
        match event {
            Event::ListBegan => self.listing.clear(),
            Event::Listed(stored) => self.listing.push(*stored),
            Event::ListDone => {
                let listing = std::mem::take(&mut self.listing);
                let listed: HashSet<_> = listing.iter().map(|stored| &stored.id).collect();
                let gone: Vec<_> =
                    self.entries.keys().filter(|id| !listed.contains(id)).cloned().collect();
                gone.iter().for_each(|id| self.let_go(id));
                listing.into_iter().for_each(|stored| self.apply(stored.into()));
                self.backend_watches.get_or_insert_with(|| self.feeds.watch_backends());
            }
            Event::Applied(stored) => self.apply(stored),
            Event::Deleted(stored) => self.let_go(&stored.id),
            Event::InTouch | Event::OutOfTouch => {}
            Event::CannotList(ApiError::Transport(cause)) => {
                let url = self.feeds.cluster.url.clone();
                tracing::warn!("not ready yet: {}", StartError::Unreachable { url, cause });
            }
            Event::CannotList(error) if error.code() == Some(404) => return Err(StartError::NoCrd),
            Event::CannotList(error) => return refusal(error),
        }
        Ok(())
    }

    fn apply(&mut self, stored: Box<Stored>) {
        let id = stored.id.clone();
        if stored.class != *self.install.class {
            return self.let_go(&id);
        }
        if self.entries.get(&id).is_some_and(|it| it.stored.uid != stored.uid || it.is_departing())
        {
            self.remove(&id);
        }
        match self.entries.get_mut(&id) {
            Some(entry) => self.routes_are_stale |= entry.update(stored),
            None => {
                let entry = Entry::new(stored, &self.install, &self.control, self.omits_target_ref);
                self.entries.insert(id.clone(), entry.into());
                self.routes_are_stale = true;
            }
        }
        self.join(id);
    }

    /// The Activation is gone, or is no longer of our class.
    fn let_go(&mut self, id: &ServiceId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.has_listeners()
            && entry.recorded_front().is_some_and(|it| self.sweep.is_marked(&it))
        {
            entry.depart();
            self.routes_are_stale = true;
            self.join(id.clone());
        } else {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: &ServiceId) {
        let Some(mut entry) = self.entries.remove(id) else { return };
        for service in std::mem::take(&mut entry.watched) {
            self.leave(&service, id);
            self.sweep.suspect(service);
        }
        if let Some(replica) = &self.install.replica {
            entry.close_listeners(&mut Hall {
                replica,
                listeners: &self.listeners,
                numbers: &mut self.numbers,
            });
        }
        self.control.remove(id);
        self.routes_are_stale = true;
        self.unreported.insert(id.clone());
    }

    fn enter(&mut self, service: &ServiceName, id: &ServiceId) {
        let users = self.users.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1));
        if users.is_empty() {
            self.backends
                .services
                .want(service, |lookup| self.feeds.look_up_service(service, lookup));
            self.backends.slices.want(service, |lookup| self.feeds.look_up_slices(service, lookup));
        }
        users.push(id.clone());
    }

    fn leave(&mut self, service: &ServiceName, id: &ServiceId) {
        let Some(users) = self.users.get_mut(service) else { return };
        users.retain(|user| user != id);
        if users.is_empty() {
            self.users.remove(service);
            self.backends.services.forget(service);
            self.backends.slices.forget(service);
        }
    }

    /// Brings an entry into line with all that is known now.
    fn join(&mut self, id: ServiceId) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.routes_are_stale |= entry.set_marked_fronts(self.sweep.fronts_of(&id));
        let choice = self.entries.get(&id).filter(|it| !it.is_departing());
        let choice = choice.map(|it| it.choose(&self.backends, &self.entries));
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if let Some(choice) = choice {
            self.routes_are_stale |= entry.adopt(choice, &self.feeds);
        }
        self.routes_are_stale |= entry.join(&self.backends, &self.control);

        let after = entry.services();
        let before = std::mem::replace(&mut entry.watched, after.clone());
        before.iter().filter(|it| !after.contains(it)).for_each(|service| self.leave(service, &id));
        let mut is_loaded = false;
        for service in after.iter().filter(|it| !before.contains(it)) {
            self.enter(service, &id);
            is_loaded |= self.backends.services.get(service).is_some();
        }
        before.into_iter().chain(after).for_each(|service| self.sweep.suspect(service));
        // A Service that was just wanted and is already here brings no event.
        if is_loaded {
            return self.join(id);
        }
        self.unreported.insert(id);
    }
}

/// A first list that is refused ends the process. Any other failure is tried again.
fn refusal(error: ApiError) -> Result<(), StartError> {
    match error.code() {
        Some(401) => Err(StartError::Unauthorized(error.to_string())),
        Some(403) => Err(StartError::Forbidden(error.to_string())),
        _ => {
            tracing::warn!("not ready yet: a first list failed: {error}");
            Ok(())
        }
    }
}

//! Carries out each record of how to leave whose Activation no longer stands behind it.
//!
//! It goes by what is there, so a deletion that happened while wakegate was down is finished too.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::entry::Entry;
use crate::clock;
use crate::control::CallError;
use crate::kubernetes::activation::Stored;
use crate::kubernetes::api::call;
use crate::kubernetes::backend::{Record, ServiceFacts, ServiceName};
use crate::kubernetes::install::Install;
use crate::kubernetes::leave::{self, LeaveRecord, START_WAIT};
use crate::kubernetes::watch::Event;
use crate::model::{Backoff, Name, ServiceId};
use crate::tasks::{Owned, Tasks};

const RETRY: Backoff = Backoff::millis(250, 60_000);

#[derive(Default)]
pub struct Sweep {
    marks: HashMap<ServiceName, Mark>,
    /// The marked Services that are fronts, by their Activations.
    fronts: HashMap<ServiceId, Vec<MarkedFront>>,
    /// Marked Services that a list has yet to bring again.
    unlisted: BTreeSet<ServiceName>,
    suspects: BTreeSet<ServiceName>,
}

/// A front that has yet to be handed back.
#[derive(Clone, PartialEq)]
pub struct MarkedFront {
    pub name: Name,
    pub backend: Name,
    /// It is still annotated for the Activation, and has no selector.
    pub is_offered: bool,
}

struct Mark {
    record: Arc<LeaveRecord>,
    /// A front that has a selector again, so that callers already go past wakegate.
    is_bypassed: bool,
    task: Option<Owned>,
}

impl Sweep {
    pub fn is_marked(&self, service: &ServiceName) -> bool {
        self.marks.contains_key(service)
    }

    pub fn fronts_of(&self, id: &ServiceId) -> Vec<MarkedFront> {
        self.fronts.get(id).cloned().unwrap_or_default()
    }

    pub fn published_ports(&self) -> impl Iterator<Item = u16> {
        self.marks.values().flat_map(|mark| mark.record.ports.iter().copied())
    }

    /// Returns the Activations whose record may have changed, each with whether it has gone.
    pub fn take_in(
        &mut self,
        event: &Event<Record<ServiceFacts>>,
        install: &Install,
    ) -> Vec<(ServiceId, bool)> {
        let name = |record: &Record<_>| {
            Some(ServiceName { namespace: record.namespace.clone(), name: record.service.clone()? })
        };
        let (service, facts) = match event {
            Event::ListBegan => {
                self.unlisted = self.marks.keys().cloned().collect();
                return Vec::new();
            }
            Event::ListDone => {
                let unlisted = std::mem::take(&mut self.unlisted);
                return unlisted.iter().filter_map(|it| Some((self.unmark(it)?.0, true))).collect();
            }
            Event::Listed(record) | Event::Applied(record) => (name(record), Some(&record.facts)),
            Event::Deleted(record) => (name(record), None),
            Event::InTouch | Event::OutOfTouch | Event::CannotList(_) => return Vec::new(),
        };
        let Some(service) = service else { return Vec::new() };
        self.unlisted.remove(&service);
        let Ok(facts) = facts.map(Result::as_ref).transpose() else { return Vec::new() };
        let record = facts.and_then(|it| it.leave.as_ref()).filter(|it| it.install == install.id);
        let (former_id, former) = self.unmark(&service).unzip();
        let id = facts.zip(record).map(|(facts, record)| {
            let task = former.filter(|it| it.record == *record).and_then(|it| it.task);
            self.mark(service, facts, record, task)
        });
        let gone = former_id.filter(|it| Some(it) != id.as_ref());
        gone.map(|id| (id, true)).into_iter().chain(id.map(|id| (id, false))).collect()
    }

    fn mark(
        &mut self,
        service: ServiceName,
        facts: &ServiceFacts,
        record: &Arc<LeaveRecord>,
        task: Option<Owned>,
    ) -> ServiceId {
        let id =
            ServiceId { namespace: service.namespace.clone(), name: record.activation.clone() };
        let is_bypassed = record.backend.is_some() && facts.selector.is_some();
        if let Some(backend) = record.backend.clone() {
            let is_offered = !is_bypassed && facts.front_for.as_deref() == Some(&id.name);
            let fronts = self.fronts.entry(id.clone()).or_default();
            let index = fronts.partition_point(|it| it.name < service.name);
            fronts.insert(index, MarkedFront { name: service.name.clone(), backend, is_offered });
        }
        self.marks.insert(service.clone(), Mark { record: record.clone(), is_bypassed, task });
        self.suspects.insert(service);
        id
    }

    fn unmark(&mut self, service: &ServiceName) -> Option<(ServiceId, Mark)> {
        let mark = self.marks.remove(service)?;
        let name = mark.record.activation.clone();
        let id = ServiceId { namespace: service.namespace.clone(), name };
        let mut fronts = self.fronts.remove(&id).unwrap_or_default();
        fronts.retain(|it| it.name != service.name);
        if !fronts.is_empty() {
            self.fronts.insert(id.clone(), fronts);
        }
        Some((id, mark))
    }

    /// Its Activation has changed or gone.
    pub fn suspect(&mut self, service: ServiceName) {
        self.suspects.insert(service);
    }

    pub fn review(
        &mut self,
        install: &Arc<Install>,
        tasks: &Tasks,
        entries: &BTreeMap<ServiceId, Box<Entry>>,
    ) {
        for service in std::mem::take(&mut self.suspects) {
            let Some(mark) = self.marks.get_mut(&service) else { continue };
            let id = ServiceId {
                namespace: service.namespace.clone(),
                name: mark.record.activation.clone(),
            };
            let entry = entries.get(&id).map(Box::as_ref);
            let stands = entry.is_some_and(|it| it.stands_behind(&service.name));
            if stands && !mark.is_bypassed {
                mark.task = None;
            } else if mark.task.is_none() {
                // Waiting for a ready pod helps only while we hold the callers meanwhile.
                let patience = if entry.is_some_and(Entry::has_listeners) {
                    START_WAIT
                } else {
                    Duration::ZERO
                };
                let confirm = (!mark.is_bypassed).then_some(id);
                mark.task = Some(tasks.spawn_owned(
                    "leave",
                    finish(install.clone(), service, mark.record.clone(), confirm, patience),
                ));
            }
        }
    }
}

/// Ends by being dropped, when the record is seen to be gone.
async fn finish(
    install: Arc<Install>,
    service: ServiceName,
    record: Arc<LeaveRecord>,
    confirm: Option<ServiceId>,
    patience: Duration,
) {
    let (mut changes, mut tries) = (install.changes(), 0u32);
    loop {
        while !install.writes() {
            changes.next().await;
        }
        let attempt = async {
            if let Some(id) = &confirm
                && is_still_wanted(&install, id, &service.name).await?
            {
                return Ok(());
            }
            leave::carry_out(&install.cluster, &service, &record, clock::now() + patience).await
        };
        let deposed = async {
            while install.writes() {
                changes.next().await;
            }
        };
        tokio::select! {
            Err(error) = attempt => if !matches!(error, CallError::Conflict) {
                tracing::warn!("cannot hand back Service {}/{}: {error}", service.namespace, service.name);
            },
            () = deposed => {}
            () = tokio::time::sleep(START_WAIT * 2) => {}
        }
        tries = tries.saturating_add(1);
        tokio::time::sleep(RETRY.jittered(tries)).await;
    }
}

/// Asks the API server itself: the watch of Activations may be behind that of Services.
async fn is_still_wanted(
    install: &Install,
    id: &ServiceId,
    holder: &Name,
) -> Result<bool, CallError> {
    let _turn = install.cluster.background_calls.acquire().await;
    let found = call(install.cluster.activations(Some(&id.namespace)).get_opt(&id.name)).await?;
    Ok(found
        .and_then(Stored::of)
        .is_some_and(|stored| stored.class == *install.class && stored.stands_behind(holder)))
}

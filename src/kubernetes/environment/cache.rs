//! Caches the objects of the namespaces that have an Environment.
//!
//! There is one watch for each kind, however many Environments there are, and none before the first.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ListParams};
use tokio::sync::mpsc;

use super::kinds::{Category, MemberKind};
use super::object::Object;
use super::scope::Objects;
use crate::kubernetes::client::found;
use crate::kubernetes::install::Install;
use crate::kubernetes::queue::Retry;
use crate::kubernetes::service::{Record, ServiceName};
use crate::kubernetes::watch::{
    ABSENT_RETRY, Event, LookupId, Store, Watcher, deliver, list_where,
};
use crate::metrics::Watched;
use crate::model::{Backoff, Fault, Name, Reason};
use crate::tasks::{OwnedTask, Tasks};

const BACKOFF: Backoff = Backoff::millis(200, 10_000);

/// A change, with the index of its kind.
pub type Input = (usize, Update);

pub enum Update {
    Watched(Event<Record<Object>>),
    LookedUp(ServiceName, LookupId, Vec<Record<Object>>),
}

pub struct Cache {
    install: Arc<Install>,
    tasks: Tasks,
    inputs: mpsc::Sender<Input>,
    kinds: Vec<CachedKind>,
    namespaces: BTreeSet<Name>,
}

struct CachedKind {
    kind: MemberKind,
    /// Set once the cluster is known to have it.
    resource: Arc<OnceLock<ApiResource>>,
    store: Store<Object>,
    /// Why its objects may be out of date.
    failure: Option<String>,
    watch: Option<OwnedTask>,
}

/// A namespace's key in the store. The store groups objects by Service, and here a whole namespace
/// is one group.
fn group(namespace: &Name) -> ServiceName {
    ServiceName { namespace: namespace.clone(), name: Name::literal("all") }
}

fn record(
    category: Category,
    resource: &ApiResource,
    object: DynamicObject,
) -> Option<Record<Object>> {
    let (namespace, name) = (object.namespace()?.parse().ok()?, object.name_any().into());
    let service = Some(group(&namespace).name);
    Some(Record { namespace, name, service, view: Ok(Object::of(category, resource, object)) })
}

impl Cache {
    pub fn new(
        install: Arc<Install>,
        tasks: Tasks,
        kinds: Vec<MemberKind>,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let cached = |kind| CachedKind {
            kind,
            resource: Arc::default(),
            store: Store::default(),
            failure: None,
            watch: None,
        };
        Self {
            install,
            tasks,
            inputs,
            kinds: kinds.into_iter().map(cached).collect(),
            namespaces: BTreeSet::new(),
        }
    }

    pub fn want(&mut self, namespace: &Name) {
        if !self.namespaces.insert(namespace.clone()) {
            return;
        }
        for (index, CachedKind { kind, resource, store, watch, .. }) in
            self.kinds.iter_mut().enumerate()
        {
            let source = || Source {
                install: self.install.clone(),
                inputs: self.inputs.clone(),
                index,
                kind: kind.clone(),
                resource: resource.clone(),
            };
            store.want(&group(namespace), |id| {
                self.tasks.spawn_owned("look-up", source().look_up(namespace.clone(), id))
            });
            watch.get_or_insert_with(|| self.tasks.spawn_owned("watch", source().watch()));
        }
    }

    pub fn forget(&mut self, namespace: &Name) {
        if self.namespaces.remove(namespace) {
            self.kinds.iter_mut().for_each(|it| it.store.forget(&group(namespace)));
        }
    }

    /// Returns the namespaces for which something has changed.
    pub fn apply(&mut self, (index, update): Input) -> Vec<Name> {
        let Some(CachedKind { kind, store, failure, .. }) = self.kinds.get_mut(index) else {
            return Vec::new();
        };
        let former = failure.clone();
        let changed = match update {
            Update::LookedUp(group, id, records) => store.looked_up(group, id, records),
            Update::Watched(Event::CannotList(error)) if error.code() == Some(404) => {
                *failure = None;
                [Event::ListBegan, Event::ListDone]
                    .into_iter()
                    .flat_map(|it| store.apply(it))
                    .collect()
            }
            Update::Watched(event) => {
                match &event {
                    Event::CannotList(error) => {
                        *failure = Some(format!("cannot list {}: {error}", kind.plural))
                    }
                    Event::Disconnected => {
                        *failure = Some(format!("the watch of {} is down", kind.plural))
                    }
                    Event::Connected | Event::ListDone => *failure = None,
                    _ => {}
                }
                store.apply(event)
            }
        };
        match former == *failure {
            true => changed.into_iter().map(|it| it.namespace).collect(),
            false => self.namespaces.iter().cloned().collect(),
        }
    }

    /// A namespace's objects. `None` until they have been read.
    pub fn objects(&self, namespace: &Name) -> Option<Objects<'_>> {
        let groups: Option<Vec<_>> =
            self.kinds.iter().map(|it| it.store.get(&group(namespace))).collect();
        Some(groups?.into_iter().flat_map(|it| it.views()).map(|it| &**it).collect())
    }

    /// Set while some objects are unknown or out of date.
    pub fn fault(&self) -> Option<Fault> {
        self.kinds
            .iter()
            .find_map(|it| it.failure.as_ref())
            .map(|it| Reason::MembersUnknown.because(it))
    }
}

/// Where the objects of one kind come from.
struct Source {
    install: Arc<Install>,
    inputs: mpsc::Sender<Input>,
    index: usize,
    kind: MemberKind,
    resource: Arc<OnceLock<ApiResource>>,
}

impl Source {
    fn send(&self, update: Option<Update>) -> impl Future<Output = ()> + use<> {
        deliver(self.inputs.clone(), update.map(|it| (self.index, it)))
    }

    async fn watch(self) {
        let cluster = &self.install.cluster;
        let resource = loop {
            let events = match self.kind.resource(cluster).await {
                Ok(Some(resource)) => break self.resource.get_or_init(|| resource),
                Ok(None) => vec![Event::ListBegan, Event::ListDone],
                Err(error) => vec![Event::CannotList(error)],
            };
            for event in events {
                self.send(Some(Update::Watched(event))).await;
            }
            tokio::time::sleep(ABSENT_RETRY).await;
        };
        let send = |event: Event<_>| {
            self.send(
                event
                    .filter_map(|it| record(self.kind.category, resource, it))
                    .map(Update::Watched),
            )
        };
        let api = cluster.untyped(resource, cluster.namespace.as_ref());
        Watcher::new(api, Watched::Environments, send).optional().run().await;
    }

    async fn look_up(self, namespace: Name, id: LookupId) {
        let list = |_| async {
            let Some(resource) = self.resource.get() else { return Ok(Vec::new()) };
            let api = self.install.cluster.untyped(resource, Some(&namespace));
            let listed = list_where(&api, ListParams::default(), |it| {
                record(self.kind.category, resource, it)
            });
            found(listed.await).map(Option::unwrap_or_default).map_err(|error| {
                tracing::warn!("cannot look up the {} of {namespace}: {error}", self.kind.plural);
                Retry
            })
        };
        let records = self.install.queue.add(&namespace, BACKOFF, list).await;
        self.send(Some(Update::LookedUp(group(&namespace), id, records))).await;
    }
}

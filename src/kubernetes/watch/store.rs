//! Caches the objects of the wanted Services, and no others.
//!
//! A Service that becomes wanted is looked up while the watch goes on. An event that arrives in the
//! meantime wins over the look-up, because the watch is sure to bring any later change as well.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::event::Event;
use crate::kubernetes::service::{Record, ServiceName};
use crate::model::Name;
use crate::tasks::OwnedTask;

/// Tells a look-up's answer from that of an earlier one for the same Service.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LookupId(u64);

/// Objects grouped by the Service that they belong to.
pub struct Store<T> {
    groups: HashMap<ServiceName, Group<T>>,
    /// The Service that each cached object belongs to, since a label can change.
    owners: HashMap<(Name, Box<str>), Name>,
    /// What a list has brought so far, for the Services that were wanted when it began.
    listing: Option<HashMap<ServiceName, Vec<Record<T>>>>,
    pub has_listed: bool,
    wants_all: bool,
    /// The list under way has brought nothing yet, so it may be newer than a look-up made now.
    awaits_first_item: bool,
    last_lookup: LookupId,
}

/// The objects of one Service.
pub struct Group<T> {
    /// Sorted by name. Most groups have one, for which a tree would take ten times the room.
    objects: Vec<Cached<T>>,
    loading: Option<Box<Loading>>,
}

struct Cached<T> {
    name: Box<str>,
    /// The last version that could be decoded.
    view: Option<Arc<T>>,
    error: Option<String>,
}

struct Loading {
    lookup: Option<(LookupId, OwnedTask)>,
    seen_in_watch: HashSet<Box<str>>,
}

impl<T> Group<T> {
    pub fn views(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.iter().filter_map(|kept| kept.view.as_ref())
    }

    pub fn error(&self) -> Option<&str> {
        self.objects.iter().find_map(|kept| kept.error.as_deref())
    }

    fn entry(&mut self, name: Box<str>) -> &mut Cached<T> {
        let index = self.objects.partition_point(|kept| kept.name < name);
        if self.objects.get(index).is_none_or(|kept| kept.name != name) {
            self.objects.reserve_exact(1);
            self.objects.insert(index, Cached { name, view: None, error: None });
        }
        &mut self.objects[index]
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            groups: HashMap::new(),
            owners: HashMap::new(),
            has_listed: false,
            wants_all: false,
            listing: None,
            awaits_first_item: false,
            last_lookup: LookupId(0),
        }
    }
}

impl<T: PartialEq> Store<T> {
    /// A store that caches the objects of every Service, with no call of [`Self::want`].
    pub fn of_all() -> Self {
        Self { wants_all: true, ..Self::default() }
    }

    /// Starts to cache a Service's objects. Calls `look_up` unless the first list is still to come.
    pub fn want(&mut self, service: &ServiceName, look_up: impl FnOnce(LookupId) -> OwnedTask) {
        self.last_lookup.0 += 1;
        let has_begun = self.has_listed || self.listing.is_some();
        let lookup = has_begun.then(|| (self.last_lookup, look_up(self.last_lookup)));
        if let Some(listing) = self.listing.as_mut().filter(|_| self.awaits_first_item) {
            listing.insert(service.clone(), Vec::new());
        }
        let loading = Some(Box::new(Loading { lookup, seen_in_watch: HashSet::new() }));
        self.groups.insert(service.clone(), Group { objects: Vec::new(), loading });
    }

    pub fn forget(&mut self, service: &ServiceName) {
        for kept in self.groups.remove(service).into_iter().flat_map(|it| it.objects) {
            self.owners.remove(&(service.namespace.clone(), kept.name));
        }
        if let Some(listing) = &mut self.listing {
            listing.remove(service);
        }
    }

    /// A Service's objects, once they have all been read.
    pub fn get(&self, service: &ServiceName) -> Option<&Group<T>> {
        self.groups.get(service).filter(|group| group.loading.is_none())
    }

    /// Returns the Services whose objects changed.
    pub fn apply(&mut self, event: Event<Record<T>>) -> Vec<ServiceName> {
        if let (true, Event::Listed(record) | Event::Applied(record)) = (self.wants_all, &event)
            && let Some(owner) = record.service_name()
        {
            self.listing.iter_mut().for_each(|all| _ = all.entry(owner.clone()).or_default());
            self.groups.entry(owner).or_insert(Group { objects: Vec::new(), loading: None });
        }
        if let Event::Applied(record) | Event::Deleted(record) = &event
            && let Some(loading) = record.service_name().and_then(|it| self.loading(&it))
        {
            loading.seen_in_watch.insert(record.name.clone());
        }
        let mut changed = Vec::new();
        match event {
            Event::ListBegan => {
                self.awaits_first_item = true;
                self.listing =
                    Some(self.groups.keys().map(|it| (it.clone(), Vec::new())).collect());
            }
            Event::Listed(record) => {
                self.awaits_first_item = false;
                let listed =
                    record.service_name().and_then(|owner| self.listing.as_mut()?.get_mut(&owner));
                if let Some(listed) = listed {
                    listed.reserve_exact(1);
                    listed.push(record);
                }
            }
            Event::ListDone => {
                self.has_listed = true;
                for (service, records) in self.listing.take().unwrap_or_default() {
                    self.replace(service, records, &HashSet::new(), &mut changed);
                }
            }
            Event::Applied(record) => self.put(record, &mut changed),
            Event::Deleted(it) => self.remove(&it.namespace, &it.name, &mut changed),
            Event::Connected | Event::Disconnected | Event::CannotList(_) => {}
        }
        changed.dedup();
        changed
    }

    /// Takes an item of the list under way. Returns whether that is to be decoded and applied.
    pub fn needs_listed(&mut self, service: Option<&ServiceName>) -> bool {
        self.awaits_first_item = false;
        self.listing.as_ref().zip(service).is_some_and(|(all, it)| all.contains_key(it))
    }

    pub fn looked_up(
        &mut self,
        service: ServiceName,
        id: LookupId,
        records: Vec<Record<T>>,
    ) -> Vec<ServiceName> {
        let mut changed = Vec::new();
        let loading = self.loading(&service);
        if let Some(loading) = loading.filter(|it| it.lookup.as_ref().is_some_and(|it| it.0 == id))
        {
            let seen_in_watch = std::mem::take(&mut loading.seen_in_watch);
            self.replace(service, records, &seen_in_watch, &mut changed);
        }
        changed.dedup();
        changed
    }

    fn loading(&mut self, service: &ServiceName) -> Option<&mut Loading> {
        self.groups.get_mut(service)?.loading.as_deref_mut()
    }

    /// Makes `records` the Service's objects, leaving those in `skipped` as they are.
    fn replace(
        &mut self,
        service: ServiceName,
        records: Vec<Record<T>>,
        skipped: &HashSet<Box<str>>,
        changed: &mut Vec<ServiceName>,
    ) {
        let Some(group) = self.groups.get_mut(&service) else { return };
        if group.loading.take().is_some() {
            changed.push(service.clone());
        }
        let listed: HashSet<_> = records.iter().map(|record| &record.name).chain(skipped).collect();
        let names = group.objects.iter().map(|it| &it.name);
        let gone: Vec<_> = names.filter(|it| !listed.contains(it)).cloned().collect();
        for name in gone {
            self.remove(&service.namespace, &name, changed);
        }
        for record in records.into_iter().filter(|record| !skipped.contains(&record.name)) {
            self.put(record, changed);
        }
    }

    fn put(&mut self, record: Record<T>, changed: &mut Vec<ServiceName>) {
        let key = (record.namespace.clone(), record.name.clone());
        if self.owners.get(&key) != record.service.as_ref() {
            self.remove(&record.namespace, &record.name, changed);
        }
        let Some(Entry::Occupied(group)) = record.service_name().map(|it| self.groups.entry(it))
        else {
            return;
        };
        // The group's own copy of the names, so that the record's can be freed.
        let owner = group.key().clone();
        self.owners.insert((owner.namespace.clone(), key.1), owner.name.clone());
        let kept = group.into_mut().entry(record.name);
        match record.view {
            Ok(view) if kept.error.is_none() && kept.view.as_deref() == Some(&view) => return,
            Ok(view) => (kept.view, kept.error) = (Some(Arc::new(view)), None),
            Err(error) => kept.error = Some(error),
        }
        changed.push(owner);
    }

    fn remove(&mut self, namespace: &Name, name: &str, changed: &mut Vec<ServiceName>) {
        let Some(service) = self.owners.remove(&(namespace.clone(), name.into())) else { return };
        let owner = ServiceName { namespace: namespace.clone(), name: service };
        if let Some(group) = self.groups.get_mut(&owner) {
            group.objects.retain(|kept| *kept.name != *name);
            changed.push(owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(name: &'static str) -> ServiceName {
        ServiceName { namespace: Name::literal("team"), name: Name::literal(name) }
    }

    fn record(name: &str, of: &'static str, view: u32) -> Record<u32> {
        let ServiceName { namespace, name: service } = service(of);
        Record { namespace, name: name.into(), service: Some(service), view: Ok(view) }
    }

    fn want(store: &mut Store<u32>, name: &'static str) -> LookupId {
        store.want(&service(name), |_| OwnedTask::new(tokio::spawn(async {})));
        store.last_lookup
    }

    fn kept(store: &Store<u32>, name: &'static str) -> Option<Vec<u32>> {
        store.get(&service(name)).map(|group| group.views().map(|it| **it).collect())
    }

    #[tokio::test]
    async fn what_the_watch_says_during_a_look_up_wins() {
        let mut store = Store::default();
        store.apply(Event::ListBegan);
        store.apply(Event::ListDone);
        let id = want(&mut store, "shop");
        store.apply(Event::Applied(record("a", "shop", 2)));
        store.apply(Event::Deleted(record("b", "shop", 0)));
        assert_eq!(kept(&store, "shop"), None);
        let stale = ["a", "b", "c"].map(|name| record(name, "shop", 1));
        store.looked_up(service("shop"), id, stale.into());
        assert_eq!(kept(&store, "shop"), Some(vec![2, 1]));
    }

    #[tokio::test]
    async fn a_list_does_not_empty_a_service_that_was_wanted_after_it_began() {
        let mut store = Store::default();
        store.apply(Event::ListBegan);
        store.apply(Event::Listed(record("a", "shop", 1)));
        let id = want(&mut store, "shop");
        store.looked_up(service("shop"), id, vec![record("a", "shop", 1)]);
        store.apply(Event::ListDone);
        assert_eq!(kept(&store, "shop"), Some(vec![1]));
    }

    #[tokio::test]
    async fn a_slow_list_replaces_a_look_up_that_overtook_it() {
        let mut store = Store::default();
        store.apply(Event::ListBegan);
        let id = want(&mut store, "shop");
        store.looked_up(service("shop"), id, vec![record("a", "shop", 1)]);
        store.apply(Event::Listed(record("a", "shop", 2)));
        store.apply(Event::ListDone);
        assert_eq!(kept(&store, "shop"), Some(vec![2]));
    }

    #[tokio::test]
    async fn a_list_needs_only_what_was_wanted_before_its_first_item_even_if_that_was_skipped() {
        let mut store = Store::default();
        want(&mut store, "shop");
        store.apply(Event::ListBegan);
        assert!(!store.needs_listed(Some(&service("blog"))));
        let id = want(&mut store, "blog");
        store.looked_up(service("blog"), id, vec![record("a", "blog", 1)]);
        assert!(store.needs_listed(Some(&service("shop"))) && !store.needs_listed(None));
        store.apply(Event::ListDone);
        assert_eq!(kept(&store, "blog"), Some(vec![1]));
    }

    #[tokio::test]
    async fn a_relabelled_object_moves_and_an_unwanted_one_is_not_kept() {
        let mut store = Store::default();
        want(&mut store, "shop");
        want(&mut store, "blog");
        for event in [Event::ListBegan, Event::Listed(record("a", "shop", 1)), Event::ListDone] {
            store.apply(event);
        }
        let changed = store.apply(Event::Applied(record("a", "blog", 1)));
        assert_eq!(changed, [service("shop"), service("blog")]);
        assert_eq!((kept(&store, "shop"), kept(&store, "blog")), (Some(vec![]), Some(vec![1])));
        store.apply(Event::Applied(record("a", "other", 1)));
        assert!(store.owners.is_empty());
    }
}

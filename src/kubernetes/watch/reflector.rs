//! Keeps every object of a watch.

use std::collections::BTreeMap;

use super::event::Event;

pub struct Reflector<K, T> {
    pub all: BTreeMap<K, T>,
    pub has_listed: bool,
    /// What a list has brought so far.
    listing: BTreeMap<K, T>,
}

impl<K, T> Default for Reflector<K, T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), has_listed: false, listing: BTreeMap::new() }
    }
}

impl<K: Clone + Ord, T> Reflector<K, T> {
    /// Returns the keys whose objects may have changed. An object of `None` is not kept.
    pub fn apply(&mut self, event: Event<(K, Option<T>)>) -> Vec<K> {
        match event {
            Event::ListBegan => self.listing.clear(),
            Event::Listed((key, object)) => self.listing.extend(object.map(|it| (key, it))),
            Event::ListDone => {
                self.has_listed = true;
                let former = std::mem::replace(&mut self.all, std::mem::take(&mut self.listing));
                return former.into_keys().chain(self.all.keys().cloned()).collect();
            }
            Event::Applied((key, Some(object))) => {
                self.all.insert(key.clone(), object);
                return vec![key];
            }
            Event::Applied((key, None)) | Event::Deleted((key, _)) => {
                return Vec::from_iter(self.all.remove(&key).map(|_| key));
            }
            Event::Connected | Event::Disconnected | Event::CannotList(_) => {}
        }
        Vec::new()
    }
}

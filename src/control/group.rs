//! What a group's controller and those of its services know of each other.
//!
//! A group has a controller with no endpoints. Its scaler takes the use of the entries as its own,
//! and the services follow what it decides.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::{Moment, Phase, Role, ServiceSpec};

/// The services are not told of a sleep that has moved later by less than this.
const SLEEP_AT_SLACK: Duration = Duration::from_secs(10);

/// A group's side.
pub struct Group<C> {
    /// The services that have joined as entries. Some may have left since.
    joined: Mutex<Vec<Weak<C>>>,
    view: watch::Sender<Option<Arc<GroupView>>>,
}

/// What a group has decided.
pub struct GroupView {
    pub spec: ServiceSpec,
    pub phase: Option<Phase>,
    pub awake_since: Moment,
    pub sleep_at: Moment,
    pub is_sleep_due: bool,
}

impl<C> Group<C> {
    pub fn new() -> Self {
        Self { joined: Mutex::default(), view: watch::Sender::new(None) }
    }

    pub fn join(&self, entry: &Arc<C>) {
        let (mut joined, entry) = (self.joined.lock(), Arc::downgrade(entry));
        joined.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&entry));
        joined.push(entry);
    }

    pub fn joined(&self) -> Vec<Arc<C>> {
        self.joined.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Its views, which end when the group does.
    pub fn views(&self) -> watch::Receiver<Option<Arc<GroupView>>> {
        self.view.subscribe()
    }

    pub fn publish(&self, new: GroupView) {
        let is_known = self.view.borrow().as_ref().is_some_and(|old| {
            (&old.spec, old.phase, old.awake_since) == (&new.spec, new.phase, new.awake_since)
                && old.is_sleep_due == new.is_sleep_due
                && (old.sleep_at..=old.sleep_at + SLEEP_AT_SLACK).contains(&new.sleep_at)
        });
        if !is_known {
            self.view.send_replace(Some(new.into()));
        }
    }
}

/// Gives the spec of an entry the settings that are its group's.
pub fn inherit(spec: &mut ServiceSpec, group: Option<&GroupView>) {
    if spec.membership.as_ref().is_some_and(|it| it.role == Role::Entry) {
        let group = group.map(|it| &it.spec);
        spec.scale = group.and_then(|it| it.scale.clone());
        spec.paused = group.is_some_and(|it| it.paused);
        spec.commands = group.map(|it| it.commands.clone()).unwrap_or_default();
        spec.policy.open_connections =
            group.map(|it| it.policy.open_connections).unwrap_or_default();
        spec.group = group.and_then(|it| it.group.clone());
    }
}

//! Follows Revisions and their slices, and keeps a service in control for each Revision.
//!
//! A list takes effect only once it is whole, so the last good table serves through any outage.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Resource;
use kube::core::DeserializeGuard;
use tokio::sync::mpsc;

use super::revision::{Digest, Revision};
use super::scout::{Scout, Scouting};
use super::sidecar::Sidecars;
use super::slices::{Slices, TYPE_LABEL};
use super::{Error, Knative, bear_with};
use crate::clock;
use crate::control::{Control, Platform, ServiceController};
use crate::kubernetes::{Cluster, WatchEvent as Event, Watcher, deliver};
use crate::metrics::Watched;
use crate::model::{Moment, ProbeMode, ServiceId};
use crate::tasks::Owned;

/// Events that are taken in before the table of hosts is built anew.
const BATCH: usize = 64;
/// How long an ingress or a node may go on sending callers after the API has stopped listing us.
const STRAGGLERS: Duration = Duration::from_secs(5);

/// An object's namespace and name, and the object unless it cannot be decoded.
type Named<T> = (ServiceId, Option<Box<T>>);

enum Input {
    Revision(Event<Named<Revision>>),
    Slice(Event<Named<EndpointSlice>>),
}

struct Entry {
    digest: Digest,
    controller: Arc<ServiceController>,
    sidecars: Arc<Sidecars>,
    _scout: Option<Owned>,
}

pub struct Catalog<'a> {
    knative: &'a Knative,
    cluster: Arc<Cluster>,
    control: &'a Control,
    scouting: Arc<Scouting>,
    revisions: HashMap<ServiceId, Entry>,
    slices: Slices,
    /// What the lists under way have brought so far.
    listed_revisions: HashMap<ServiceId, Option<Digest>>,
    listed_slices: Slices,
    has_revisions: bool,
    has_slices: bool,
    routes_are_stale: bool,
}

impl<'a> Catalog<'a> {
    pub fn new(knative: &'a Knative, cluster: Arc<Cluster>, control: &'a Control) -> Self {
        Self {
            knative,
            cluster,
            control,
            scouting: Arc::new(Scouting::new(knative.settings.replica.peer_address.ip())),
            revisions: HashMap::new(),
            slices: Slices::default(),
            listed_revisions: HashMap::new(),
            listed_slices: Slices::default(),
            has_revisions: false,
            has_slices: false,
            routes_are_stale: false,
        }
    }

    /// Ends only if a first list is refused.
    pub async fn follow(mut self) -> Error {
        let (sender, mut inputs) = mpsc::channel(BATCH);
        let other_sender = sender.clone();
        let revisions = Watcher::new(self.cluster.api(None), Watched::Revisions, move |event| {
            deliver(sender.clone(), event.filter_map(named).map(Input::Revision))
        });
        let slices = Watcher::new(self.cluster.api(None), Watched::EndpointSlices, move |event| {
            deliver(other_sender.clone(), event.filter_map(named).map(Input::Slice))
        });
        let _watches = [
            self.control.tasks().spawn_owned("watch", revisions.run()),
            self.control.tasks().spawn_owned("watch", slices.with_labels(TYPE_LABEL.into()).run()),
        ];
        let mut batch = Vec::new();
        loop {
            if inputs.recv_many(&mut batch, BATCH).await == 0 {
                return std::future::pending().await;
            }
            let taken_in = batch.drain(..).try_for_each(|input| match input {
                Input::Revision(event) => self.take_in_revision(event),
                Input::Slice(event) => self.take_in_slice(event),
            });
            match taken_in {
                Ok(()) => self.publish(),
                Err(error) => return error,
            }
        }
    }

    fn take_in_revision(&mut self, event: Event<Named<Revision>>) -> Result<(), Error> {
        let queue_size = self.knative.settings.queue_size;
        let digest = |revision: Option<Box<Revision>>| Some(revision?.digest(queue_size));
        match event {
            Event::ListBegan => self.listed_revisions.clear(),
            Event::Listed((id, revision)) => _ = self.listed_revisions.insert(id, digest(revision)),
            Event::ListDone => {
                let listed = std::mem::take(&mut self.listed_revisions);
                let gone = self.revisions.keys().filter(|id| !listed.contains_key(id)).cloned();
                gone.collect::<Vec<_>>().iter().for_each(|id| self.remove(id));
                listed.into_iter().for_each(|(id, digest)| self.apply(id, digest));
                self.has_revisions = true;
            }
            Event::Applied((id, revision)) => self.apply(id, digest(revision)),
            Event::Deleted((id, _)) => self.remove(&id),
            Event::InTouch | Event::OutOfTouch => {}
            Event::CannotList(error) if error.code() == Some(404) => return Err(Error::NoKnative),
            Event::CannotList(error) => bear_with(error, &self.cluster)?,
        }
        Ok(())
    }

    fn take_in_slice(&mut self, event: Event<Named<EndpointSlice>>) -> Result<(), Error> {
        let here = self.knative.settings.replica.peer_address.ip();
        let mut changed = Vec::new();
        match event {
            Event::ListBegan => self.listed_slices = Slices::default(),
            Event::Listed((id, Some(slice))) => _ = self.listed_slices.put(id, *slice, here),
            Event::ListDone => {
                self.slices = std::mem::take(&mut self.listed_slices);
                changed.extend(self.revisions.keys().cloned());
                self.has_slices = true;
            }
            Event::Applied((id, Some(slice))) => changed = self.slices.put(id, *slice, here),
            Event::Listed((_, None)) | Event::Applied((_, None)) => {}
            Event::Deleted((id, _)) => changed.extend(self.slices.remove(&id)),
            Event::InTouch => self.control.set_stale(false),
            Event::OutOfTouch => self.control.set_stale(true),
            Event::CannotList(error) => bear_with(error, &self.cluster)?,
        }
        for id in changed {
            if let Some(Entry { controller, .. }) = self.revisions.get(&id) {
                controller.observe(self.slices.pods_of(&id));
            }
        }
        Ok(())
    }

    /// A Revision that cannot be decoded goes on as it was.
    fn apply(&mut self, id: ServiceId, digest: Option<Digest>) {
        let Some(digest) = digest else { return };
        let (controller, sidecars) = match self.revisions.get(&id) {
            Some(known) if known.digest == digest => return,
            Some(known) => {
                known.controller.configure(digest.spec.clone());
                self.routes_are_stale |= known.digest.spec.port != digest.spec.port;
                (known.controller.clone(), known.sidecars.clone())
            }
            None => {
                let sidecars = Arc::new(Sidecars::new(self.cluster.clone(), id.namespace.clone()));
                self.routes_are_stale = true;
                let platform = Platform::new(sidecars.clone());
                (self.control.add(id.clone(), digest.spec.clone(), platform), sidecars)
            }
        };
        controller.observe(self.slices.pods_of(&id));
        let is_probed = digest.spec.probe.mode != ProbeMode::Never;
        let _scout = digest.uid.clone().filter(|_| is_probed).map(|revision_uid| {
            let scout = Scout {
                scouting: self.scouting.clone(),
                controller: controller.clone(),
                sidecars: sidecars.clone(),
                revision_uid,
                port: digest.spec.port.name.clone(),
            };
            self.control.tasks().spawn_owned("scout", scout.run())
        });
        self.revisions.insert(id, Entry { digest, controller, sidecars, _scout });
    }

    fn remove(&mut self, id: &ServiceId) {
        self.control.remove(id);
        self.routes_are_stale |= self.revisions.remove(id).is_some();
    }

    fn publish(&mut self) {
        let Knative { activator, listed_until, .. } = self.knative;
        if std::mem::take(&mut self.routes_are_stale) {
            let routes = self.revisions.iter();
            self.control
                .route(routes.map(|(id, entry)| (activator.host_of(id), &*entry.controller)));
        }
        listed_until.set(match self.slices.lead_here() {
            true => Moment::NEVER,
            false => listed_until.get().min(clock::now() + STRAGGLERS),
        });
        if self.has_revisions && self.has_slices {
            self.control.mark_synced();
        }
    }
}

fn named<K: Resource<DynamicType = ()>>(object: DeserializeGuard<K>) -> Option<Named<K>> {
    let metadata = object.meta();
    let (namespace, name) = metadata.namespace.as_ref().zip(metadata.name.as_ref())?;
    let id = ServiceId { namespace: namespace.parse().ok()?, name: name.parse().ok()? };
    let object = object.0.inspect_err(|bad| {
        tracing::warn!("cannot decode {} {id}: {}", K::kind(&()), bad.error);
    });
    Some((id, object.ok().map(Box::new)))
}

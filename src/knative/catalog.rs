//! Watches Revisions and their EndpointSlices, and keeps a service controller for each Revision.
//!
//! A list takes effect only once it is whole, so the last good table serves through any outage.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use tokio::sync::mpsc;

use super::error::{Error, allow_retry};
use super::filter::Activator;
use super::pod_watcher::{PodWatcher, PodWatches};
use super::revision::{Revision, RevisionView};
use super::sidecar::Sidecars;
use crate::clock;
use crate::control::{Control, Platform, ServiceController};
use crate::kubernetes::{
    Cluster, Record, ServiceName, SliceView, Store, View, WatchEvent as Event, Watcher, deliver,
};
use crate::metrics::Watched;
use crate::model::{EndpointReport, Moment, ProbeMode, ServiceId};
use crate::tasks::OwnedTask;

const TYPE_LABEL: &str = "networking.internal.knative.dev/serviceType";
const REVISION_LABEL: &str = "serving.knative.dev/revision";
/// The most events that are applied before the table of hosts is rebuilt.
const BATCH: usize = 64;
/// How long an ingress or a node may go on sending callers after the API has stopped listing us.
const DELISTING_DELAY: Duration = Duration::from_secs(5);

enum Input {
    Revision(Event<Record<RevisionView>>),
    Slice(Event<Record<Slice>>),
}

/// What is kept of one of a revision's EndpointSlices.
#[derive(PartialEq)]
struct Slice {
    /// Only a private slice lists pods.
    pods: Box<[EndpointReport]>,
    /// It is a public one, and sends callers to this activator.
    leads_here: bool,
}

struct Entry {
    view: Arc<RevisionView>,
    controller: Arc<ServiceController>,
    sidecars: Arc<Sidecars>,
    _pod_watcher: Option<OwnedTask>,
}

struct Catalog<'a> {
    cluster: &'a Arc<Cluster>,
    control: &'a Control,
    pod_watches: Arc<PodWatches>,
    revisions: Store<RevisionView>,
    slices: Store<Slice>,
    entries: HashMap<ServiceName, Entry>,
    leading_here: HashSet<ServiceName>,
    routes_are_stale: bool,
}

/// Runs the catalog of the activator at `here`. It ends only if a first list is refused.
pub async fn run(
    activator: &Activator,
    cluster: &Arc<Cluster>,
    control: &Control,
    here: IpAddr,
    queue_size: NonZeroU32,
) -> Result<(), Error> {
    let (sender, mut inputs) = mpsc::channel(BATCH);
    let other_sender = sender.clone();
    let revisions = Watcher::new(cluster.api(None), Watched::Revisions, move |event| {
        let event = event.filter_map(|it| record(it, |it: Revision| it.view(queue_size)));
        deliver(sender.clone(), event.map(Input::Revision))
    });
    let slices = Watcher::new(cluster.api(None), Watched::EndpointSlices, move |event| {
        let event = event.filter_map(|it| slice_record(it, here));
        deliver(other_sender.clone(), event.map(Input::Slice))
    });
    let _watches = [
        control.tasks().spawn_owned("watch", revisions.run()),
        control.tasks().spawn_owned("watch", slices.with_labels(TYPE_LABEL.into()).run()),
    ];
    let mut catalog = Catalog {
        cluster,
        control,
        pod_watches: Arc::new(PodWatches::new(here)),
        revisions: Store::of_all(),
        slices: Store::of_all(),
        entries: HashMap::new(),
        leading_here: HashSet::new(),
        routes_are_stale: false,
    };
    let mut batch = Vec::new();
    while inputs.recv_many(&mut batch, BATCH).await > 0 {
        batch.drain(..).try_for_each(|input| catalog.apply(input))?;
        catalog.publish(activator);
    }
    std::future::pending().await
}

impl Catalog<'_> {
    fn apply(&mut self, input: Input) -> Result<(), Error> {
        match input {
            Input::Revision(Event::CannotList(error)) if error.code() == Some(404) => {
                return Err(Error::NoKnative);
            }
            Input::Revision(Event::CannotList(error)) | Input::Slice(Event::CannotList(error)) => {
                allow_retry(error, self.cluster)?
            }
            Input::Revision(event) => {
                self.revisions.apply(event).iter().for_each(|it| self.sync_revision(it))
            }
            Input::Slice(Event::Connected) => self.control.set_stale(false),
            Input::Slice(Event::Disconnected) => self.control.set_stale(true),
            Input::Slice(event) => {
                self.slices.apply(event).iter().for_each(|it| self.sync_slices(it))
            }
        }
        Ok(())
    }

    /// Starts, reconfigures or stops a revision's controller.
    fn sync_revision(&mut self, name: &ServiceName) {
        let id = service_id(name);
        let Some(view) = self.revisions.get(name).and_then(|it| it.views().next()).cloned() else {
            self.revisions.forget(name);
            self.routes_are_stale |= self.entries.remove(name).is_some();
            return self.control.remove(&id);
        };
        let (controller, sidecars) = match self.entries.get(name) {
            Some(known) if known.view == view => return,
            Some(known) => {
                known.controller.configure(*view.spec.clone());
                self.routes_are_stale |= known.view.spec.port != view.spec.port;
                (known.controller.clone(), known.sidecars.clone())
            }
            None => {
                let sidecars = Arc::new(Sidecars::new(self.cluster.clone(), id.namespace.clone()));
                self.routes_are_stale = true;
                (
                    self.control.add(id, *view.spec.clone(), Platform::new(sidecars.clone())),
                    sidecars,
                )
            }
        };
        let is_probed = view.spec.probe.mode != ProbeMode::Never;
        let _pod_watcher = view.uid.clone().filter(|_| is_probed).map(|revision_uid| {
            let (controller, sidecars) = (controller.clone(), sidecars.clone());
            let (watches, port) = (self.pod_watches.clone(), view.spec.port.name.clone());
            let watcher = PodWatcher { watches, controller, sidecars, revision_uid, port };
            self.control.tasks().spawn_owned("pod watcher", watcher.run())
        });
        self.entries.insert(name.clone(), Entry { view, controller, sidecars, _pod_watcher });
        self.observe(name);
    }

    /// Passes a revision's pods to its controller.
    fn observe(&self, name: &ServiceName) {
        let pods = self.slices_of(name).flat_map(|slice| &slice.pods);
        self.entries.get(name).inspect(|entry| entry.controller.observe(pods));
    }

    /// Applies a change of slices. Never call it during their list: `forget` loses them.
    fn sync_slices(&mut self, name: &ServiceName) {
        self.observe(name);
        let leads_here = self.slices_of(name).any(|slice| slice.leads_here);
        match leads_here {
            true => self.leading_here.insert(name.clone()),
            false => self.leading_here.remove(name),
        };
        if self.slices_of(name).count() == 0 {
            self.slices.forget(name);
        }
    }

    fn slices_of<'a>(&'a self, name: &'a ServiceName) -> impl Iterator<Item = &'a Arc<Slice>> {
        self.slices.get(name).into_iter().flat_map(|group| group.views())
    }

    fn publish(&mut self, activator: &Activator) {
        if std::mem::take(&mut self.routes_are_stale) {
            let all = self.entries.values().map(|entry| &*entry.controller);
            self.control.route(all.map(|it| (activator.host_of(&it.service.id), it)));
        }
        activator.listed_until.set(match self.leading_here.is_empty() {
            true => activator.listed_until.get().min(clock::now() + DELISTING_DELAY),
            false => Moment::NEVER,
        });
        if self.revisions.has_listed && self.slices.has_listed {
            self.control.mark_synced();
        }
    }
}

fn service_id(name: &ServiceName) -> ServiceId {
    ServiceId { namespace: name.namespace.clone(), name: name.name.clone() }
}

/// Files an object under its own name. One that cannot be decoded goes on as it was.
fn record<K: Resource<DynamicType = ()>, V>(
    object: DeserializeGuard<K>,
    view: impl FnOnce(K) -> V,
) -> Option<Record<V>> {
    let (namespace, name) = (object.namespace()?, object.name_any());
    let view = object.0.map(view).map_err(|bad| bad.error).inspect_err(|error| {
        tracing::warn!("cannot decode {} {namespace}/{name}: {error}", K::kind(&()));
    });
    Some(Record {
        namespace: namespace.parse().ok()?,
        service: name.parse().ok(),
        name: name.into(),
        view,
    })
}

/// Files a slice under its revision's name, if it has one.
fn slice_record(slice: DeserializeGuard<EndpointSlice>, here: IpAddr) -> Option<Record<Slice>> {
    let revision = slice.labels().get(REVISION_LABEL).and_then(|name| name.parse().ok());
    let is_private = slice.labels().get(TYPE_LABEL).is_some_and(|it| it == "Private");
    let record = record(slice, |slice| match SliceView::of(slice).endpoints {
        pods if is_private && revision.is_some() => Slice { pods, leads_here: false },
        all => Slice { pods: Box::default(), leads_here: all.iter().any(|it| it.address == here) },
    })?;
    Some(Record { service: revision.or(record.service), ..record })
}

//! The controller's inputs, and the cache that they fill.
//!
//! Each watch and look-up is a task that sends into one bounded channel.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DynamicObject, VersionMatch};
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::control::CallError;
use crate::kubernetes::client::call;
use crate::kubernetes::crd::StoredActivation;
use crate::kubernetes::install::Install;
use crate::kubernetes::queue::Retry;
use crate::kubernetes::service::{Listed, Record, ServiceName, ServiceView, SliceView, View};
use crate::kubernetes::watch::{
    Decode, Event, LookupId, Store, Watched, Watcher, deliver, first_value,
};
use crate::kubernetes::workload::profile::{self, PodProfile};
use crate::kubernetes::workload::scale;
use crate::metrics;
use crate::model::{Backoff, CaBundle, Fault, PodRef, ServiceId, WorkloadRef};
use crate::tasks::{OwnedTask, Tasks};

const BACKOFF: Backoff = Backoff::millis(200, 10_000);

pub enum Input {
    Activation(Event<Box<StoredActivation>>),
    Service(Update<ServiceView>),
    Slice(Update<SliceView>),
    Workload(ServiceId, Box<WorkloadRef>, Result<(), Fault>),
    Profile(ServiceId, Option<PodProfile>),
    /// With the name of the ConfigMap.
    Trust(ServiceId, String, Result<CaBundle, Fault>),
}

pub enum Update<T> {
    Watched(Event<Record<T>, Listed>),
    LookedUp(ServiceName, LookupId, Vec<Record<T>>),
}

impl<T: View> Update<T> {
    fn of(event: Event<DeserializeGuard<T::Object>, Listed>) -> Option<Self> {
        event.filter_map_each(Record::of, Some).map(Self::Watched)
    }
}

/// The [`Decode`] that reads no more of an object than its metadata.
fn listed<T: View>(json: &[u8]) -> serde_json::Result<(Listed, usize)> {
    let (object, length) = first_value(json)?;
    Ok((Listed::new::<T>(&object, &json[..length]), length))
}

#[derive(Clone)]
pub struct Sources {
    pub install: Arc<Install>,
    pub tasks: Tasks,
    pub inputs: mpsc::Sender<Input>,
    /// The version of the last event for a slice, unless a list has begun since.
    pub last_slice_event: Arc<Mutex<Option<String>>>,
}

impl Sources {
    pub fn watch_activations(&self) -> OwnedTask {
        let cluster = &self.install.cluster;
        let api = cluster.activations(cluster.namespace.as_ref());
        self.watch::<_, DynamicObject>(
            api,
            metrics::Watched::Activations,
            |json| first_value(json),
            |event: Event<DynamicObject>| {
                event
                    .filter_map(|object| StoredActivation::of(object).map(Box::new))
                    .map(Input::Activation)
            },
        )
    }

    pub fn watch_services_and_slices(&self) -> [OwnedTask; 2] {
        let cluster = &self.install.cluster;
        let (namespace, last_event) = (cluster.namespace.as_ref(), self.last_slice_event.clone());
        [
            self.watch(
                cluster.api::<DeserializeGuard<Service>>(namespace),
                metrics::Watched::Services,
                listed::<ServiceView>,
                |event| Update::of(event).map(Input::Service),
            ),
            self.watch(
                cluster.api::<DeserializeGuard<EndpointSlice>>(namespace),
                metrics::Watched::EndpointSlices,
                listed::<SliceView>,
                move |event: Event<DeserializeGuard<EndpointSlice>, Listed>| {
                    match &event {
                        Event::Applied(it) | Event::Deleted(it) => {
                            *last_event.lock() = it.resource_version()
                        }
                        Event::ListBegan => *last_event.lock() = None,
                        _ => {}
                    }
                    Update::of(event).map(Input::Slice)
                },
            ),
        ]
    }

    fn watch<K: Watched, L: Send + 'static>(
        &self,
        api: Api<K>,
        what: metrics::Watched,
        decode: Decode<L>,
        convert: impl Fn(Event<K, L>) -> Option<Input> + Send + Sync + 'static,
    ) -> OwnedTask {
        let inputs = self.inputs.clone();
        let send = move |event| deliver(inputs.clone(), convert(event));
        let watcher = Watcher::decoding(api, what, decode, send).starting_from_cache();
        self.tasks.spawn_owned("watch", watcher.run())
    }

    /// Looks up slices as recent as the watch's last event, since the watch brings the rest. The
    /// API server has those in its cache; for newer ones it may have to read all the namespace's
    /// slices.
    fn look_up_slices(&self, service: &ServiceName, id: LookupId) -> OwnedTask {
        let version = self.last_slice_event.lock().clone();
        self.look_up(service, id, version, Input::Slice)
    }

    /// Reads a workload's count and reports each outcome, until it succeeds or is dropped.
    pub fn check_workload(&self, id: &ServiceId, target: &WorkloadRef) -> OwnedTask {
        let (Self { install, inputs, .. }, id, target) = (self.clone(), id.clone(), target.clone());
        self.tasks.spawn_owned("look-up", async move {
            let report = |outcome| {
                let input = Input::Workload(id.clone(), target.clone().into(), outcome);
                deliver(inputs.clone(), Some(input))
            };
            let read = |_| async {
                match scale::read(&install.cluster, &id.namespace, &target).await {
                    Ok(_) => return Ok(()),
                    Err(CallError::Fault(fault)) => report(Err(fault)).await,
                    Err(error) => tracing::warn!(service = %id, "cannot read {target}: {error}"),
                }
                Err(Retry)
            };
            install.queue.add(&id, BACKOFF, read).await;
            report(Ok(())).await;
        })
    }

    /// Reads the probes of a pod or a workload, until that succeeds, is refused or is dropped.
    pub fn read_profile(
        &self,
        id: &ServiceId,
        pod: Option<Arc<PodRef>>,
        workload: Option<WorkloadRef>,
    ) -> OwnedTask {
        let (Self { install, inputs, .. }, id) = (self.clone(), id.clone());
        self.tasks.spawn_owned("look-up", async move {
            let (pod, workload) = (pod.as_deref(), workload.as_ref());
            let read = |_| async {
                match profile::read(&install.cluster, &id.namespace, pod, workload).await {
                    Err(CallError::Fault(_)) => Ok(None),
                    read => read.map_err(|error| {
                        tracing::warn!(service = %id, "cannot read its pods' probes: {error}");
                        Retry
                    }),
                }
            };
            let found = install.queue.add(&id, BACKOFF, read).await;
            deliver(inputs, Some(Input::Profile(id, found))).await;
        })
    }

    /// Fetches the objects of one Service, trying until it succeeds or is dropped.
    fn look_up<T: View>(
        &self,
        service: &ServiceName,
        id: LookupId,
        not_older_than: Option<String>,
        wrap: fn(Update<T>) -> Input,
    ) -> OwnedTask {
        let (Self { install, inputs, .. }, service) = (self.clone(), service.clone());
        self.tasks.spawn_owned("look-up", async move {
            let ServiceName { namespace, name } = &service;
            let api = &install.cluster.api::<DeserializeGuard<T::Object>>(Some(namespace));
            let list = |failures| {
                let mut params = T::selector(name);
                if let Some(version) = not_older_than.as_ref().filter(|_| failures == 0) {
                    params = params.at(version).matching(VersionMatch::NotOlderThan);
                }
                async move {
                    call(api.list(&params)).await.map_err(|error| {
                        tracing::warn!("cannot look up the {} of {name}: {error}", T::KIND);
                        Retry
                    })
                }
            };
            let list = install.queue.add(&service, BACKOFF, list).await;
            let records = list.items.into_iter().filter_map(Record::of).collect();
            deliver(inputs, Some(wrap(Update::LookedUp(service, id, records)))).await;
        })
    }
}

/// The Services and EndpointSlices that some Activation names.
#[derive(Default)]
pub struct Cache {
    pub services: Store<ServiceView>,
    pub slices: Store<SliceView>,
    /// The Activations that name each Service.
    users: HashMap<ServiceName, Vec<ServiceId>>,
}

impl Cache {
    pub fn users_of(&self, service: &ServiceName) -> Vec<ServiceId> {
        self.users.get(service).cloned().unwrap_or_default()
    }

    /// Caches a Service for an Activation, and looks it up if no other names it.
    pub fn retain(&mut self, service: &ServiceName, id: &ServiceId, sources: &Sources) {
        let users = self.users.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1));
        if users.is_empty() {
            self.services
                .want(service, |lookup| sources.look_up(service, lookup, None, Input::Service));
            self.slices.want(service, |lookup| sources.look_up_slices(service, lookup));
        }
        users.push(id.clone());
    }

    pub fn release(&mut self, service: &ServiceName, id: &ServiceId) {
        let Some(users) = self.users.get_mut(service) else { return };
        users.retain(|user| user != id);
        if users.is_empty() {
            self.users.remove(service);
            self.services.forget(service);
            self.slices.forget(service);
        }
    }
}

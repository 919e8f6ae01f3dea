//! The watches and look-ups that feed discovery, each a task that sends into one bounded channel.

use std::sync::Arc;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::VersionMatch;
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::control::CallError;
use crate::kubernetes::activation::Stored;
use crate::kubernetes::api::{Cluster, call};
use crate::kubernetes::backend::{Facts, Record, ServiceFacts, ServiceName, SliceFacts};
use crate::kubernetes::scale;
use crate::kubernetes::store::LookupId;
use crate::kubernetes::watch::{Event, Watched, Watcher, deliver};
use crate::metrics;
use crate::model::{Backoff, Fault, ServiceId, WorkloadRef};
use crate::tasks::{Owned, Tasks};

const LOOKUP_RETRY: Backoff = Backoff::millis(200, 10_000);

pub enum Input {
    Activation(Event<Box<Stored>>),
    Service(News<ServiceFacts>),
    Slice(News<SliceFacts>),
    Workload(ServiceId, Box<WorkloadRef>, Result<(), Fault>),
}

pub enum News<T> {
    Watched(Event<Record<T>>),
    LookedUp(ServiceName, LookupId, Vec<Record<T>>),
}

pub struct Feeds {
    pub cluster: Arc<Cluster>,
    pub tasks: Tasks,
    pub inputs: mpsc::Sender<Input>,
    /// Its version, unless a list has begun since.
    pub last_slice_event: Arc<Mutex<Option<String>>>,
}

impl Feeds {
    pub fn watch_activations(&self) -> Owned {
        let api = self.cluster.activations(self.cluster.namespace.as_ref());
        self.watch(api, metrics::Watched::Activations, |event| {
            event.filter_map(|object| Stored::of(object).map(Box::new)).map(Input::Activation)
        })
    }

    pub fn watch_backends(&self) -> [Owned; 2] {
        let (namespace, last_event) =
            (self.cluster.namespace.as_ref(), self.last_slice_event.clone());
        [
            self.watch(self.cluster.api(namespace), metrics::Watched::Services, |event| {
                event.filter_map(Record::of).map(News::Watched).map(Input::Service)
            }),
            self.watch(
                self.cluster.api(namespace),
                metrics::Watched::EndpointSlices,
                move |event: Event<DeserializeGuard<EndpointSlice>>| {
                    match &event {
                        Event::Applied(it) | Event::Deleted(it) => {
                            *last_event.lock() = it.resource_version()
                        }
                        Event::ListBegan => *last_event.lock() = None,
                        _ => {}
                    }
                    event.filter_map(Record::of).map(News::Watched).map(Input::Slice)
                },
            ),
        ]
    }

    fn watch<K: Watched>(
        &self,
        api: Api<K>,
        what: metrics::Watched,
        convert: impl Fn(Event<K>) -> Option<Input> + Send + Sync + 'static,
    ) -> Owned {
        let inputs = self.inputs.clone();
        let send = move |event| deliver(inputs.clone(), convert(event));
        self.tasks.spawn_owned("watch", Watcher::new(api, what, send).run())
    }

    pub fn look_up_service(&self, service: &ServiceName, id: LookupId) -> Owned {
        self.look_up(service, id, None, Input::Service)
    }

    /// The watch brings whatever follows its last event, so an answer that recent will do. The API
    /// server has one in its cache; for a newer one it may have to read all the namespace's slices.
    pub fn look_up_slices(&self, service: &ServiceName, id: LookupId) -> Owned {
        let version = self.last_slice_event.lock().clone();
        self.look_up(service, id, version, Input::Slice)
    }

    /// Reads a workload's count and tells how that went, until it succeeds or is dropped.
    pub fn check_workload(&self, id: &ServiceId, target: &WorkloadRef) -> Owned {
        let (cluster, inputs) = (self.cluster.clone(), self.inputs.clone());
        let (id, target) = (id.clone(), target.clone());
        self.tasks.spawn_owned("look-up", async move {
            let tell = |outcome| {
                let input = Input::Workload(id.clone(), target.clone().into(), outcome);
                deliver(inputs.clone(), Some(input))
            };
            for failures in 1..=u32::MAX {
                let turn = cluster.background_calls.acquire().await;
                let read = scale::read(&cluster, &id.namespace, &target).await;
                drop(turn);
                match read {
                    Ok(_) => return tell(Ok(())).await,
                    Err(CallError::Fault(fault)) => tell(Err(fault)).await,
                    Err(error) => tracing::warn!(service = %id, "cannot read {target}: {error}"),
                }
                tokio::time::sleep(LOOKUP_RETRY.jittered(failures)).await;
            }
        })
    }

    /// Fetches the objects of one Service, trying until it succeeds or is dropped.
    fn look_up<T: Facts>(
        &self,
        service: &ServiceName,
        id: LookupId,
        mut not_older_than: Option<String>,
        wrap: fn(News<T>) -> Input,
    ) -> Owned {
        let (cluster, inputs, service) =
            (self.cluster.clone(), self.inputs.clone(), service.clone());
        self.tasks.spawn_owned("look-up", async move {
            let api = cluster.api::<DeserializeGuard<T::Object>>(Some(&service.namespace));
            let mut failures = 0u32;
            let list = loop {
                let turn = cluster.background_calls.acquire().await;
                let mut params = T::selector(&service.name);
                if let Some(version) = not_older_than.take() {
                    params = params.at(&version).matching(VersionMatch::NotOlderThan);
                }
                match call(api.list(&params)).await {
                    Ok(list) => break list,
                    Err(error) => tracing::warn!(
                        "cannot look up the {} of {}: {error}",
                        T::KIND,
                        service.name
                    ),
                }
                drop(turn);
                failures = failures.saturating_add(1);
                tokio::time::sleep(LOOKUP_RETRY.jittered(failures)).await;
            };
            let records = list.items.into_iter().filter_map(Record::of).collect();
            deliver(inputs, Some(wrap(News::LookedUp(service, id, records)))).await;
        })
    }
}

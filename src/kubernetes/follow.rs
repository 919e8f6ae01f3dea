//! Follows the EndpointSlices of one Service, for a program that uses wakegate as a library.

use std::sync::Arc;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::DeserializeGuard;
use kube::{Api, Client};
use parking_lot::Mutex;

use super::service::{Record, SERVICE_LABEL, ServiceName, SliceView};
use super::watch::{Event, Store, Watcher};
use crate::control::ServiceController;
use crate::metrics::Watched;

/// Reports a Service's endpoints to `controller` until the future is dropped.
pub async fn follow_service(
    client: Client,
    service: ServiceName,
    controller: Arc<ServiceController>,
) {
    let store = Mutex::new(Store::<SliceView>::of_all());
    let handle = |event: Event<DeserializeGuard<EndpointSlice>>| {
        match &event {
            Event::Connected => controller.set_stale(false),
            Event::Disconnected => controller.set_stale(true),
            Event::CannotList(error) => tracing::warn!(%service, "cannot list slices: {error}"),
            _ => {}
        }
        let mut store = store.lock();
        let is_listed = matches!(event, Event::ListDone);
        let changed = event.filter_map(Record::of).is_some_and(|it| !store.apply(it).is_empty());
        if store.has_listed && (changed || is_listed) {
            let slices = store.get(&service).into_iter().flat_map(|slices| slices.views());
            controller.observe(slices.flat_map(|slice| &slice.endpoints));
        }
        std::future::ready(())
    };
    Watcher::new(Api::namespaced(client, &service.namespace), Watched::EndpointSlices, handle)
        .with_labels(format!("{SERVICE_LABEL}={}", service.name))
        .run()
        .await;
}

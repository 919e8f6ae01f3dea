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
    let store = Mutex::new(Store::<SliceView>::only(&service));
    let handle = |event: Event<DeserializeGuard<EndpointSlice>>| {
        match &event {
            Event::InTouch => controller.set_stale(false),
            Event::OutOfTouch => controller.set_stale(true),
            Event::CannotList(error) => tracing::warn!(%service, "cannot list slices: {error}"),
            _ => {}
        }
        let mut store = store.lock();
        let changed = event.filter_map(Record::of).map(|event| store.apply(event));
        if let Some(slices) = changed.and_then(|changed| store.get(changed.first()?)) {
            controller.observe(slices.views().flat_map(|slice| &slice.endpoints));
        }
        std::future::ready(())
    };
    Watcher::new(Api::namespaced(client, &service.namespace), Watched::EndpointSlices, handle)
        .with_labels(format!("{SERVICE_LABEL}={}", service.name))
        .run()
        .await;
}

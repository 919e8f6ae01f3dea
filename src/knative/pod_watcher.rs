//! Watches a revision's pods while requests wait for the first of them.
//!
//! A pod's address is in its Pod a moment before it is in a slice, and the same event shows that
//! it has never been ready. So a cold start waits for no controller, and for no call of ours.
//! Until a slice lists the pod, the watch stays open to withdraw it if need be.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::sidecar::Sidecars;
use crate::control::ServiceController;
use crate::kubernetes::{
    ApiError, WatchEvent, container_port, is_local, is_pod_ready, is_pod_wanted, watch_changes,
};
use crate::model::{EndpointId, Location, PodRef, PortName};

/// What the revision's private Service selects by.
const UID_LABEL: &str = "serving.knative.dev/revisionUID";
const SIDECAR_PORT: &str = "queue-port";
/// The most pod watches at once, since each takes a connection to the API server.
const MAX_WATCHES: usize = 32;
/// How often to check for the end of a wait, or the loss of the last pod. Neither is notified.
const POLL_EVERY: Duration = Duration::from_millis(250);
/// The pause after a watch that ended before the wait did.
const PAUSE: Duration = Duration::from_secs(2);

/// What the pod watchers of all revisions share.
pub struct PodWatches {
    permits: Semaphore,
    has_warned: AtomicBool,
    /// This activator is on loopback, so its pods are there too.
    is_on_loopback: bool,
}

impl PodWatches {
    pub fn new(here: IpAddr) -> Self {
        let (permits, is_on_loopback) = (Semaphore::new(MAX_WATCHES), here.is_loopback());
        Self { permits, has_warned: AtomicBool::new(false), is_on_loopback }
    }

    /// Logs a failure once, until a watch has worked.
    fn warn(&self, error: &ApiError) {
        if !self.has_warned.swap(true, Relaxed) {
            let is_forbidden = error.code() == Some(403);
            let advice = if is_forbidden { "; apply deploy/knative/rbac.yaml" } else { "" };
            tracing::warn!(
                "cannot watch pods, so cold starts take a little longer: {error}{advice}"
            );
        }
    }

    /// Where a slice would list the pod, if one could and it is not leaving.
    fn locate(&self, pod: &Pod) -> Option<(IpAddr, u16)> {
        let address = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        let named = IntOrString::String(SIDECAR_PORT.to_owned());
        let port =
            pod.spec.as_ref()?.containers.iter().find_map(|it| container_port(it, &named))?;
        (is_pod_wanted(pod) && (self.is_on_loopback || !is_local(address)))
            .then_some((address, port))
    }
}

pub struct PodWatcher {
    pub watches: Arc<PodWatches>,
    pub controller: Arc<ServiceController>,
    pub sidecars: Arc<Sidecars>,
    pub revision_uid: String,
    pub port: PortName,
}

/// One watch. When it ends, it withdraws the pods that no slice lists yet.
struct Watch<'a> {
    watcher: &'a PodWatcher,
    announced: Mutex<HashMap<EndpointId, IpAddr>>,
}

impl PodWatcher {
    pub async fn run(self) {
        loop {
            let held = self.controller.service.next_waiter();
            if self.is_needed() {
                // Boxed, since most revisions are not being woken.
                Box::pin(Watch { watcher: &self, announced: Mutex::default() }.run()).await;
            } else if self.controller.service.waiting() > 0 {
                tokio::time::sleep(POLL_EVERY).await;
            } else {
                held.await;
            }
        }
    }

    fn is_needed(&self) -> bool {
        self.controller.service.waiting() > 0 && !self.controller.service.has_pods()
    }
}

impl Watch<'_> {
    async fn run(self) {
        let PodWatcher { watches, controller, sidecars, revision_uid, .. } = self.watcher;
        let follow = async {
            let _permit = watches.permits.acquire().await;
            let pods = sidecars.cluster.api(Some(&sidecars.namespace));
            let labels = format!("{UID_LABEL}={revision_uid}");
            watch_changes(&pods, &labels, |event| _ = self.apply(event)).await
        };
        let awaits_slice = || self.announced.lock().keys().any(|id| controller.is_unconfirmed(id));
        let done = async {
            while self.watcher.is_needed() || awaits_slice() {
                tokio::time::sleep(POLL_EVERY).await;
            }
        };
        tokio::select! {
            () = done => return,
            outcome = follow => outcome.unwrap_or_else(|error| watches.warn(&error)),
        }
        drop(self);
        tokio::time::sleep(PAUSE).await;
    }

    fn apply(&self, event: WatchEvent<Pod>) -> Option<()> {
        let PodWatcher { watches, controller, sidecars, port: port_name, .. } = self.watcher;
        watches.has_warned.store(false, Relaxed);
        let (pod, place) = match &event {
            WatchEvent::Applied(pod) => (pod, watches.locate(pod)),
            WatchEvent::Deleted(pod) => (pod, None),
            _ => return None,
        };
        let (uid, name) = pod.metadata.uid.as_deref().zip(pod.metadata.name.as_ref())?;
        let id = EndpointId::Pod(Arc::new(PodRef { uid: uid.into(), name: name.parse().ok()? }));
        let is_new = sidecars.update(&id, place.map(|(_, port)| (pod, port)));
        let place = place.filter(|_| is_new || is_pod_ready(pod));

        let mut announced = self.announced.lock();
        if announced.get(&id).is_some_and(|known| place.is_none_or(|(now, _)| now != *known)) {
            announced.remove(&id);
            controller.withdraw(&id);
        }
        let (address, port) = place.filter(|_| is_new)?;
        let ports = [(port_name.clone(), port)].into();
        // If a slice has another pod at that address, the slices will settle it.
        controller
            .announce(&id, Location { addresses: [address].into(), ports, zone: None })
            .ok()?;
        announced.insert(id, address);
        Some(())
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.announced.get_mut().keys().for_each(|id| self.watcher.controller.withdraw(id));
        self.watcher.sidecars.clear_plans();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_address_is_taken_that_a_slice_could_not_hold() {
        let watches = PodWatches::new([10, 0, 0, 1].into());
        let locate = |address: &str| {
            let ports = json!([{"name": "queue-port", "containerPort": 8012}]);
            let spec = json!({"containers": [{"name": "app"}, {"name": "queue", "ports": ports}]});
            let pod = json!({"spec": spec, "status": {"podIP": address}});
            watches.locate(&serde_json::from_value(pod).unwrap())
        };
        assert_eq!(locate("10.0.0.2"), Some(([10, 0, 0, 2].into(), 8012)));
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.7", ""] {
            assert_eq!(locate(address), None, "{address}");
        }
    }
}

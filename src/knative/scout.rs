//! Watches a revision's pods while requests wait for the first of them.
//!
//! A pod's address is in its Pod a moment before it is in a slice, and the same event shows that
//! it has never been ready. So a cold start waits for no controller, and for no call of ours.
//! Nothing depends on it: the slices bring the same pods.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::sync::Semaphore;

use super::sidecar::Sidecars;
use crate::control::Keeper;
use crate::kubernetes::{container_port, has_ended, is_local, watch_briefly};
use crate::model::{EndpointId, Location, PodRef, PortName};

/// What the revision's private Service selects by.
const UID_LABEL: &str = "serving.knative.dev/revisionUID";
const SIDECAR_PORT: &str = "queue-port";
/// Each takes a connection to the API server.
const MOST_WATCHES: usize = 32;
/// How soon a watch is closed once no request waits.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// After a watch that ended before the wait did.
const PAUSE: Duration = Duration::from_secs(2);

/// What the scouts of all revisions share.
pub struct Scouting {
    watches: Semaphore,
    has_warned: AtomicBool,
    /// This activator is on loopback, so its pods are there too.
    is_on_loopback: bool,
}

impl Scouting {
    pub fn new(here: IpAddr) -> Self {
        let (watches, is_on_loopback) = (Semaphore::new(MOST_WATCHES), here.is_loopback());
        Self { watches, has_warned: AtomicBool::new(false), is_on_loopback }
    }

    /// Where a slice would list the pod, if one could.
    fn locate(&self, pod: &Pod) -> Option<(IpAddr, u16)> {
        let address = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        let named = IntOrString::String(SIDECAR_PORT.to_owned());
        let port =
            pod.spec.as_ref()?.containers.iter().find_map(|it| container_port(it, &named))?;
        (!has_ended(pod) && (self.is_on_loopback || !is_local(address))).then_some((address, port))
    }
}

pub struct Scout {
    pub scouting: Arc<Scouting>,
    pub keeper: Arc<Keeper>,
    pub sidecars: Arc<Sidecars>,
    pub revision_uid: String,
    pub port: PortName,
}

impl Scout {
    pub async fn run(self) {
        let service = &self.keeper.service;
        loop {
            let demand = service.next_waiter();
            if service.waiting() == 0 || service.has_pods() {
                demand.await;
                continue;
            }
            let served = async {
                while service.waiting() > 0 {
                    tokio::time::sleep(LOOK_AGAIN).await;
                }
            };
            tokio::select! {
                () = served => {}
                // Boxed, since most revisions are not being woken.
                () = Box::pin(self.watch()) => {}
            }
            self.sidecars.forget_sightings();
        }
    }

    async fn watch(&self) {
        let turn = self.scouting.watches.acquire().await;
        let pods = self.sidecars.cluster.api(Some(&self.sidecars.namespace));
        let labels = format!("{UID_LABEL}={}", self.revision_uid);
        let outcome = watch_briefly(&pods, &labels, |pod| _ = self.take_in(&pod)).await;
        drop(turn);
        let has_warned = self.scouting.has_warned.swap(outcome.is_err(), Relaxed);
        if let (Err(error), false) = (outcome, has_warned) {
            let advice = match error.code() {
                Some(403) => "; apply deploy/knative/rbac.yaml",
                _ => "",
            };
            tracing::warn!(
                "cannot watch pods, so cold starts take a little longer: {error}{advice}"
            );
        }
        tokio::time::sleep(PAUSE).await;
    }

    fn take_in(&self, pod: &Pod) -> Option<()> {
        let (uid, name) = pod.metadata.uid.as_deref().zip(pod.metadata.name.as_ref())?;
        let id = EndpointId::Pod(Arc::new(PodRef { uid: uid.into(), name: name.parse().ok()? }));
        let (address, port) = self.scouting.locate(pod)?;
        self.sidecars.sight(&id, pod, port).then_some(())?;
        let location =
            Location { addresses: [address].into(), ports: [(self.port.clone(), port)].into() };
        // If a slice has another pod at that address, the slices will settle it.
        self.keeper.expect(&id, location).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_address_is_taken_that_a_slice_could_not_hold() {
        let scouting = Scouting::new([10, 0, 0, 1].into());
        let locate = |address: &str| {
            let ports = json!([{"name": "queue-port", "containerPort": 8012}]);
            let spec = json!({"containers": [{"name": "app"}, {"name": "queue", "ports": ports}]});
            let pod = json!({"spec": spec, "status": {"podIP": address}});
            scouting.locate(&serde_json::from_value(pod).unwrap())
        };
        assert_eq!(locate("10.0.0.2"), Some(([10, 0, 0, 2].into(), 8012)));
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.7", ""] {
            assert_eq!(locate(address), None, "{address}");
        }
    }
}

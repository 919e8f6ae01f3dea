//! Asks a starting pod's sidecar, Knative's queue-proxy, whether the pod can serve.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::USER_AGENT;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;

use super::filter::NETWORK_PROBE;
use crate::clock;
use crate::control::{CallError, Candidate, EndpointSource, Inspection};
use crate::kubernetes::{Cluster, fetch_pod, inspect_pod_by};
use crate::model::{Check, EndpointId, HttpCheck, Moment, Name, Probe, ProbePlan, Scheme};

/// The sidecar holds a probe for up to 10 s while it polls the app, and answers as soon as it can.
const PROBE_TIMEOUT: Duration = Duration::from_secs(12);
const NAME: &str = "queue";
/// How long a Pod that a watch brought is as good as one that is read now.
const FRESH: Duration = Duration::from_secs(1);

pub struct Sidecars {
    pub cluster: Arc<Cluster>,
    pub namespace: Name,
    /// The pods that were just seen to be new, and when.
    sightings: Mutex<HashMap<EndpointId, (Moment, Box<ProbePlan>)>>,
}

impl Sidecars {
    pub fn new(cluster: Arc<Cluster>, namespace: Name) -> Self {
        Self { cluster, namespace, sightings: Mutex::default() }
    }

    /// Takes in a pod as it is now, with its port, or that it is gone. Returns whether it may be
    /// probed, in which case its next inspection needs no call.
    pub fn sight(&self, id: &EndpointId, pod: Option<(&Pod, u16)>) -> bool {
        let (now, mut sightings) = (clock::now(), self.sightings.lock());
        sightings.retain(|other, (seen, _)| other != id && now < *seen + FRESH);
        let inspection = pod.map(|(pod, port)| inspect_pod_by(probe(port), pod));
        let Some(Inspection::Probe(plan)) = inspection else { return false };
        sightings.insert(id.clone(), (now, plan));
        true
    }

    pub fn forget_sightings(&self) {
        *self.sightings.lock() = HashMap::new();
    }

    fn take_sighting(&self, candidate: &Candidate) -> Option<Box<ProbePlan>> {
        let (seen, plan) = self.sightings.lock().remove(&candidate.id)?;
        (clock::now() < seen + FRESH && plan.readiness.check.port() == candidate.port)
            .then_some(plan)
    }
}

#[async_trait]
impl EndpointSource for Sidecars {
    async fn inspect(&self, candidate: &Candidate) -> Result<Inspection, CallError> {
        let EndpointId::Pod(wanted) = &candidate.id else {
            return Ok(Inspection::Never("it names no pod"));
        };
        if let Some(plan) = self.take_sighting(candidate) {
            return Ok(Inspection::Probe(plan));
        }
        Ok(match fetch_pod(&self.cluster, &self.namespace, wanted).await? {
            Some(pod) => inspect_pod_by(probe(candidate.port), &pod),
            None => Inspection::Never("its pod no longer exists"),
        })
    }
}

/// Without both headers the sidecar would pass the request on to the app.
fn probe(port: u16) -> Probe {
    let headers = HeaderMap::from_iter([
        (NETWORK_PROBE, HeaderValue::from_static(NAME)),
        (USER_AGENT, HeaderValue::from_static("Knative-Activator-Probe")),
    ]);
    let path = PathAndQuery::from_static("/healthz");
    let check = Check::HttpSays(HttpCheck { port, scheme: Scheme::Http, path, headers }, NAME);
    Probe { timeout: PROBE_TIMEOUT, ..Probe::of(check) }
}

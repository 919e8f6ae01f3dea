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

/// A probe's timeout. It is longer than the 10 s for which the sidecar holds a probe while it polls
/// the app.
const PROBE_TIMEOUT: Duration = Duration::from_secs(12);
const NAME: &str = "queue";
/// How long a Pod that a watch brought is as good as one that is read now.
const FRESH: Duration = Duration::from_secs(1);

pub struct Sidecars {
    pub cluster: Arc<Cluster>,
    pub namespace: Name,
    /// The probe plans of pods that a watch has just shown to be new, and when it did.
    plans: Mutex<HashMap<EndpointId, (Moment, Box<ProbePlan>)>>,
}

impl Sidecars {
    pub fn new(cluster: Arc<Cluster>, namespace: Name) -> Self {
        Self { cluster, namespace, plans: Mutex::default() }
    }

    /// Records a pod and its port, or that it is gone. Returns whether it may be probed, in which
    /// case its next inspection needs no call.
    pub fn update(&self, id: &EndpointId, pod: Option<(&Pod, u16)>) -> bool {
        let (now, mut plans) = (clock::now(), self.plans.lock());
        plans.retain(|other, (seen, _)| other != id && now < *seen + FRESH);
        let inspection = pod.map(|(pod, port)| inspect_pod_by(probe(port), pod));
        let Some(Inspection::Probe(plan)) = inspection else { return false };
        plans.insert(id.clone(), (now, plan));
        true
    }

    pub fn clear_plans(&self) {
        *self.plans.lock() = HashMap::new();
    }

    fn take_plan(&self, candidate: &Candidate) -> Option<Box<ProbePlan>> {
        let (seen, plan) = self.plans.lock().remove(&candidate.id)?;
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
        if let Some(plan) = self.take_plan(candidate) {
            return Ok(Inspection::Probe(plan));
        }
        Ok(match fetch_pod(&self.cluster, &self.namespace, wanted).await? {
            Some(pod) => inspect_pod_by(probe(candidate.port), &pod),
            None => Inspection::Never("its pod no longer exists"),
        })
    }
}

/// The sidecar's probe. Without both headers it would pass the request on to the app.
fn probe(port: u16) -> Probe {
    let headers = HeaderMap::from_iter([
        (NETWORK_PROBE, HeaderValue::from_static(NAME)),
        (USER_AGENT, HeaderValue::from_static("Knative-Activator-Probe")),
    ]);
    let path = PathAndQuery::from_static("/healthz");
    let check = Check::HttpWithBody(HttpCheck { port, scheme: Scheme::Http, path, headers }, NAME);
    Probe { timeout: PROBE_TIMEOUT, ..Probe::of(check) }
}

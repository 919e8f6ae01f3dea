//! Finds out from the cluster why a service has no pod to serve it.
//!
//! `wakegate explain` and the log line of a hold-timeout both come from here. It only reads, and a
//! read that fails costs only the causes that it would have shown.

mod pod;
mod workload;

use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use crate::kubernetes::client::{ApiError, Cluster, call};
use crate::kubernetes::service::{Selector, selector};
use crate::kubernetes::watch::{Watched, next_page};
use crate::kubernetes::workload::pod::{is_ready, is_wanted};
use crate::kubernetes::workload::scale;
use crate::model::{Name, WorkloadRef};

const PAGE_SIZE: u32 = 50;
const MAX_PAGES: usize = 4;
/// The most pods that are examined. Those of one workload mostly fail alike, and each costs a call.
const MAX_PODS_EXAMINED: usize = 5;
const MAX_CAUSE_BYTES: usize = 600;
const FAILS_PROBE: &str = "is failing its probe";

#[derive(Default)]
pub struct Diagnosis {
    /// What stands in the way of a start. Each is one line with no control characters.
    pub causes: Vec<String>,
    /// Pods that are on their way, with nothing wrong so far.
    pub progress: Vec<String>,
    /// What could not be looked at.
    pub unseen: Vec<String>,
}

impl Diagnosis {
    /// The likely causes when a running pod refuses connections.
    pub const REFUSED: &str = "if the app has started, it may listen on another port, or on 127.0.0.1 only, where it needs 0.0.0.0";

    /// The most useful of its findings, in one line.
    pub fn summary(&self) -> Option<String> {
        let found = [&self.causes, &self.progress, &self.unseen];
        found.into_iter().find(|lines| !lines.is_empty()).map(|lines| lines.join("; "))
    }

    /// Drops the probe failure of a pod that has passed wakegate's probe since. The kubelet's Event
    /// stays, and the pod is not ready before the kubelet's next try.
    pub fn forget_probe_failure(&mut self, pod: &str) {
        let stale = format!("pod {pod} {FAILS_PROBE}");
        self.causes.retain(|cause| !cause.starts_with(&stale));
    }
}

pub async fn diagnose(
    cluster: &Cluster,
    namespace: &Name,
    service: &Name,
    workload: Option<&WorkloadRef>,
) -> Diagnosis {
    let mut diagnoser = Diagnoser { cluster, namespace, found: Diagnosis::default() };
    let mut object = None;
    if let Some(workload) = workload {
        object = diagnoser.examine_workload(workload).await;
    }
    diagnoser.examine_service(service, workload.zip(object.as_ref())).await;
    diagnoser.finish()
}

/// Like [`diagnose`], for a workload with no Service. Its pods are found by its template's labels.
pub async fn diagnose_worker(
    cluster: &Cluster,
    namespace: &Name,
    workload: &WorkloadRef,
) -> Diagnosis {
    let mut diagnoser = Diagnoser { cluster, namespace, found: Diagnosis::default() };
    let object = diagnoser.examine_workload(workload).await;
    let labels = object.and_then(|it| selector::template_labels(&it.data));
    if let Some(selector) = labels.and_then(Selector::new) {
        let mut pods = diagnoser.pods(&selector).await.unwrap_or_default();
        pods.retain(is_wanted);
        diagnoser.examine_pods(&pods).await;
    }
    diagnoser.finish()
}

struct Diagnoser<'a> {
    cluster: &'a Cluster,
    namespace: &'a Name,
    found: Diagnosis,
}

impl Diagnoser<'_> {
    fn finish(self) -> Diagnosis {
        let mut found = self.found;
        for line in found.causes.iter_mut().chain(&mut found.progress).chain(&mut found.unseen) {
            *line = one_line(line);
        }
        found
    }

    fn note_error<T>(&mut self, what: &str, outcome: Result<T, ApiError>) -> Option<T> {
        let note = outcome.as_ref().err().map(|error| format!("cannot look at {what}: {error}"));
        self.found.unseen.extend(note.filter(|note| !self.found.unseen.contains(note)));
        outcome.ok()
    }

    async fn examine_workload(&mut self, workload: &WorkloadRef) -> Option<DynamicObject> {
        let api = scale::api(self.cluster, self.namespace, workload).await;
        let api = api.map_err(|error| self.found.causes.push(error.to_string())).ok()?;
        let object = call(api.get_opt(&workload.name)).await;
        let Some(object) = self.note_error(&workload.to_string(), object)? else {
            self.found.causes.push(format!("{workload} does not exist"));
            return None;
        };
        if workload::lacks_pods(&object) {
            let warning = self.last_warning(object.uid(), |reason| reason == "FailedCreate").await;
            let refusal = workload::refusal(&object).or(warning);
            let cause = refusal.map(|why| format!("{workload} cannot create pods: {why}"));
            self.found.causes.extend(cause);
        }
        self.found.causes.extend(workload::paused(workload, &object));
        self.found.causes.extend(workload::reset(workload, &object));
        Some(object)
    }

    async fn examine_service(
        &mut self,
        name: &Name,
        workload: Option<(&WorkloadRef, &DynamicObject)>,
    ) -> Option<()> {
        let service = call(self.cluster.api::<Service>(Some(self.namespace)).get_opt(name)).await;
        let Some(service) = self.note_error(&format!("Service {name}"), service)? else {
            self.found.causes.push(format!("Service {name} does not exist"));
            return None;
        };
        // Without a selector, someone else writes its slices.
        let selector = Selector::of(&service)?;
        let pods = self.pods(&selector).await;
        let template = workload.and_then(|(workload, object)| {
            Some((workload, selector::template_labels(&object.data)?))
        });
        let is_empty = pods.as_ref().is_some_and(Vec::is_empty);
        match template {
            // A controller may add labels to those of the template, so pods that match settle it.
            Some((workload, labels))
                if !selector.matches(&labels) && pods.as_ref().is_none_or(Vec::is_empty) =>
            {
                self.found.causes.push(format!(
                    "the selector of Service {name} ({selector}) matches nothing: the pods of {workload} have the labels {}",
                    selector::format_labels(&labels)
                ));
            }
            None if is_empty => self
                .found
                .progress
                .push(format!("the selector of Service {name} ({selector}) matches no pod")),
            _ => {}
        }
        let pods: Vec<_> = pods?.into_iter().filter(is_wanted).collect();
        self.found.causes.extend(unknown_target_port(&service, &pods));
        self.examine_pods(&pods).await;
        Some(())
    }

    async fn pods(&mut self, selector: &Selector) -> Option<Vec<Pod>> {
        let api = self.cluster.api::<Pod>(Some(self.namespace));
        let pods = first_pages(&api, selector.params()).await;
        self.note_error("pods", pods)
    }

    async fn examine_pods(&mut self, pods: &[Pod]) {
        let mut reported = Vec::new();
        for pod in pods.iter().filter(|pod| !is_ready(pod)).take(MAX_PODS_EXAMINED) {
            let problem = match pod::problem(pod) {
                Some(problem) => Some(problem),
                None => {
                    let running = pod::is_running(pod);
                    let is_relevant = |reason: &str| (reason == "Unhealthy") == running;
                    let warning = self.last_warning(pod.uid(), is_relevant).await;
                    let what = if running { FAILS_PROBE } else { "cannot start" };
                    warning.map(|warning| match warning.contains("connection refused") {
                        true if running => format!("{what}: {warning}; {}", Diagnosis::REFUSED),
                        _ => format!("{what}: {warning}"),
                    })
                }
            };
            let name = pod.name_any();
            match problem {
                Some(problem) if reported.contains(&problem) => {}
                Some(problem) => {
                    self.found.causes.push(format!("pod {name} {problem}"));
                    reported.push(problem);
                }
                None => self.found.progress.push(format!("pod {name} {}", pod::stage(pod))),
            }
        }
    }

    /// The message of the newest warning about an object, among those with a relevant reason.
    async fn last_warning(
        &mut self,
        uid: Option<String>,
        is_relevant: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let about = format!("involvedObject.uid={},type=Warning", uid?);
        let api = self.cluster.api::<Event>(Some(self.namespace));
        let events = first_pages(&api, ListParams::default().fields(&about)).await;
        let events = self.note_error("Events", events)?.into_iter();
        let relevant = events.filter(|event| event.reason.as_deref().is_some_and(&is_relevant));
        relevant.max_by_key(|event| event.last_timestamp.clone())?.message
    }
}

async fn first_pages<K: Watched>(api: &Api<K>, params: ListParams) -> Result<Vec<K>, ApiError> {
    let (mut params, mut items) = (params.limit(PAGE_SIZE), Vec::new());
    for _ in 0..MAX_PAGES {
        let page = call(api.list(&params)).await?;
        items.extend(page.items);
        let Some(next) = next_page(params, &page.metadata) else { break };
        params = next;
    }
    Ok(items)
}

/// Names a `targetPort` that no pod declares. Kubernetes leaves such pods out of the port's slices.
fn unknown_target_port(service: &Service, pods: &[Pod]) -> Option<String> {
    let mut ports = service.spec.as_ref()?.ports.iter().flatten();
    let unknown = ports.find_map(|port| match &port.target_port {
        Some(IntOrString::String(name)) if !pods.iter().any(|it| pod::has_port(it, name)) => {
            Some(name)
        }
        _ => None,
    });
    let (port, service) = (unknown.filter(|_| !pods.is_empty())?, service.name_any());
    Some(format!("Service {service} has the targetPort {port}, but no pod has a port of that name"))
}

fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(MAX_CAUSE_BYTES));
    line
}

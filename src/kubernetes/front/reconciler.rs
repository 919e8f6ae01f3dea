//! Writes one Activation's Services: its front, the front's slice and the leave record.
//!
//! It takes one step at a time from the observed state, and only while this replica leads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Endpoints, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::Api;
use kube::api::{DeleteParams, Patch, Preconditions};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{leave, objects};
use crate::control::CallError;
use crate::kubernetes::client::{ApiError, call, creating, patching, unless_gone};
use crate::kubernetes::queue::{Reconciler, Requeue, Retry};
use crate::kubernetes::service::{
    LEAVE_ANNOTATION, LeaveRecord, Manager, ServiceName, ServicePort, ServiceView, SliceView,
};
use crate::kubernetes::status::StatusWriter;
use crate::model::{Backoff, Moment, Name, PortName};

/// How long a write is given to show in the watch before it is made again.
const WATCH_LAG: Duration = Duration::from_secs(2);

/// What the controller last saw of one Activation's Services.
#[derive(Default, PartialEq)]
pub struct ObservedState {
    /// A Service has no plan while the Activation has a fault that it depends on.
    pub plans: Vec<Plan>,
    pub published: Vec<PublishedSlice>,
}

/// A slice of ours that exists, and must list the live replicas whatever else is wrong.
#[derive(PartialEq)]
pub struct PublishedSlice {
    pub front: ServiceName,
    pub front_uid: String,
    pub slice: Arc<SliceView>,
}

/// What one Service should be, and what it is now.
#[derive(PartialEq)]
pub struct Plan {
    /// The Service that carries the record: the front, or the backend if there is none.
    pub holder: ServiceName,
    pub view: Option<Arc<ServiceView>>,
    pub record: LeaveRecord,
    pub front: Option<FrontPlan>,
}

#[derive(PartialEq)]
pub struct FrontPlan {
    pub backend_ports: Vec<ServicePort>,
    /// For each of the front's ports, its number on the replicas. Absent until status has them all.
    pub numbers: Option<Vec<(PortName, u16)>>,
    pub slices: Vec<Arc<SliceView>>,
}

enum Step<'a> {
    CreateFront(&'a [ServicePort]),
    CopyPorts(&'a [ServicePort]),
    NameTargets,
    WriteRecord(&'a Plan),
    WriteSlice(Box<EndpointSlice>),
    /// Deletes a slice that the front's selector left behind, which sends callers past wakegate.
    DeleteSlice {
        name: &'a str,
        uid: Option<&'a str>,
    },
}

pub struct ServiceReconciler {
    status: Arc<StatusWriter>,
    omits_target_ref: bool,
    observed: Mutex<Arc<ObservedState>>,
    changed: Notify,
}

impl Reconciler for ServiceReconciler {
    const BACKOFF: Backoff = Backoff::millis(200, 30_000);

    fn changed(&self) -> &Notify {
        &self.changed
    }

    fn due(&self) -> Moment {
        let observed = self.observed.lock().clone();
        self.next_step(&observed).map_or(Moment::NEVER, |_| Moment::START)
    }

    async fn reconcile(&self, failures: u32) -> Result<Requeue, Retry> {
        let outcome = self.take_next_step().await;
        self.status.set_write_fault(outcome.as_ref().err().and_then(CallError::fault).cloned());
        let Err(error) = outcome else { return Ok(Requeue::OnChangeOrAfter(WATCH_LAG)) };
        if !matches!(error, CallError::Conflict) || failures >= 3 {
            tracing::warn!(service = %self.status.id, "cannot write its Service or slice: {error}");
        }
        Err(Retry)
    }
}

impl ServiceReconciler {
    pub fn new(status: Arc<StatusWriter>, omits_target_ref: bool) -> Self {
        Self { status, omits_target_ref, observed: Mutex::default(), changed: Notify::new() }
    }

    pub fn observe(&self, observed: ObservedState) {
        let mut known = self.observed.lock();
        if **known != observed {
            *known = observed.into();
            self.changed.notify_one();
        }
    }

    /// The step, and the Service that it concerns.
    fn next_step<'a>(&self, observed: &'a ObservedState) -> Option<(&'a ServiceName, Step<'a>)> {
        let ObservedState { plans, published } =
            self.status.install.writes().then_some(observed)?;
        // First, so that no other step can keep dead replicas listed by failing.
        let refresh = published.iter().find_map(|it| Some((&it.front, self.refresh(it, plans)?)));
        refresh.or_else(|| plans.iter().find_map(|it| Some((&it.holder, self.planned_step(it)?))))
    }

    /// The write that brings a published slice up to date, if it needs one.
    fn refresh(&self, own: &PublishedSlice, plans: &[Plan]) -> Option<Step<'static>> {
        let Manager::Wakegate { version, ports: published, endpoints: listed } = &own.slice.manager
        else {
            return None;
        };
        let plan = plans.iter().find(|plan| plan.holder == own.front);
        let planned = plan.and_then(|plan| plan.front.as_ref()?.numbers.as_deref());
        // A new port must not empty the slice while the replicas are opening it.
        let is_open = |ports: &&[_]| self.endpoints(ports, &[]).is_some_and(|it| !it.is_empty());
        let ports = planned.filter(is_open).unwrap_or(published);
        let endpoints = self.endpoints(ports, listed)?;
        (**published != *ports || **listed != *endpoints).then(|| {
            let mut slice =
                objects::slice(&own.front, &own.front_uid, self.is_ipv6(), endpoints, ports);
            slice.metadata.resource_version.clone_from(version);
            Step::WriteSlice(slice.into())
        })
    }

    fn is_ipv6(&self) -> bool {
        self.status.install.replica.as_ref().is_some_and(|it| it.address.is_ipv6())
    }

    fn planned_step<'a>(&self, plan: &'a Plan) -> Option<Step<'a>> {
        let Some(view) = &plan.view else {
            return plan.front.as_ref().map(|front| Step::CreateFront(&front.backend_ports));
        };
        // A backend may carry another Activation's record, which stays until that one has left.
        let is_anothers =
            |it: &LeaveRecord| plan.front.is_none() && it.activation != plan.record.activation;
        if view.leave.as_deref().is_none_or(|it| *it != plan.record && !is_anothers(it)) {
            return Some(Step::WriteRecord(plan));
        }
        let front = plan.front.as_ref()?;
        let published = front.slices.iter().find_map(|slice| match &slice.manager {
            Manager::Wakegate { ports, .. } => Some(ports),
            _ => None,
        });
        // A node refuses the callers of a port whose name the slice does not have yet.
        let is_published = |port: &ServicePort| {
            published.is_none_or(|all| all.iter().any(|(name, _)| *name == port.name))
        };
        if view.is_ours
            && (view.ports != front.backend_ports || view.has_numeric_target)
            && front.backend_ports.iter().all(is_published)
        {
            return Some(Step::CopyPorts(&front.backend_ports));
        }
        // With one port a number does no harm, and the Service is somebody else's.
        if !view.is_ours && view.has_numeric_target && view.ports.len() > 1 {
            return Some(Step::NameTargets);
        }
        let ports = front.numbers.as_ref()?;
        let endpoints = self.endpoints(ports, &[]).filter(|all| !all.is_empty())?;
        if published.is_none() {
            let slice =
                objects::slice(&plan.holder, view.uid.as_ref()?, self.is_ipv6(), endpoints, ports);
            return Some(Step::WriteSlice(slice.into()));
        }
        front.slices.iter().find_map(|slice| match &slice.manager {
            Manager::Kubernetes { name, uid } => {
                Some(Step::DeleteSlice { name, uid: uid.as_deref() })
            }
            _ => None,
        })
    }

    /// What a slice with these ports should list, if that is known.
    ///
    /// A replica that is stopping stays `listed`, as terminating, until it exits: some network
    /// plugins reset the connections to an endpoint that leaves its slice.
    fn endpoints(&self, ports: &[(PortName, u16)], listed: &[Endpoint]) -> Option<Vec<Endpoint>> {
        let install = &self.status.install;
        let numbers: Vec<_> = ports.iter().map(|(_, number)| *number).collect();
        let ready = install.fleet()?.listening(&self.status.id, &numbers)?;
        let replicas = install.replicas.lock();
        let listed = listed.iter().filter_map(|it| it.addresses.first()?.parse().ok());
        let stopping = listed.filter(|it| replicas.get(it).is_some_and(|it| it.is_leaving));
        let addresses: BTreeSet<_> = stopping.chain(ready.iter().copied()).collect();
        let endpoint = |address| {
            let mut replica = replicas.get(&address).cloned().unwrap_or_default();
            replica.pod.take_if(|_| self.omits_target_ref);
            objects::endpoint(address, replica, ready.contains(&address))
        };
        Some(addresses.into_iter().map(endpoint).collect())
    }

    async fn take_next_step(&self) -> Result<(), CallError> {
        let cluster = &self.status.install.cluster;
        let observed = self.observed.lock().clone();
        let Some((holder, step)) = self.next_step(&observed) else { return Ok(()) };
        let ServiceName { namespace, name } = holder;
        let (services, slices) = (
            cluster.api::<Service>(Some(namespace)),
            cluster.api::<EndpointSlice>(Some(namespace)),
        );
        let patch = async |patch: Value| {
            call(services.patch(name, &patching(), &Patch::Merge(patch))).await
        };
        match step {
            Step::CreateFront(ports) => {
                let service = objects::service(holder, &self.status.id.name, ports);
                call(services.create(&creating(), &service)).await?;
            }
            Step::CopyPorts(ports) => {
                _ = patch(json!({"spec": {"ports": objects::service_ports(ports)}})).await?
            }
            Step::NameTargets => name_targets(&services, name).await?,
            Step::WriteRecord(plan) => {
                let former = plan.view.as_ref().and_then(|view| view.leave.as_ref());
                if let Some(former) = former.filter(|it| it.workload != plan.record.workload) {
                    leave::wake(cluster, namespace, former).await?;
                }
                let record = plan.record.is_needed().then(|| json!(plan.record).to_string());
                patch(json!({"metadata": {"annotations": {LEAVE_ANNOTATION: record}}})).await?;
            }
            Step::WriteSlice(slice) if slice.metadata.resource_version.is_some() => {
                call(slices.replace(&objects::slice_name(name), &creating(), &slice)).await?;
            }
            Step::WriteSlice(slice) => _ = call(slices.create(&creating(), &slice)).await?,
            Step::DeleteSlice { name: slice, uid } => {
                // First, or it would be mirrored into a new slice.
                let endpoints = cluster.api::<Endpoints>(Some(namespace));
                unless_gone(call(endpoints.delete(name, &DeleteParams::default())).await)?;
                let same = Preconditions { uid: uid.map(str::to_owned), resource_version: None };
                unless_gone(
                    call(slices.delete(slice, &DeleteParams::default().preconditions(same))).await,
                )?;
            }
        }
        Ok(())
    }
}

/// Replaces the numeric target ports of an adopted front.
async fn name_targets(services: &Api<Service>, name: &Name) -> Result<(), ApiError> {
    let Service { metadata, spec, .. } = call(services.get(name)).await?;
    let spec = spec.filter(|it| it.selector.as_ref().is_none_or(|labels| labels.is_empty()));
    let Some(mut ports) = spec.and_then(|spec| spec.ports) else { return Ok(()) };
    objects::name_targets(&mut ports);
    let params = patching();
    let patch =
        async |patch: Value| call(services.patch(name, &params, &Patch::Merge(patch))).await;
    let unchanged = json!({"resourceVersion": metadata.resource_version});
    let metadata = patch(json!({"metadata": unchanged, "spec": {"ports": ports}})).await?.metadata;
    // As the fields' manager, wakegate would make the owner's next server-side apply fail.
    let mut managers = metadata.managed_fields.unwrap_or_default();
    managers.retain(|it| it.manager != params.field_manager);
    let disown = json!({"resourceVersion": metadata.resource_version, "managedFields": managers});
    patch(json!({"metadata": disown})).await.map(drop)
}

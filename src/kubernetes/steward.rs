//! Makes the writes that one Activation needs besides its status: its front, the front's slice,
//! and the record of how to leave.
//!
//! It takes one step at a time from what discovery last saw, and only while this replica leads.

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

use super::api::{ApiError, call, creating, patching, unless_gone};
use super::backend::{Manager, ServiceFacts, ServiceName, ServicePort, SliceFacts};
use super::front::objects::{self, Listing};
use super::leave::{self, LEAVE_ANNOTATION, LeaveRecord};
use super::status::StatusWriter;
use crate::control::CallError;
use crate::model::{Backoff, Name, PortName};

/// How long a step is given to show in the watch before it is taken again.
const ECHO: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff::millis(200, 30_000);

/// What concerns one Service.
#[derive(Debug, PartialEq)]
pub struct Sight {
    /// Absent while the Activation has a fault that it depends on.
    pub plan: Option<Plan>,
    pub upkeep: Option<Upkeep>,
}

/// A slice that is already published.
#[derive(Debug, PartialEq)]
pub struct Upkeep {
    pub front: ServiceName,
    pub front_uid: String,
    pub slice: Arc<SliceFacts>,
}

/// What is wanted, beside what is there.
#[derive(Debug, PartialEq)]
pub struct Plan {
    /// The Service that carries the record: the front, or the backend if there is none.
    pub holder: ServiceName,
    pub facts: Option<Arc<ServiceFacts>>,
    pub record: LeaveRecord,
    pub front: Option<FrontSight>,
}

#[derive(Debug, PartialEq)]
pub struct FrontSight {
    pub backend_ports: Vec<ServicePort>,
    /// For each of the front's ports, its number on the replicas. Absent until status has them all.
    pub numbers: Option<Vec<(PortName, u16)>>,
    pub slices: Vec<Arc<SliceFacts>>,
}

enum Step<'a> {
    CreateFront(&'a [ServicePort]),
    CopyPorts(&'a [ServicePort]),
    NameTargets,
    Record(&'a Plan),
    WriteSlice {
        uid: &'a str,
        endpoints: Vec<Endpoint>,
        ports: &'a [(PortName, u16)],
        version: Option<&'a str>,
    },
    /// What the front's selector left behind, which still sends callers past wakegate.
    ClearLeftover {
        name: &'a str,
        uid: Option<&'a str>,
    },
}

pub struct Steward {
    status: Arc<StatusWriter>,
    omits_target_ref: bool,
    sights: Mutex<Arc<[Sight]>>,
    changed: Notify,
}

impl Steward {
    pub fn new(status: Arc<StatusWriter>, omits_target_ref: bool) -> Arc<Self> {
        Arc::new(Self {
            status,
            omits_target_ref,
            sights: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn see(&self, mut sights: Vec<Sight>) {
        sights.retain(|it| it.plan.is_some() || it.upkeep.is_some());
        let mut known = self.sights.lock();
        if **known != *sights {
            *known = sights.into();
            self.changed.notify_one();
        }
    }

    /// Makes all the writes for its Activation, those of the status writer included.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.keep_objects(), self.status.keep_status(), self.status.keep_events());
    }

    fn has_step(&self) -> bool {
        let sights = self.sights.lock().clone();
        self.next_step(&sights).is_some()
    }

    async fn keep_objects(&self) {
        let install = &self.status.install;
        let (mut fleet_changes, mut failures) = (install.changes(), 0u32);
        let mut replicas = install.directory.replicas.subscribe();
        loop {
            if !self.has_step() {
                self.status.set_write_fault(None);
                tokio::select! {
                    () = self.changed.notified() => {}
                    () = fleet_changes.next() => {}
                    Ok(()) = replicas.changed() => {}
                }
                continue;
            }
            failures = self.step_in_turn(failures).await;
            if failures == 0 {
                // Over either way: the step has shown, or it is time to look again.
                let _ = tokio::time::timeout(ECHO, self.changed.notified()).await;
            } else {
                tokio::time::sleep(RETRY.jittered(failures)).await;
            }
        }
    }

    /// Returns how many steps have now failed in a row.
    async fn step_in_turn(&self, failures: u32) -> u32 {
        let _turn = self.status.install.cluster.background_calls.acquire().await;
        // Boxed only now, as thousands may wait for a turn at once.
        let Err(error) = Box::pin(self.take_next_step()).await else { return 0 };
        if !matches!(error, CallError::Conflict) || failures >= 3 {
            tracing::warn!(service = %self.status.id, "cannot write its Service or slice: {error}");
        }
        self.status.set_write_fault(error.fault().cloned());
        failures.saturating_add(1)
    }

    /// The step, and the Service that it concerns.
    fn next_step<'a>(&self, sights: &'a [Sight]) -> Option<(&'a ServiceName, Step<'a>)> {
        // First, so that no other step can keep dead replicas listed by failing.
        let upkeep = || sights.iter().find_map(|sight| self.upkeep_step(sight));
        let planned = || {
            let mut plans = sights.iter().flat_map(|sight| &sight.plan);
            plans.find_map(|plan| Some((&plan.holder, self.planned_step(plan)?)))
        };
        self.status.install.writes().then(|| upkeep().or_else(planned))?
    }

    fn upkeep_step<'a>(&self, sight: &'a Sight) -> Option<(&'a ServiceName, Step<'a>)> {
        let Upkeep { front, front_uid, slice } = sight.upkeep.as_ref()?;
        let Manager::Wakegate { version, ports: published, endpoints: listed } = &slice.manager
        else {
            return None;
        };
        let planned = sight.plan.as_ref().and_then(|plan| plan.front.as_ref()?.numbers.as_deref());
        // A new port must not empty the slice while the replicas are opening it.
        let is_open = |ports: &&[_]| self.endpoints(ports, &[]).is_some_and(|it| !it.is_empty());
        let ports = planned.filter(is_open).unwrap_or(published);
        let endpoints = self.endpoints(ports, listed)?;
        let is_current = **published == *ports && **listed == *endpoints;
        let version = version.as_deref();
        (!is_current)
            .then_some((front, Step::WriteSlice { uid: front_uid, endpoints, ports, version }))
    }

    fn planned_step<'a>(&self, plan: &'a Plan) -> Option<Step<'a>> {
        let Some(facts) = &plan.facts else {
            return plan.front.as_ref().map(|front| Step::CreateFront(&front.backend_ports));
        };
        // A backend may carry another Activation's record, which stays until that one has left.
        let is_anothers =
            |it: &LeaveRecord| plan.front.is_none() && it.activation != plan.record.activation;
        if facts.leave.as_deref().is_none_or(|it| *it != plan.record && !is_anothers(it)) {
            return Some(Step::Record(plan));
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
        if facts.is_ours
            && (facts.ports != front.backend_ports || facts.has_numeric_target)
            && front.backend_ports.iter().all(is_published)
        {
            return Some(Step::CopyPorts(&front.backend_ports));
        }
        // With one port a number does no harm, and the Service is somebody else's.
        if !facts.is_ours && facts.has_numeric_target && facts.ports.len() > 1 {
            return Some(Step::NameTargets);
        }
        let ports = front.numbers.as_ref()?;
        let endpoints = self.endpoints(ports, &[]).filter(|all| !all.is_empty())?;
        if published.is_none() {
            let uid = facts.uid.as_deref()?;
            return Some(Step::WriteSlice { uid, endpoints, ports, version: None });
        }
        front.slices.iter().find_map(|slice| match &slice.manager {
            Manager::Kubernetes { name, uid } => {
                Some(Step::ClearLeftover { name, uid: uid.as_deref() })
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
        let replicas = install.directory.replicas.borrow();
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
        // Much may have changed while it waited for its turn.
        let sights = self.sights.lock().clone();
        let Some((holder, step)) = self.next_step(&sights) else { return Ok(()) };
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
            Step::Record(plan) => {
                let former = plan.facts.as_ref().and_then(|facts| facts.leave.as_ref());
                if let Some(former) = former.filter(|it| it.workload != plan.record.workload) {
                    leave::wake(cluster, namespace, former).await?;
                }
                let record = plan.record.is_needed().then(|| json!(plan.record).to_string());
                patch(json!({"metadata": {"annotations": {LEAVE_ANNOTATION: record}}})).await?;
            }
            Step::WriteSlice { uid, endpoints, ports, version } => {
                let is_ipv6 =
                    self.status.install.replica.as_ref().is_some_and(|it| it.address.is_ipv6());
                let listing = Listing {
                    front: holder,
                    front_uid: uid,
                    is_ipv6,
                    endpoints: &endpoints,
                    ports,
                };
                let mut slice = objects::slice(&listing);
                slice.metadata.resource_version = version.map(str::to_owned);
                match version {
                    Some(_) => {
                        call(slices.replace(&objects::slice_name(name), &creating(), &slice))
                            .await?
                    }
                    None => call(slices.create(&creating(), &slice)).await?,
                };
            }
            Step::ClearLeftover { name: slice, uid } => {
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

//! An Environment's record: whether it sleeps, and the counts that have yet to be given back.
//!
//! It is an annotation on a headless Service of wakegate's that has no owner. So it outlives the
//! Environment, whose deletion needs no finalizer, and wakegate needs no right to edit workloads.

use std::num::NonZeroU32;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::object::Workload;
use crate::kubernetes::client::{ApiError, Cluster, call, creating, patching, unless_gone};
use crate::kubernetes::front::objects::metadata;
use crate::kubernetes::service::{MANAGER, SERVICE_MANAGER_LABEL};
use crate::model::{Name, ServiceId, WorkloadRef, fnv1a};

/// The annotation that holds a [`Record`] as JSON, and the label by which its Services are found.
pub const RECORD: &str = "wakegate.dev/sleep-record";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub install: String,
    pub environment: Name,
    /// False from a wake until every count is back.
    pub asleep: bool,
    pub members: Vec<Count>,
}

/// A member as it was before the sleep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    #[serde(flatten)]
    pub workload: WorkloadRef,
    pub replicas: NonZeroU32,
    pub uid: String,
    /// A later one with a count above zero shows that somebody else has written that.
    pub generation: i64,
}

impl Count {
    /// The count to record. `None` for a workload at zero, which stays there.
    pub fn of(workload: &Workload) -> Option<Self> {
        let Workload { reference, uid, generation, replicas, .. } = workload;
        let (workload, replicas) = (reference.clone(), NonZeroU32::new(*replicas)?);
        Some(Self { workload, replicas, uid: uid.clone(), generation: *generation })
    }

    pub fn is_of(&self, workload: &Workload) -> bool {
        (&self.workload.kind, &self.workload.name)
            == (&workload.reference.kind, &workload.reference.name)
    }

    /// Whether the workload has not been edited since.
    pub fn is_current(&self, workload: &Workload) -> bool {
        self.uid == workload.uid && workload.generation <= self.generation
    }
}

impl Record {
    pub fn count_of(&self, workload: &Workload) -> Option<&Count> {
        self.members.iter().find(|it| it.is_of(workload))
    }

    pub fn awake(&self) -> Self {
        Self { asleep: false, ..self.clone() }
    }

    /// The record of a sleep of these workloads. Counts that are not yet back stay in it.
    pub fn put_to_sleep<'a>(mut self, workloads: impl Iterator<Item = &'a Workload>) -> Self {
        for (count, workload) in workloads.filter_map(|it| Some((Count::of(it)?, it))) {
            self.members.retain(|it| !it.is_of(workload));
            self.members.push(count);
        }
        Self { asleep: true, ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecord {
    pub id: ServiceId,
    pub version: Option<String>,
    pub record: Record,
}

impl StoredRecord {
    pub fn of(service: Service) -> Option<Self> {
        let record: Record = serde_json::from_str(service.annotations().get(RECORD)?).ok()?;
        let id = ServiceId {
            namespace: service.namespace()?.parse().ok()?,
            name: record.environment.clone(),
        };
        (service.name_any() == service_name(&id.name)).then(|| Self {
            id,
            version: service.resource_version(),
            record,
        })
    }

    pub async fn read(cluster: &Cluster, id: &ServiceId) -> Result<Option<Self>, ApiError> {
        let api = cluster.api::<Service>(Some(&id.namespace));
        Ok(call(api.get_opt(&service_name(&id.name))).await?.and_then(Self::of))
    }

    pub async fn create(
        cluster: &Cluster,
        id: &ServiceId,
        record: &Record,
    ) -> Result<(), ApiError> {
        let labels = [(SERVICE_MANAGER_LABEL, MANAGER), (RECORD, "true")];
        let mut metadata = metadata(&id.namespace, service_name(&id.name), labels);
        metadata.annotations = Some([(RECORD.to_owned(), json!(record).to_string())].into());
        let spec =
            Some(ServiceSpec { cluster_ip: Some("None".to_owned()), ..ServiceSpec::default() });
        let (api, service) =
            (cluster.api(Some(&id.namespace)), Service { metadata, spec, status: None });
        call(api.create(&creating(), &service)).await.map(drop)
    }

    /// Replaces it unless it has changed. One with nothing left to do is deleted.
    pub async fn replace(&self, cluster: &Cluster, record: &Record) -> Result<(), ApiError> {
        let (api, name) =
            (cluster.api::<Service>(Some(&self.id.namespace)), service_name(&self.id.name));
        if !record.asleep && record.members.is_empty() {
            let unchanged = Preconditions { resource_version: self.version.clone(), uid: None };
            return unless_gone(
                call(api.delete(&name, &DeleteParams::default().preconditions(unchanged))).await,
            );
        }
        let annotations = json!({RECORD: json!(record).to_string()});
        let patch =
            json!({"metadata": {"resourceVersion": self.version, "annotations": annotations}});
        call(api.patch(&name, &patching(), &Patch::Merge(patch))).await.map(drop)
    }
}

/// The name of the Service that holds the record. It is a hash, since an Environment's name need
/// not be valid for a Service.
fn service_name(environment: &Name) -> String {
    format!("wakegate-sleep-{:08x}", fnv1a(environment))
}

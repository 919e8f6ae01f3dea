//! Keeps the in-place Activations through which an Environment's Services are served.

use kube::api::{DeleteParams, DynamicObject, Patch, Preconditions};
use serde_json::{Value, json};

use super::members::Members;
use super::roles::MemberService;
use crate::control::CallError;
use crate::kubernetes::client::{Cluster, call, creating, merge_patch, patching, unless_gone};
use crate::kubernetes::crd::{Kind, ROLE_ANNOTATION, StoredObject, ValidEnvironment, role_name};
use crate::kubernetes::service::{MANAGER, SERVICE_MANAGER_LABEL};
use crate::model::{Name, Reason, Role};

/// A write to an object of one of our kinds.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Value),
    /// A merge patch.
    Patch(Name, Value),
    /// With the object's UID.
    Delete(Name, Option<String>),
}

impl Write {
    pub async fn make(
        &self,
        cluster: &Cluster,
        kind: Kind,
        namespace: &Name,
    ) -> Result<(), CallError> {
        let api = cluster.own(kind, Some(namespace));
        match self {
            Self::Create(object) => {
                let object: DynamicObject = serde_json::from_value(object.clone())
                    .map_err(|bad| Reason::InvalidSpec.because(bad))?;
                call(api.create(&creating(), &object)).await?;
            }
            Self::Patch(name, patch) => {
                unless_gone(call(api.patch(name, &patching(), &Patch::Merge(patch))).await)?
            }
            Self::Delete(name, uid) => {
                let same = Preconditions { uid: uid.clone(), resource_version: None };
                unless_gone(
                    call(api.delete(name, &DeleteParams::default().preconditions(same))).await,
                )?;
            }
        }
        Ok(())
    }
}

/// What it takes for the Environment to own exactly the Activations that it needs.
pub fn writes(
    environment: &StoredObject,
    spec: &ValidEnvironment,
    members: &Members,
) -> Vec<Write> {
    let is_wanted = |name: &Name| members.services.iter().any(|it| it.activation == *name);
    let surplus = members.activations.iter().filter(|it| !is_wanted(&it.name));
    let deletions = surplus.map(|it| Write::Delete(it.name.clone(), it.uid.clone()));
    let write = |service: &MemberService| {
        let (name, wanted) = (&service.activation, activation_spec(environment, spec, service));
        let owner = json!({"apiVersion": Kind::API_VERSION, "kind": environment.kind.to_string(), "name": environment.id.name, "uid": environment.uid});
        let mut metadata = json!({
            "name": name, "labels": {SERVICE_MANAGER_LABEL: MANAGER},
            "annotations": {ROLE_ANNOTATION: role_name(service.role)}, "ownerReferences": [owner],
        });
        let Some(stored) = members.activations.iter().find(|it| it.name == *name) else {
            let kind = Kind::Activation.to_string();
            return Some(Write::Create(
                json!({"apiVersion": Kind::API_VERSION, "kind": kind, "metadata": metadata, "spec": wanted}),
            ));
        };
        metadata["uid"] = json!(stored.uid);
        let is_as_wanted = stored.spec == wanted
            && stored.membership.as_ref().is_some_and(|it| it.role == service.role);
        let patch = || json!({"metadata": metadata, "spec": merge_patch(&stored.spec, &wanted)});
        (!is_as_wanted).then(|| Write::Patch(name.clone(), patch()))
    };
    deletions.chain(members.services.iter().filter_map(write)).collect()
}

/// The spec of a member Service's Activation. It has no `scale`, since an entry takes that from its
/// Environment as it runs.
fn activation_spec(
    environment: &StoredObject,
    spec: &ValidEnvironment,
    service: &MemberService,
) -> Value {
    let mut wanted = json!({"className": environment.class, "service": service.name});
    if !service.ports.is_empty() {
        wanted["ports"] = json!(service.ports);
    }
    if service.role == Role::Entry {
        for field in ["bypass", "noWake", "waitingPage"] {
            if !spec.source[field].is_null() {
                wanted[field] = without_nulls(&spec.source[field]);
            }
        }
        if wanted["bypass"]["mode"].is_null() {
            wanted["bypass"]["mode"] = json!("never");
        }
    }
    wanted
}

/// Removes null values. A merge patch cannot store a null, so an object with one would never be as
/// it is wanted.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, it)| !it.is_null());
            fields.map(|(name, it)| (name.clone(), without_nulls(it))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

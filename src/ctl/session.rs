//! A command's connection to one namespace, and the calls that several commands make.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams, Patch};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};
use serde_json::{Value, json};

use super::error::{Error, Result, cannot, unable};
use crate::clock;
use crate::kubernetes::crd::{Kind, StoredObject, ValidSpec};
use crate::kubernetes::{
    Access, ApiError, Cluster, Diagnosis, StartError, StoredActivation, Watched, call, diagnose,
    found, list_where, patching,
};
use crate::model::{Backoff, Name, PathStatus, Reason, Timeout, WorkloadRef};

const POLL: Backoff = Backoff::millis(50, 500);
/// How many failed calls in a row a wait tolerates.
const MAX_FAILURES: u32 = 5;
/// How long a running wakegate may take to react, a change of leader included.
pub const REACTION_TIMEOUT: Timeout = Timeout::After(Duration::from_secs(30));

pub struct Session {
    pub cluster: Cluster,
    pub namespace: Name,
    /// The flags by which the user chose these, as a shell needs them, each after a space.
    flags: String,
}

impl Session {
    /// Connects. The default namespace is that of the kubeconfig's context, as in kubectl.
    pub async fn open(access: Access) -> Result<Self> {
        let flags = flags(&access);
        let cluster = Cluster::connect(access).await.map_err(|error| match error {
            StartError::NoConfig(cause) => {
                unable!("no cluster: {cause}; name one with --kubeconfig or KUBECONFIG")
            }
            other => other.into(),
        })?;
        let of_context = || cluster.client.default_namespace().parse();
        let namespace = cluster.namespace.clone().map_or_else(of_context, Ok);
        let namespace = namespace.map_err(cannot("use the context's namespace"))?;
        Ok(Self { cluster, namespace, flags })
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        self.cluster.api(Some(&self.namespace))
    }

    pub fn activations(&self) -> Api<DynamicObject> {
        self.cluster.activations(Some(&self.namespace))
    }

    /// A command to suggest, in backticks. It goes to the same cluster and namespace.
    pub fn suggest(&self, arguments: impl Display) -> String {
        format!("`wakegate {arguments}{}`", self.flags)
    }

    /// The same for a command about one object. A bare name would find an Activation first.
    pub fn suggest_for(&self, command: &str, object: &StoredObject) -> String {
        let kind = if object.kind == Kind::Environment { "environment/" } else { "" };
        self.suggest(format_args!("{command} {kind}{}", object.id.name))
    }

    /// For `map_err`: tells a cluster that is out of reach from one that refuses this call.
    pub fn failed(&self, what: impl ToString) -> impl FnOnce(ApiError) -> Error {
        let url = self.cluster.url.clone();
        move |error| match error {
            ApiError::Transport(cause) => StartError::Unreachable { url, cause }.into(),
            _ if error.code() == Some(401) => StartError::Unauthorized(error.to_string()).into(),
            _ => cannot(what)(error),
        }
    }

    pub async fn find(&self, name: &Name) -> Result<Option<StoredActivation>> {
        let object = found(call(self.activations().get(name)).await);
        let object = object.map_err(self.failed(format!("read Activation {name}")))?;
        if object.is_none() {
            let listed = call(self.activations().list(&ListParams::default().limit(1))).await;
            if listed.is_err_and(|error| error.code() == Some(404)) {
                return Err(StartError::NoCrd.into());
            }
        }
        Ok(object.and_then(StoredActivation::of))
    }

    pub async fn activation(&self, name: &Name) -> Result<StoredActivation> {
        self.find(name).await?.ok_or_else(|| {
            let namespace = &self.namespace;
            unable!(
                "namespace {namespace} has no Activation {name}; `wakegate status -A` lists all"
            )
        })
    }

    /// Merges `annotations` into the object's. A null value removes one.
    pub async fn annotate(&self, object: &StoredObject, annotations: Value) -> Result<()> {
        let StoredObject { kind, id, uid, .. } = object;
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": annotations}}));
        let api = self.cluster.own(*kind, Some(&self.namespace));
        let patched = call(api.patch(&id.name, &patching(), &patch)).await;
        patched.map(drop).map_err(self.failed(format!("annotate {kind} {}", id.name)))
    }

    /// Reads the Activation until `holds` is true of it. `None` if the time runs out.
    pub async fn until(
        &self,
        name: &Name,
        limit: Timeout,
        holds: impl Fn(&StoredActivation) -> bool,
    ) -> Result<Option<StoredActivation>> {
        poll(limit, async || Ok(Some(self.activation(name).await?).filter(&holds))).await
    }

    pub async fn diagnose(&self, activation: &StoredActivation) -> Diagnosis {
        let Ok(declared) = &activation.declared else { return Diagnosis::default() };
        let workload = declared.scale.as_ref().map(|scale| &scale.target);
        diagnose(&self.cluster, &self.namespace, &declared.service, workload).await
    }
}

fn flags(Access { namespace, kubeconfig, context }: &Access) -> String {
    let flags = [
        ("-n", namespace.as_deref()),
        ("--context", context.as_deref()),
        ("--kubeconfig", kubeconfig.as_ref().and_then(|it| it.to_str())),
    ];
    let given =
        flags.into_iter().filter_map(|(flag, value)| Some((flag, shlex::try_quote(value?).ok()?)));
    given.map(|(flag, value)| format!(" {flag} {value}")).collect()
}

pub async fn list<K: Watched>(
    api: &Api<K>,
    params: ListParams,
) -> std::result::Result<Vec<K>, ApiError> {
    list_where(api, params, Some).await
}

/// Repeats `check` until it finds something. `None` if the time runs out.
pub async fn poll<T>(
    limit: Timeout,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let (deadline, mut failures) = (limit.deadline(clock::now()), 0);
    for tries in 1..=u32::MAX {
        match check().await {
            Ok(None) => failures = 0,
            Err(Error::Call(..) | Error::Cluster(_)) if failures < MAX_FAILURES => failures += 1,
            settled => return settled,
        }
        if deadline <= clock::now() {
            break;
        }
        tokio::time::sleep(POLL.after(tries)).await;
    }
    Ok(None)
}

/// A value for an annotation that asks for something once.
pub fn token() -> String {
    Timestamp::now().to_string()
}

pub fn declared(activation: &StoredActivation) -> Result<&ValidSpec> {
    let name = &activation.id.name;
    activation.declared.as_deref().map_err(|fault| unable!("Activation {name} is invalid: {fault}"))
}

pub fn workload(activation: &StoredActivation) -> Result<&WorkloadRef> {
    let name = &activation.id.name;
    declared(activation)?
        .target()
        .ok_or_else(|| unable!("Activation {name} has no spec.scale, so wakegate only proxies it"))
}

/// The `Ready` condition, once it describes the current spec.
pub fn ready_condition(object: &StoredObject) -> Option<&Condition> {
    let status = &object.status;
    let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready");
    ready.filter(|_| status.observed_generation == object.generation)
}

pub fn fault(object: &StoredObject) -> Option<&Condition> {
    ready_condition(object).filter(|ready| ready.status != "True")
}

pub fn has_fault(object: &StoredObject, reasons: &[Reason]) -> bool {
    fault(object).is_some_and(|fault| reasons.iter().any(|it| fault.reason == format!("{it:?}")))
}

/// The path of an Activation that is served in place.
pub fn path(object: &StoredObject) -> Option<PathStatus> {
    let status = &object.status;
    Some(PathStatus {
        path: status.path?,
        reason: status.path_reason.clone().unwrap_or_default(),
        message: status.path_message.clone().unwrap_or_default(),
    })
}

pub fn describe_path(PathStatus { path, reason, message }: &PathStatus) -> String {
    format!("The path is {path:?} ({reason}). {message}")
}

pub fn unanswered(object: &StoredObject) -> String {
    format!(
        "no wakegate has answered; check that one serves the class {} and this namespace",
        object.class
    )
}

//! One namespace of a named cluster: connecting to it, and removing a run from it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, PostParams, Preconditions, Request,
    TypeMeta,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::Access;
use super::manifests::Kind;
use crate::scenario::run_id::{LABEL, RunId};
use crate::wait;

const CALL_LIMIT: Duration = Duration::from_secs(20);
/// How long a removal may take: beyond the pods' grace period.
const REMOVAL_LIMIT: Duration = Duration::from_secs(90);

/// A namespace's name. To the API an empty one would mean all namespaces.
pub fn name(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        !text.is_empty() && text.chars().all(allowed),
        "a namespace's name has lower-case letters, digits and dashes"
    );
    Ok(text.to_owned())
}

/// A call to the API, with the deadline that the client lacks.
pub async fn call<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let failed = || format!("cannot {what}");
    match tokio::time::timeout(CALL_LIMIT, request).await.with_context(failed)? {
        // The client's own wording buries the server's sentence in a dump of the whole status.
        Err(kube::Error::Api(status)) => Err(anyhow!(status.message).context(failed())),
        result => result.with_context(failed),
    }
}

#[derive(Clone, Copy)]
pub enum Write {
    Create,
    /// Whatever its version.
    Replace,
}

#[derive(Clone)]
pub struct Namespace {
    client: Client,
    context: String,
    pub(super) name: String,
}

impl Namespace {
    pub async fn connect(context: &str, access: &Access) -> Result<Self> {
        let file = access.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let options = KubeConfigOptions { context: Some(context.to_owned()), ..Default::default() };
        let config = Config::from_custom_kubeconfig(file?, &options)
            .await
            .with_context(|| format!("cannot use the context {context}"))?;
        let name = name(access.namespace.as_ref().unwrap_or(&config.default_namespace))?;
        let client = Client::try_from(config)?;
        call(&format!("reach the cluster of {context}"), client.apiserver_version()).await?;
        Ok(Self { client, context: context.to_owned(), name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Writes an object of any kind, and spends no time on decoding the answer.
    pub async fn write(&self, write: Write, object: Value) -> Result<()> {
        let types = TypeMeta::deserialize(&object)?;
        let resource = ApiResource::from_gvk(&(&types).try_into()?);
        let name = object["metadata"]["name"].as_str().context("an object has no name")?;
        let requests = Request::new(DynamicObject::url_path(&resource, Some(&self.name)));
        let (params, body) = (PostParams::default(), serde_json::to_vec(&object)?);
        let request = match write {
            Write::Create => requests.create(&params, body)?,
            Write::Replace => requests.replace(name, &params, body)?,
        };
        call(&format!("write {} {name}", types.kind), self.client.request_text(request)).await?;
        Ok(())
    }

    pub fn objects(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.name, &kind.resource())
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    pub async fn pods_of(&self, run: &RunId) -> Result<Vec<Pod>> {
        let selector = ListParams::default().labels(&run.selector());
        Ok(call("list the pods", self.pods().list(&selector)).await?.items)
    }

    /// Deletes a run's objects by name and label, waits for its pods to go, and says how many objects it had.
    pub async fn remove(&self, run: &RunId) -> Result<usize> {
        let mut results = Vec::new();
        for kind in Kind::ALL.into_iter().rev() {
            let deleting = async {
                let (api, name) = (self.objects(kind), run.object_name());
                // Somebody's own object may have such a name, like load-balancer.
                let is_ours = |it: &DynamicObject| it.labels().get(LABEL) == Some(&run.to_string());
                let Some(object) = api.get_opt(&name).await?.filter(is_ours) else { return Ok(0) };
                let same = Preconditions { uid: object.uid(), resource_version: None };
                match api.delete(&name, &DeleteParams::background().preconditions(same)).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => Ok(0),
                    result => result.map(|_| 1),
                }
            };
            // One failure must not keep the other objects.
            results.push(call(&format!("delete the {kind:?}"), deleting).await);
        }
        let deleted = results.into_iter().sum::<Result<usize>>()?;
        let gone = async || Ok(self.pods_of(run).await?.is_empty().then_some(deleted));
        wait::until("the run's pods to go", REMOVAL_LIMIT, gone).await
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "namespace {} of context {}", self.name, self.context)
    }
}

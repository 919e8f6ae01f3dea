//! What one part of the run uses: a namespace of its own, fake pods and the API proxy.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams};
use serde_json::Value;

use super::api_proxy::ApiProxy;
use super::fake_pods::FakePods;
use super::objects::{App, Pods, Role};
use super::options::Options;
use crate::scenario::cluster::{Kind, Namespace, Write, call};
use crate::scenario::run_id::RunId;
use crate::wait;

/// Concurrent writes: enough to keep an API server busy, and too few to be throttled.
pub const MAX_CONCURRENT_WRITES: usize = 16;
/// wakegate counts as done once it has made no call for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

pub struct Testbed<'a> {
    pub options: &'a Options,
    /// The run's own class, so that no other install touches the run's Activations.
    pub class: String,
    pub namespace: Namespace,
    pub fake_pods: FakePods,
    pub api_proxy: ApiProxy,
}

impl<'a> Testbed<'a> {
    pub async fn open(
        options: &'a Options,
        run: &RunId,
        cluster: &Namespace,
        purpose: &str,
    ) -> Result<Self> {
        let fake_pods = FakePods::listen((0..options.endpoints).map(|it| options.address(it)));
        Ok(Self {
            options,
            class: run.object_name(),
            fake_pods: fake_pods.await?,
            api_proxy: ApiProxy::start(cluster.client()).await?,
            namespace: cluster.create_namespace(run, purpose).await?,
        })
    }

    pub fn pods(&self, numbers: Range<u32>) -> Pods<'_> {
        Pods { addresses: &self.fake_pods.addresses, numbers, are_ready: true }
    }

    pub async fn create(&self, what: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
        eprintln!("Creating {what}.");
        let creating = stream::iter(objects)
            .map(|object| self.namespace.write(Write::Create, object))
            .buffer_unordered(MAX_CONCURRENT_WRITES)
            .try_collect::<()>();
        let created = tokio::time::timeout(self.options.timeout, creating).await;
        created.with_context(|| format!("cannot create {what} within --timeout"))?
    }

    /// Creates each Activation after all that it names.
    pub async fn create_apps(&self, role: Role, numbers: Range<u32>, pods: u32) -> Result<()> {
        let what = format!("{} Activations and what they name", numbers.len());
        let apps = role.apps(numbers);
        let workloads =
            apps.clone().filter(|_| role != Role::Fronted).map(|it| it.deployment(pods));
        let backends = apps.clone().flat_map(|it| [it.service(), it.slice(&self.pods(0..pods))]);
        let activations = apps.map(|it| it.activation(&self.class, pods));
        self.create(&what, workloads.chain(backends).chain(activations)).await
    }

    pub async fn write_slice(&self, app: App, pods: Pods<'_>) -> Result<()> {
        self.namespace.write(Write::Replace, app.slice(&pods)).await
    }

    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<DynamicObject>> {
        let (api, params) = (self.namespace.objects(kind), ListParams::default().labels(labels));
        Ok(call(&format!("list each {kind:?}"), api.list(&params)).await?.items)
    }

    /// Waits until wakegate has written all that it has to for these Activations, of `pods` pods each.
    /// Returns when its last call was made.
    pub async fn settled(&self, role: Role, pods: u32) -> Result<Instant> {
        let is_current = |it: &DynamicObject| {
            let status = &it.data["status"];
            status["conditions"][0]["status"] == "True"
                && (status["activity"]["pods"] == pods && status["activity"]["held"] == 0)
        };
        let has_record = |it: &DynamicObject| it.annotations().contains_key("wakegate.dev/leave");
        let (labels, mut laggard) = (role.selector(), Value::Null);
        let settling = wait::until("wakegate to settle", self.options.timeout, async || {
            let last_call = self.until_quiet().await;
            let activations = self.list(Kind::Activation, &labels).await?;
            if let Some(found) = activations.iter().find(|it| !is_current(it)) {
                laggard = found.data["status"].clone();
                return Ok(None);
            }
            // A front carries the record in place of its backend, and is not Ready without it.
            let has_records = role == Role::Fronted
                || self.list(Kind::Service, &labels).await?.iter().all(has_record);
            Ok(has_records.then_some(last_call))
        });
        settling.await.with_context(|| format!("an Activation's status was {laggard}"))
    }

    /// Waits until wakegate makes no calls. Lists are costly, so none is made before that.
    async fn until_quiet(&self) -> Instant {
        let (mut calls, mut since) = (self.api_proxy.calls(), Instant::now());
        while since.elapsed() < QUIET_PERIOD {
            tokio::time::sleep(QUIET_PERIOD / 10).await;
            if calls != self.api_proxy.calls() {
                (calls, since) = (self.api_proxy.calls(), Instant::now());
            }
        }
        since
    }
}

//! A run's workload on a cluster, changed through the API as an operator would change it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::Environment;
use super::logs::Logs;
use super::manifests::Kind;
use super::namespace::{Namespace, call};
use crate::generator::Replicas;
use crate::journal::Arrival;
use crate::scenario::options::Workload;
use crate::scenario::platform::{Change, Platform, Target};
use crate::scenario::run_id::RunId;
use crate::wait;

/// Reasons for a waiting container that point to a fault in the image or its name.
const FATAL_REASONS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CrashLoopBackOff",
];

const FATAL_CHECK_PERIOD: Duration = Duration::from_secs(1);

pub struct Deployed<'a> {
    namespace: &'a Namespace,
    environment: &'a Environment<'a>,
    run: &'a RunId,
    replicas: u32,
    timeout: Duration,
    logs: Logs,
}

impl<'a> Deployed<'a> {
    /// The caller removes the run from the namespace afterwards, even if this fails.
    pub async fn create(
        namespace: &'a Namespace,
        environment: &'a Environment<'a>,
        run: &'a RunId,
        workload: &Workload,
        timeout: Duration,
    ) -> Result<Self> {
        for kind in Kind::ALL {
            let object = serde_json::from_value(kind.manifest(environment, run, workload))?;
            let (api, params) = (namespace.objects(kind), PostParams::default());
            call(&format!("create the {kind:?}"), api.create(&params, &object)).await?;
        }
        let (replicas, logs) = (workload.replicas, Logs::default());
        let deployed = Self { namespace, environment, run, replicas, timeout, logs };
        deployed.accepted().await?;
        deployed.settled(replicas, &[]).await?;
        Ok(deployed)
    }

    async fn accepted(&self) -> Result<()> {
        let (api, name) = (self.namespace.objects(Kind::Activation), self.run.object_name());
        let mut objection = "it has no status; does wakegate watch this namespace?".to_owned();
        let waited = wait::until("wakegate to accept the Activation", self.timeout, async || {
            let activation = call("read the Activation", api.get(&name)).await?;
            let mut conditions =
                activation.data["status"]["conditions"].as_array().into_iter().flatten();
            let Some(ready) = conditions.find(|condition| condition["type"] == "Ready") else {
                return Ok(None);
            };
            objection = format!("{}: {}", ready["reason"], ready["message"]);
            Ok((ready["status"] == "True").then_some(()))
        });
        waited.await.with_context(|| format!("the Activation is not ready ({objection})"))
    }

    /// The run's pods. Each look also picks up the logs of new ones.
    async fn pods(&self) -> Result<Vec<Pod>> {
        let pods = self.namespace.pods_of(self.run).await?;
        for pod in &pods {
            self.logs.follow(self.namespace.pods(), pod);
        }
        Ok(pods)
    }

    /// Waits for exactly `ready` pods, all ready, of which none is among the `replaced`.
    async fn settled(&self, ready: u32, replaced: &[String]) -> Result<()> {
        wait::until(&format!("{ready} ready pods"), self.timeout, async || {
            let pods = self.pods().await?;
            ensure_startable(&pods)?;
            let all_new = pods.iter().all(|pod| !replaced.contains(&pod.name_any()));
            Ok((all_new && count(&pods) == Replicas { ready, ..Replicas::default() }).then_some(()))
        })
        .await
    }

    async fn patch_deployment(&self, spec: Value) -> Result<()> {
        let (api, name) = (self.namespace.objects(Kind::Deployment), self.run.object_name());
        let patch = Patch::Merge(json!({"spec": spec}));
        call("change the Deployment", api.patch(&name, &PatchParams::default(), &patch)).await?;
        Ok(())
    }
}

impl Platform for Deployed<'_> {
    fn target(&self) -> Result<Target> {
        Ok(Target {
            url: self.environment.url.clone(),
            host: self.environment.host(self.run).parse()?,
        })
    }

    async fn replicas(&self) -> Result<Replicas> {
        Ok(count(&self.pods().await?))
    }

    fn arrivals(&self) -> Result<Vec<Arrival>> {
        Ok(self.logs.arrivals())
    }

    async fn all_reached(&self) -> Result<bool> {
        Ok(self.pods().await?.iter().all(|pod| self.logs.has_arrival_at(pod)))
    }

    async fn change(&self, change: Change) -> Result<()> {
        let old: Vec<_> = self.pods().await?.iter().map(Pod::name_any).collect();
        match change {
            Change::Rollout => {
                let annotations = json!({"wakegate.dev/load-revision": "2"});
                let template = json!({"metadata": {"annotations": annotations}});
                self.patch_deployment(json!({"template": template})).await?;
                self.settled(self.replicas, &old).await
            }
            Change::ScaleToOne => {
                self.patch_deployment(json!({"replicas": 1})).await?;
                self.settled(1, &[]).await
            }
            Change::Kill => {
                let victim =
                    old.first().filter(|name| !name.is_empty()).context("no pod to kill")?;
                let forced = DeleteParams::default().grace_period(0);
                call("delete a pod", self.namespace.pods().delete(victim, &forced)).await?;
                self.settled(self.replicas, &old[..1]).await
            }
        }
    }

    async fn fatal_error(&self) -> anyhow::Error {
        loop {
            if let Err(error) = ensure_startable(&self.pods().await.unwrap_or_default()) {
                return error;
            }
            tokio::time::sleep(FATAL_CHECK_PERIOD).await;
        }
    }
}

fn count(pods: &[Pod]) -> Replicas {
    let mut replicas = Replicas::default();
    for pod in pods {
        let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        if pod.metadata.deletion_timestamp.is_some() {
            replicas.leaving += 1;
        } else if conditions.any(|c| c.type_ == "Ready" && c.status == "True") {
            replicas.ready += 1;
        } else {
            replicas.not_ready += 1;
        }
    }
    replicas
}

fn ensure_startable(pods: &[Pod]) -> Result<()> {
    match pods.iter().find_map(problem) {
        Some(problem) => bail!("a pod cannot start: {problem}"),
        None => Ok(()),
    }
}

fn problem(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref().filter(|reason| FATAL_REASONS.contains(reason))?;
        Some(format!("{reason}: {}", waiting.message.as_deref().unwrap_or_default()))
    })
}

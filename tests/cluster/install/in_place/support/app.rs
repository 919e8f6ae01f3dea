//! The test app as a user deploys it: from an ordinary chart, as the release `shop`.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use super::callers;
use super::install::turn_to_set_up;
use super::tenant::{SERVICE, Tenant};
use crate::harness::command;
use crate::harness::journal::Journal;
use crate::install::support::release::Release;
use crate::install::support::steady_load::SteadyLoad;
use crate::install::support::{each, helm};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/install/in_place/chart");
pub const DEPLOYMENT: &str = "deployments/shop";

/// How the chart's manifests get into the cluster. None forces a conflict.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    Helm,
    ClientSideApply,
    ServerSideApply,
}

pub struct App {
    pub journal: Journal,
    tenant: Tenant,
    tool: Tool,
    values: Value,
    /// The Service as it was before its Activation.
    original: Value,
}

impl Deref for App {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl App {
    /// Installs the chart with `values`, then adds an Activation with `changes` to its spec.
    /// Returns once the callers' nodes route the Service.
    pub async fn start(release: &Arc<Release>, values: Value, changes: Value) -> Self {
        let app = Self::install(Tenant::new(release).await, Tool::Helm, values).await;
        app.activate(changes).await;
        app.until_routed().await;
        app
    }

    /// Deploys the chart with no Activation, and waits for its pods.
    pub async fn install(tenant: Tenant, tool: Tool, mut values: Value) -> Self {
        let _turn = turn_to_set_up().await;
        let journal = Journal::open(&tenant.namespace).await;
        values["journal"] = json!(journal.address);
        let mut app = Self { journal, tenant, tool, values, original: Value::Null };
        app.deploy().await;
        app.until_rolled_out().await;
        app.original = app.api.get(SERVICE).await;
        app
    }

    /// Deploys the same manifests again.
    pub async fn deploy(&self) {
        let values = self.values.to_string();
        let run_helm = async |verb: &str| {
            let mut helm = helm(&self.namespace, &format!("{verb} shop --values -"));
            command::run(helm.arg(CHART), &values).await
        };
        let apply = async |arguments: &str| {
            command::run(&mut self.namespace.command(arguments), &run_helm("template").await?).await
        };
        let outcome = match self.tool {
            Tool::Helm => run_helm("upgrade --install --disable-openapi-validation").await,
            Tool::ClientSideApply => apply("apply --filename -").await,
            Tool::ServerSideApply => apply("apply --server-side --filename -").await,
        };
        outcome.unwrap_or_else(|complaint| panic!("{:?} failed: {complaint}", self.tool));
    }

    /// Deploys with `changes` merged into the values.
    pub async fn deploy_with(&mut self, changes: Value) {
        json_patch::merge(&mut self.values, &changes);
        self.deploy().await;
    }

    pub async fn until_rolled_out(&self) {
        self.api
            .until(DEPLOYMENT, "the rollout", |it| {
                let has_all =
                    |field| it["status"][field].as_u64().unwrap_or(0) == it["spec"]["replicas"];
                it["status"]["observedGeneration"] == it["metadata"]["generation"]
                    && ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(has_all)
            })
            .await;
    }

    pub async fn until_routed(&self) {
        callers::until_routed(&self.addresses().await).await;
    }

    pub async fn until_replicas(&self, count: usize) {
        let what = format!("{count} replicas");
        self.api.until(DEPLOYMENT, &what, |it| it["spec"]["replicas"] == count).await;
    }

    pub async fn until_asleep(&self) {
        self.until_replicas(0).await;
        self.journal.until_running(0).await;
        self.until_holding().await;
    }

    /// Calls each of the Service's addresses and ports, from each node.
    pub async fn load(&self) -> SteadyLoad {
        callers::load(&self.addresses().await).await
    }

    /// Waits until the Service is as the user applied it, the workload is awake, and nothing else
    /// of wakegate's is left.
    pub async fn until_handed_back(&self) {
        let written = |it: &Value| {
            json!([it["spec"], it["metadata"]["labels"], it["metadata"]["annotations"]])
        };
        let is_original = |it: &Value| written(it) == written(&self.original);
        let service = self.api.until(SERVICE, "the user's Service", is_original).await;
        assert_eq!(service["metadata"]["uid"], self.original["metadata"]["uid"]);
        assert!(
            !service.to_string().replace(&self.namespace.name, "").contains("wakegate"),
            "{service:#}"
        );

        for list in ["services", "endpointslices", "endpoints"] {
            let is_ours = |it: &Value| it["metadata"]["name"].to_string().contains("wakegate");
            self.api.until(list, "none of wakegate's", |it| !each(&it["items"]).any(is_ours)).await;
        }
        let deployment = self.api.get(DEPLOYMENT).await;
        assert_eq!(
            deployment["spec"]["replicas"],
            self.values["replicaCount"].as_u64().unwrap_or(1)
        );
        assert!(!deployment.to_string().contains("wakegate.dev"), "{deployment:#}");
        self.until_rolled_out().await;
    }
}

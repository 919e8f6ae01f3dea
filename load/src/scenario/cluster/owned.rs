//! Namespaces that a run has to itself. Only one with both its name and its label is ever deleted.

use anyhow::Result;
use k8s_openapi::api::core::v1;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::namespace::{Namespace, call};
use crate::process::START_LIMIT;
use crate::scenario::run_id::{LABEL, RunId};
use crate::wait;

impl Namespace {
    pub async fn create_namespace(&self, run: &RunId, purpose: &str) -> Result<Self> {
        let mut created = self.clone();
        created.name = format!("{}-{purpose}", run.object_name());
        let metadata = ObjectMeta {
            name: Some(created.name.clone()),
            labels: Some([(LABEL.to_owned(), run.to_string())].into()),
            ..ObjectMeta::default()
        };
        let (api, object) =
            (Api::all(self.client()), v1::Namespace { metadata, ..Default::default() });
        call("create a namespace", api.create(&PostParams::default(), &object)).await?;
        Ok(created)
    }

    /// Waits for the service account, without which a new namespace takes no pod.
    pub async fn admits_pods(&self) -> Result<()> {
        let accounts = Api::<v1::ServiceAccount>::namespaced(self.client(), &self.name);
        wait::until("the namespace's service account", START_LIMIT, async || {
            Ok(call("read the service account", accounts.get_opt("default")).await?.map(drop))
        })
        .await
    }

    /// Deletes the run's namespaces and returns their number. It does not wait for them to go.
    pub async fn remove_namespaces(&self, run: &RunId) -> Result<usize> {
        let api = Api::<v1::Namespace>::all(self.client());
        let removing = async {
            let labelled = match api.list(&ListParams::default().labels(&run.selector())).await {
                // The other scenarios need no right to namespaces, and so neither does their clean-up.
                Err(kube::Error::Api(status)) if status.code == 403 => return Ok(0),
                listed => listed?.items,
            };
            let is_ours = |it: &&v1::Namespace| it.name_any().starts_with(&run.object_name());
            let mut deleted = 0;
            for namespace in labelled.iter().filter(is_ours) {
                let same = Preconditions { uid: namespace.uid(), resource_version: None };
                let params = DeleteParams::default().preconditions(same);
                match api.delete(&namespace.name_any(), &params).await {
                    // It is gone, or on its way.
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                    result => deleted += result.map(|_| 1)?,
                }
            }
            Ok(deleted)
        };
        call("delete the run's namespaces", removing).await
    }
}

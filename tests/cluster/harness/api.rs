//! Reads from the API server. A run of kubectl for each read would cost too much CPU.

use std::time::Duration;

use serde_json::Value;

use super::in_time;
use super::namespace::{Namespace, client};

const POLL: Duration = Duration::from_millis(500);

pub struct Api {
    client: kube::Client,
    namespace: String,
}

impl Api {
    pub async fn connect(namespace: &Namespace) -> Self {
        Self { client: client().await, namespace: namespace.name.clone() }
    }

    /// Gets an object, such as `services/shop`, or a list, such as `pods?labelSelector=a=b`.
    /// Null if it is absent.
    pub async fn get(&self, object: &str) -> Value {
        let resource = object.split(['/', '?']).next().unwrap();
        let group = match resource {
            "activations" | "environments" => "apis/wakegate.dev/v1alpha1",
            "cronjobs" | "jobs" => "apis/batch/v1",
            "customresourcedefinitions" => "apis/apiextensions.k8s.io/v1",
            "deployments" | "statefulsets" => "apis/apps/v1",
            "endpointslices" => "apis/discovery.k8s.io/v1",
            "leases" => "apis/coordination.k8s.io/v1",
            "networkpolicies" => "apis/networking.k8s.io/v1",
            "revisions" => "apis/serving.knative.dev/v1",
            _ => "api/v1",
        };
        let path = match resource {
            "customresourcedefinitions" | "namespaces" | "nodes" => format!("/{group}/{object}"),
            _ => format!("/{group}/namespaces/{}/{object}", self.namespace),
        };
        let request = http::Request::get(path).body(Vec::new()).unwrap();
        match in_time(object, self.client.request(request)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            answer => answer.unwrap(),
        }
    }

    /// Waits until `holds` is true of the object, and gives it.
    pub async fn until(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        in_time(&format!("{what} in {}/{object}", self.namespace), self.poll(object, holds)).await
    }

    /// The same with no bound, for a caller that sets its own.
    pub async fn poll(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Value {
        loop {
            let found = self.get(object).await;
            if holds(&found) {
                return found;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

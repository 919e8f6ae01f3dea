//! The objects of a run. Each has the run's name and label.

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::Environment;
use crate::backend::HEALTH_PATH;
use crate::scenario::options::Workload;
use crate::scenario::run_id::{LABEL, RunId};

pub const CONTAINER: &str = "backend";
const PORT: u16 = 8000;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Deployment,
    Service,
    Activation,
}

impl Kind {
    /// In the order of creation, in which the Activation finds what it names.
    pub const ALL: [Self; 3] = [Self::Deployment, Self::Service, Self::Activation];

    pub fn resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::Deployment => ("apps", "v1"),
            Self::Service => ("", "v1"),
            Self::Activation => ("wakegate.dev", "v1alpha1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &format!("{self:?}")))
    }

    pub fn manifest(self, environment: &Environment, run: &RunId, workload: &Workload) -> Value {
        let (name, labels) = (run.object_name(), json!({LABEL: run}));
        let spec = match self {
            Self::Deployment => json!({
                "replicas": workload.replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod(environment, workload)},
            }),
            Self::Service => json!({"selector": labels, "ports": [{"name": "http", "port": PORT}]}),
            Self::Activation => json!({
                "service": name,
                "hosts": [environment.host(run)],
                "concurrency": workload.limit,
                "queue": {"size": workload.queue_size},
                "scale": {
                    "target": {"kind": "Deployment", "name": name},
                    "idleAfter": format!("{}ms", workload.idle_after.as_millis()),
                },
            }),
        };
        let ApiResource { api_version, kind, .. } = self.resource();
        let metadata = json!({"name": name, "labels": labels});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }
}

/// The backend's pod spec, which meets the restricted Pod Security Standard.
fn pod(environment: &Environment, workload: &Workload) -> Value {
    let listen = ["--bind=0.0.0.0".to_owned(), format!("--port={PORT}")];
    json!({
        "automountServiceAccountToken": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": CONTAINER,
            "image": environment.image,
            "imagePullPolicy": "IfNotPresent",
            "args": workload.backend_arguments.iter().chain(&listen).collect::<Vec<_>>(),
            "ports": [{"containerPort": PORT}],
            "readinessProbe": {"httpGet": {"path": HEALTH_PATH, "port": PORT}, "periodSeconds": 1},
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}

//! A namespace of one test's own, driven through kubectl and deleted when dropped.

use std::process::Stdio;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::api::Api;
use super::{TIMEOUT, command, eventually, from_run_script};

pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub async fn empty() -> Self {
        let namespace = Self { name: format!("wakegate-test-{:08x}", fastrand::u32(..)) };
        namespace.apply(&[named("Namespace", &namespace.name)]).await;
        // The API server refuses a pod until the controllers have made this account.
        let api = Api::connect(&namespace).await;
        api.until("serviceaccounts/default", "its creation", |it| !it.is_null()).await;
        namespace
    }

    /// Creates it with a service account that has what `serve --namespace` needs and no more.
    pub async fn create() -> Self {
        let namespace = Self::empty().await;
        namespace.apply(&[named("ServiceAccount", "wakegate")]).await;
        let watch = ["list", "watch"];
        let rules = [
            rule("wakegate.dev", "activations", &watch),
            rule("wakegate.dev", "activations/status", &["patch"]),
            rule("", "services", &watch),
            rule("", "services", &["patch"]),
            rule("", "events", &["create"]),
            rule("", "pods", &["get"]),
            rule("discovery.k8s.io", "endpointslices", &watch),
        ];
        namespace.grant("wakegate", &rules).await;
        namespace.allow_on_scale(&["get", "update"]).await;
        namespace
    }

    /// Sets what wakegate may do to the scale of Deployments, and waits until that is in force.
    pub async fn allow_on_scale(&self, verbs: &[&str]) {
        self.grant("scaler", &[rule("apps", "deployments/scale", verbs)]).await;
        let account = format!("system:serviceaccount:{}:wakegate", self.name);
        let question = format!("auth can-i update deployments --subresource scale --as {account}");
        eventually("the API server to apply the role", async || {
            let may_update = command::run(&mut self.command(&question), "").await.is_ok();
            (may_update == verbs.contains(&"update")).then_some(())
        })
        .await;
    }

    async fn grant(&self, role: &str, rules: &[Value]) {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": role}));
        self.apply(&[
            json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules}),
            json!({
                "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": "wakegate", "namespace": self.name}],
            }),
        ])
        .await;
    }

    /// A kubeconfig for wakegate's service account.
    pub async fn kubeconfig(&self) -> NamedTempFile {
        let config = self.kubectl("config view --minify --flatten --output json").await;
        let config: Value = serde_json::from_str(&config).unwrap();
        let token = self.kubectl("create token wakegate").await;
        kubeconfig(&config["clusters"][0]["cluster"], &json!({"token": token.trim()}))
    }

    /// A kubectl command; `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["--kubeconfig", &from_run_script("CLUSTER_KUBECONFIG")]);
        kubectl.args(["--namespace", &self.name]).args(arguments.split(' '));
        kubectl
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        let output = command::run(&mut self.command(arguments), "").await;
        output.unwrap_or_else(|complaint| panic!("kubectl {arguments}: {complaint}"))
    }

    pub async fn try_apply(&self, objects: &[Value]) -> Result<String, String> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        // The server refuses unknown fields by itself. kubectl's check would fetch the whole schema.
        let mut apply = self.command("apply --server-side --validate=false --filename -");
        command::run(&mut apply, &list.to_string()).await
    }

    pub async fn apply(&self, objects: &[Value]) {
        self.try_apply(objects).await.unwrap();
    }

    /// Gets what must exist. It connects anew, as a namespace may outlive one test's runtime.
    pub async fn get(&self, object: &str) -> Value {
        let found = Api::connect(self).await.get(object).await;
        assert!(!found.is_null(), "{} has no {object}", self.name);
        found
    }

    /// Waits until the field at the JSONPath `path` of `object` is `value`.
    pub async fn until(&self, object: &str, path: &str, value: impl std::fmt::Display) {
        let condition = format!("--for jsonpath={{{path}}}={value}");
        self.kubectl(&format!("wait {object} {condition} --timeout {}s", TIMEOUT.as_secs())).await;
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let run = |arguments: &str| {
            let mut kubectl = self.command(&format!("{arguments} --request-timeout 10s"));
            kubectl.as_std_mut().stdin(Stdio::null()).output()
        };
        if std::thread::panicking()
            && let Ok(listing) =
                run("get environments,activations,deployments,pods,endpointslices --output wide")
        {
            eprintln!("--- {} ---\n{}", self.name, String::from_utf8_lossy(&listing.stdout));
        }
        let _ = run(&format!("delete namespace {} --wait=false", self.name));
    }
}

/// The administrator's client, for where kubectl would cost too much CPU.
pub async fn client() -> kube::Client {
    let file = Kubeconfig::read_from(from_run_script("CLUSTER_KUBECONFIG")).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    config.unwrap().try_into().unwrap()
}

fn named(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

pub fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

/// A kubeconfig for an API server on this machine that asks for no credentials.
pub fn plain_kubeconfig(server: std::net::SocketAddr) -> NamedTempFile {
    kubeconfig(&json!({"server": format!("http://{server}")}), &json!({}))
}

fn kubeconfig(cluster: &Value, user: &Value) -> NamedTempFile {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

//! `wakegate knative` against a real API server, with the rights in `deploy/knative/`.
//!
//! No part of Knative runs: the test writes the Revision, and the app plays its own sidecar.

use std::time::SystemTime;

use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use tonic::body::Body;

use crate::harness::caller::{self, Connection, served_by};
use crate::harness::gate::{self, Wakegate};
use crate::harness::journal::Journal;
use crate::harness::namespace::{Namespace, rule};
use crate::harness::workload::{Protocol, Readiness, Workload};
use crate::harness::{command, eventually};
use crate::wire;

const RBAC: &str = include_str!("../../deploy/knative/rbac.yaml");

fn revisions_crd() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "revisions.serving.knative.dev"},
        "spec": {
            "group": "serving.knative.dev", "scope": "Namespaced",
            "names": {"plural": "revisions", "kind": "Revision"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Ours, and those that Knative gives its own activator. The roles are named after the namespace.
fn rights(Namespace { name }: &Namespace) -> Vec<Value> {
    let ours = RBAC
        .replace("knative-serving", name)
        .replace("wakegate-activator", name)
        .replace("name: activator", "name: wakegate");
    let mut objects: Vec<Value> =
        ours.split("\n---\n").map(|it| serde_saphyr::from_str(it).unwrap()).collect();
    objects[0]["rules"].as_array_mut().unwrap().extend([
        rule("serving.knative.dev", "revisions", &["list", "watch"]),
        rule("", "configmaps", &["get"]),
    ]);
    objects
}

#[tokio::test]
async fn a_waking_revisions_pod_is_found_without_any_slice() {
    let namespace = Namespace::create().await;
    let name = &namespace.name;
    namespace.apply(&[revisions_crd()]).await;
    namespace.apply(&rights(&namespace)).await;
    let revision = [
        json!({"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "metadata": {"name": "app"}}),
    ];
    eventually("Revisions to be served", async || namespace.try_apply(&revision).await.ok()).await;
    for right in ["list pods --all-namespaces", "create leases"] {
        let question = format!("auth can-i {right} --as system:serviceaccount:{name}:wakegate");
        let ask = async || command::run(&mut namespace.command(&question), "").await.ok();
        eventually("the API server to apply the roles", ask).await;
    }

    let kubeconfig = namespace.kubeconfig().await;
    let deaf_autoscaler = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut wakegate = Command::new(gate::binary());
    wakegate.args(["knative", "--h2c-listen", "127.0.0.1:0", "--peer-port", "0"]);
    wakegate.arg("--autoscaler").arg(deaf_autoscaler.local_addr().unwrap().to_string());
    wakegate.arg("--kubeconfig").arg(kubeconfig.path());
    wakegate.envs([("SYSTEM_NAMESPACE", &**name), ("POD_NAME", "one"), ("POD_IP", "10.244.0.1")]);
    let gate = Wakegate::start(&mut wakegate).await;
    gate.until_readyz(200).await;

    let journal = Journal::open(&namespace).await;
    let workload = Workload { readiness: Readiness::NeverConfirmed, ..Workload::AWAKE };
    let mut deployment = workload.deployment(&journal);
    let pod = &mut deployment["spec"]["template"];
    let uid = namespace.get("revisions/app").await["metadata"]["uid"].take();
    pod["metadata"]["labels"]["serving.knative.dev/revisionUID"] = uid;
    pod["spec"]["containers"][0]["ports"] =
        json!([{"name": "queue-port", "containerPort": wire::PORT}]);

    let mut request = caller::request(Method::GET, "/", Body::empty());
    request.headers_mut().insert("knative-serving-namespace", name.parse().unwrap());
    request.headers_mut().insert("knative-serving-revision", "app".parse().unwrap());
    let mut connection = Connection::open(gate.address, Protocol::Http1).await;
    let start_pod = async {
        gate.until_waiting(1).await;
        namespace.apply(&[deployment]).await;
        // On a busy machine the app can take longer to listen than a pod is kept without a slice.
        eventually("the response", async || {
            let stamp = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let touch = format!("annotate pods --all --overwrite touched={stamp}");
            command::run(&mut namespace.command(&touch), "").await.ok().and(None::<()>)
        })
        .await;
    };
    let response = tokio::select! {
        response = connection.send(request) => response.unwrap(),
        () = start_pod => unreachable!(),
    };
    assert!(served_by(&response).starts_with("app-"));
    namespace.kubectl(&format!("delete clusterrole,clusterrolebinding {name}")).await;
}

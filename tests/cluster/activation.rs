//! The Activation resource: what the API server refuses, and what the status says of the rest.

use serde_json::{Value, json};

use crate::harness::caller::{self, HOST};
use crate::harness::namespace::Namespace;
use crate::harness::workload::{Workload, activation, service};
use crate::harness::{Fixture, command, eventually};

/// A valid Activation for the host `NAME.test`, with `changes` to its spec; null removes a field.
fn changed(name: &str, changes: Value) -> Value {
    let mut spec = json!({"service": "app", "hosts": [format!("{name}.test")]});
    let fields = spec.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    activation(name, spec)
}

fn scaling(kind: &str, name: &str) -> Value {
    json!({"scale": {"target": {"kind": kind, "name": name}}})
}

/// Waits for the Ready condition to give `reason`, and returns its message.
async fn until_reason(namespace: &Namespace, name: &str, reason: &str) -> String {
    let object = format!("activations/{name}");
    namespace.until(&object, r#".status.conditions[?(@.type=="Ready")].reason"#, reason).await;
    let Value::Object(object) = namespace.get(&object).await else { unreachable!() };
    assert_eq!(object["status"]["observedGeneration"], object["metadata"]["generation"]);
    let conditions = object["status"]["conditions"].as_array().unwrap();
    let ready = conditions.iter().find(|condition| condition["type"] == "Ready").unwrap();
    assert_eq!(ready["status"], if reason == "Valid" { "True" } else { "False" }, "{name}");
    ready["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_schema_refuses_a_bad_spec_and_names_the_field() {
    let namespace = Namespace::create().await;
    let target = json!({"kind": "Deployment", "name": "app"});
    let full = json!({
        "hosts": ["shop.example.com", "*.example.org"], "port": "http", "concurrency": 4,
        "ports": [{"name": "http", "protocol": "h2c"}],
        "queue": {"size": 10, "timeout": "1m30s"},
        "timeouts": {"responseStart": "250ms", "idle": "never"},
        "probe": {"mode": "eager", "path": "/healthz"},
        "scale": {"target": target, "idleAfter": "1h", "startTimeout": "15m"},
    });
    namespace.apply(&[changed("full", full)]).await;

    for (field, changes) in [
        ("service", json!({"service": null})),
        ("bypass", json!({"bypass": {"mode": "never"}})),
        ("hosts", json!({"hosts": []})),
        ("hosts", json!({"hosts": ["http://shop.example.com/"]})),
        ("concurrency", json!({"concurrency": -1})),
        ("protocol", json!({"ports": [{"name": "http", "protocol": "gopher"}]})),
        ("timeout", json!({"queue": {"timeout": "5 minutes"}})),
        ("mode", json!({"probe": {"mode": "sometimes"}})),
        ("target", json!({"scale": {"idleAfter": "1m"}})),
        ("idleAfter", json!({"scale": {"target": target, "idleAfter": "15"}})),
        ("needs a path", json!({"noWake": [{"method": "GET"}]})),
        ("method", json!({"noWake": [{"path": "/", "method": "GET, HEAD"}]})),
        ("write never", json!({"timeouts": {"responseStart": "0s"}})),
        ("write never", json!({"timeouts": {"idle": "0"}})),
        ("hostz", json!({"hostz": ["shop.example.com"]})),
    ] {
        let outcome = namespace.try_apply(&[changed("bad", changes.clone())]).await;
        let complaint = outcome.expect_err(&format!("{changes} was accepted"));
        assert!(complaint.contains(field), "{changes}: {complaint}");
    }
}

#[tokio::test]
async fn a_value_that_was_stored_before_its_rule_does_not_block_writes() {
    let namespace = Namespace::empty().await;
    // A copy of the CRD in a group of its own, as other tests use the real one.
    let group = format!("{}.test", namespace.name);
    let mut spec =
        namespace.get("customresourcedefinitions/activations.wakegate.dev").await["spec"].take();
    spec["group"] = json!(group);
    spec["names"] = json!({"kind": "Copy", "plural": "copies"});
    let name = format!("copies.{group}");
    let strict = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name}, "spec": spec,
    });
    let mut lenient = strict.clone();
    lenient["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let copy = |name| {
        let rules = json!([{"method": "GET, HEAD"}]);
        let mut object = changed(name, json!({"noWake": rules, "timeouts": {"idle": "0s"}}));
        (object["apiVersion"], object["kind"]) =
            (json!(format!("{group}/v1alpha1")), json!("Copy"));
        [object]
    };
    let define = async |crd: Value| {
        let mut apply = namespace.command("apply --server-side --filename -");
        command::run(&mut apply, &crd.to_string()).await.unwrap();
    };
    define(lenient).await;
    eventually("the copy to be served", async || namespace.try_apply(&copy("old")).await.ok())
        .await;
    define(strict).await;
    eventually("the rules to apply", async || {
        namespace.kubectl(&format!("delete {name}/new --ignore-not-found")).await;
        namespace.try_apply(&copy("new")).await.err()
    })
    .await;

    let patch = format!("patch {name}/old --type merge --patch");
    namespace
        .kubectl(&format!(r#"{patch} {{"status":{{"state":"Awake"}}}} --subresource status"#))
        .await;
    namespace.kubectl(&format!(r#"{patch} {{"spec":{{"concurrency":2}}}}"#)).await;
    namespace.kubectl(&format!("delete crd/{name}")).await;
}

#[tokio::test]
async fn kubectl_get_shows_service_readiness_and_state() {
    let Fixture { gate, namespace, .. } = &Fixture::new(Workload::ASLEEP).await;
    let shows = async |state| {
        namespace.until("activation/app", ".status.state", state).await;
        let table = namespace.kubectl("get activations --output wide").await;
        let (head, row) = table.split_once('\n').unwrap();
        for (column, value) in [("SERVICE", "app"), ("READY", "True"), ("STATE", state)] {
            let cell = head.find(column).and_then(|start| row[start..].split(' ').next());
            assert_eq!(cell, Some(value), "{column} in\n{table}");
        }
    };
    shows("Asleep").await;
    assert_eq!(caller::get(gate.address, "/").await.status(), 200);
    shows("Awake").await;
}

#[tokio::test]
async fn a_misconfigured_activation_says_why_and_harms_no_other() {
    let Fixture { gate, namespace, .. } = &Fixture::new(Workload::ASLEEP).await;
    until_reason(namespace, "app", "Valid").await;
    namespace.apply(&[service("dns", json!({"port": 53, "protocol": "UDP"}))]).await;
    let cases = [
        ("a", json!({"service": "late"}), "ServiceNotFound", "late"),
        ("b", json!({"port": "metrics"}), "PortNotFound", "metrics"),
        ("c", json!({"service": "dns"}), "UnsupportedProtocol", "UDP"),
        ("d", json!({"hosts": [HOST]}), "HostConflict", HOST),
        ("e", scaling("Deployment", "ghost"), "WorkloadNotFound", "ghost"),
        // Well-formed, so the schema lets it in, but too long for any clock.
        ("f", json!({"queue": {"timeout": "9".repeat(25) + "h"}}), "InvalidSpec", "queue.timeout"),
    ];
    let objects = cases.clone().map(|(name, changes, ..)| changed(name, changes));
    namespace.apply(&objects).await;
    for (name, _, reason, cause) in cases {
        let message = until_reason(namespace, name, reason).await;
        assert!(message.contains(cause), "{reason}: {message}");
    }
    assert_eq!(caller::get(gate.address, "/").await.status(), 200);
    until_reason(namespace, "app", "Valid").await;

    // Fixing the cluster is enough, and so is fixing the spec.
    namespace.apply(&[service("late", json!({"port": 80})), changed("b", json!({}))]).await;
    until_reason(namespace, "a", "Valid").await;
    until_reason(namespace, "b", "Valid").await;
    namespace.kubectl("delete activation/app").await;
    until_reason(namespace, "d", "Valid").await;
}

#[tokio::test]
async fn a_denied_read_of_the_scale_shows_in_the_status() {
    let Fixture { gate, namespace, .. } = &Fixture::new(Workload::ASLEEP).await;
    namespace.apply(&[changed("db", scaling("StatefulSet", "db"))]).await;
    let message = until_reason(namespace, "db", "Forbidden").await;
    assert!(message.contains("statefulsets/scale"), "{message}");
    assert_eq!(caller::get(gate.address, "/").await.status(), 200);
}

#[tokio::test]
async fn a_denied_wake_shows_in_the_status_and_succeeds_once_it_is_allowed() {
    let Fixture { gate, namespace, .. } = &Fixture::new(Workload::ASLEEP).await;
    namespace.allow_on_scale(&["get"]).await;
    let (response, ()) = tokio::join!(caller::get(gate.address, "/"), async {
        let message = until_reason(namespace, "app", "Forbidden").await;
        assert!(message.contains("deployments/scale"), "{message}");
        namespace.allow_on_scale(&["get", "update"]).await;
    });
    assert_eq!(response.status(), 200);
    until_reason(namespace, "app", "Valid").await;
}

//! Waking and sleeping a Deployment through `/scale`.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::caller::{self, served_by};
use crate::harness::command::Background;
use crate::harness::gate::{self, Wakegate};
use crate::harness::journal::Journal;
use crate::harness::namespace::{Namespace, plain_kubeconfig};
use crate::harness::workload::{self, Readiness, Workload};
use crate::harness::{Fixture, measured};

const SLOW_STARTER: Workload = Workload {
    listen_after: Duration::from_secs(2),
    readiness: Readiness::Default,
    ..Workload::ASLEEP
};

#[tokio::test]
async fn a_cold_start_is_served_before_kubernetes_calls_it_ready() {
    const STARTS: usize = 5;
    // On a busy machine the kubelet's one early probe can come after the port has opened.
    let workload =
        Workload { readiness: Readiness::NeverConfirmed, idle_after: "1s", ..SLOW_STARTER };
    let Fixture { gate, journal, namespace } = &Fixture::new(workload).await;
    let mut delays = Vec::new();
    for _ in 0..STARTS {
        // The open response keeps the pod there while we look at it.
        let response = caller::begin(gate.address, "/hold").await;
        let answered_at = SystemTime::now();
        let name = served_by(&response).to_owned();
        assert!(response.headers()["server-timing"].as_bytes().starts_with(b"wakegate-hold;dur="));
        let status = &namespace.get(&format!("pods/{name}")).await["status"];
        let pod = journal.pod(&name);
        assert_eq!(status["containerStatuses"][0]["ready"], false);
        assert!(pod.wakegate_probes > 0);
        delays.push(answered_at.duration_since(pod.listened_at.unwrap()).unwrap());

        pod.call("/release").await;
        assert_eq!(caller::finish(response).await.unwrap().body(), "held, released");
        namespace.until("deployment/app", ".spec.replicas", 0).await;
        journal.until_running(0).await;
    }
    delays.sort();
    let median = delays[STARTS / 2];
    measured(format!("from listening to the first response: median {median:.1?} of {delays:.1?}"));
}

#[tokio::test]
async fn a_pod_admitted_early_is_confirmed_by_kubernetes() {
    let Fixture { gate, .. } = &Fixture::new(SLOW_STARTER).await;
    let first = caller::get(gate.address, "/").await;
    let answered_at = SystemTime::now();
    gate.until_ready_pods(1).await;
    let lead = answered_at.elapsed().unwrap();
    measured(format!("Kubernetes called the pod ready {lead:.1?} after its first response"));

    let second = caller::get(gate.address, "/").await;
    assert_eq!(served_by(&second), served_by(&first));
    assert!(!second.headers().contains_key("server-timing"), "a warm request waited");
}

#[tokio::test]
async fn five_hundred_requests_at_zero_cause_one_write() {
    let namespace = Namespace::create().await;
    let journal = Workload::ASLEEP.deploy(&namespace).await;
    // The API server keeps no trace of a write that changes nothing, but a proxy's log does.
    let mut tap = Background::start(&mut namespace.command("proxy --port 0 -v 6"));
    let kubeconfig = plain_kubeconfig(tap.logged_address("Starting to serve on ").await);
    let gate =
        Wakegate::serve_with(&mut Command::new(gate::binary()), &namespace, &kubeconfig).await;
    gate.until_readyz(200).await;

    journal.stall_new_pods();
    let requests = join_all((0..500).map(|_| caller::get(gate.address, "/")));
    let (responses, ()) = tokio::join!(requests, async {
        gate.until_waiting(500).await;
        journal.until_running(1).await;
        journal.let_pods_listen();
    });

    for response in responses {
        assert_eq!((response.status().as_u16(), response.body().as_str()), (200, "hello"));
    }
    let log = tap.log();
    let calls = log.lines().filter(|line| line.contains("verb=") && line.contains("/scale"));
    let count =
        |verb| calls.clone().filter(|call| call.contains(&format!("verb={verb:?}"))).count();
    // The patches free the manifest's zero from its field manager.
    assert_eq!((count("PUT"), count("PATCH")), (1, 2));
    assert_eq!(namespace.get("deployments/app").await["spec"]["replicas"], 1);
}

#[tokio::test]
async fn a_wake_restores_the_count_from_before_the_sleep_even_after_a_restart() {
    let mut fixture = Fixture::new(Workload { replicas: 3, ..Workload::ASLEEP }).await;
    let patch = r#"{"spec":{"scale":{"idleAfter":"1s"}}}"#;
    fixture.namespace.kubectl(&format!("patch activation/app --type merge --patch {patch}")).await;
    fixture.journal.until_running(0).await;
    assert_eq!(fixture.namespace.get("deployments/app").await["spec"]["replicas"], 0);
    assert_eq!(fixture.namespace.get("activations/app").await["status"]["restoreReplicas"], 3);

    fixture.restart_gate().await;
    let keeps_it_awake = caller::begin(fixture.gate.address, "/hold").await;
    assert_eq!(keeps_it_awake.status(), 200);
    assert_eq!(fixture.namespace.get("deployments/app").await["spec"]["replicas"], 3);
}

#[tokio::test]
async fn a_paused_workload_sleeps_and_refuses_until_it_is_resumed() {
    let Fixture { gate, journal, namespace } = &Fixture::new(Workload::AWAKE).await;
    namespace.kubectl("annotate activation/app wakegate.dev/paused=true").await;
    journal.until_running(0).await;

    let reply = caller::get(gate.address, "/").await;
    assert_eq!(reply.status(), 503);
    assert_eq!(reply.headers()["wakegate-error"], "paused");
    assert!(reply.headers().contains_key("retry-after"));
    namespace.until("activation/app", ".status.state", "Paused").await;
    assert_eq!(namespace.get("deployments/app").await["spec"]["replicas"], 0);

    namespace.kubectl("annotate activation/app wakegate.dev/paused-").await;
    gate.until("the pause to end", |service| service["phase"] != "Paused").await;
    assert_eq!(caller::get(gate.address, "/").await.status(), 200);
}

#[tokio::test]
async fn a_stateful_set_whose_claims_would_be_deleted_sleeps_only_once_they_are_retained() {
    let namespace = Namespace::create().await;
    let journal = Journal::open(&namespace).await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let mut set = Workload::AWAKE.deployment(&journal);
    set["kind"] = json!("StatefulSet");
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    // The claim is never bound, so it is the start that times out.
    let scale = json!({"target": {"kind": "StatefulSet", "name": "app"}, "startTimeout": "1ms"});
    let spec = json!({"service": "app", "hosts": [caller::HOST], "scale": scale});
    let service = workload::service("app", json!({"port": 80}));
    namespace.apply(&[set, service, workload::activation("app", spec)]).await;
    namespace.kubectl("wait pvc/data-app-0 --for create --timeout 100s").await;
    let resources = "statefulsets,statefulsets/scale";
    namespace.kubectl(&format!("create role sets --verb get,update --resource {resources}")).await;
    let account = format!("--serviceaccount {}:wakegate", namespace.name);
    namespace.kubectl(&format!("create rolebinding sets --role sets {account}")).await;

    let _gate = Wakegate::serve(&namespace).await;
    namespace
        .until("activation/app", ".status.conditions[0].reason", "ScaleDownDeletesVolumes")
        .await;
    namespace.kubectl("annotate activation/app wakegate.dev/paused=true").await;
    namespace.until("activation/app", ".status.state", "Paused").await;
    assert_eq!(namespace.get("statefulsets/app").await["metadata"]["generation"], 1);

    let retain = r#"{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}"#;
    namespace.kubectl(&format!("patch statefulset/app --type merge --patch {retain}")).await;
    namespace.until("statefulset/app", ".spec.replicas", 0).await;
    namespace.kubectl("wait pod/app-0 --for delete --timeout 100s").await;
    assert!(
        namespace.get("persistentvolumeclaims/data-app-0").await["metadata"]["deletionTimestamp"]
            .is_null()
    );
}

#[tokio::test]
async fn a_pod_with_no_readiness_probe_gets_no_request_until_probe_path_passes() {
    let unprobed = Workload { readiness: Readiness::Unprobed, ..Workload::ASLEEP };
    let Fixture { gate, journal, namespace } = &Fixture::new(unprobed).await;
    let set_path = async |path: &str| {
        let patch = json!({"spec": {"probe": {"path": path}}});
        namespace.kubectl(&format!("patch activation/app --type merge --patch {patch}")).await;
    };
    set_path("/no-such-path").await;
    namespace.until("activation/app", ".status.observedGeneration", 2).await;
    let (response, ()) = tokio::join!(caller::get(gate.address, "/"), async {
        journal.until_running(1).await;
        namespace.until("deployment/app", ".status.readyReplicas", 1).await;
        let is_held_back = |service: &Value| service.to_string().contains("has yet to pass");
        gate.until("the probe to fail", is_held_back).await;
        gate.until_waiting(1).await;
        set_path("/ready").await;
    });
    assert_eq!(response.status(), 200);
}

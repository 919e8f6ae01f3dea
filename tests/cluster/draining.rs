//! Pods that leave while their process still answers, and one that stops answering while it stays.

use std::time::Duration;

use crate::harness::caller::{self, served_by};
use crate::harness::load::Load;
use crate::harness::workload::{Readiness, Stop, Workload};
use crate::harness::{Fixture, journal::Pod, measured};

const LINGERING: Workload = Workload { stop: Stop::Linger, ..Workload::AWAKE };

/// How long a pod is watched for probes. While requests wait, a starting pod gets one every few ms.
const OBSERVATION: Duration = Duration::from_secs(2);

#[tokio::test]
async fn an_unready_pod_is_left_alone_until_kubernetes_calls_it_ready() {
    let (fixture, pod) = left_alone_after(async |_, pod| pod.call("/ready/false").await).await;
    pod.call("/ready/true").await;
    assert_eq!(served_by(&caller::get(fixture.gate.address, "/").await), pod.name);
}

#[tokio::test]
async fn a_terminating_pod_is_left_alone() {
    replaced_after(&["delete pod/POD --wait=false"]).await;
}

#[tokio::test]
async fn a_terminating_pod_that_is_then_force_deleted_is_left_alone() {
    replaced_after(&["delete pod/POD --wait=false", "delete pod/POD --force"]).await;
}

#[tokio::test]
async fn a_pod_that_leaves_its_service_without_terminating_is_left_alone() {
    replaced_after(&["label pod/POD app-"]).await;
}

async fn replaced_after(commands: &[&str]) {
    let (fixture, pod) = left_alone_after(async |fixture, pod| {
        for command in commands {
            fixture.namespace.kubectl(&command.replace("POD", &pod.name)).await;
            fixture.gate.until_withdrawn(&pod.name).await;
            if command.starts_with("delete") {
                // Once the kubelet has begun a graceful stop, no later delete hurries it.
                fixture.journal.until("SIGTERM", |pods| pods[0].got_sigterm).await;
            }
        }
        fixture.journal.until("a replacement", |pods| pods.len() == 2).await;
    })
    .await;
    fixture.journal.let_pods_listen();
    assert_ne!(served_by(&caller::get(fixture.gate.address, "/").await), pod.name);
}

/// Withdraws the only pod while it streams a response. That response must finish, and the pod must
/// get nothing else although it would pass a probe, neither from this wakegate nor from the next.
async fn left_alone_after(withdraw: impl AsyncFnOnce(&Fixture, &Pod)) -> (Fixture, Pod) {
    let mut fixture = Fixture::new(LINGERING).await;
    fixture.journal.stall_new_pods();
    let in_flight = caller::begin(fixture.gate.address, "/hold").await;
    let pod = fixture.journal.pod(served_by(&in_flight));
    withdraw(&fixture, &pod).await;
    fixture.gate.until_withdrawn(&pod.name).await;
    let probes = fixture.journal.pod(&pod.name).wakegate_probes;

    a_request_keeps_waiting(&fixture).await;
    pod.call("/release").await;
    assert_eq!(caller::finish(in_flight).await.unwrap().body(), "held, released");

    fixture.restart_gate().await;
    a_request_keeps_waiting(&fixture).await;
    pod.call("/ready").await;
    assert_eq!(fixture.journal.pod(&pod.name).wakegate_probes, probes, "the pod was probed");
    (fixture, pod)
}

async fn a_request_keeps_waiting(Fixture { gate, .. }: &Fixture) {
    tokio::select! {
        response = caller::get(gate.address, "/") => panic!("it was answered: {response:?}"),
        () = async {
            gate.until_waiting(1).await;
            tokio::time::sleep(OBSERVATION).await;
        } => {}
    }
    gate.until_waiting(0).await;
}

#[tokio::test]
async fn a_force_deleted_pod_costs_only_what_it_had_not_finished() {
    let fixture = Fixture::new(Workload { replicas: 2, ..LINGERING }).await;
    let Fixture { gate, journal, namespace } = &fixture;
    let unfinished = caller::begin(gate.address, "/hold").await;
    let victim = served_by(&unfinished).to_owned();
    let load = Load::start(gate.address);
    journal.until("load on both pods", |pods| pods.iter().all(|p| !p.requests.is_empty())).await;

    // The pod leaves the API at once; its process answers until the kubelet kills it.
    namespace.kubectl(&format!("delete pod/{victim} --force")).await;
    gate.until_withdrawn(&victim).await;
    for _ in 0..20 {
        assert_ne!(served_by(&caller::get(gate.address, "/").await), victim);
    }
    assert!(caller::finish(unfinished).await.is_err(), "a cut response looked complete");

    gate.until_ready_pods(2).await;
    let totals = load.audit(&fixture).await;
    measured(format!(
        "force-deleted pod: {} of {} POSTs got 502",
        totals.failed_posts, totals.posts
    ));
}

#[tokio::test]
async fn a_silent_pod_fails_its_requests_in_time_and_new_ones_go_elsewhere() {
    // As with a lost node, Kubernetes goes on calling the pod ready.
    let workload = Workload { readiness: Readiness::Unprobed, firewall: true, ..Workload::ASLEEP };
    let Fixture { gate, journal, namespace } =
        &Fixture::new(Workload { replicas: 2, ..workload }).await;
    let unfinished = caller::begin(gate.address, "/hold").await;
    let victim = served_by(&unfinished).to_owned();
    journal
        .until("both to listen", |pods| pods.iter().flat_map(|p| p.listened_at).count() == 2)
        .await;

    let drop_all = "add table inet silence ; \
        add chain inet silence in { type filter hook input priority 0 ; policy drop ; }";
    namespace.kubectl(&format!("exec {victim} -- /nft {drop_all}")).await;
    let silenced_at = std::time::Instant::now();

    let cut = async {
        assert!(caller::finish(unfinished).await.is_err(), "a cut response looked complete");
        silenced_at.elapsed()
    };
    // Enough at once that some are tried on the silent pod first.
    let others = futures_util::future::join_all((0..20).map(async |_| {
        assert_ne!(served_by(&caller::get(gate.address, "/slow/200").await), victim);
        silenced_at.elapsed()
    }));
    let (cut, others) = tokio::join!(cut, others);
    let slowest = others.into_iter().max().unwrap();
    measured(format!(
        "silent pod: its stream failed after {cut:.1?}; new requests took up to {slowest:.1?}"
    ));

    gate.until("every slot to be free", |service| {
        service["endpoints"].as_array().unwrap().iter().all(|pod| pod["inFlight"] == 0)
    })
    .await;
}

//! `sleep --force` ends its own service's processes, and no others.

use std::time::Instant;

use crate::harness::gate::Wakegate;
use crate::harness::journal::Journal;
use crate::harness::namespace::Namespace;
use crate::harness::workload::{Stop, Workload};
use crate::harness::{caller, measured};

/// Its process ignores SIGTERM, and its grace period is longer than a test waits.
const IGNORES_SIGTERM: Workload = Workload { stop: Stop::Linger, ..Workload::AWAKE };

#[tokio::test]
async fn it_stops_one_service_whatever_state_that_is_in() {
    let namespace = Namespace::create().await;
    let names = ["app", "running", "slept", "deleted", "orphaned"];
    let mut journals = Vec::new();
    for name in names {
        let journal = Journal::open(&namespace).await;
        namespace.apply(&super::app(name, IGNORES_SIGTERM, &journal)).await;
        journals.push(journal);
    }
    let gate = Wakegate::serve(&namespace).await;
    for name in names {
        namespace.wakegate(&format!("wake {name}")).await;
    }
    let [bystander, running, _, _, orphaned] = &journals[..] else { unreachable!() };
    let untouched = async || {
        [
            namespace.get("deployments/app").await["metadata"]["generation"].take(),
            namespace.get("activations/app").await["metadata"]["annotations"].take(),
        ]
    };
    let before = untouched().await;

    let began = Instant::now();
    namespace.wakegate("sleep running --force").await;
    running.until_running(0).await;
    measured(format!("--force ended a process that ignores SIGTERM in {:.1?}", began.elapsed()));

    namespace.wakegate("sleep slept").await;
    namespace.wakegate("sleep slept --force").await;

    namespace.kubectl("delete deployment/deleted --cascade=background").await;
    let deleted = "pods --selector app=deleted";
    namespace.until(deleted, ".metadata.deletionGracePeriodSeconds", 300).await;
    let output = namespace.wakegate("sleep deleted --force").await;
    assert!(output.contains("its process may live on"), "{output}");

    namespace.kubectl("delete deployment/orphaned --cascade=orphan").await;
    namespace.wakegate("sleep orphaned --force").await;
    orphaned.until_running(0).await;

    let refusal = namespace.try_wakegate("sleep  --force").await.unwrap_err();
    assert!(refusal.contains("not a Kubernetes name"), "{refusal}");

    let survivor = &bystander.pods()[0].name;
    assert_eq!(namespace.kubectl("get pods --output name").await.trim(), format!("pod/{survivor}"));
    assert_eq!(caller::served_by(&caller::get(gate.address, "/").await), survivor);
    assert_eq!(untouched().await, before);
}

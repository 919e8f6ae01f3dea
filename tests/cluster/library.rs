//! The example that follows a real Service.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::harness::namespace::Namespace;
use crate::harness::workload::{Readiness, Stop, Workload};
use crate::harness::{from_run_script, in_time};

#[tokio::test]
async fn a_pool_that_follows_a_service_holds_serves_early_and_leaves_a_terminating_pod() {
    let namespace = Namespace::create().await;
    let workload =
        Workload { readiness: Readiness::NeverConfirmed, stop: Stop::Linger, ..Workload::ASLEEP };
    let (journal, kubeconfig) = (workload.deploy(&namespace).await, namespace.kubeconfig().await);
    let mut example = Command::new(from_run_script("CLUSTER_FOLLOW"));
    example.args([&namespace.name, "app", ""]).env("KUBECONFIG", kubeconfig.path());
    let example = example.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut example = example.spawn().unwrap();
    let mut paths = example.stdin.take().unwrap();
    let mut answers = BufReader::new(example.stdout.take().unwrap()).lines();
    let mut get = async || {
        paths.write_all(b"/\n").await.unwrap();
        assert_eq!(in_time("an answer", answers.next_line()).await.unwrap().unwrap(), "200 hello");
    };

    tokio::join!(get(), namespace.kubectl("scale deployment/app --replicas 1"));
    let first = journal.pods().remove(0);
    assert!(first.wakegate_probes > 0, "Kubernetes never calls it ready, so it was probed");

    namespace.kubectl(&format!("delete pod/{} --wait=false", first.name)).await;
    journal.until("a replacement", |pods| pods.len() == 2 && pods[0].got_sigterm).await;
    let before = journal.pod(&first.name).requests.len();
    for _ in 0..10 {
        get().await;
    }
    journal.until("the replacement to serve", |pods| pods[1].requests.len() >= 10).await;
    assert_eq!(journal.pod(&first.name).requests.len(), before);

    drop(paths);
    assert!(in_time("its exit", example.wait()).await.unwrap().success());
}

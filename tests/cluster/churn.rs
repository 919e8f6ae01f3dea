//! Steady load while pods come and go.

use crate::harness::load::{Load, Totals};
use crate::harness::workload::{Stop, Workload};
use crate::harness::{Fixture, measured};

#[tokio::test]
async fn without_a_pre_stop_sleep_only_a_post_on_a_closing_connection_fails() {
    churn(Stop::FinishRequests).await;
}

#[tokio::test]
async fn with_a_pre_stop_sleep_nothing_fails() {
    assert_eq!(churn(Stop::PreStopSleep).await.failed_posts, 0);
}

/// Replaces the only pod, scales to ten, replaces those, and scales back to one.
async fn churn(stop: Stop) -> Totals {
    let fixture = Fixture::new(Workload { stop, ..Workload::AWAKE }).await;
    let load = Load::start(fixture.gate.address);
    for (command, replicas, exited) in [
        ("rollout restart deployment/app", 1, 1),
        ("scale deployment/app --replicas 10", 10, 1),
        ("rollout restart deployment/app", 10, 11),
        ("scale deployment/app --replicas 1", 1, 20),
    ] {
        fixture.namespace.kubectl(command).await;
        let what = format!("{replicas} pods under load after `{command}`");
        fixture
            .journal
            .until(&what, |pods| {
                let busy = pods.iter().filter(|pod| !pod.exited && !pod.requests.is_empty());
                busy.count() == replicas && pods.iter().filter(|pod| pod.exited).count() >= exited
            })
            .await;
        fixture.gate.until_ready_pods(replicas).await;
    }
    let totals @ Totals { gets, posts, failed_posts } = load.audit(&fixture).await;
    measured(format!(
        "20 pods stopped under load ({stop:?}): {failed_posts} of {posts} POSTs got 502, \
         none of {gets} GETs failed"
    ));
    totals
}

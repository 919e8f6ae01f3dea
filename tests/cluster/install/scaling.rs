//! Scaling a real Deployment, alone and beside others that write its count.

use std::time::{Duration, Instant};

use serde_json::json;

use super::support::release::Release;
use super::support::shop::{self, Shop};
use crate::harness::caller::{self, served_by};
use crate::harness::journal::Pod;
use crate::harness::load::Load;
use crate::harness::workload::Workload;
use crate::harness::{command, eventually, measured};

#[tokio::test]
async fn load_takes_it_from_0_to_5_and_back_and_the_busy_pod_goes_last() {
    let release = Release::install().await;
    let scale = json!({"max": 5, "targetConcurrency": 2, "idleAfter": "3s"});
    let shop = Shop::open(&release, 0, json!({"scale": scale})).await;
    let front = shop.front().await;

    // Sixteen callers would be enough for eight pods.
    let began = Instant::now();
    let loads = [Load::start(front), Load::start(front)];
    let five_serve = |pods: &[Pod]| pods.iter().filter(|pod| !pod.requests.is_empty()).count() == 5;
    shop.journal.until("five pods under load", five_serve).await;
    let rose = began.elapsed();
    shop.until_replicas(5).await;

    // Left to itself, Kubernetes removes the youngest pods first.
    let youngest = shop.journal.pods().pop().unwrap();
    let stream = eventually("a stream from the youngest pod", async || {
        Some(caller::begin(front, "/hold").await).filter(|it| served_by(it) == youngest.name)
    })
    .await;
    for load in loads {
        load.all_served().await;
    }
    let ended = Instant::now();
    shop.namespace.until("deployment/app", ".spec.replicas", 1).await;
    let fell = ended.elapsed();
    shop.journal.until_running(1).await;
    let metadata = &shop.namespace.get(&format!("pods/{}", youngest.name)).await["metadata"];
    assert!(metadata["deletionTimestamp"].is_null(), "the busy pod was removed: {metadata}");

    youngest.call("/release").await;
    assert_eq!(caller::finish(stream).await.unwrap().body(), "held, released");
    shop.until_replicas(0).await;
    assert_eq!(shop.journal.pods().len(), 5);
    measured(format!(
        "5 pods served {rose:.1?} after load began, and 1 was left {fell:.1?} after it"
    ));
}

#[tokio::test]
async fn beside_an_hpa_it_reports_the_conflict_and_does_not_fight() {
    let release = Release::install().await;
    let shop = Shop::without_activation(1).await;
    shop.namespace.kubectl("autoscale deployment/app --min 2 --max 3").await;
    shop.until_replicas(2).await;
    let scaled_by_hpa = shop.generation().await;

    let spec = json!({"scale": {"max": 5, "targetConcurrency": 1}});
    shop.namespace.apply(&[shop::activation(&release.class, spec)]).await;
    shop.until_reason("ScalerConflict").await;
    shop.until_routed().await;
    let load = Load::start(shop.front().await);
    // More than the burst window, under a load that would call for all five pods.
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert!(load.all_served().await > 0);
    assert_eq!(shop.generation().await, scaled_by_hpa);

    // Without `max`, the HPA has everything above zero and wakegate the rest.
    let spec = json!({"scale": {"idleAfter": "2s"}});
    shop.namespace.apply(&[shop::activation(&release.class, spec)]).await;
    shop.until_reason("Valid").await;
    shop.until_replicas(0).await;
    let keeps_it_awake = caller::begin(shop.front().await, "/hold").await;
    assert_eq!(keeps_it_awake.status(), 200);
    shop.until_replicas(2).await;
}

#[tokio::test]
async fn a_wake_leaves_the_count_to_a_manifest_that_is_applied_on_the_server() {
    let release = Release::install_with(json!({"replicas": 1})).await;
    let shop = Shop::open(&release, 0, json!({})).await;
    let deploy = async |replicas| {
        let manifest = Workload { replicas, ..Workload::ASLEEP }.deployment(&shop.journal);
        let mut apply = shop.namespace.command("apply --server-side --filename -");
        command::run(&mut apply, &manifest.to_string()).await.unwrap();
    };
    deploy(0).await;
    assert_eq!(caller::get(shop.front().await, "/").await.status(), 200);
    assert_eq!(shop.generation().await, 2, "the count changed more than once");
    deploy(2).await;

    let idle_after = json!({"scale": {"idleAfter": "1s"}});
    shop.namespace.apply(&[shop::activation(&release.class, idle_after)]).await;
    shop.until_replicas(0).await;
    shop.namespace.apply(&[shop::activation(&release.class, json!({}))]).await;
    assert_eq!(caller::get(shop.front().await, "/").await.status(), 200);
    deploy(1).await;
}

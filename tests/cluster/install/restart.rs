//! Replacing every replica of wakegate under load.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use super::support::each;
use super::support::release::Release;
use super::support::shop::Shop;
use super::support::steady_load::SteadyLoad;
use crate::harness::caller::{self, HOST, served_by};
use crate::harness::journal::Pod;
use crate::harness::load::Load;
use crate::harness::measured;

const QUEUED_PER_REPLICA: usize = 10;

#[tokio::test]
async fn an_upgrade_under_load_with_queued_requests_and_open_streams_fails_nothing() {
    let release = Release::install().await;
    let (busy, quiet, cold) = tokio::join!(
        Shop::open(&release, 1, json!({"hosts": [HOST]})),
        Shop::open(&release, 0, json!({"scale": {"idleAfter": "3s"}})),
        Shop::open(&release, 0, json!({})),
    );
    let old = release.replicas().await;
    let front = busy.front().await;
    let port = busy.front_at(&old[0]).await.port();
    let (load, steady_load) = (Load::start(front), SteadyLoad::start(front));
    let shared = SteadyLoad::start(release.shared_port().await);

    cold.journal.stall_new_pods();
    let (mut streams, mut queued) = (Vec::new(), Vec::new());
    for replica in &old {
        streams.push(caller::begin(quiet.front_at(replica).await, "/hold").await);
        let address = cold.front_at(replica).await;
        queued.extend((0..QUEUED_PER_REPLICA).map(|_| tokio::spawn(caller::get(address, "/"))));
        replica.until(&cold.namespace, "a queue", |it| it["waiting"] == QUEUED_PER_REPLICA).await;
    }
    let awake = quiet.generation().await;

    release.upgrade(json!({"podAnnotations": {"version": "next"}})).await;
    join_all(old.iter().map(|replica| replica.until_stopping())).await;
    let mut new = release.replicas().await;
    new.retain(|replica| !old.contains(replica));
    busy.until_fronted_by(&new).await;
    assert_eq!(busy.front_at(&new[0]).await.port(), port);
    // Three idle periods, in which only replicas that are leaving know of the streams.
    tokio::time::sleep(Duration::from_secs(9)).await;
    assert_eq!(quiet.generation().await, awake, "a workload with open streams was put to sleep");

    cold.journal.let_pods_listen();
    for response in join_all(queued).await {
        assert_eq!(response.unwrap().status(), 200);
    }
    quiet.journal.pods()[0].call("/release").await;
    for stream in streams {
        assert_eq!(caller::finish(stream).await.unwrap().body(), "held, released");
    }
    release.until_gone(&old).await;
    steady_load.until_steady().await;
    let served =
        load.all_served().await + steady_load.all_served().await + shared.all_served().await;
    measured(format!("an upgrade of 2 replicas failed none of {served} requests"));

    assert!(most_at_once(&busy).await[0] > 1, "the app cannot see requests overlap");
    quiet.until_replicas(0).await;
}

#[tokio::test]
async fn limit_1_holds_with_2_replicas_and_3_pods() {
    limit_1_holds_through_a_restart(2, 3).await;
}

#[tokio::test]
async fn limit_1_holds_with_3_replicas_and_1_pod() {
    limit_1_holds_through_a_restart(3, 1).await;
}

async fn limit_1_holds_through_a_restart(replicas: usize, pods: usize) {
    let release = Release::install_with(json!({"replicas": replicas})).await;
    let shop = Shop::open(&release, pods, json!({"concurrency": 1})).await;
    let old = release.replicas().await;
    let ready = |service: &_| each(service).filter(|pod| pod["state"] == "Ready").count();
    old[0].until(&shop.namespace, "every pod", |it| ready(&it["endpoints"]) == pods).await;

    // Nobody waits beside an idle pod: one replica alone can fill them all.
    let address = shop.front_at(&old[0]).await;
    let streams = join_all((0..pods).map(|_| caller::begin(address, "/hold"))).await;
    assert_eq!(streams.iter().map(served_by).collect::<HashSet<_>>().len(), pods);
    // A stream keeps its slot, whichever replica the next request comes to.
    let next = tokio::spawn(caller::get(shop.front_at(&old[1]).await, "/"));
    old[1].until(&shop.namespace, "a queue", |service| service["waiting"] == 1).await;
    for pod in shop.journal.pods() {
        pod.call("/release").await;
    }
    join_all(streams.into_iter().map(caller::finish)).await;
    assert_eq!(next.await.unwrap().status(), 200);

    // Callers that wait for their answers, so that the queue stays short on any machine.
    let front = shop.front().await;
    let (began, loads) = (Instant::now(), [Load::start(front), Load::start(front)]);
    until_served(&shop, 100).await;
    release.namespace.kubectl("rollout restart deployment/wakegate").await;
    release.until_rolled_out().await;
    release.until_gone(&old).await;
    until_served(&shop, 100).await;
    let served: usize = join_all(loads.map(Load::all_served)).await.iter().sum();

    assert_eq!(most_at_once(&shop).await, vec![1; pods]);
    measured(format!(
        "limit 1 held through a restart with {replicas} replicas and {pods} pod(s): \
         {served} requests of 20 ms in {:.0?}",
        began.elapsed()
    ));
}

async fn until_served(shop: &Shop, more: usize) {
    let count = |pods: &[Pod]| pods.iter().map(|pod| pod.requests.len()).sum::<usize>();
    let goal = count(&shop.journal.pods()) + more;
    shop.journal.until(&format!("{more} more requests"), |pods| count(pods) >= goal).await;
}

/// For each pod, the most slow requests that it has had at the same time.
async fn most_at_once(shop: &Shop) -> Vec<usize> {
    let pods = shop.journal.pods();
    let answers = join_all(pods.iter().map(|pod| caller::get(pod.address, "/most-at-once"))).await;
    answers.iter().map(|answer| answer.body().parse().unwrap()).collect()
}

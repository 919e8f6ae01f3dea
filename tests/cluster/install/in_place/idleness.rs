//! The pods' counters tell a connection that is in use from probes and scrapes.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, interval, sleep, timeout_at};

use super::support::app::{App, DEPLOYMENT, Tool};
use super::support::tenant::{SERVICE, Tenant, idle_after};
use super::support::{callers, install};
use crate::harness::namespace::Namespace;
use crate::harness::{caller, measured};

const IDLE: Duration = Duration::from_secs(20);
/// Three of a kubelet's samples fit in it. With less, their pace decides when the workload sleeps.
const SCRAPED_IDLE: Duration = Duration::from_secs(75);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

async fn asleep(idle: Duration) -> App {
    App::start(&install::shared().await, json!({"replicaCount": 0}), idle_after(idle.as_secs()))
        .await
}

#[tokio::test]
async fn one_request_a_second_on_a_direct_connection_keeps_it_awake_and_untouched() {
    let app = asleep(IDLE).await;
    let load = app.load().await;
    app.until_direct().await;
    load.until_steady().await;
    let mut connection = callers::connect(app.addresses().await[0]).await;
    load.all_served().await;
    let versions = async || {
        let (service, deployment) = tokio::join!(app.api.get(SERVICE), app.api.get(DEPLOYMENT));
        json!([service["metadata"]["resourceVersion"], deployment["metadata"]["generation"]])
    };
    let (before, seen) = (versions().await, app.requests_seen().await);

    let mut seconds = interval(Duration::from_secs(1));
    for _ in 0..=5 * IDLE.as_secs() {
        seconds.tick().await;
        callers::ends(&mut connection).await;
    }
    assert_eq!(app.requests_seen().await, seen, "the connection was not direct");
    assert_eq!(versions().await, before);
    assert_eq!(app.status().await["path"], "Direct");
}

#[tokio::test]
async fn scrapes_of_the_pod_do_not_keep_it_awake() {
    sleeps_while_scraped(async |app| {
        let mut connection = callers::connect(app.journal.pods()[0].address).await;
        loop {
            let response = connection.send(callers::scrape()).await;
            // The last scrape may meet the pod's exit.
            if let Ok(response) = response {
                assert_eq!(caller::finish(response).await.unwrap().status(), 200);
            }
            sleep(SCRAPE_INTERVAL).await;
        }
    })
    .await;
}

#[tokio::test]
async fn scrapes_of_the_service_neither_keep_it_awake_nor_wake_it() {
    let scrape = async |app: &App| {
        let mut connection = callers::connect(app.addresses().await[0]).await;
        caller::finish(connection.send(callers::scrape()).await.unwrap()).await.unwrap();
    };
    let app = sleeps_while_scraped(async |app| {
        loop {
            scrape(app).await;
            sleep(SCRAPE_INTERVAL).await;
        }
    })
    .await;
    app.until_asleep().await;
    scrape(&app).await;
    assert_eq!(app.api.get(DEPLOYMENT).await["spec"]["replicas"], 0);
    assert_eq!(app.journal.pods().len(), 1);
}

/// Wakes an app, uses it directly, and then leaves it to its probes and to `keep_scraping`.
async fn sleeps_while_scraped(keep_scraping: impl AsyncFnOnce(&App)) -> App {
    let app = asleep(SCRAPED_IDLE).await;
    let load = app.load().await;
    app.until_direct().await;
    load.until_steady().await;
    load.all_served().await;
    let last_request = Instant::now();
    callers::ends(&mut callers::connect(app.addresses().await[0]).await).await;

    let sleeps = async {
        sleep(SCRAPED_IDLE).await;
        assert_ne!(app.api.get(DEPLOYMENT).await["spec"]["replicas"], 0, "it slept too soon");
        app.until_path("Proxied", "MayBeIdle").await;
        app.api.poll(DEPLOYMENT, |it| it["spec"]["replicas"] == 0).await;
    };
    let deadline = last_request + 2 * SCRAPED_IDLE + Duration::from_secs(60);
    tokio::select! {
        () = keep_scraping(&app) => unreachable!("the scrapes have no end"),
        slept = timeout_at(deadline, sleeps) => slept.expect("it is still awake"),
    }
    let quiet = last_request.elapsed();
    measured(format!("idle after {SCRAPED_IDLE:?}: asleep {quiet:.0?} after the last request"));
    app
}

#[tokio::test]
async fn without_the_right_to_the_counters_it_stays_proxied_says_why_and_sleeps() {
    let namespace = Namespace::empty().await;
    let release = install::own(json!({"watchNamespace": namespace.name})).await;
    let app = App::install(Tenant::of(namespace, &release).await, Tool::Helm, json!({})).await;
    app.until_routed().await;
    let load = app.load().await;
    app.activate(idle_after(5)).await;
    app.until_path("Proxied", "CountersUnreadable").await;
    let message = app.status().await["pathMessage"].to_string();
    assert!(message.contains("nodes/stats") || message.contains("watchNamespace"), "{message}");
    load.until_steady().await;
    assert_eq!(app.status().await["path"], "Proxied");
    load.all_served().await;

    app.until_asleep().await;
    let load = app.load().await;
    app.until_path("Proxied", "CountersUnreadable").await;
    load.until_steady().await;
    load.all_served().await;
}

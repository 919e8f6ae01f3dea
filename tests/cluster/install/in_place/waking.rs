//! A chart with one Activation and no other change sleeps, and each way in wakes it.

use serde_json::{Value, json};

use super::support::app::{App, Tool};
use super::support::tenant::{Tenant, idle_after};
use super::support::{callers, gateway, install};
use crate::harness::caller::served_by;
use crate::install::support::steady_load::SteadyLoad;
use crate::install::support::traefik::Traefik;

const IDLE: u64 = 5;

/// Follows a wake under `load` until wakegate is out of the path.
async fn goes_direct(app: &App, load: SteadyLoad) {
    app.until_direct().await;
    load.until_steady().await;
    let seen = app.requests_seen().await;
    assert!(seen > 0, "the wake went past wakegate");
    load.until_steady().await;
    load.all_served().await;
    assert_eq!(app.requests_seen().await, seen, "callers still go through wakegate");
}

#[tokio::test]
async fn by_its_address_to_the_count_that_it_had() {
    let app =
        App::start(&install::shared().await, json!({"replicaCount": 2}), idle_after(IDLE)).await;
    app.until_asleep().await;
    goes_direct(&app, app.load().await).await;
    app.journal.until_running(2).await;
    app.until_asleep().await;
}

#[tokio::test]
async fn through_traefik_by_ingress() {
    let values = json!({"ingress": {"enabled": true}});
    let app = App::install(Tenant::new(&install::shared().await).await, Tool::Helm, values).await;
    wakes_through(&app, &Traefik::start(&app.namespace, "kubernetesIngress").await).await;
}

#[tokio::test]
async fn through_traefik_by_gateway() {
    let tenant = Tenant::new(&install::shared().await).await;
    gateway::define_kinds(&tenant).await;
    let app = App::install(tenant, Tool::Helm, json!({"httpRoute": {"enabled": true}})).await;
    let traefik = Traefik::start(&app.namespace, "kubernetesGateway").await;
    gateway::create(&app, traefik.address.port()).await;
    wakes_through(&app, &traefik).await;
}

async fn wakes_through(app: &App, traefik: &Traefik) {
    // Traefik answers 503 until the pod is in a slice, which can come after the rollout has ended.
    let served = async || Some(traefik.first_response().await).filter(|it| it.status() != 503);
    let response = crate::harness::eventually("Traefik to know the pod", served).await;
    assert_eq!(served_by(&response), app.journal.pods()[0].name);
    app.activate(idle_after(IDLE)).await;
    app.until_asleep().await;
    goes_direct(app, SteadyLoad::every(callers::PERIOD, traefik.address)).await;
}

#[tokio::test]
async fn a_pod_that_kubernetes_has_yet_to_call_ready_is_diverted_for_its_sleep() {
    let values = json!({"replicaCount": 0, "readinessProbe": {"initialDelaySeconds": 3_600}});
    let mut changes = idle_after(IDLE);
    changes["probe"] = json!({"mode": "eager"});
    let app = App::start(&install::shared().await, values, changes).await;
    let load = app.load().await;
    load.until_steady().await;
    load.all_served().await;
    app.until_asleep().await;
    let diverted = async || {
        let events = app.namespace.kubectl("get events --field-selector reason=Proxied").await;
        events.contains("It may be idle").then_some(())
    };
    crate::harness::eventually("the Event of the switch to Proxied", diverted).await;
}

/// Kubernetes calls such a pod ready for longer than a switch takes before it listens.
fn unprobed(replicas: usize) -> Value {
    json!({"replicaCount": replicas, "readinessProbe": null, "livenessProbe": null, "listenAfterMs": 15_000})
}

#[tokio::test]
async fn an_app_with_no_probe_that_listens_late_loses_no_request() {
    let app = App::start(&install::shared().await, unprobed(1), idle_after(IDLE)).await;
    app.until_asleep().await;
    goes_direct(&app, app.load().await).await;
}

#[tokio::test]
async fn an_app_with_no_probe_that_has_never_run_loses_no_request() {
    let app = App::start(&install::shared().await, unprobed(0), json!({})).await;
    goes_direct(&app, app.load().await).await;
}

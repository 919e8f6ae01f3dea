//! The user's unchanged manifests, which state `replicas`, are deployed again on every path.

use serde_json::json;

use super::support::app::{App, Tool};
use super::support::tenant::{Tenant, idle_after, never_bypassed};
use super::support::{callers, install};
use crate::install::support::shop;

async fn install_with(tool: Tool) -> App {
    let app = App::install(Tenant::new(&install::shared().await).await, tool, json!({})).await;
    app.until_routed().await;
    app
}

async fn deploys_while_proxied_holding_and_direct(tool: Tool) {
    let app = install_with(tool).await;
    let addresses = app.addresses().await;
    app.activate(idle_after(15)).await;

    app.until_path("Proxied", "MayBeIdle").await;
    // Any other request would end this path before the deploy does.
    let load = callers::load_of(&addresses, callers::scrape).await;
    app.deploy().await;
    load.until_steady().await;
    load.all_served().await;

    app.until_asleep().await;
    app.journal.stall_new_pods();
    app.deploy().await;
    let load = app.load().await;
    app.journal.until_running(1).await;
    app.deploy().await;
    assert_eq!(app.status().await["path"], "Holding");
    app.journal.let_pods_listen();

    app.until_direct().await;
    app.deploy().await;
    load.until_steady().await;
    load.all_served().await;
    assert_eq!(app.status().await["path"], "Direct");
}

async fn is_diverted_again(tool: Tool) {
    let app = install_with(tool).await;
    let load = app.load().await;
    app.activate(never_bypassed()).await;
    for _ in 0..2 {
        app.until_path("Proxied", "BypassNever").await;
        app.deploy().await;
        app.until_diverted().await;
        let replicas = app.release.replicas().await;
        shop::until_front_leads_to(&app.namespace, replicas.iter().map(|it| it.ip)).await;
        load.until_steady().await;
    }
    app.until_path("Proxied", "BypassNever").await;
    load.all_served().await;

    let (seen, load) = (app.requests_seen().await, app.load().await);
    load.until_steady().await;
    let sent = load.all_served().await;
    assert_eq!(app.requests_seen().await - seen, sent);
}

#[tokio::test]
async fn kubectl_apply_succeeds_and_loses_no_request() {
    deploys_while_proxied_holding_and_direct(Tool::ClientSideApply).await;
}

#[tokio::test]
async fn server_side_apply_succeeds_and_loses_no_request() {
    deploys_while_proxied_holding_and_direct(Tool::ServerSideApply).await;
}

#[tokio::test]
async fn helm_upgrade_succeeds_and_loses_no_request() {
    deploys_while_proxied_holding_and_direct(Tool::Helm).await;
}

#[tokio::test]
async fn always_proxied_it_stays_diverted_after_kubectl_apply() {
    is_diverted_again(Tool::ClientSideApply).await;
}

#[tokio::test]
async fn always_proxied_it_is_diverted_again_after_server_side_apply() {
    is_diverted_again(Tool::ServerSideApply).await;
}

#[tokio::test]
async fn always_proxied_it_is_diverted_again_after_helm_upgrade() {
    is_diverted_again(Tool::Helm).await;
}

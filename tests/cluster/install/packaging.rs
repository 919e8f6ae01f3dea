//! The chart and the plain manifests themselves: up to date, installable and strict about values.

use std::fs;

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;

use super::support::release::{DEPLOY, REPOSITORY, Release, TAG};
use super::support::shop::{self, Shop};
use crate::harness::{caller, command, eventually, gate, in_time};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
async fn the_generated_files_are_up_to_date() {
    let copy = tempfile::tempdir().unwrap();
    let mut cp = Command::new("cp");
    command::run(cp.args(["-R", &format!("{DEPLOY}/.")]).arg(copy.path()), "").await.unwrap();
    let mut render = Command::new("bash");
    command::run(render.arg(copy.path().join("render")).arg(gate::binary()), "").await.unwrap();

    for file in [
        "chart/crds/activations.yaml",
        "chart/crds/environments.yaml",
        "chart/generated/alerts.yaml",
        "chart/generated/dashboard.json",
        "wakegate.yaml",
        "leave.yaml",
    ] {
        let fresh = fs::read_to_string(copy.path().join(file)).unwrap();
        assert!(fresh == read(file), "deploy/{file} is out of date: run deploy/render");
    }
    let chart: Value = serde_saphyr::from_str(&read("chart/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [VERSION; 2]);
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() {
    for (value, named) in [
        ("replica=3", "replica"),
        ("replicas=0", "replicas"),
        ("keda.enabled=true,networkPolicy.enabled=false", "keda.unguarded"),
        ("replicas=null", "replicas"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("frontPorts.last=40000", "last"),
        ("frontPorts.first=8080", "first"),
        ("frontPorts.first=30000", "frontPorts.first is above frontPorts.last"),
        ("counters.kubeletPort=0", "kubeletPort"),
        ("tracing.sample=1.5", "sample"),
        ("watchNamespace=Team_A", "watchNamespace"),
        ("rbac.scalable[0].apiGroup=apps,rbac.scalable[0].resources[0]=*", "resources"),
        ("watchNamespace=a,rbac.aggregateTo.edit=true", "rbac.aggregateTo"),
        ("autoscaling.enabled=true,replicas=7", "above autoscaling.maxReplicas"),
        ("autoscaling.targetCpu=80", "targetCpu"),
        ("monitoring.podMonitor.enabled=true", "networkPolicy.admin"),
        ("monitoring.podMonitor.interval=often", "interval"),
        ("monitoring.alerts.enabled=true,monitoring.alerts.disabled={Absent}", "names Absent"),
    ] {
        let mut helm = Command::new("helm");
        helm.args(["template", &format!("{DEPLOY}/chart"), "--set", value]);
        let complaint = command::run(&mut helm, "").await.expect_err(value);
        assert!(complaint.contains(named), "{value}: {complaint}");
    }
}

#[tokio::test]
async fn the_values_for_the_waiting_page_and_telemetry_take_effect() {
    let shop = Shop::without_activation(0).await;
    let collector = TcpListener::bind((shop.journal.address.ip(), 0)).await.unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let release = Release::install_with(json!({
        "replicas": 1,
        "waitingPage": "<p class=\"ours\">One moment\n",
        "log": {"access": true},
        "tracing": {"endpoint": endpoint, "sample": 1},
    }))
    .await;
    let spec = json!({"waitingPage": {"after": "100ms"}});
    shop.namespace.apply(&[shop::activation(&release.class, spec)]).await;
    shop.until_fronted_by(&release.replicas().await).await;

    shop.journal.stall_new_pods();
    let mut browser = Command::new("curl");
    browser.args(["--silent", "--noproxy", "*", "--header", "Sec-Fetch-Mode: navigate"]);
    let page = command::run(browser.arg(format!("http://{}/visit", shop.front().await)), "").await;
    assert_eq!(page.unwrap(), "<p class=\"ours\">One moment\n");

    in_time("a span", collector.accept()).await.unwrap();
    eventually("the access log and an Event", async || {
        let log = release.namespace.kubectl("logs deployment/wakegate").await;
        let events = shop.namespace.kubectl("get events --field-selector reason=Waking").await;
        (log.contains("\"/visit\"") && !events.is_empty()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_plain_manifests_install_and_leave() {
    let release = Release::prepare().await;
    let home = &release.namespace;
    let kubectl = async |verb: &str, file: &str| {
        let manifest = moved(&read(file), &home.name);
        command::run(&mut home.command(&format!("{verb} --filename -")), &manifest).await.unwrap();
    };
    kubectl("apply", "wakegate.yaml").await;
    release.until_rolled_out().await;
    let shop = Shop::open(&release, 0, json!({"scale": {"idleAfter": "1s"}})).await;
    assert_eq!(caller::get(shop.front().await, "/").await.status(), 200);
    shop.until_replicas(0).await;

    kubectl("create", "leave.yaml").await;
    home.until("job/wakegate-leave", ".status.succeeded", 1).await;
    kubectl("delete --wait=false", "wakegate.yaml").await;
    shop.until_direct().await;
}

/// A plain manifest with the test's image, and with a namespace and class called `name`.
/// The CRD is left out, because deleting it would delete the other tests' Activations.
fn moved(manifest: &str, name: &str) -> String {
    let changes = [
        (format!("image: wakegate:{VERSION}"), format!("image: {REPOSITORY}:{TAG}")),
        ("\n  name: wakegate\n".into(), format!("\n  name: {name}\n")),
        ("namespace: \"wakegate\"".into(), format!("namespace: {name}")),
        (": wakegate.wakegate\n".into(), format!(": wakegate.{name}\n")),
        (": wakegate.wakegate.".into(), format!(": wakegate.{name}.")),
        ("--stats-account=wakegate/".into(), format!("--stats-account={name}/")),
        ("serviceaccount:wakegate:".into(), format!("serviceaccount:{name}:")),
        ("--install=wakegate/".into(), format!("--install={name}/")),
        ("--class=default".into(), format!("--class={name}")),
    ];
    let mut documents: Vec<_> = manifest.split("\n---\n").collect();
    documents.retain(|document| !document.contains("kind: CustomResourceDefinition"));
    changes.iter().fold(documents.join("\n---\n"), |text, (from, to)| text.replace(from, to))
}

fn read(file: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap()
}

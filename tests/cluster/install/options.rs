//! The chart's optional objects: monitoring, the autoscaler and the roles for users.

use serde_json::{Value, json};
use tokio::process::Command;

use super::support::each;
use super::support::release::{DEPLOY, Release};
use crate::harness::command;

const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");

#[tokio::test]
async fn by_default_the_built_in_roles_only_read_and_nothing_needs_another_crd() {
    let objects = render(json!({})).await;
    for kind in ["PodMonitor", "PrometheusRule", "ConfigMap", "HorizontalPodAutoscaler"] {
        assert!(objects.iter().all(|it| it["kind"] != kind), "{kind}");
    }
    let is_aggregated =
        |role: &&Value| role["metadata"]["labels"].to_string().contains("aggregate-to");
    let rules = objects.iter().filter(is_aggregated).flat_map(|role| each(&role["rules"]));
    let verbs: Vec<_> = rules.flat_map(|rule| each(&rule["verbs"])).collect();
    assert_eq!(verbs, ["get", "list", "watch"]);
}

#[tokio::test]
async fn values_that_were_reused_from_an_older_chart_give_the_defaults() {
    let absent = json!({"autoscaling": null, "monitoring": null, "rbac": {"aggregateTo": null}});
    assert_eq!(render(absent).await, render(json!({})).await);
}

#[tokio::test]
async fn the_monitoring_objects_scrape_the_replicas_and_hold_the_alerts_and_the_dashboard() {
    let on = json!({"enabled": true, "labels": {"release": "ours"}});
    let objects = render(json!({
        "networkPolicy": {"admin": [{"namespaceSelector": {}}]},
        "monitoring": {"podMonitor": on, "alerts": on, "dashboard": on},
    }))
    .await;
    let [deployment, monitor, alerts, dashboard] =
        ["Deployment", "PodMonitor", "PrometheusRule", "ConfigMap"].map(|it| find(&objects, it));

    assert_eq!(monitor["spec"]["selector"], deployment["spec"]["selector"]);
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    assert_eq!(endpoint["honorLabels"], true);
    let mut ports = each(&deployment["spec"]["template"]["spec"]["containers"][0]["ports"]);
    assert_eq!(ports.find(|it| it["name"] == endpoint["port"]).unwrap()["containerPort"], 9090);

    assert_eq!(alerts["spec"], serde_saphyr::from_str::<Value>(ALERTS).unwrap());
    assert_eq!(dashboard["data"]["wakegate.json"].as_str().unwrap().trim(), DASHBOARD.trim());
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    for object in [monitor, alerts, dashboard] {
        assert_eq!(object["metadata"]["labels"]["release"], "ours", "{}", object["kind"]);
    }
}

#[tokio::test]
async fn alerts_can_be_labelled_and_left_out() {
    let alerts =
        json!({"enabled": true, "alertLabels": {"team": "a"}, "disabled": ["WakegateAbsent"]});
    let objects = render(json!({"monitoring": {"alerts": alerts}})).await;
    let groups = each(&find(&objects, "PrometheusRule")["spec"]["groups"]);
    let rules: Vec<_> = groups.flat_map(|group| each(&group["rules"])).collect();
    assert_eq!(rules.len(), ALERTS.matches("- alert:").count() - 1);
    for rule in rules {
        assert_ne!(rule["alert"], "WakegateAbsent");
        assert!(rule["labels"]["team"] == "a" && rule["labels"]["severity"].is_string(), "{rule}");
    }
}

#[tokio::test]
async fn the_autoscaler_sets_the_count_and_an_upgrade_leaves_it() {
    let values = |replicas: u32| json!({"replicas": replicas, "autoscaling": {"enabled": true}});
    let release = Release::install_with(values(2)).await;
    // It needs no metrics to raise the count to its minimum.
    release.namespace.until("deployment/wakegate", ".status.readyReplicas", 2).await;
    release.upgrade(values(1)).await;
    assert_eq!(release.namespace.get("deployments/wakegate").await["spec"]["replicas"], 2);
}

async fn render(values: Value) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args(["template", &format!("{DEPLOY}/chart"), "--values", "-"]);
    let manifests = command::run(&mut helm, &values.to_string()).await.unwrap();
    serde_saphyr::from_multiple(&manifests).unwrap()
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

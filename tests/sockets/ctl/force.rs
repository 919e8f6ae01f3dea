//! `wakegate sleep --force`: what it deletes, in which order, and what it never touches.

use super::assert_says;
use crate::support::*;

const FORCE: &str = "sleep shop --force";

/// Everything has the labels of `shop`, so that only the owner tells it apart.
fn owned(name: &str, owner: Option<(&str, &str)>) -> Value {
    let reference = |(kind, name)| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": format!("uid-{name}"), "controller": true}]);
    json!({
        "metadata": {
            "name": name, "uid": format!("uid-{name}"), "ownerReferences": owner.map(reference),
            "labels": {"app": "shop", "pod-template-hash": "h"},
            "annotations": {"deployment.kubernetes.io/revision": "1"},
        },
        "spec": {"replicas": 0, "selector": {}, "containers": [], "nodeName": "node-1"},
    })
}

/// `shop` and `shop-b`, each with a ReplicaSet and a pod, and a pod with no owner.
fn fixture() -> App {
    let shop = Api::start().app("shop").activated(scaled("1h"));
    shop.delete("deployments");
    for name in ["shop", "shop-b"] {
        let set = format!("{name}-h");
        shop.put("apps/v1", "Deployment", owned(name, None));
        shop.put("apps/v1", "ReplicaSet", owned(&set, Some(("Deployment", name))));
        shop.put("v1", "Pod", owned(&format!("{set}-1"), Some(("ReplicaSet", &set))));
    }
    shop.put("v1", "Pod", owned("stray", None));
    shop.set_replicas(1);
    shop.patch("activations", json!({"status": {"workloadUid": "uid-shop"}}));
    shop
}

/// The writes to anything but the Activation.
fn changes(shop: &App) -> Vec<String> {
    shop.writes().into_iter().filter(|it| it != "Patch activations/shop").collect()
}

#[tokio::test]
async fn it_pauses_deletes_writes_zero_and_removes_replacements_in_that_order() {
    let shop = fixture();
    shop.api.inject(Verb::Patch, "deployments/scale", Fault::Hang);
    let force = shop.wakegate(FORCE).spawn();
    shop.api.receives(1, Verb::Patch, "deployments/scale").await;
    shop.put("v1", "Pod", owned("shop-h-2", Some(("ReplicaSet", "shop-h"))));
    shop.api.heal();
    force.exits_with(0).await;

    let (activation, scale) = ("Patch activations/shop", "Patch deployments/shop");
    assert_eq!(
        shop.writes(),
        [activation, "Delete pods/shop-h-1", scale, "Delete pods/shop-h-2", activation]
    );
    let delete = &shop.api.calls(Verb::Delete, "pods")[0].body;
    assert_eq!(*delete, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "uid-shop-h-1"}}));
    assert_eq!(shop.replicas(), 0);
    let annotations = &shop.get("activations")["metadata"]["annotations"];
    assert_eq!(*annotations, json!({"wakegate.dev/paused": "true"}));
    assert_says(
        &force.file("stdout"),
        &["Leaving pod stray alone", "Leaving pod shop-b-h-1 alone"],
    );
}

#[tokio::test]
async fn wakegate_does_not_write_zero_ahead_of_the_deletes() {
    let shop = fixture();
    let gate = shop.api.serve().ready().await;
    shop.api.inject(Verb::Delete, "pods", Fault::Hang);
    let force = shop.wakegate(FORCE).spawn();
    gate.reaches("Paused").await;
    throughout(A_WHILE, "the count stays", async || shop.replicas() == 1).await;
    shop.api.heal();
    force.exits_with(0).await;
    assert_eq!(shop.replicas(), 0);
}

#[tokio::test]
async fn once_the_deployment_and_its_replica_set_are_gone_it_finds_the_pods_by_their_owner() {
    let shop = fixture();
    shop.delete("deployments");
    for set in ["shop-h", "shop-b-h"] {
        shop.api.delete("replicasets", NAMESPACE, set);
    }
    let mut pod = shop.api.get("pods", NAMESPACE, "shop-h-1");
    pod["metadata"]["deletionTimestamp"] = json!(timestamp(0));
    shop.api.put(pod);
    assert_says(&shop.output(FORCE).await, &["its process may live on"]);
    assert_eq!(changes(&shop), ["Delete pods/shop-h-1"]);
}

#[tokio::test]
async fn a_replica_set_that_was_left_behind_is_scaled_to_zero_unless_it_is_anothers() {
    let stopped = ["Delete pods/shop-h-1", "Patch replicasets/shop-h"];
    for (owner, expected) in [
        (Some(("Deployment", "shop")), &stopped[..]),
        (None, &stopped),
        (Some(("Rollout", "other")), &[]),
    ] {
        let shop = fixture();
        shop.delete("deployments");
        let mut set = owned("shop-h", owner);
        set["spec"]["replicas"] = json!(1);
        shop.put("apps/v1", "ReplicaSet", set);
        shop.output(FORCE).await;
        assert_eq!(changes(&shop), expected, "{owner:?}");
    }
}

#[tokio::test]
async fn a_dry_run_and_every_refusal_change_nothing() {
    let shop = fixture();
    let plan = shop.output("sleep shop --force --dry-run").await;
    assert_says(
        &plan,
        &["Would force-delete pod shop-h-1.", "Would scale Deployment shop to zero"],
    );
    shop.wakegate("sleep  --force").spawn().fails_with(2, "not a Kubernetes name").await;
    shop.wakegate("sleep shop --dry-run").spawn().fails_with(2, "--force").await;
    let no_namespace = shop.api.command("sleep").args(&["shop", "--force", "-n", ""]);
    no_namespace.spawn().fails_with(2, "not a Kubernetes name").await;

    shop.delete("deployments");
    shop.patch("activations", json!({"status": {"workloadUid": null}}));
    shop.refuses(FORCE, "never recorded").await;
    shop.patch("activations", json!({"spec": {"scale": {"target": {"kind": "StatefulSet"}}}}));
    shop.refuses(FORCE, "--allow-statefulset").await;
    assert_eq!(shop.writes(), [""; 0]);

    shop.put("apps/v1", "StatefulSet", owned("shop", None));
    shop.put("v1", "Pod", owned("shop-0", Some(("StatefulSet", "shop"))));
    shop.output("sleep shop --force --allow-statefulset").await;
    assert!(changes(&shop).contains(&"Delete pods/shop-0".to_owned()));
}

#[tokio::test]
async fn the_recorded_uid_of_a_former_target_leads_to_no_pod() {
    let shop = fixture();
    shop.patch("activations", json!({"spec": {"scale": {"target": {"name": "not-deployed"}}}}));
    shop.output(FORCE).await;
    assert_eq!(changes(&shop), [""; 0]);
}

#[tokio::test]
async fn a_plain_sleep_is_refused_while_another_activation_keeps_it_awake() {
    let shop = fixture();
    let blog = shop.api.app("blog").activated(json!({"wakeWith": ["shop"]}));
    blog.patch("activations", json!({"status": {"state": "Awake"}}));
    shop.refuses("sleep shop", "blog is awake").await;
}

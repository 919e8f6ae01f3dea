//! The rights that the chart gives to wakegate's accounts and to users.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::support::release::Release;
use super::support::shop::{self, Shop};
use crate::harness::{command, eventually};

#[tokio::test]
async fn its_account_can_scale_the_listed_kinds_and_change_no_workload_or_pod() {
    let scalable = json!([{"apiGroup": "apps", "resources": ["statefulsets"]}]);
    let release =
        Release::install_with(json!({"replicas": 1, "rbac": {"scalable": scalable}})).await;
    let shop = Shop::without_activation(1).await;
    let account = release.account();
    let try_as_wakegate = async |arguments: &str| {
        command::run(&mut shop.namespace.command(&format!("{arguments} --as {account}")), "").await
    };
    try_as_wakegate("auth can-i update statefulsets --subresource scale").await.unwrap();
    try_as_wakegate("auth can-i create endpointslices --subresource restricted").await.unwrap();
    for right in [
        "get secrets",
        "patch statefulsets",
        "create pods",
        "create cronjobs",
        "update leases",
        "get nodes --subresource proxy",
        "get nodes --subresource stats",
        "create serviceaccounts --subresource token",
    ] {
        try_as_wakegate(&format!("auth can-i {right}")).await.expect_err(right);
    }
    shop.namespace.apply(&[shop::activation(&release.class, json!({}))]).await;
    shop.until_reason("Forbidden").await;

    shop.journal.until_running(1).await;
    let pod = format!("pod/{} --dry-run=server", shop.journal.pods()[0].name);
    for change in [
        format!("set image {pod} app=another"),
        format!("label {pod} another=label"),
        format!("annotate {pod} another=annotation"),
    ] {
        // The API server takes a moment to load a new policy.
        let refusal = eventually(&change, async || try_as_wakegate(&change).await.err()).await;
        assert!(refusal.contains("only a pod's deletion cost"), "{refusal}");
    }
    let cost = format!("annotate {pod} controller.kubernetes.io/pod-deletion-cost=1");
    try_as_wakegate(&cost).await.unwrap();

    let labelled = |name: &str, cluster_ip: &str| {
        let mut service = shop::service(name);
        service["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "wakegate.dev"});
        service["spec"]["clusterIP"] = cluster_ip.into();
        service
    };
    let mut foreign = labelled("foreign", "None");
    foreign["metadata"]["labels"] = json!({});
    shop.namespace.apply(&[labelled("own", "None"), labelled("front", ""), foreign]).await;
    for (change, words) in [
        ("delete service/front", "only its own headless Services"),
        ("delete service/foreign", "only its own headless Services"),
        ("label service/foreign app.kubernetes.io/managed-by=wakegate.dev", "as its own"),
    ] {
        let change = format!("{change} --dry-run=server");
        let refusal = eventually(&change, async || try_as_wakegate(&change).await.err()).await;
        assert!(refusal.contains(words), "{refusal}");
    }
    try_as_wakegate("delete service/own").await.unwrap();

    the_stats_account_can_only_read_stats(&release).await;
}

async fn the_stats_account_can_only_read_stats(release: &Release) {
    let (home, account) = (&release.namespace, release.account());
    let rights = async |of: &str| -> BTreeSet<String> {
        let listed = home.kubectl(&format!("auth can-i --list --as {of}")).await;
        listed.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    let anybodys = rights(&format!("system:serviceaccount:{}:default", home.name)).await;
    let own = rights(&format!("{account}-stats")).await;
    assert_eq!(Vec::from_iter(own.difference(&anybodys)), ["nodes/stats [] [] [get]"]);

    for (name, is_granted) in [("wakegate-stats", true), ("wakegate", false), ("default", false)] {
        let mut create = home.command(&format!("create token {name} --as {account}"));
        assert_eq!(command::run(&mut create, "").await.is_ok(), is_granted, "{name}");
    }
}

/// No other test aggregates into `edit` or `admin`, which all installs share.
#[tokio::test]
async fn the_built_in_roles_get_the_rights_that_are_asked_for_and_never_the_status() {
    let values = |roles: Value| json!({"replicas": 1, "rbac": {"aggregateTo": roles}});
    let release = Release::install_with(values(json!({"admin": true}))).await;
    let home = &release.namespace;
    for role in ["view", "edit", "admin"] {
        home.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}"))
            .await;
    }
    let may = async |user: &str, right: &str| {
        let mut question = home.command(&format!("auth can-i {right} --as {user}"));
        command::run(&mut question, "").await.is_ok()
    };
    let until_granted = async |user: &str, right: &str| {
        eventually(&format!("{user} to {right}"), async || may(user, right).await.then_some(()))
            .await;
    };

    until_granted("view", "list environments.wakegate.dev").await;
    until_granted("edit", "watch activations.wakegate.dev").await;
    until_granted("admin", "create activations.wakegate.dev").await;
    assert!(!may("edit", "create activations.wakegate.dev").await);

    release.upgrade(values(json!({"edit": true}))).await;
    until_granted("edit", "patch environments.wakegate.dev").await;
    assert!(!may("view", "patch environments.wakegate.dev").await);
    assert!(!may("admin", "patch activations.wakegate.dev --subresource status").await);
}

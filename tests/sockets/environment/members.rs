//! Which objects are members and entries, and which are left alone.

use crate::support::*;

#[tokio::test]
async fn entries_are_the_stated_services_or_else_the_public_ones_or_else_all() {
    let preview = Preview::new().enabled(json!({}));
    let [_leader] = preview.api.replicas().await;
    preview.reports("Valid").await;
    preview.shows("/entries", json!(["web"])).await;
    let protocol = |name| {
        preview.api.get("activations", NAMESPACE, name)["status"]["ports"][0]["protocol"].take()
    };
    assert_eq!(protocol("preview-web"), "http");
    // The ingress controller is told to speak TLS to it.
    let annotations = json!({"nginx.ingress.kubernetes.io/backend-protocol": "HTTPS"});
    preview.web.patch("ingresses", json!({"metadata": {"annotations": annotations}}));
    eventually("it is passed through", async || protocol("preview-web") == "tcp").await;

    preview.web.delete("ingresses");
    preview.shows("/entries", json!(["db", "web"])).await;
    preview.db.patch("services", json!({"spec": {"internalTrafficPolicy": "Local"}}));
    assert!(preview.reports("EntryNotServed").await.contains("Service db"));
    preview.db.patch(
        "services",
        json!({"spec": {"type": "LoadBalancer", "internalTrafficPolicy": null}}),
    );
    preview.shows("/entries", json!(["db"])).await;
    preview.edit(json!({"entries": ["web"]}));
    preview.shows("/entries", json!(["web"])).await;
    preview.edit(json!({"entries": ["web", "wbe"]}));
    assert!(preview.reports("ServiceNotFound").await.contains("wbe"));
}

#[tokio::test]
async fn it_does_not_sleep_while_the_use_of_an_entry_cannot_be_seen() {
    let preview = Preview::new().enabled(json!({"schedule": [{"paused": true}]}));
    preview.web.patch("services", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    let [_leader] = preview.api.replicas().await;
    assert!(preview.reports("EntryNotServed").await.contains("traffic policy Local"));
    throughout(secs(8), "it is awake", async || preview.counts() == Preview::AWAKE).await;
    preview.web.patch("services", json!({"spec": {"externalTrafficPolicy": "Cluster"}}));
    preview.reaches(Preview::ASLEEP).await;
}

#[tokio::test]
async fn it_leaves_alone_what_is_not_its_own_and_says_why() {
    let selector =
        json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["shared"]}]});
    let preview = Preview::new().enabled(json!({"selector": selector}));
    let api = &preview.api;
    let operator = json!({"apiVersion": "example.com/v1", "kind": "Cache", "name": "a", "controller": true, "uid": preview.db.get("services")["metadata"]["uid"]});
    let cases = [
        ("unselected", json!({"metadata": {"labels": {"tier": "shared"}}}), None),
        (
            "excluded",
            json!({"metadata": {"annotations": {"wakegate.dev/exclude": "true"}}}),
            Some("it is annotated"),
        ),
        (
            "operated",
            json!({"metadata": {"ownerReferences": [operator]}}),
            Some("another object controls it"),
        ),
        (
            "volumes",
            json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}),
            Some("a sleep would delete"),
        ),
        ("shop", json!({}), Some("so is its Service shop, as it has the Activation")),
    ];
    let apps = cases.each_ref().map(|(name, patch, _)| {
        let app = api.app(name).deployed(1);
        app.patch("deployments", patch.clone());
        if *name == "shop" { app.activated(json!({})) } else { app }
    });
    preview.db.patch("services", json!({"spec": {"clusterIP": "None"}}));
    let [_leader] = api.replicas().await;
    preview.sleep().await;

    let notes = preview.status()["notes"].to_string();
    for (app, (name, _, why)) in apps.iter().zip(cases) {
        assert_eq!(app.replicas(), 1, "{name}");
        assert!(api.find("activations", NAMESPACE, &format!("preview-{name}")).is_none(), "{name}");
        assert!(
            why.is_none_or(|why| notes.contains(&format!("{name} is left alone: {why}"))),
            "{notes}"
        );
    }
    assert!(notes.contains("Callers of db are not held during a wake: Service db is headless"));

    let spec = json!({"selector": {"app": "db"}, "ports": [{"port": 5432}]});
    preview.db.put("v1", "Service", json!({"metadata": {"name": "db-main"}, "spec": spec}));
    eventually("another Service holds them", async || {
        !preview.status()["notes"].to_string().contains("headless")
    })
    .await;
}

#[tokio::test]
async fn of_two_environments_the_older_keeps_a_member() {
    let preview = Preview::new().enabled(json!({}));
    let older = json!({
        "metadata": {"name": "workers", "creationTimestamp": timestamp(60)},
        "spec": {"selector": {"matchLabels": {"tier": "work"}}},
    });
    preview.environment.put("wakegate.dev/v1alpha1", "Environment", older);
    preview.worker.patch("deployments", json!({"metadata": {"labels": {"tier": "work"}}}));
    let [_leader] = preview.api.replicas().await;
    preview.annotate("sleep", Some("now"));
    preview.reaches(([0, 0, 2], true)).await;
    assert!(preview.status()["notes"].to_string().contains("it belongs to Environment workers"));
}

#[tokio::test]
async fn a_process_that_stands_alone_says_that_it_cannot_serve_one() {
    let preview = Preview::new().enabled(json!({}));
    let _gate = preview.api.serve().ready().await;
    preview.reports("FrontUnavailable").await;
    assert!(preview.wakegates_objects().is_empty());
}

#[tokio::test]
async fn without_the_kind_or_the_right_nothing_else_is_watched_and_no_fault_is_reported() {
    for (api, status) in [(Api::start(), 404), (Api::with_controllers(), 403)] {
        api.inject(Verb::List, "environments", Fault::Status(status));
        let shop = api.app("shop").activated(scaled("1h"));
        let [leader] = api.replicas().await;
        shop.reports("Valid").await;
        api.receives(1, Verb::List, "environments").await;
        assert!(!leader.admin("/metrics").await.body.contains(r#"resource="environments""#));
        assert!(!leader.log().contains("Environment") && api.calls(Verb::List, "pods").is_empty());
    }
}

#[tokio::test]
async fn a_workload_and_its_service_are_members_together_or_not_at_all() {
    let preview = Preview::new().enabled(json!({"selector": {"matchLabels": {"tier": "app"}}}));
    for app in [&preview.web, &preview.db] {
        app.patch("deployments", json!({"metadata": {"labels": {"tier": "app"}}}));
    }
    let [_leader] = preview.api.replicas().await;
    preview.shows("/entries", json!(["web"])).await;
    preview.annotate("sleep", Some("now"));
    preview.reaches(([0, 0, 2], false)).await;

    preview
        .web
        .patch("services", json!({"metadata": {"annotations": {"wakegate.dev/exclude": "true"}}}));
    preview.reaches(([2, 0, 2], false)).await;
    let note =
        "Deployment web is left alone: so is its Service web, as it is annotated as excluded.";
    preview.shows("/notes/0", note).await;
}

#[tokio::test]
async fn an_activation_with_the_name_that_an_entry_needs_is_reported() {
    let preview = Preview::new().enabled(json!({}));
    preview.api.app("preview-web").activated(json!({}));
    let [_leader] = preview.api.replicas().await;
    assert!(preview.reports("EntryNotServed").await.contains("an Activation called preview-web"));
}

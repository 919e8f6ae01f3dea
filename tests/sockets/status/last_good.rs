//! An edit with a fault changes nothing for callers, also in a replica that starts after it.

use std::net::SocketAddr;

use crate::support::*;

fn edit(shop: &App, spec: Value) {
    shop.patch("activations", json!({"spec": spec}));
}

/// Replaces the only replica, as a rollout does. Returns the new one and where its front listens.
async fn roll(shop: &App, old: Replica) -> (Replica, SocketAddr) {
    let new = shop.api.replica().await;
    old.signal(Signal::TERM);
    let front = shop.is_fronted_by(&[&new]).await;
    (new, front)
}

/// The front and the host both wake the Deployment `shop`, and are answered by its pod.
async fn assert_wakes(shop: &App, gate: &Replica, front: SocketAddr) {
    let pod = Pod::listening();
    shop.set_replicas(0);
    shop.list([]);
    eventually("no pod serves", async || {
        gate.endpoints().await.iter().all(|it| it["state"] == "Draining")
    })
    .await;
    let requests = [Call::new(front, "GET", "/").spawn(), gate.get("/").spawn()];
    shop.is_scaled_to(1).await;
    shop.list([pod.ready()]);
    for request in requests {
        request.reply().await.assert_from(&pod);
    }
}

async fn served_shop(api: Api) -> (App, Replica) {
    let mut spec = scaled("1h");
    spec["front"] = json!(FRONT);
    api.app("shop").activated(spec).with_front_served().await
}

async fn assert_survives(api: Api, typo: Value, reason: &str) {
    let (shop, old) = served_shop(api).await;
    let (front, good) = (shop.is_fronted_by(&[&old]).await, shop.get("activations")["spec"].take());
    edit(&shop, typo);
    shop.reports(reason).await;
    assert_wakes(&shop, &old, front).await;

    let (new, front) = roll(&shop, old).await;
    assert_wakes(&shop, &new, front).await;
    shop.reports(reason).await;
    let mut activation = shop.get("activations");
    activation["spec"] = good;
    shop.api.put(activation);
    shop.reports("Valid").await;
    assert_eq!(shop.is_fronted_by(&[&new]).await, front);
    assert!(shop.front()["spec"]["selector"].is_null());
}

#[tokio::test]
async fn an_invalid_spec_is_survived() {
    assert_survives(Api::start(), json!({"noWake": [{"method": "GET"}]}), "InvalidSpec").await;
}

#[tokio::test]
async fn a_mistyped_service_is_survived() {
    assert_survives(Api::start(), json!({"service": "shpo"}), "ServiceNotFound").await;
}

#[tokio::test]
async fn a_mistyped_port_is_survived() {
    assert_survives(Api::start(), json!({"port": "mian"}), "PortNotFound").await;
}

#[tokio::test]
async fn a_mistyped_workload_is_survived() {
    let typo = json!({"scale": {"target": {"name": "shpo"}}});
    assert_survives(Api::start(), typo, "WorkloadNotFound").await;
}

#[tokio::test]
async fn a_front_that_is_another_service_is_survived() {
    let api = Api::start();
    api.app("blog");
    assert_survives(api, json!({"front": "blog"}), "FrontNotAdoptable").await;
}

#[tokio::test]
async fn a_host_or_workload_that_is_anothers_is_survived() {
    let target = json!({"target": {"kind": "Deployment", "name": "blog"}});
    let case = async |typo, reason| {
        let api = Api::start();
        api.app("blog").activated(json!({"scale": target}));
        assert_survives(api, typo, reason).await;
    };
    tokio::join!(
        case(json!({"hosts": ["blog.test"]}), "HostConflict"),
        case(json!({"scale": target}), "ScalerConflict"),
    );
}

#[tokio::test]
async fn a_crd_that_drops_the_stored_spec_still_lets_a_front_survive() {
    let case = async |typo, reason| {
        let api = Api::start();
        api.prune_status(&["lastGood", "adoptedFront"]);
        assert_survives(api, typo, reason).await;
    };
    tokio::join!(
        case(json!({"noWake": [{"method": "GET"}]}), "InvalidSpec"),
        case(json!({"service": "shpo"}), "ServiceNotFound"),
    );
}

#[tokio::test]
async fn a_crd_that_drops_the_stored_spec_is_named_and_not_fought() {
    let api = Api::start();
    api.prune_status(&["lastGood", "adoptedFront"]);
    let (shop, leader) = served_shop(api).await;
    leader.logs("CRD is out of date").await;
    let writes = || shop.api.calls(Verb::Patch, "activations/status").len();
    let settled = writes();
    for round in 0..6 {
        shop.annotate("other", Some(&round.to_string()));
        throughout(secs(1) / 2, "status is left alone", async || writes() <= settled + 2).await;
    }
}

#[tokio::test]
async fn a_mistyped_companion_keeps_the_real_one_until_it_exists() {
    let (shop, gate) = serve(json!({"wakeWith": ["db"]}), []).await;
    let target = json!({"target": {"kind": "Deployment", "name": "db"}});
    let db = shop.api.app("db").activated(json!({"scale": target}));
    shop.reports("Valid").await;
    edit(&shop, json!({"wakeWith": ["bd"]}));
    shop.reports("CompanionNotFound").await;
    let _request = gate.get("/").spawn();
    db.is_scaled_to(1).await;

    shop.api.app("bd").activated(json!({}));
    shop.reports("Valid").await;
}

#[tokio::test]
async fn two_activations_can_swap_their_hosts() {
    let [ours, theirs] = Pod::several();
    let (shop, gate) = serve(json!({}), [ours.ready()]).await;
    let blog = shop.api.app("blog").running([theirs.ready()]).activated(json!({}));
    blog.reports("Valid").await;
    edit(&shop, json!({"hosts": [blog.host()]}));
    shop.reports("HostConflict").await;
    gate.get("/").await.assert_from(&ours);

    edit(&blog, json!({"hosts": [HOST]}));
    tokio::join!(shop.reports("Valid"), blog.reports("Valid"));
    gate.get("/").await.assert_from(&theirs);
}

#[tokio::test]
async fn a_zero_timeout_is_refused_and_one_that_was_served_before_gets_the_default() {
    for field in ["responseStart", "idle"] {
        let pod = Pod::listening();
        let spec = json!({"timeouts": {field: "0s"}});
        let shop = Api::start().app("shop").running([pod.ready()]).activated(spec);
        let ports = json!([{"name": "main", "protocol": "http"}]);
        shop.patch("activations", json!({"status": {"hosts": [HOST], "ports": ports}}));
        let gate = shop.api.serve().ready().await;
        gate.get("/").await.assert_from(&pod);
        let message = shop.reports("InvalidSpec").await;
        assert!(message.contains(field) && message.contains("never"), "{message}");
    }
}

#[tokio::test]
async fn a_front_with_no_spec_to_serve_lists_no_dead_replica() {
    let api = Api::start();
    api.prune_status(&["lastGood"]);
    let (shop, old) = served_shop(api).await;
    edit(&shop, json!({"concurrency": "plenty"}));
    shop.reports("InvalidSpec").await;
    let _new = shop.api.replica().await;
    old.signal(Signal::KILL);
    eventually("nobody is listed", async || shop.front_endpoints().is_empty()).await;
}

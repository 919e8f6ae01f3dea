//! A broken Activation says why in its status, and affects no other.

mod last_good;

use crate::support::*;

/// Starts wakegate after `spoil` has had its way with the app `shop`, and checks that a neighbour is served.
async fn beside_a_sound_app(spec: Value, spoil: impl FnOnce(&App)) -> (App, Wakegate) {
    let (api, pod) = (Api::start(), Pod::listening());
    let shop = api.app("shop").activated(spec);
    let sound = api.app("sound").running([pod.ready()]).activated(json!({}));
    spoil(&shop);

    let gate = api.serve().ready().await;
    gate.get("/").host(&sound.host()).await.assert_from(&pod);
    sound.reports("Valid").await;
    (shop, gate)
}

async fn assert_reports(app: &App, reason: &str, cause: &str) {
    let message = app.reports(reason).await;
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}

#[tokio::test]
async fn a_sleeping_app_is_ready_and_its_status_follows_it() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), []).await;
    shop.reports("Valid").await;
    assert_eq!(shop.status()["hosts"], json!([HOST]));
    assert_eq!(shop.status()["ports"], json!([{"name": "main", "protocol": "http"}]));
    eventually("the status says Asleep", async || shop.status()["state"] == "Asleep").await;

    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
    shop.list([pod.ready()]);
    eventually("the status says Awake", async || shop.status()["state"] == "Awake").await;

    let writes = || shop.api.calls(Verb::Patch, "activations/status").len();
    let settled = writes();
    throughout(secs(1), "an unchanged status is not written", async || writes() <= settled + 1)
        .await;
}

#[tokio::test]
async fn a_bad_spec_is_reported_with_its_cause_until_it_is_mended() {
    let target = |kind, name| json!({"scale": {"target": {"kind": kind, "name": name}}});
    let (mut shop, _gate) = beside_a_sound_app(json!({}), |_| {}).await;
    for (spec, reason, cause) in [
        (json!({"hosts": []}), "InvalidSpec", "hosts"),
        (json!({"hosts": ["not a host"]}), "InvalidSpec", "not a host"),
        (json!({"queue": {"timeout": "soon"}}), "InvalidSpec", "soon"),
        (json!({"probe": {"path": "no slash"}}), "InvalidSpec", "path"),
        (json!({"service": ""}), "InvalidSpec", "service"),
        (target("Deployment", ""), "InvalidSpec", "name"),
        (json!({"service": "absent"}), "ServiceNotFound", "absent"),
        (json!({"port": "absent"}), "PortNotFound", "absent"),
        (target("Deployment", "absent"), "WorkloadNotFound", "absent"),
    ] {
        shop = shop.activated(spec);
        assert_reports(&shop, reason, cause).await;
    }
    shop.activated(json!({})).reports("Valid").await;
}

#[tokio::test]
async fn a_udp_port_is_refused() {
    let udp = |shop: &App| shop.set_ports(json!([{"name": "main", "port": 53, "protocol": "UDP"}]));
    let (shop, _gate) = beside_a_sound_app(json!({}), udp).await;
    assert_reports(&shop, "UnsupportedProtocol", "UDP").await;
}

#[tokio::test]
async fn a_missing_service_is_picked_up_when_it_appears() {
    let pod = Pod::listening();
    let (shop, gate) = beside_a_sound_app(json!({}), |shop| shop.delete("services")).await;
    assert_reports(&shop, "ServiceNotFound", "shop").await;

    shop.api.app("shop").running([pod.ready()]).reports("Valid").await;
    gate.get("/").await.assert_from(&pod);
}

#[tokio::test]
async fn a_missing_workload_is_picked_up_when_it_appears() {
    let (shop, _gate) = beside_a_sound_app(scaled("1h"), |shop| shop.delete("deployments")).await;
    assert_reports(&shop, "WorkloadNotFound", "shop").await;

    shop.set_replicas(0);
    shop.reports("Valid").await;
}

#[tokio::test]
async fn a_denied_wake_is_reported_and_goes_through_once_it_is_allowed() {
    let deny = |shop: &App| shop.api.inject(Verb::Update, "deployments/scale", Fault::Status(403));
    let (shop, gate) = beside_a_sound_app(scaled("1h"), deny).await;
    let _request = gate.enqueue(gate.get("/")).await;
    assert_reports(&shop, "Forbidden", "deployments").await;

    shop.api.heal();
    shop.is_scaled_to(1).await;
    shop.reports("Valid").await;
}

#[tokio::test]
async fn a_denied_read_of_pods_is_reported_and_ready_pods_still_serve() {
    let pod = Pod::listening();
    let deny = |shop: &App| shop.api.inject(Verb::Get, "pods", Fault::Status(403));
    let (shop, gate) = beside_a_sound_app(json!({}), deny).await;
    shop.list([pod.starting()]);
    let request = gate.enqueue(gate.get("/")).await;
    assert_reports(&shop, "Forbidden", "pods").await;

    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn an_undecodable_object_in_a_list_spoils_only_its_own_activation() {
    for (resource, nonsense, reason) in [
        ("activations", json!({"spec": {"concurrency": "plenty"}}), "InvalidSpec"),
        ("services", json!({"spec": {"ports": "plenty"}}), "UndecodableObject"),
        ("endpointslices", json!({"endpoints": "plenty"}), "UndecodableObject"),
    ] {
        let (shop, _gate) =
            beside_a_sound_app(json!({}), |shop| shop.patch(resource, nonsense)).await;
        assert_reports(&shop, reason, "plenty").await;
    }
}

#[tokio::test]
async fn an_undecodable_object_in_a_watch_does_not_stop_the_watch() {
    let pod = Pod::listening();
    let (shop, gate) = beside_a_sound_app(json!({}), |_| {}).await;
    shop.patch("endpointslices", json!({"endpoints": "plenty"}));
    shop.reports("UndecodableObject").await;

    shop.list([pod.ready()]);
    shop.reports("Valid").await;
    gate.get("/").await.assert_from(&pod);
}

#[tokio::test]
async fn a_host_stays_with_its_holder_across_a_restart_and_then_passes_on() {
    let (api, [held, claimed]) = (Api::start(), Pod::several());
    // The claimant is the older one, and first by name, so only the record can tell who holds the host.
    let claimant = api.app("a-claimant").running([claimed.ready()]).activated(json!({}));
    let holder = api.app("shop").running([held.ready()]).activated(json!({}));
    let gate = api.serve().ready().await;
    holder.reports("Valid").await;

    claimant.patch("activations", json!({"spec": {"hosts": [HOST]}}));
    assert_reports(&claimant, "HostConflict", HOST).await;
    drop(gate);
    let gate = api.serve().ready().await;
    gate.sends_everything_to(&held).await;

    holder.delete("activations");
    claimant.reports("Valid").await;
    gate.sends_everything_to(&claimed).await;
}

#[tokio::test]
async fn claims_from_different_namespaces_may_not_overlap() {
    let [ours, theirs] = Pod::several();
    let (shop, gate) = serve(json!({"hosts": ["*.example.test"]}), [ours.ready()]).await;
    shop.reports("Valid").await;

    let rival = shop.api.app_in("team-b", "rival").running([theirs.ready()]);
    assert_reports(
        &rival.activated(json!({"hosts": ["pay.example.test"]})),
        "HostConflict",
        "pay.example.test",
    )
    .await;
    gate.get("/").host("pay.example.test").await.assert_from(&ours);
}

#[tokio::test]
async fn a_failed_status_write_is_repeated_and_delays_no_request() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(json!({}));
    shop.api.inject(Verb::Patch, "activations/status", Fault::Status(500));
    let gate = shop.api.serve().ready().await;
    shop.api.receives(1, Verb::Patch, "activations/status").await;
    gate.get("/").await.assert_from(&pod);

    shop.api.heal();
    shop.reports("Valid").await;
}

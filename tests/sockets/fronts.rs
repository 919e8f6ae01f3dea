//! Front Services: creating and adopting them, their ports, and which replicas they list.

mod changes;
mod readers;

use crate::support::*;

/// Stores a Service with the front's name, which consents to adoption unless `changes` undo that.
fn put_front(shop: &App, changes: Value) {
    let mut front = json!({
        "metadata": {"name": FRONT, "annotations": {"wakegate.dev/front-for": "shop"}},
        "spec": {"ports": [{"name": "public", "port": 80}]},
    });
    json_patch::merge(&mut front, &changes);
    shop.put("v1", "Service", front);
}

#[tokio::test]
async fn a_missing_front_is_created_and_wakes_the_workload_whatever_the_host() {
    let shop = fronted_shop(scaled("1h"), []);
    let [leader, follower] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&follower, &leader]).await;
    shop.reports("Valid").await;
    let ports = json!([{"name": "main", "port": 80, "targetPort": "wakegate"}]);
    assert_eq!(shop.front()["spec"], json!({"ports": ports}));

    let request = Call::new(front, "GET", "/").host("anything.test").spawn();
    shop.is_scaled_to(1).await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn a_replica_accepts_until_it_is_taken_out_and_the_port_outlives_it() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    let [old, new] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&old, &new]).await;
    shop.api.inject(Verb::Update, "endpointslices", Fault::Status(500));
    old.signal(Signal::TERM);
    shop.api.is_led_by(&new).await;

    // Far longer than it would wait for callers to go quiet.
    throughout(secs(4), "it is still there", async || old.is_running()).await;
    Call::new(front, "GET", "/").await.assert_from(&pod);
    shop.api.heal();
    assert_eq!(shop.is_fronted_by(&[&new]).await.port(), front.port());
    old.exits_with(0).await;
}

#[tokio::test]
async fn a_replica_that_was_taken_out_still_accepts_from_a_node_that_lags() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(fronted(json!({})));
    let [staying, leaving] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&leaving, &staying]).await;
    leaving.signal(Signal::TERM);
    shop.is_fronted_by(&[&staying]).await;
    // Any connection before then would put off the exit by itself.
    throughout(secs(3), "it runs", async || leaving.is_running()).await;
    Call::new(front, "GET", "/").await.assert_from(&pod);
    leaving.exits_with(0).await;
}

#[tokio::test]
async fn a_replica_that_dies_is_taken_out() {
    let shop = fronted_shop(json!({}), []);
    let [leader, follower] = shop.api.replicas().await;
    shop.is_fronted_by(&[&leader, &follower]).await;
    leader.signal(Signal::KILL);
    shop.is_fronted_by(&[&follower]).await;
}

#[tokio::test]
async fn a_replica_that_cannot_listen_is_not_listed() {
    let shop = Api::start().app("shop");
    let leader = shop.api.replica_with(&["--front-ports", "20000-20000"]).await;
    shop.api.is_led_by(&leader).await;
    let follower = shop.api.replica().await;
    let _taken = Host::at((follower.ip, 20_000).into()).bind(1);
    let shop = shop.activated(fronted(json!({})));
    follower.logs("cannot listen on front port 20000").await;
    shop.is_fronted_by(&[&leader]).await;
}

#[tokio::test]
async fn adoption_clears_what_the_selector_left_and_nothing_else() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    put_front(&shop, json!({}));
    for (name, manager) in [("old", "endpointslice-controller.k8s.io"), ("own", "someone.test")] {
        let labels = json!({"kubernetes.io/service-name": FRONT, "endpointslice.kubernetes.io/managed-by": manager});
        let slice = json!({"metadata": {"name": name, "labels": labels}, "addressType": "IPv4"});
        shop.put("discovery.k8s.io/v1", "EndpointSlice", slice);
    }
    let [leader] = shop.api.replicas().await;
    shop.reports("Valid").await;

    Call::new(shop.is_fronted_by(&[&leader]).await, "GET", "/").await.assert_from(&pod);
    assert_eq!(shop.front_slice().unwrap()["ports"][0]["name"], "public");
    let exists = |name| shop.api.find("endpointslices", NAMESPACE, name).is_some();
    assert_eq!((exists("old"), exists("own")), (false, true));
    assert_eq!(shop.api.calls(Verb::Delete, "endpoints")[0].name.as_deref(), Some(FRONT));
}

#[tokio::test]
async fn a_service_that_cannot_be_a_front_is_left_alone_and_its_workload_stays_awake() {
    let pod = Pod::listening();
    let shop = fronted_shop(scaled("100ms"), [pod.ready()]);
    let two_ports = json!([{"name": "a", "port": 1}, {"name": "b", "port": 2}]);
    let cases = [
        (json!({"spec": {"selector": {"app": "shop"}}}), "FrontNotAdoptable", "has a selector"),
        (json!({"metadata": {"annotations": null}}), "FrontNotAdoptable", "front-for=shop"),
        (
            json!({"metadata": {"annotations": {"wakegate.dev/front-for": "blog"}}}),
            "FrontNotAdoptable",
            "Activation blog",
        ),
        (json!({"spec": {"clusterIP": "None"}}), "FrontNotAdoptable", "headless"),
        (json!({"spec": {"internalTrafficPolicy": "Local"}}), "FrontNotAdoptable", "policy Local"),
        (json!({"spec": {"ipFamilies": ["IPv4", "IPv6"]}}), "FrontNotAdoptable", "dual-stack"),
        (json!({"spec": {"ports": two_ports}}), "PortNotFound", "port a"),
        (
            json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}),
            "UnsupportedProtocol",
            "UDP",
        ),
    ];
    put_front(&shop, cases[0].0.clone());
    let _leader = shop.api.replica().await;
    for (changes, reason, words) in cases {
        put_front(&shop, changes);
        eventually(words, async || shop.status()["conditions"].to_string().contains(words)).await;
        shop.reports(reason).await;
    }
    assert_eq!((shop.front_slice(), shop.scale_writes()), (None, vec![]));
    assert!(shop.api.calls(Verb::Patch, "services").is_empty());
}

#[tokio::test]
async fn a_front_cannot_be_its_own_backend() {
    let shop = Api::start().app("shop").activated(json!({"front": "shop"}));
    let _leader = shop.api.replica().await;
    assert!(shop.reports("InvalidSpec").await.contains("spec.front"));
}

#[tokio::test]
async fn a_namespace_has_a_cap_and_a_released_port_rests() {
    let shop = fronted_shop(json!({}), []);
    let leader = shop.api.replica_with(&["--front-ports-per-namespace", "1"]).await;
    let released = shop.is_fronted_by(&[&leader]).await;
    let blog = shop.api.app("blog").activated(json!({"front": "news"}));
    blog.reports("FrontUnavailable").await;

    shop.delete("services");
    shop.delete("activations");
    blog.reports("Valid").await;
    assert_ne!(blog.status()["front"]["ports"][0]["port"], released.port());
    assert!(tokio::net::TcpStream::connect(released).await.is_err());
}

#[tokio::test]
async fn a_process_that_stands_alone_says_that_it_cannot_publish_a_front() {
    let (shop, _gate) = serve(fronted(json!({})), []).await;
    assert!(shop.reports("FrontUnavailable").await.contains("--install"));
}

#[tokio::test]
async fn time_in_which_callers_went_past_wakegate_does_not_count_as_idle() {
    let pod = Pod::listening();
    let shop = fronted_shop(scaled("1s"), [pod.ready()]);
    put_front(&shop, json!({"spec": {"selector": {"app": "shop"}}}));
    let _leader = shop.api.replica().await;
    shop.reports("FrontNotAdoptable").await;
    throughout(secs(2), "it is awake", async || shop.scale_writes().is_empty()).await;

    let adopted = Instant::now();
    put_front(&shop, json!({}));
    shop.is_scaled_to(0).await;
    assert!(adopted.elapsed() >= secs(6));
}

#[tokio::test]
async fn a_front_with_a_fault_still_follows_the_replicas() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    let [old] = shop.api.replicas().await;
    shop.is_fronted_by(&[&old]).await;
    shop.set_ports(
        json!([{"name": "main", "port": 80}, {"name": "statsd", "port": 8125, "protocol": "UDP"}]),
    );
    shop.reports("UnsupportedProtocol").await;

    let new = shop.api.replica().await;
    old.signal(Signal::TERM);
    Call::new(shop.is_fronted_by(&[&new]).await, "GET", "/").await.assert_from(&pod);
    assert_eq!(
        shop.front()["spec"]["ports"],
        json!([{"name": "main", "port": 80, "targetPort": "wakegate"}])
    );
}

#[tokio::test]
async fn a_port_that_a_front_still_leads_to_is_not_given_away_after_a_restart() {
    let shop = fronted_shop(json!({}), []);
    let flags = ["--front-ports", "20000-20000"];
    let first = shop.api.replica_with(&flags).await;
    shop.is_fronted_by(&[&first]).await;
    drop(first);
    shop.delete("activations");
    shop.api.inject(Verb::Delete, "endpointslices", Fault::Status(500));
    shop.api.delete("leases", "system", "gate-leader");

    let bank = shop.api.app_in("team-b", "bank").activated(json!({"front": "vault"}));
    let _second = shop.api.replica_with(&flags).await;
    bank.reports("FrontUnavailable").await;
}

#[tokio::test]
async fn a_front_with_endpoints_of_its_own_is_not_taken_for_published() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    put_front(&shop, json!({}));
    App { api: shop.api.clone(), namespace: NAMESPACE.into(), name: FRONT.into() }
        .list([pod.ready()]);
    let [leader] = shop.api.replicas().await;
    shop.is_fronted_by(&[&leader]).await;
    assert!(shop.reports("FrontPending").await.contains("EndpointSlice of its own"));
}

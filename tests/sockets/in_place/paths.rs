//! The three paths, and the switches between them.

use super::*;

#[tokio::test]
async fn a_wake_ends_direct_and_open_work_finishes_through_wakegate() {
    let (kubelet, shop) = (Kubelet::start(), shop(scaled("1h"), []));
    let pod = kubelet.runs(Pod::listening());
    shop.patch("deployments", json!({"spec": {"template": {"spec": pod.manifest["spec"]}}}));
    let replica = shop.api.counting_replica().await;
    shop.has_path("Holding", "NoPodReady").await;
    shop.reports("Valid").await;
    let gate = shop.destination();
    assert_eq!(gate.ip(), replica.ip);

    let scrape = shop.call("/metrics").header("x-prometheus-scrape-timeout-seconds", "10");
    scrape.await.assert_ok();
    assert_eq!(shop.scale_writes(), [0; 0]);
    let held = shop.call("/hold").spawn();
    shop.is_scaled_to(1).await;
    shop.list([pod.starting()]);
    pod.receives(1).await;
    assert_eq!((shop.destination(), &shop.status()["path"]), (gate, &json!("Holding")));

    let mut kept = Connection::open(gate, Protocol::Http1).await;
    kept.send(shop.call("/")).await.assert_from(&pod);
    shop.list([pod.ready()]);
    shop.has_path("Direct", "InUse").await;
    assert_eq!(shop.destination(), pod.host.address);
    assert_eq!(shop.own_slice().unwrap()["endpoints"][0]["conditions"]["terminating"], true);
    assert_eq!(kept.send(shop.call("/")).await.header("connection"), Some("close"));

    pod.release();
    held.reply().await.assert_from(&pod);
    eventually("nobody is listed", async || shop.own_slice().unwrap()["endpoints"][0].is_null())
        .await;
    assert!(!shop.is_diverted() && shop.scale_writes() == [1]);
    let events = shop.api.all("events", NAMESPACE);
    assert!(
        ["Holding", "Direct"].iter().all(|it| events.iter().any(|event| event["reason"] == *it))
    );

    shop.list([pod.unready()]);
    shop.has_path("Holding", "NoPodReady").await;
    assert_eq!(shop.destination(), gate);
}

#[tokio::test]
async fn a_start_with_no_readiness_probe_is_proxied_until_the_pod_listens() {
    let (kubelet, shop) = (Kubelet::start(), shop(scaled("1h"), []));
    let pod = kubelet.runs(Pod::new().with_container(json!({"readinessProbe": null})));
    let replica = shop.api.counting_replica().await;
    shop.has_path("Holding", "NoPodReady").await;
    let held = shop.call("/").spawn();
    shop.has_path("Proxied", "Starting").await;
    shop.list([pod.ready()]);
    throughout(secs(2), "it is proxied", async || shop.destination().ip() == replica.ip).await;
    pod.listen();
    held.reply().await.assert_from(&pod);
    eventually("the selector is back", async || !shop.is_diverted()).await;
}

#[tokio::test]
async fn a_spec_that_needs_every_request_stays_proxied_and_says_why() {
    let pod = Pod::listening();
    let shop = shop(never_bypassed("1h"), [pod.ready().newer_than_activation()]);
    let _replica = shop.api.counting_replica().await;
    shop.has_path("Proxied", "BypassNever").await;
    let target = json!({"kind": "Deployment", "name": "shop"});
    for (mut spec, reason) in [
        (json!({"concurrency": 1}), "Concurrency"),
        (json!({"balance": {"affinity": {"clientIP": true}}}), "Affinity"),
        (json!({"balance": {"preferZone": true}}), "PreferZone"),
        (json!({"scale": {"target": target, "max": 2}}), "Autoscaled"),
        (json!({"scale": {"target": target, "by": "keda"}}), "Keda"),
        (json!({"ports": [{"name": "main", "protocol": "tcp"}]}), "TcpPort"),
    ] {
        spec["service"] = json!("shop");
        let mut activation = shop.get("activations");
        activation["spec"] = spec;
        shop.api.put(activation);
        shop.has_path("Proxied", reason).await;
        shop.call("/").await.assert_from(&pod);
        assert!(shop.is_diverted());
    }

    shop.patch("services", json!({"spec": {"selector": {DIVERTED: null}}}));
    eventually("it is diverted again, and not by a manager", async || {
        shop.is_diverted()
            && !shop.get("services")["metadata"]["managedFields"].to_string().contains("wakegate")
    })
    .await;
}

#[tokio::test]
async fn an_order_to_sleep_goes_through_proxied_and_needs_no_counters() {
    let kubelet = Kubelet::start();
    let pod = kubelet.runs(Pod::listening());
    kubelet.set_rate(&pod, 100_000);
    let shop = shop(scaled("1h"), [pod.ready()]);
    let replica = shop.api.counting_replica().await;
    shop.has_path("Direct", "InUse").await;
    shop.annotate("sleep", Some("now"));
    shop.has_path("Proxied", "SleepOrdered").await;
    assert_eq!(shop.scale_writes(), [0; 0]);
    shop.is_scaled_to(0).await;
    throughout(A_WHILE, "the pod gets no caller", async || shop.destination().ip() == replica.ip)
        .await;
    shop.list([pod.terminating()]);
    shop.has_path("Holding", "NoPodReady").await;
    assert!(!shop.is_diverted());
}

#[tokio::test]
async fn a_pod_that_becomes_ready_as_it_is_put_to_sleep_gets_no_caller() {
    let pod = Pod::listening();
    let shop = shop(scaled("1s"), [pod.starting()]);
    shop.patch("deployments", json!({"spec": {"template": {"spec": pod.manifest["spec"]}}}));
    shop.api.inject(Verb::Patch, "services", Fault::Delay(secs(1)));
    let replica = shop.api.counting_replica().await;
    shop.is_scaled_to(0).await;
    assert!(shop.is_diverted());
    shop.has_path("Proxied", "MayBeIdle").await;
    throughout(secs(2), "it stays diverted", async || shop.is_diverted()).await;
    shop.list([pod.ready()]);
    throughout(A_WHILE, "the pod gets no caller", async || shop.destination().ip() == replica.ip)
        .await;
    shop.list([pod.terminating()]);
    shop.has_path("Holding", "NoPodReady").await;
}

#[tokio::test]
async fn pods_that_wakegate_cannot_reach_are_not_diverted() {
    let pod = Pod::new();
    let shop = shop(never_bypassed("1s"), [pod.ready()]);
    let _replica = shop.api.replica().await;
    shop.has_path("Direct", "PodsUnreachable").await;
    assert_eq!((shop.destination(), shop.replicas()), (pod.host.address, 1));
    pod.listen();
    shop.has_path("Proxied", "BypassNever").await;
}

#[tokio::test]
async fn a_companion_stays_awake_while_a_service_is_direct() {
    let kubelet = Kubelet::start();
    let (pod, db_pod) = (kubelet.runs(Pod::listening()), Pod::listening());
    kubelet.set_rate(&pod, 100_000);
    let mut spec = scaled("1s");
    spec["wakeWith"] = json!(["db"]);
    let shop = shop(spec, [pod.ready()]);
    let scale = json!({"target": {"kind": "Deployment", "name": "db"}, "idleAfter": "3s"});
    let db = shop.api.app("db").running([db_pod.ready()]).activated(json!({"scale": scale}));
    let _replica = shop.api.counting_replica().await;
    shop.has_path("Direct", "InUse").await;
    throughout(secs(12), "neither sleeps", async || (shop.replicas(), db.replicas()) == (1, 1))
        .await;
}

#[tokio::test]
async fn pods_that_were_direct_need_quiet_counters_even_after_bypass_is_turned_off() {
    let kubelet = Kubelet::start();
    let pod = kubelet.runs(Pod::listening());
    kubelet.set_rate(&pod, 50_000);
    let shop = shop(scaled("1h"), [pod.ready()]);
    let _replica = shop.api.counting_replica().await;
    shop.has_path("Direct", "InUse").await;
    shop.patch("activations", json!({"spec": never_bypassed("1s")}));
    shop.has_path("Proxied", "BypassNever").await;
    throughout(secs(15), "it is awake", async || shop.scale_writes().is_empty()).await;
    kubelet.set_rate(&pod, 0);
    eventually_within(secs(90), "it sleeps", async || shop.replicas() == 0).await;
}

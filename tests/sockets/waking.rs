//! Leaving zero: one write for any number of requests, never a lower count, and no giving up too soon.

use crate::support::*;

const SCALE: &str = "deployments/scale";

#[tokio::test]
async fn five_hundred_requests_at_zero_all_succeed_with_one_write() {
    let pod = Pod::new();
    let (shop, gate) = serve(scaled("1h"), []).await;
    gate.reaches("Asleep").await;

    let requests = gate.burst(500, "/");
    shop.is_scaled_to(1).await;
    gate.holds(500).await;
    gate.reaches("Waking").await;
    shop.list([pod.starting()]);
    pod.listen();

    Pending::all_succeed(requests).await;
    gate.reaches("Awake").await;
    gate.logs("waking").await;
    assert_eq!(shop.scale_writes(), [1]);
}

#[tokio::test]
async fn a_wake_never_lowers_a_count_that_someone_raised_meanwhile() {
    let (shop, gate) = serve(scaled("1h"), []).await;
    shop.api.inject(Verb::Update, SCALE, Fault::Hang);
    let _request = gate.get("/").spawn();
    shop.api.receives(1, Verb::Update, SCALE).await;

    shop.set_replicas(5);
    shop.api.heal();
    throughout(secs(1), "the count stands", async || shop.replicas() == 5).await;
}

#[tokio::test]
async fn a_wake_is_repeated_while_requests_wait_and_the_explanation_says_so() {
    let (shop, gate) = serve(scaled("1h"), []).await;
    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;

    shop.set_replicas(0);
    shop.is_scaled_to(1).await;
    eventually("it is woken again", async || shop.scale_writes().len() == 2).await;
    shop.annotate("explain", Some("1"));
    shop.shows("/explanation/token", "1").await;
    assert!(shop.status()["explanation"]["notes"].to_string().contains("back to zero"));
}

#[tokio::test]
async fn a_failed_wake_is_repeated() {
    join_all([409, 429, 500].map(async |status| {
        let (shop, gate) = serve(scaled("1h"), []).await;
        shop.api.inject(Verb::Update, SCALE, Fault::Status(status));
        let _request = gate.get("/").spawn();
        shop.api.receives(2, Verb::Update, SCALE).await;

        shop.api.heal();
        shop.is_scaled_to(1).await;
    }))
    .await;
}

#[tokio::test]
async fn a_workload_that_someone_else_put_to_sleep_is_woken() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1h"), [pod.ready()]).await;
    gate.get("/").await.assert_ok();

    let shop = shop.running([]);
    gate.sees_leave(&pod).await;
    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
}

#[tokio::test]
async fn a_wake_restores_the_count_from_before_the_sleep_even_after_a_restart() {
    for restart in [false, true] {
        let pods = Pod::several::<3>();
        let (shop, mut gate) = serve(scaled("300ms"), pods.iter().map(Pod::ready)).await;
        shop.is_scaled_to(0).await;
        shop.list([]);
        if restart {
            drop(gate);
            gate = shop.api.serve().ready().await;
        }

        let _request = gate.get("/").spawn();
        shop.is_scaled_to(3).await;
        assert_eq!(shop.scale_writes(), [0, 3]);
    }
}

#[tokio::test]
async fn a_start_goes_on_after_its_caller_left_until_the_start_timeout() {
    let mut spec = scaled("200ms");
    spec["scale"]["startTimeout"] = "3s".into();
    let (shop, gate) = serve(spec, []).await;

    let (called, request) = (Instant::now(), gate.get("/").spawn());
    shop.is_scaled_to(1).await;
    shop.list([Pod::new().starting()]);
    drop(request);

    shop.is_scaled_to(0).await;
    assert!(called.elapsed() >= secs(3));
}

#[tokio::test]
async fn a_start_that_someone_waits_for_is_not_given_up() {
    let mut spec = scaled("200ms");
    spec["scale"]["startTimeout"] = "300ms".into();
    let (shop, gate) = serve(spec, []).await;

    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
    throughout(millis(1500), "the start goes on", async || shop.scale_writes() == [1]).await;
}

#[tokio::test]
async fn anything_with_a_scale_subresource_can_be_woken() {
    for (api_version, kind, resource) in
        [("apps/v1", "StatefulSet", "statefulsets"), ("example.test/v1", "Herd", "herds")]
    {
        let target = json!({"apiVersion": api_version, "kind": kind, "name": "shop"});
        let shop = Api::start().app("shop").activated(json!({"scale": {"target": target}}));
        shop.put(api_version, kind, json!({"spec": {"replicas": 0}}));
        let gate = shop.api.serve().ready().await;

        let _request = gate.get("/").spawn();
        eventually(&format!("the {kind} is awake"), async || {
            shop.get(resource)["spec"]["replicas"] == 1
        })
        .await;
    }
}

#[tokio::test]
async fn a_wake_that_hangs_delays_no_other() {
    let api = Api::start();
    let [_stuck, shop] = [("StatefulSet", "stuck"), ("Deployment", "shop")].map(|(kind, name)| {
        let app =
            api.app(name).activated(json!({"scale": {"target": {"kind": kind, "name": name}}}));
        app.put("apps/v1", kind, json!({"spec": {"replicas": 0}}));
        app
    });
    api.inject(Verb::Update, "statefulsets/scale", Fault::Hang);
    let gate = api.serve().ready().await;
    let _stuck = gate.get("/").host("stuck.test").spawn();
    api.receives(1, Verb::Update, "statefulsets/scale").await;

    let _request = gate.get("/").spawn();
    // Sooner than the hanging call is abandoned.
    eventually_within(secs(8), "shop is awake", async || shop.replicas() == 1).await;
}

#[tokio::test]
async fn without_scale_wakegate_only_proxies() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    let request = gate.enqueue(gate.get("/")).await;

    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
    assert!(shop.api.log().iter().all(|call| call.resource != "deployments"));
}

/// Wakes a workload whose zero Helm manages, while one kind of call meets `fault`.
async fn wake_a_managed_zero(verb: Verb, target: &'static str, fault: Fault) -> App {
    let (shop, gate) = serve(scaled("1h"), []).await;
    let entry = json!({"manager": "helm", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
    shop.patch("deployments", json!({"metadata": {"managedFields": [entry]}}));
    shop.api.inject(verb, target, fault);
    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
    shop
}

#[tokio::test]
async fn a_wake_frees_the_count_from_its_field_manager_when_the_api_is_slow() {
    let slow = Fault::Delay(Duration::from_millis(600));
    let shop = wake_a_managed_zero(Verb::Get, "deployments", slow).await;
    let last = shop.api.calls(Verb::Patch, SCALE).pop().expect("it gave up");
    assert_eq!(last.body["spec"], Value::Null);
}

#[tokio::test]
async fn a_wake_does_not_depend_on_freeing_the_count_from_its_field_manager() {
    for (verb, target, fault) in [
        (Verb::Get, "deployments", Fault::Hang),
        (Verb::Patch, "deployments/scale", Fault::Status(403)),
    ] {
        let shop = wake_a_managed_zero(verb, target, fault).await;
        assert!(!shop.api.calls(verb, target).is_empty());
    }
}

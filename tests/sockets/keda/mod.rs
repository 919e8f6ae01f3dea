//! KEDA's external scaler.

mod client;
mod scaled_object;

use tonic::Code;

use self::client::{GetMetricsRequest, Keda, Metric, MetricList, next};
use crate::support::*;

fn by_keda(idle_after: &str) -> Value {
    let mut spec = scaled(idle_after);
    json_patch::merge(&mut spec, &json!({"scale": {"by": "keda", "targetConcurrency": 2}}));
    spec
}

async fn fixture(spec: Value, pods: impl IntoIterator<Item = Listed>) -> (App, Wakegate, Keda) {
    let port = Host::new().address;
    let (shop, gate) = serve_with(&["--keda-listen", &port.to_string()], spec, pods).await;
    (shop, gate, Keda::at(port))
}

async fn replica(api: &Api) -> (Replica, Keda) {
    let port = Host::new().address;
    (api.replica_with(&["--keda-listen", &port.to_string()]).await, Keda::at(port))
}

#[tokio::test]
async fn a_held_request_pushes_a_wake_and_only_keda_writes_the_count() {
    let (shop, gate, keda) = fixture(by_keda("100ms"), []).await;
    let keda = keda.with("pollingInterval", "1");
    keda.finds_active(false).await;
    keda.finds_pods(0, 0.0).await;
    let mut pushes = keda.pushes().await;
    let request = gate.enqueue(gate.get("/")).await;
    // It is repeated until KEDA has acted.
    assert_eq!([next(&mut pushes).await, next(&mut pushes).await], [Some(true); 2]);
    assert!(keda.is_active().await.unwrap());

    let pod = Pod::listening();
    let shop = shop.running([pod.ready()]);
    request.reply().await.assert_from(&pod);
    shop.shows("/state", "Awake").await;
    keda.finds_active(false).await;
    assert_eq!(shop.scale_writes(), [0u64; 0]);
    assert!(!shop.get("services")["metadata"].to_string().contains("Deployment"));
}

#[tokio::test]
async fn a_short_request_counts_for_a_whole_polling_interval_however_often_it_is_asked_for() {
    let pod = Pod::listening();
    let (_shop, gate, keda) = fixture(by_keda("1ms"), [pod.ready()]).await;
    let keda = keda.with("pollingInterval", "3600");
    keda.finds_active(false).await;
    gate.get("/").await.assert_from(&pod);
    throughout(A_WHILE, "it is active", async || keda.is_active().await.unwrap()).await;
    keda.finds_pods(1, 0.5).await;
    keda.with("pollingInterval", "0").finds_active(false).await;
}

#[tokio::test]
async fn with_a_rate_target_it_is_told_the_pods_that_the_rate_calls_for() {
    let (pod, mut spec) = (Pod::listening(), by_keda("1h"));
    spec["scale"]["targetRate"] = 0.1.into();
    let (_shop, gate, keda) = fixture(spec, [pod.ready()]).await;
    eventually("the metric is above 3", async || {
        gate.get("/").await.assert_from(&pod);
        let question = GetMetricsRequest { object: Some(keda.object.clone()), metric: "".into() };
        keda.ask("GetMetrics", question).await.is_ok_and(|it: MetricList| it.all[0].float > 3.0)
    })
    .await;
}

#[tokio::test]
async fn it_is_active_until_idle_after_has_passed_unless_it_is_paused() {
    let pod = Pod::listening();
    let (shop, gate, keda) = fixture(by_keda("1h"), [pod.ready()]).await;
    // It may have been used just before wakegate started.
    keda.finds_active(true).await;
    gate.get("/").await.assert_from(&pod);
    shop.set_paused(true);
    keda.finds_active(false).await;
    keda.finds_pods(0, 0.0).await;
    assert_eq!(shop.scale_writes(), [0u64; 0]);
}

#[tokio::test]
async fn a_sleep_command_ends_the_activity_and_a_stream_left_open_wakes_nothing() {
    let pod = Pod::listening();
    let (shop, gate, keda) = fixture(by_keda("1h"), [pod.ready()]).await;
    let _stream = gate.get("/stream").start().await;
    keda.finds_active(true).await;
    shop.annotate("sleep", Some("now"));
    shop.set_replicas(0);
    shop.list([pod.terminating()]);
    shop.shows("/observedSleep", "now").await;
    keda.finds_active(false).await;
}

#[tokio::test]
async fn any_replica_gives_the_totals_and_pushes_for_a_request_held_at_another() {
    let shop = Api::start().app("shop").activated(by_keda("1h"));
    let (leader, at_leader) = replica(&shop.api).await;
    shop.api.is_led_by(&leader).await;
    let [(first, at_first), (second, at_second)] =
        [replica(&shop.api).await, replica(&shop.api).await];
    let everywhere = [at_leader, at_first, at_second];
    for keda in &everywhere {
        keda.finds_active(false).await;
    }
    let streams = join_all(everywhere.iter().map(Keda::pushes)).await;

    let _held = first.burst(2, "/");
    for mut pushes in streams {
        assert_eq!(next(&mut pushes).await, Some(true));
    }
    let _more = (leader.burst(1, "/"), second.burst(4, "/"));
    for keda in &everywhere {
        keda.finds_pods(4, 3.5).await;
        keda.finds_active(true).await;
    }
}

#[tokio::test]
async fn a_missing_report_from_a_replica_is_never_taken_for_idleness() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(by_keda("1ms"));
    let (leader, at_leader) = replica(&shop.api).await;
    shop.api.is_led_by(&leader).await;
    let (follower, at_follower) = replica(&shop.api).await;
    at_follower.finds_active(false).await;

    leader.signal(Signal::STOP);
    assert_eq!(at_follower.is_active().await.unwrap_err().code(), Code::Unavailable);
    leader.signal(Signal::CONT);
    at_leader.finds_active(false).await;
    follower.signal(Signal::STOP);
    at_leader.finds_active(true).await;
}

#[tokio::test]
async fn the_scaled_object_may_come_before_its_activation() {
    let (shop, gate, keda) = fixture(json!({}), []).await;
    let keda = keda.with("activation", " blog ");
    let spec: MetricList = keda.ask("GetMetricSpec", keda.object.clone()).await.unwrap();
    assert_eq!(spec.all, [Metric { metric: "wakegate-blog".into(), integer: 1, float: 1.0 }]);
    assert_eq!(keda.is_active().await.unwrap_err().code(), Code::NotFound);
    let mut pushes = keda.pushes().await;

    let scale = json!({"by": "keda", "target": {"kind": "Deployment", "name": "blog"}});
    let blog = shop.api.app("blog").activated(json!({"scale": scale}));
    blog.reports("Valid").await;
    let _held = gate.get("/").host("blog.test").spawn();
    assert_eq!(next(&mut pushes).await, Some(true));
}

#[tokio::test]
async fn a_companion_and_a_wake_command_are_pushed_too() {
    let (shop, gate, keda) = fixture(by_keda("1h"), []).await;
    shop.reports("Valid").await;
    let mut pushes = keda.pushes().await;
    shop.annotate("wake", Some("now"));
    assert_eq!(next(&mut pushes).await, Some(true));

    let scale = json!({"by": "keda", "target": {"kind": "Deployment", "name": "db"}});
    let db = shop.api.app("db").activated(json!({"scale": scale}));
    let blog = shop.api.app("blog").activated(json!({"wakeWith": ["db"]}));
    db.reports("Valid").await;
    blog.reports("Valid").await;
    let mut pushes = keda.with("activation", "db").pushes().await;
    let _held = gate.get("/").host("blog.test").spawn();
    assert_eq!(next(&mut pushes).await, Some(true));
}

#[tokio::test]
async fn a_scaled_object_sees_only_its_own_namespace_and_bad_requests_get_a_named_error() {
    let (shop, gate, keda) = fixture(by_keda("1h"), []).await;
    shop.api.app("plain").activated(json!({})).reports("Valid").await;
    let mut foreign = keda.with("namespace", NAMESPACE);
    foreign.object.namespace = "team-b".into();
    let (mut own, mut overheard) = (keda.pushes().await, foreign.pushes().await);
    let _held = gate.enqueue(gate.get("/")).await;
    next(&mut own).await;
    assert!(tokio::time::timeout(A_WHILE, overheard.message()).await.is_err());

    for (asker, code, cause) in [
        (foreign.clone(), Code::NotFound, "team-b/shop"),
        (foreign.with("activation", "team-a/shop"), Code::InvalidArgument, "activation"),
        (keda.with("pollingInterval", "30s"), Code::InvalidArgument, "pollingInterval"),
        (keda.with("activation", "plain"), Code::FailedPrecondition, "scale.by"),
    ] {
        let refusal = asker.is_active().await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(cause), "{refusal}");
    }
    let newer = keda.stream::<MetricList>("StreamMetricSpec", keda.object.clone()).await;
    assert_eq!(newer.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn a_shutdown_ends_the_streams_cleanly() {
    let (_shop, gate, keda) = fixture(by_keda("1h"), []).await;
    let mut pushes = keda.pushes().await;
    gate.signal(Signal::TERM);
    assert_eq!(next(&mut pushes).await, None);
    gate.exits_with(0).await;
}

#[tokio::test]
async fn limits_that_belong_in_the_scaled_object_are_refused() {
    let mut spec = by_keda("1h");
    spec["scale"]["max"] = json!(3);
    let (shop, _gate) = serve(spec, []).await;
    assert!(shop.reports("InvalidSpec").await.contains("belong in the ScaledObject"));
}

#[tokio::test]
async fn a_request_that_follows_an_inactive_answer_is_not_sent_to_a_pod_that_is_about_to_go() {
    let (old, new) = (Pod::listening(), Pod::listening());
    let shop = Api::start().app("shop").running([old.ready()]).activated(by_keda("1ms"));
    let (leader, _) = replica(&shop.api).await;
    shop.api.is_led_by(&leader).await;
    let (follower, keda) = replica(&shop.api).await;
    let mut pushes = keda.pushes().await;
    keda.finds_active(false).await;

    let requests = [leader.post("/").spawn(), follower.post("/").spawn()];
    // KEDA's write takes a moment, and the slice follows later still.
    sleep(millis(200)).await;
    shop.set_replicas(0);
    assert_eq!(old.served(), 0);
    assert_eq!(next(&mut pushes).await, Some(true));
    shop.set_replicas(1);
    shop.list([old.terminating(), new.ready()]);
    for request in requests {
        request.reply().await.assert_from(&new);
    }
}

#[tokio::test]
async fn a_request_that_follows_an_inactive_answer_is_served_if_keda_keeps_the_pod() {
    let pod = Pod::listening();
    let (_shop, gate, keda) = fixture(by_keda("1ms"), [pod.ready()]).await;
    keda.finds_active(false).await;
    gate.post("/").await.assert_from(&pod);

    // An answer of "active" holds nothing.
    assert!(keda.is_active().await.unwrap());
    assert!(!gate.get("/").await.headers.contains_key("server-timing"));
}

#[tokio::test]
async fn keda_is_told_to_keep_every_pod_of_a_stateful_set_that_would_lose_its_volumes() {
    let pods: [Pod; 3] = Pod::several();
    let shop = Api::start().app("shop").running(pods.each_ref().map(Pod::ready));
    let shop = shop.activated(by_keda("1ms")).with_volumes("Retain", json!({}));
    let (_gate, keda) = replica(&shop.api).await;
    keda.finds_active(false).await;

    shop.set_when_scaled("Delete");
    assert!(!matches!(keda.is_active().await, Ok(false)));
    keda.finds_pods(3, 3.0).await;
    shop.set_paused(true);
    shop.shows("/state", "Paused").await;
    keda.finds_active(true).await;
    keda.finds_pods(3, 3.0).await;
}

#[tokio::test]
async fn leaving_does_not_wait_for_a_workload_that_keda_keeps_at_zero_and_says_how_to_wake_it() {
    let shop = fronted_shop(by_keda("1h"), []);
    let (leader, _) = replica(&shop.api).await;
    shop.is_fronted_by(&[&leader]).await;

    let leave = shop.api.command("leave").args(&["--install", INSTALL]).spawn();
    leave.exits_with(0).await;
    let advice = "kubectl scale --namespace team-a deployment/shop --replicas 1";
    assert!(leave.log().contains(advice) && shop.status().to_string().contains(advice));
    assert_eq!((&shop.front()["spec"]["selector"], shop.replicas()), (&json!({"app": "shop"}), 0));
}

//! KEDA's external scaler, through messages that are written here from its contract.

use std::collections::HashMap;
use std::net::SocketAddr;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::support::*;

#[derive(Clone, Message)]
struct ScaledObject {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
}

#[derive(Message)]
struct GetMetricsRequest {
    #[prost(message, optional, tag = "1")]
    object: Option<ScaledObject>,
    #[prost(string, tag = "2")]
    metric: String,
}

#[derive(Message)]
struct MetricList {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Metric>,
}

#[derive(PartialEq, Message)]
struct Metric {
    #[prost(string, tag = "1")]
    metric: String,
    #[prost(int64, tag = "2")]
    integer: i64,
    #[prost(double, tag = "3")]
    float: f64,
}

#[derive(Clone)]
struct Keda {
    channel: Channel,
    object: ScaledObject,
}

impl Keda {
    fn at(port: SocketAddr) -> Self {
        let channel = Endpoint::from_shared(format!("http://{port}")).unwrap().connect_lazy();
        let (name, namespace) = ("shop".into(), NAMESPACE.into());
        Self { channel, object: ScaledObject { name, namespace, metadata: HashMap::new() } }
    }

    fn with(&self, key: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.object.metadata.insert(key.into(), value.into());
        changed
    }

    async fn stream<A: Message + Default + 'static>(
        &self,
        method: &str,
        question: impl Message + 'static,
    ) -> Result<Streaming<A>, Status> {
        let path: PathAndQuery =
            format!("/externalscaler.ExternalScaler/{method}").parse().unwrap();
        let mut client = Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let call = client.server_streaming(Request::new(question), path, ProstCodec::default());
        Ok(within(method, call).await?.into_inner())
    }

    async fn ask<A: Message + Default + 'static>(
        &self,
        method: &str,
        question: impl Message + 'static,
    ) -> Result<A, Status> {
        Ok(self.stream(method, question).await?.message().await?.unwrap())
    }

    async fn is_active(&self) -> Result<bool, Status> {
        self.ask("IsActive", self.object.clone()).await
    }

    async fn finds_active(&self, wanted: bool) {
        let is_so = async || self.is_active().await.is_ok_and(|it| it == wanted);
        eventually(&format!("IsActive is {wanted}"), is_so).await;
    }

    async fn finds_pods(&self, integer: i64, float: f64) {
        let metric = "wakegate-shop".to_owned();
        let wanted = [Metric { metric: metric.clone(), integer, float }];
        eventually(&format!("the metric is {float}"), async || {
            let question =
                GetMetricsRequest { object: Some(self.object.clone()), metric: metric.clone() };
            self.ask("GetMetrics", question).await.is_ok_and(|it: MetricList| it.all == wanted)
        })
        .await;
    }

    async fn pushes(&self) -> Streaming<bool> {
        self.stream("StreamIsActive", self.object.clone()).await.unwrap()
    }
}

async fn next(pushes: &mut Streaming<bool>) -> Option<bool> {
    within("a push", pushes.message()).await.unwrap()
}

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

/// The ScaledObject of `shop`, as KEDA leaves it when all is well.
fn put_scaled_object(shop: &App, change: Value) {
    let mut object = json!({
        "spec": {
            "scaleTargetRef": {"name": "shop"},
            "triggers": [{"type": "cron"}, {"type": "external-push", "metadata": {}}],
        },
        "status": {"externalMetricNames": ["s0-cron-UTC", "s1-wakegate-shop"]},
    });
    json_patch::merge(&mut object, &change);
    shop.put("keda.sh/v1alpha1", "ScaledObject", object);
}

#[tokio::test]
async fn a_follower_writes_the_first_pod_when_the_replica_with_kedas_stream_is_lost() {
    let lose = async |signal| {
        let shop = Api::start().app("shop").activated(by_keda("1h"));
        put_scaled_object(&shop, json!({}));
        let (leader, keda) = replica(&shop.api).await;
        shop.api.is_led_by(&leader).await;
        let (follower, _) = replica(&shop.api).await;
        let _pushes = keda.pushes().await;
        leader.signal(signal);

        let request = follower.enqueue(follower.get("/")).await;
        shop.is_scaled_to(1).await;
        let pod = Pod::listening();
        shop.list([pod.ready()]);
        request.reply().await.assert_from(&pod);
    };
    tokio::join!(lose(Signal::STOP), lose(Signal::KILL));
}

#[tokio::test]
async fn it_writes_no_pod_while_the_scaled_object_is_paused_or_cannot_be_read() {
    let hold_back = async |pause: Option<(&str, &str)>| {
        let shop = Api::start().app("shop").activated(by_keda("1h"));
        let annotated = |key, value| json!({"metadata": {"annotations": {format!("autoscaling.keda.sh/{key}"): value}}});
        match pause {
            Some((key, value)) => put_scaled_object(&shop, annotated(key, value)),
            None => shop.api.inject(Verb::List, "scaledobjects", Fault::Status(403)),
        }
        let gate = shop.api.serve().ready().await;
        let _request = gate.enqueue(gate.get("/")).await;
        throughout(secs(7), "it stays at zero", async || shop.scale_writes().is_empty()).await;
        let cause = if pause.is_some() { "ScaledObject shop is paused" } else { "cannot wake" };
        assert!(shop.output("explain shop").await.contains(cause));

        shop.api.heal();
        put_scaled_object(&shop, annotated("paused", "false"));
        shop.is_scaled_to(1).await;
    };
    let pauses = [("paused", "true"), ("paused-replicas", "0"), ("paused-scale-out", "yes")];
    join_all(pauses.map(Some).into_iter().chain([None]).map(hold_back)).await;
}

#[tokio::test]
async fn status_and_explain_say_why_keda_is_not_asking() {
    let notice = async |(change, cause): (Option<Value>, &str)| {
        let shop = Api::start().app("shop").activated(by_keda("1h"));
        change.into_iter().for_each(|change| put_scaled_object(&shop, change));
        let (_gate, keda) = replica(&shop.api).await;
        let is_reported = async || shop.status().to_string().contains("KedaNotAsking");
        eventually_within(secs(40), "it is reported", is_reported).await;
        assert!(shop.reports("KedaNotAsking").await.contains(cause), "{cause}");
        assert!(shop.output("explain shop").await.contains(cause), "{cause}");

        put_scaled_object(&shop, json!({}));
        keda.finds_active(false).await;
        shop.reports("Valid").await;
    };
    let misnamed = json!([{"type": "external-push", "metadata": {"activation": "shoe"}}]);
    let cases = [
        (Some(json!({"status": {"externalMetricNames": ["s0-cron-UTC"]}})), "edit its spec"),
        (Some(json!({"spec": {"triggers": misnamed}})), "set `activation: shop`"),
        (Some(json!({"spec": {"pollingInterval": 1}})), "check its scalerAddress"),
        (None, "no ScaledObject targets Deployment shop"),
    ];
    join_all(cases.map(notice)).await;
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

//! `wakegate enable --in-place`, and the moves between a front and in place.

use super::assert_says;
use super::enable::{documents, shop_in};
use crate::support::*;

const APPLY: &str = "enable shop --in-place --apply";
const MOVE: &str = "enable store --in-place --apply";

impl App {
    /// Runs a command that must succeed, and gives its notes.
    async fn notes(&self, line: &str) -> String {
        let process = self.wakegate(line).spawn();
        process.exits_with(0).await;
        process.log()
    }

    fn spec(&self) -> Value {
        self.get("activations")["spec"].take()
    }
}

fn shop() -> App {
    shop_in(&Api::with_controllers())
}

/// `shop`, asleep behind the front `store` that wakegate has created.
async fn behind_a_front(spec: Value) -> (App, Replica) {
    Api::with_controllers().app("shop").activated(fronted(spec)).with_front_served().await
}

#[tokio::test]
async fn it_prints_one_object_and_applies_only_that() {
    let shop = shop();
    let [printed] = documents(&shop.output("enable shop --in-place --idle-after 1h").await);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"service": "shop", "scale": {"target": target, "idleAfter": "1h"}});
    assert_eq!(printed["spec"], spec);
    assert_eq!(shop.notes("enable shop --in-place").await, "Port main is served as http.\n");
    assert_says(&shop.notes("enable shop").await, &["--in-place"]);
    assert_eq!(shop.writes(), [""; 0]);

    let enable = shop.wakegate(&format!("{APPLY} --idle-after 1h")).spawn();
    shop.api.receives(1, Verb::Create, "activations").await;
    throughout(A_WHILE, "it waits for wakegate", async || enable.is_running()).await;
    assert_eq!(shop.writes(), ["Create activations/shop"]);
    let [_leader] = shop.api.replicas().await;
    enable.exits_with(0).await;
    assert_says(&shop.output(APPLY).await, &["kept as it is", "is served in place"]);
    assert_eq!(shop.spec(), spec);
}

#[tokio::test]
async fn it_refuses_a_service_in_the_words_of_the_replicas() {
    let api = Api::with_controllers();
    let [_leader] = api.replicas().await;
    api.app("taken-wakegate");
    for (name, spec) in [
        ("headless", json!({"clusterIP": "None"})),
        ("local", json!({"externalTrafficPolicy": "Local"})),
        ("bare", json!({"selector": null})),
        (
            "dns",
            json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 53, "protocol": "UDP"}]}),
        ),
        ("taken", json!({})),
    ] {
        let app = api.app(name);
        app.patch("services", json!({"spec": spec}));
        let enable = app.wakegate(&format!("enable {name} --in-place --apply")).spawn();
        enable.exits_with(1).await;
        assert_eq!(api.find("activations", NAMESPACE, name), None);
        let message = app.in_place(json!({})).reports("CannotServeInPlace").await;
        assert_says(&enable.log(), &["CannotServeInPlace", &message]);
    }
}

#[tokio::test]
async fn it_says_what_a_tcp_port_or_a_setting_means() {
    let shop = shop();
    shop.set_ports(json!([{"name": "db", "port": 5432}, {"name": "db-metrics", "port": 9187}]));
    let notes = shop.notes("enable shop --in-place").await;
    assert_says(
        &notes,
        &["always be Proxied (TcpPort)", "One restart", "db-metrics is served as http"],
    );
    assert_says(&shop.notes("enable shop").await, &["One restart"]);
    let at_zero = shop.notes("enable shop --in-place --workload deployment/shop").await;
    assert!(!at_zero.contains("restart"), "{at_zero}");

    let ports = json!([{"name": "db", "protocol": "http"}]);
    let shop = shop.in_place(json!({"ports": ports}));
    assert!(!shop.notes("enable shop --in-place").await.contains("Proxied"));
    shop.patch("activations", json!({"spec": {"concurrency": 1}}));
    assert_says(&shop.notes("enable shop --in-place").await, &["always be Proxied (Concurrency)"]);
}

#[tokio::test]
async fn it_says_how_to_upgrade_an_old_crd() {
    let shop = shop();
    let released = include_str!("../compatibility/samples/crd.yaml");
    shop.api.put(serde_saphyr::from_str(released).unwrap());
    shop.refuses("enable shop --in-place", "wakegate crd | kubectl apply").await;
    shop.api.put(
        serde_saphyr::from_str(include_str!("../../../deploy/chart/crds/activations.yaml"))
            .unwrap(),
    );
    shop.output("enable shop --in-place").await;
}

#[tokio::test]
async fn a_front_that_wakegate_created_moves_asleep_and_keeps_its_ports_and_settings() {
    let mut spec = scaled("1h");
    spec["noWake"] = json!([{"path": "/healthz"}]);
    let (shop, leader) = behind_a_front(spec.clone()).await;
    let address = shop.is_fronted_by(&[&leader]).await;
    spec["service"] = json!(FRONT);

    let steps = shop.output("enable store --in-place").await;
    assert_says(&steps, &["kubectl patch activation shop", "kubectl patch service store"]);
    let [printed] = documents(&steps);
    assert_eq!((&printed["spec"], &shop.spec()["front"]), (&spec, &json!(FRONT)));

    assert_says(&shop.output(MOVE).await, &["kubectl delete service shop -n team-a"]);
    assert_eq!(shop.spec(), spec);
    let front = shop.front();
    assert_eq!(front["spec"]["selector"], json!({"app": "shop"}));
    assert_eq!(front["spec"]["ports"][0]["targetPort"], "web");
    assert!(front["metadata"]["annotations"]["wakegate.dev/front-for"].is_null());
    assert_eq!(front["metadata"]["labels"], json!({}));
    shop.shows("/path", "Holding").await;
    assert_eq!(shop.is_fronted_by(&[&leader]).await, address);
    assert_eq!(shop.scale_writes(), [0; 0]);
}

#[tokio::test]
async fn a_front_with_other_names_for_its_ports_keeps_their_protocols_and_numbers() {
    let shop = Api::with_controllers().app("shop");
    let port = |name, number| json!({"name": name, "port": number, "targetPort": number + 1});
    shop.set_ports(json!([port("admin", 81), port("grpc", 9000), port("main", 3000)]));
    let ports = json!([{"name": "a", "port": 9000}, {"name": "b", "port": 3000}]);
    let metadata = json!({"name": FRONT, "annotations": {"wakegate.dev/front-for": "shop"}});
    shop.put("v1", "Service", json!({"metadata": metadata, "spec": {"ports": ports}}));
    let stated = |name, protocol| json!({"name": name, "protocol": protocol});
    let ports = [stated("admin", "http"), stated("main", "http")];
    let shop = shop.activated(fronted(json!({"port": "main", "ports": ports})));
    let [_leader] = shop.api.replicas().await;
    shop.reports("Valid").await;
    let published = shop.front_slice().unwrap()["ports"].take();

    shop.output(MOVE).await;
    let ports = [stated("a", "h2c"), stated("b", "http")];
    assert_eq!(shop.spec(), json!({"service": FRONT, "port": "b", "ports": ports}));
    assert_eq!(shop.front()["spec"]["ports"], json!([port("a", 9000), port("b", 3000)]));
    shop.shows("/path", "Holding").await;
    assert_eq!(shop.front_slice().unwrap()["ports"], published);
}

#[tokio::test]
async fn an_interrupted_move_goes_on_serving_and_is_finished_by_the_next_run() {
    let (shop, leader) = behind_a_front(scaled("1h")).await;
    let address = shop.is_fronted_by(&[&leader]).await;
    shop.api.inject(Verb::Patch, "services", Fault::Status(403));
    shop.refuses(MOVE, "run this command again").await;
    shop.api.heal();
    shop.reports("CannotServeInPlace").await;
    assert_eq!(shop.is_fronted_by(&[&leader]).await, address);

    assert_says(&shop.output(MOVE).await, &["kubectl delete service shop "]);
    assert_eq!(shop.front()["spec"]["selector"], json!({"app": "shop"}));
}

#[tokio::test]
async fn an_install_that_is_too_old_leaves_the_front_as_it_was() {
    let (shop, leader) = behind_a_front(scaled("1h")).await;
    drop(leader);
    let before = (shop.spec(), shop.front());
    let enable = shop.wakegate(MOVE).spawn();
    eventually("the spec is edited", async || shop.spec()["front"].is_null()).await;
    let ready = json!({
        "type": "Ready", "status": "False", "reason": "InvalidSpec", "lastTransitionTime": timestamp(0),
        "message": "spec: at least one of hosts and front is needed",
    });
    shop.patch("activations", json!({"status": {"observedGeneration": 2, "conditions": [ready]}}));
    enable.fails_with(1, "install is too old").await;
    assert_eq!((shop.spec(), shop.front()), before);
}

#[tokio::test]
async fn a_refusal_that_only_the_replicas_can_give_puts_the_front_back() {
    let (shop, _leader) = behind_a_front(scaled("1h")).await;
    let mut front = shop.front();
    front["spec"]["ipFamilies"] = json!(["IPv6"]);
    shop.api.put(front.clone());
    let spec = shop.spec();

    let enable = shop.wakegate(MOVE).spawn();
    enable.exits_with(1).await;
    assert_says(&enable.log(), &["has an IPv6 address", "is a front again"]);
    shop.reports("Valid").await;
    assert_eq!((shop.spec(), &shop.front()["spec"]), (spec, &front["spec"]));
    assert_eq!(shop.front()["metadata"]["labels"], front["metadata"]["labels"]);
}

#[tokio::test]
async fn an_interrupted_move_to_a_front_finds_its_activation_again() {
    let shop = shop();
    let activation = json!({"metadata": {"name": "other"}, "spec": {"service": "shop"}});
    shop.put("wakegate.dev/v1alpha1", "Activation", activation);
    let [_leader] = shop.api.replicas().await;
    shop.output(APPLY).await;
    shop.api.inject(Verb::Patch, "services", Fault::Status(403));
    shop.refuses("enable shop --apply", "cannot change Service shop").await;
    shop.api.heal();

    shop.output("enable shop --apply").await;
    assert_eq!(shop.get("services")["metadata"]["annotations"]["wakegate.dev/front-for"], "other");
    assert_eq!(shop.api.all("activations", NAMESPACE).len(), 1);
}

#[tokio::test]
async fn it_names_what_keeps_a_front_from_moving() {
    let (shop, _leader) = behind_a_front(scaled("1h")).await;
    shop.refuses(APPLY, "run `wakegate enable store --in-place -n team-a").await;
    shop.patch("activations", json!({"spec": {"hosts": [HOST]}}));
    shop.refuses(MOVE, "has hosts").await;
    shop.patch("activations", json!({"spec": {"hosts": null}}));
    shop.patch("services", json!({"spec": {"selector": null}}));
    shop.refuses(MOVE, "has no selector to give it").await;
    assert_eq!(shop.spec()["front"], FRONT);
}

#[tokio::test]
async fn a_diverted_service_becomes_a_front_without_the_key_and_moves_back() {
    let (mut spec, pod) = (scaled("1h"), Pod::listening());
    json_patch::merge(&mut spec, &json!({"bypass": {"mode": "never"}, "queue": {"size": 7}}));
    let shop = Api::with_controllers().app("shop").running([pod.ready()]).in_place(spec);
    let [_leader] = shop.api.replicas().await;
    shop.shows("/path", "Proxied").await;
    assert!(shop.is_diverted());

    let yaml = shop.output("enable shop").await;
    assert!(!yaml.contains("diverted") && !yaml.contains("wakegate.dev/leave"), "{yaml}");
    assert_says(&yaml, &["bypass: null", "size: 7"]);
    shop.output("enable shop --apply").await;
    assert_eq!(
        shop.api.get("services", NAMESPACE, "shop-pods")["spec"]["selector"],
        json!({"app": "shop"})
    );
    let kept = json!({"service": "shop-pods", "front": "shop", "queue": {"size": 7}, "scale": scaled("1h")["scale"]});
    assert_eq!(shop.spec(), kept);
    shop.shows("/state", "Awake").await;
    eventually("it has no path", async || shop.status()["path"].is_null()).await;

    // The second run still finds what is left to delete.
    for _ in 0..2 {
        assert_says(&shop.output(APPLY).await, &["kubectl delete service shop-pods"]);
    }
}

#[tokio::test]
async fn the_commands_and_the_admin_port_follow_a_service_through_every_path() {
    let kubelet = Kubelet::start();
    let pod = kubelet.runs(Pod::listening());
    let shop = Api::with_controllers().app("shop").running([pod.ready()]).in_place(scaled("1h"));
    let leader = shop.api.counting_replica().await;
    let follower = shop.api.replica().await;
    let has_path = async |path: &str, reason: &str| {
        shop.shows("/pathReason", reason).await;
        let explained = shop.output("explain shop").await;
        assert_says(&explained, &[&format!("The path is {path} ({reason}). ")]);
        assert!(!explained.contains("diverted"), "{explained}");
        let series = format!(r#"activation="shop",path="{path}",reason="{reason}"}} 1"#);
        for replica in [&leader, &follower] {
            eventually(&series, async || replica.admin("/metrics").await.body.contains(&series))
                .await;
            assert_eq!(replica.services().await[0]["pathReason"], reason);
        }
    };
    has_path("Direct", "InUse").await;

    let sleep = shop.wakegate("sleep shop --pause").spawn();
    has_path("Proxied", "SleepOrdered").await;
    sleep.exits_with(0).await;
    assert_says(&sleep.file("stdout"), &["first returns to the path"]);
    let dry_run = shop.output("sleep shop --force --dry-run").await;
    assert_says(&dry_run, &[&format!("Leaving pod {} alone", pod.name)]);
    shop.list([]);
    has_path("Holding", "NoPodReady").await;
    let switches =
        r#"wakegate_path_switches_total{namespace="team-a",activation="shop",path="Holding"} 1"#;
    assert_says(&leader.admin("/metrics").await.body, &[switches]);

    let wake = shop.wakegate("wake shop").spawn();
    shop.is_scaled_to(1).await;
    let next = kubelet.runs(Pod::listening());
    shop.list([next.ready()]);
    wake.exits_with(0).await;
}

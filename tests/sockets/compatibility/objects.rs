//! What wakegate stores in a cluster: an Activation's status, a front with its slice and its record
//! for leaving, and the Leases.

use super::sample::assert_keeps;
use super::{named_pod, released, replica};
use crate::support::*;

/// Not the first of the default range, so that a number given out anew is another.
pub const FRONT_PORT: u16 = 23456;
pub const FRONT_PORTS: [&str; 2] = ["--front-ports", "23456-23456"];
const TOKEN: &str = "a token";

/// Every field that the release has, but for those that rule each other out.
fn spec() -> Value {
    json!({
        "front": FRONT, "className": "default", "port": "main", "concurrency": 4,
        "hosts": [HOST, "*.shop.test"],
        "ports": [{"name": "main", "protocol": "h2c"}],
        "queue": {"size": 1, "timeout": "1m30s"},
        "timeouts": {"responseStart": "1m", "idle": "never"},
        "probe": {"mode": "eager", "path": "/started"},
        "scale": {
            "target": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"},
            "idleAfter": "1h", "startTimeout": "10m", "min": 0, "by": "wakegate",
        },
        "wakeWith": ["blog"],
        "noWake": [{
            "path": "/ping*", "method": "PUT", "userAgent": "Monitor/", "status": 202,
            "header": {"name": "x-check", "value": "yes"},
        }],
        "waitingPage": {"after": "100ms"},
    })
}

/// The companion, which has the fields that `shop` cannot.
fn blog(api: &Api) -> App {
    let target = json!({"kind": "Deployment", "name": "blog"});
    api.app("blog")
        .activated(json!({"scale": {"target": target, "max": 3, "targetConcurrency": 5}}))
}

/// A sample, ready to be stored in another cluster.
pub fn stored(name: &str) -> Value {
    let mut object = released(&format!("objects/{name}")).read();
    object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    object
}

/// The cluster as the release left it, with `shop` asleep.
fn cluster_with(samples: &[&str]) -> App {
    let shop = Api::start().app("shop");
    samples.iter().for_each(|name| shop.api.put(stored(name)));
    shop
}

/// Released replicas read these during an upgrade and after a rollback.
#[tokio::test]
async fn objects_are_written_with_all_that_the_release_wrote() {
    let (shop, pod) = (Api::start().app("shop").activated(spec()), named_pod());
    blog(&shop.api);
    let (gate, _) = replica(&shop.api, "released", &FRONT_PORTS).await;
    shop.reports("Valid").await;
    let request = gate.enqueue(gate.get("/").header("user-agent", "test")).await;
    gate.reaches("Waking").await;
    shop.list([pod.ready()]);
    request.reply().await.assert_ok();
    shop.set_replicas(2);
    shop.annotate("wake", Some(TOKEN));
    shop.shows("/observedWake", TOKEN).await;
    shop.annotate("explain", Some(TOKEN));
    shop.shows("/explanation/token", TOKEN).await;
    shop.annotate("sleep", Some(TOKEN));
    shop.is_scaled_to(0).await;
    shop.list([]);
    shop.shows("/observedSleep", TOKEN).await;
    shop.shows("/state", "Asleep").await;
    shop.shows("/activity/pods", 0).await;
    eventually("all is recorded", async || {
        let activity = &shop.status()["activity"];
        ["lastRequest", "lastColdStart"].iter().all(|it| activity[it].is_string())
            && leave_record(&shop)["replicas"] == 2
    })
    .await;

    let lease = |name| shop.api.get("leases", "system", name);
    for (name, object) in [
        ("activation", shop.get("activations")),
        ("front", shop.front()),
        ("front-slice", shop.front_slice().unwrap()),
        ("leader-lease", lease("gate-leader")),
        ("replica-lease", lease("gate-replica-released")),
    ] {
        let mut sample = released(&format!("objects/{name}")).or_record(&object);
        // The fake server numbers UIDs in the order of writes.
        if let Some(uid) = sample.pointer_mut("/status/workloadUid") {
            *uid = shop.get("deployments")["metadata"]["uid"].take();
        }
        assert_keeps(&sample, &object);
    }
}

fn leave_record(shop: &App) -> Value {
    let text = shop.front()["metadata"]["annotations"]["wakegate.dev/leave"].take();
    serde_json::from_str(text.as_str().unwrap_or("null")).unwrap()
}

#[tokio::test]
async fn a_released_activation_and_its_front_are_read_whole() {
    let shop = cluster_with(&["activation", "front", "front-slice"]);
    let (blog, pod) = (blog(&shop.api), named_pod());
    let (gate, ip) = replica(&shop.api, "current", &[]).await;
    eventually("the front lists the new replica", async || {
        shop.front_slice().is_some_and(|it| it["endpoints"][0]["addresses"][0] == json!(ip))
    })
    .await;
    assert_eq!(shop.front_slice().unwrap()["ports"][0]["port"], FRONT_PORT);
    assert_eq!(shop.front()["metadata"]["uid"], stored("front")["metadata"]["uid"]);
    let call = |method, path| Call::new((ip, FRONT_PORT).into(), method, path);

    let check = call("PUT", "/ping/1").header("user-agent", "Monitor/2").header("x-check", "yes");
    assert_eq!(check.await.status, 202);
    throughout(A_WHILE, "no old order is carried out", async || shop.replicas() == 0).await;
    let (before, status) = (&stored("activation")["status"], shop.status());
    for field in ["restoreReplicas", "observedWake", "observedSleep", "hosts", "ports", "front"] {
        assert_keeps(&before[field], &status[field]);
    }
    for figure in ["lastRequest", "lastColdStart"] {
        assert_eq!(status["activity"][figure], before["activity"][figure]);
    }

    let page = call("GET", "/").header("sec-fetch-mode", "navigate").header("accept", "text/html");
    assert_eq!(page.await.header("wakegate-error"), Some("waking"));
    shop.is_scaled_to(2).await;
    blog.is_scaled_to(1).await;
    let request = gate.enqueue(gate.get("/").host("www.shop.test")).await;
    call("GET", "/").await.assert_error(503, "queue-full");
    shop.list([pod.starting()]);
    request.reply().await.assert_from(&pod);
    assert_eq!(pod.probes()[0].head.uri.path(), "/started");
    assert_eq!(pod.last_request().version, ::http::Version::HTTP_2);
    shop.reports("Valid").await;
    blog.reports("Valid").await;
    assert_eq!(shop.get("activations")["spec"], stored("activation")["spec"]);
}

#[tokio::test]
async fn a_released_record_for_leaving_is_carried_out() {
    let (shop, pod) = (cluster_with(&["front", "front-slice"]), named_pod());
    let _gate = replica(&shop.api, "current", &[]).await;
    shop.is_scaled_to(2).await;
    shop.list([pod.ready()]);
    eventually("the front has its selector back", async || {
        shop.front()["spec"]["selector"] == json!({"app": "shop"})
    })
    .await;
    App { api: shop.api.clone(), namespace: NAMESPACE.into(), name: FRONT.into() }
        .list([pod.ready()]);
    eventually("the released slice is gone", async || shop.front_slice().is_none()).await;
}

//! The link between replicas, with a released replica at either end. What one test hears, the other
//! replays.

use super::objects::{FRONT_PORT, FRONT_PORTS};
use super::peer::{Peer, Role};
use super::{named_pod, replica};
use crate::support::*;

/// `shop` has a front and a limit, and KEDA scales `blog`.
fn cluster(pod: &Pod) -> App {
    let shop = Api::start().app("shop").running([pod.ready()]).activated(scaled("1h"));
    shop.patch("activations", json!({"spec": {"front": FRONT, "concurrency": 2}}));
    let scale = json!({"target": {"kind": "Deployment", "name": "blog"}, "by": "keda"});
    shop.api.app("blog").activated(json!({"scale": scale}));
    shop
}

/// The fields of a message about one service.
fn about(name: &str, kind: &str, mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({"type": kind, "service": {"name": name}}));
    fields
}

#[tokio::test]
async fn a_member_follows_a_released_leader() {
    let (pod, keda) = (named_pod(), Host::new().address);
    let shop = cluster(&pod);
    let front = json!({"name": FRONT, "ports": [{"name": "main", "port": FRONT_PORT}]});
    let status = json!({"install": INSTALL, "className": "default", "front": front});
    shop.patch("activations", json!({"status": status}));
    let leader = Peer::start(&shop.api, Role::Leader);
    let (gate, _) = replica(&shop.api, "current", &["--keda-listen", &keda.to_string()]).await;
    let mut link = leader.accept().await;
    let report = |fields| about("shop", "report", fields);
    link.expect("synced", json!({"type": "synced"})).await;
    link.expect("ping", json!({"type": "ping"})).await;

    let request = gate.enqueue(gate.get("/hold").header("user-agent", "test")).await;
    link.expect("report-waiting", report(json!({"waiting": 1, "doors": [FRONT_PORT]}))).await;
    link.send("grant", json!({}));
    pod.receives(1).await;
    // A request that has waited is among the open ones from then on.
    link.send("show", json!({"round": 6}));
    link.expect("report-shown", report(json!({"round": 6}))).await;
    pod.release();
    request.reply().await.assert_ok();
    gate.frees_every_slot().await;

    link.send("suspend", json!({"round": 7}));
    link.expect("report-idle", report(json!({"round": 7}))).await;
    link.send("resume", json!({}));
    // The workload has slept, so its old pod gets nothing more.
    let out_of_service = json!({"pods": {"uid-of-shop-1": {"in_service": false}}});
    link.expect("report-slept", report(out_of_service)).await;

    // A ScaledObjectRef, with its name and namespace, and an IsActiveResponse.
    let question = Call::new(keda, "POST", "/externalscaler.ExternalScaler/IsActive")
        .over(Protocol::H2c)
        .header("content-type", "application/grpc")
        .body("\0\0\0\0\x0e\x0a\x04blog\x12\x06team-a")
        .spawn();
    link.expect("ask", about("blog", "ask", json!({}))).await;
    link.send("demand", json!({}));
    assert_eq!(question.reply().await.body, "\0\0\0\0\x02\x08\x01");

    let _held = gate.enqueue(gate.get("/").host("blog.test")).await;
    link.expect("call", about("blog", "call", json!({}))).await;
}

#[tokio::test]
async fn a_leader_serves_a_released_member() {
    let pod = named_pod();
    let shop = cluster(&pod);
    let member = Peer::start(&shop.api, Role::Member);
    let (gate, _) = replica(&shop.api, "current", &FRONT_PORTS).await;
    let mut link = member.connect().await;
    link.send("report-waiting", json!({}));
    link.send("synced", json!({}));
    link.expect("grant", about("shop", "grant", json!({}))).await;
    link.expect("pong", json!({"type": "pong", "extends": true})).await;
    shop.shows("/activity/held", 1).await;
    eventually("the front lists the member", async || {
        let slice = shop.front_slice().unwrap_or_default();
        let mut endpoints = slice["endpoints"].as_array().into_iter().flatten();
        endpoints.any(|it| it["addresses"][0] == json!(member.address.ip()))
    })
    .await;

    shop.annotate("explain", Some("why"));
    let show = link.expect("show", about("shop", "show", json!({}))).await;
    link.send("report-shown", json!({"round": show["round"]}));
    shop.shows("/explanation/openRequests/0/path", "/hold").await;
    shop.shows("/explanation/lastRequest/userAgent", "test").await;

    link.send("report-idle", json!({}));
    shop.annotate("sleep", Some("now"));
    let suspend = link.expect("suspend", about("shop", "suspend", json!({}))).await;
    link.send("report-idle", json!({"round": suspend["round"]}));
    link.expect("resume", about("shop", "resume", json!({"slept": true}))).await;
    assert_eq!(shop.replicas(), 0);

    let _held = gate.enqueue(gate.get("/").host("blog.test")).await;
    link.expect("call", about("blog", "call", json!({}))).await;
    link.send("ask", json!({}));
    link.expect("demand", about("blog", "demand", json!({}))).await;
}

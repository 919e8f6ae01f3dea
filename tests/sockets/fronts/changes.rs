//! A front while its Services and its Activation are edited, deployed again or uninstalled.

use super::put_front;
use crate::support::*;

const BYPASSED: &str = r#"wakegate_front_bypassed{namespace="team-a",activation="shop"}"#;

#[tokio::test]
async fn a_mistyped_front_leaves_the_real_one_leading_to_wakegate() {
    let shop = fronted_shop(scaled("1h"), []);
    put_front(&shop, json!({}));
    let [old] = shop.api.replicas().await;
    shop.is_fronted_by(&[&old]).await;
    shop.patch("activations", json!({"spec": {"front": "stroe"}}));
    eventually("the former front is named", async || {
        shop.reports("Valid").await.contains("former front store")
    })
    .await;

    let new = shop.api.replica().await;
    old.signal(Signal::TERM);
    let request = Call::new(shop.is_fronted_by(&[&new]).await, "GET", "/").spawn();
    shop.is_scaled_to(1).await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);

    shop.patch("activations", json!({"spec": {"front": FRONT}}));
    shop.reports("Valid").await;
    assert!(shop.front()["spec"]["selector"].is_null());
    // The typo is handed back once its annotation is removed.
    let mut typo = shop.api.get("services", NAMESPACE, "stroe");
    typo["metadata"]["annotations"].as_object_mut().unwrap().remove("wakegate.dev/front-for");
    shop.api.put(typo);
    eventually("the typo has a selector", async || {
        shop.api.get("services", NAMESPACE, "stroe")["spec"]["selector"].is_object()
    })
    .await;
    Call::new(shop.is_fronted_by(&[&new]).await, "GET", "/").await.assert_from(&pod);
}

#[tokio::test]
async fn a_renamed_port_keeps_its_number_and_its_held_requests() {
    for spec in
        [json!({}), json!({"port": "main", "ports": [{"name": "main", "protocol": "http"}]})]
    {
        let shop = fronted_shop(spec, []);
        let [leader] = shop.api.replicas().await;
        let front = shop.is_fronted_by(&[&leader]).await;
        let held = leader.enqueue(Call::new(front, "GET", "/")).await;
        // So that the order of the two writes shows.
        shop.api.inject(Verb::Patch, "services", Fault::Hang);
        shop.set_ports(json!([{"name": "web", "port": 80}]));
        let port = |name| json!({"name": name, "port": front.port()});
        eventually("the slice has both names", async || {
            shop.front_slice().unwrap()["ports"] == json!([port("web"), port("main")])
        })
        .await;
        shop.api.heal();
        eventually("the front follows", async || shop.front()["spec"]["ports"][0]["name"] == "web")
            .await;

        // The pods' slice is renamed later than their Service.
        let pod = Pod::listening();
        shop.list([pod.ready()]);
        Call::new(front, "GET", "/").await.assert_from(&pod);
        held.reply().await.assert_from(&pod);
        shop.api.put(shop.slice("shop", "web", [pod.ready()]));
        eventually("the former name goes", async || {
            Call::new(front, "GET", "/").await.assert_from(&pod);
            shop.front_slice().unwrap()["ports"] == json!([port("web")])
        })
        .await;
    }
}

#[tokio::test]
async fn a_port_over_the_cap_leaves_the_others_their_numbers() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    let leader = shop.api.replica_with(&["--front-ports-per-namespace", "1"]).await;
    let front = shop.is_fronted_by(&[&leader]).await;
    shop.set_ports(json!([{"name": "main", "port": 80}, {"name": "extra", "port": 81}]));
    shop.reports("FrontUnavailable").await;
    Call::new(front, "GET", "/").await.assert_from(&pod);
    assert_eq!(shop.is_fronted_by(&[&leader]).await, front);
}

#[tokio::test]
async fn a_selector_that_is_put_back_raises_an_event_and_a_metric() {
    let pod = Pod::listening();
    let shop = fronted_shop(json!({}), [pod.ready()]);
    let [leader] = shop.api.replicas().await;
    shop.reports("Valid").await;
    assert_eq!(leader.metric(BYPASSED).await, 0.0);

    let mut front = shop.front();
    front["spec"]["selector"] = json!({"app": "shop"});
    shop.api.put(front);
    eventually("there is a Warning", async || {
        let events = shop.api.calls(Verb::Create, "events");
        events.iter().any(|it| it.body["reason"] == "FrontBypassed" && it.body["type"] == "Warning")
    })
    .await;
    assert_eq!(leader.metric(BYPASSED).await, 1.0);
    eventually("the front's port leads to the pods", async || {
        shop.front()["spec"]["ports"][0]["targetPort"] == "web"
    })
    .await;

    put_front(&shop, json!({}));
    shop.reports("Valid").await;
    assert_eq!(leader.metric(BYPASSED).await, 0.0);
}

#[tokio::test]
async fn an_adopted_front_is_never_created_again() {
    let shop = fronted_shop(json!({}), []);
    put_front(&shop, json!({}));
    let [old] = shop.api.replicas().await;
    shop.reports("Valid").await;
    shop.api.delete("services", NAMESPACE, FRONT);
    shop.api.delete("endpointslices", NAMESPACE, "store-wakegate");
    assert!(shop.reports("ServiceNotFound").await.contains(FRONT));

    let new = shop.api.replica().await;
    old.signal(Signal::TERM);
    old.exits_with(0).await;
    shop.patch("activations", json!({"spec": {"concurrency": 9}}));
    shop.reports("ServiceNotFound").await;
    assert!(shop.api.calls(Verb::Create, "services").is_empty());
    put_front(&shop, json!({}));
    shop.is_fronted_by(&[&new]).await;
}

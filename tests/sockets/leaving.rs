//! Leaving: once wakegate lets go, the workload is awake and its callers reach it directly.

use crate::support::*;

/// A workload of two pods that has been put to sleep, and whose record is up to date.
async fn put_to_sleep(shop: &App, holder: &str) {
    shop.is_scaled_to(0).await;
    shop.list([]);
    let is_recorded =
        || shop.api.get("services", NAMESPACE, holder).to_string().contains(r#"replicas\":2"#);
    eventually("the count is recorded", async || is_recorded()).await;
}

fn shop(spec: Value) -> App {
    let shop = Api::start().app("shop").activated(spec);
    shop.set_replicas(2);
    shop.patch("activations", json!({"spec": {"scale": {"startTimeout": "500ms"}}}));
    shop
}

/// Does what the EndpointSlice controller would once the front has its selector.
async fn expect_hand_back(shop: &App, pod: &Pod) {
    eventually("the front has a selector", async || {
        shop.front()["spec"]["selector"] == json!({"app": "shop"})
    })
    .await;
    assert!(shop.front_slice().is_some(), "our slice went before there was another");
    App { api: shop.api.clone(), namespace: NAMESPACE.into(), name: FRONT.into() }
        .list([pod.ready()]);
    eventually("nothing of ours is left", async || {
        !shop.front()["metadata"].to_string().contains("wakegate.dev/")
    })
    .await;
    assert_eq!(shop.front()["spec"]["ports"][0]["targetPort"], "web");
    assert_eq!((shop.front_slice(), shop.replicas()), (None, 2));
}

#[tokio::test]
async fn callers_of_a_deleted_activation_are_held_until_its_pods_can_take_over() {
    let shop = shop(fronted(scaled("1h")));
    let [leader] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&leader]).await;
    put_to_sleep(&shop, FRONT).await;

    shop.delete("activations");
    shop.is_scaled_to(2).await;
    let request = leader.enqueue(Call::new(front, "GET", "/")).await;
    assert!(shop.front()["spec"]["selector"].is_null());
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
    expect_hand_back(&shop, &pod).await;
    eventually("the port closes", async || tokio::net::TcpStream::connect(front).await.is_err())
        .await;
}

#[tokio::test]
async fn a_deletion_while_wakegate_was_down_is_finished_at_its_next_start() {
    let shop = shop(scaled("1h"));
    let gate = shop.api.serve().ready().await;
    put_to_sleep(&shop, "shop").await;
    drop(gate);
    shop.delete("activations");

    let _gate = shop.api.serve().ready().await;
    shop.is_scaled_to(2).await;
    eventually("the record is gone", async || {
        !shop.get("services").to_string().contains("wakegate.dev/")
    })
    .await;
}

#[tokio::test]
async fn a_workload_that_the_activation_no_longer_names_is_woken() {
    let shop = shop(scaled("1h"));
    let _gate = shop.api.serve().ready().await;
    put_to_sleep(&shop, "shop").await;
    shop.patch("activations", json!({"spec": {"scale": null}}));
    shop.is_scaled_to(2).await;
}

#[tokio::test]
async fn a_front_that_gets_its_selector_back_wakes_the_workload() {
    let shop = shop(fronted(scaled("1h")));
    let [leader] = shop.api.replicas().await;
    shop.is_fronted_by(&[&leader]).await;
    put_to_sleep(&shop, FRONT).await;

    let mut front = shop.front();
    front["spec"]["selector"] = json!({"app": "shop"});
    shop.api.put(front);
    shop.is_scaled_to(2).await;
    shop.reports("FrontNotAdoptable").await;
}

#[tokio::test]
async fn the_leave_command_hands_everything_back_and_the_replicas_do_not_undo_it() {
    let shop = shop(fronted(scaled("100ms")));
    let [leader, follower] = shop.api.replicas().await;
    shop.is_fronted_by(&[&leader, &follower]).await;
    put_to_sleep(&shop, FRONT).await;

    let leave = shop.api.command("leave").args(&["--install", INSTALL]).spawn();
    shop.is_scaled_to(2).await;
    let pod = Pod::listening();
    shop.list([pod.ready()]);
    expect_hand_back(&shop, &pod).await;
    leave.exits_with(0).await;
    let is_left = async || shop.replicas() == 2 && shop.status()["install"].is_null();
    throughout(secs(2), "it stays as it was left", is_left).await;
    assert_eq!(shop.api.find("leases", "system", "gate-leader"), None);
}

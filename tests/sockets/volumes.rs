//! A StatefulSet that would lose its volumes is never scaled down.

use crate::support::*;

const SET_SCALE: &str = "statefulsets/scale";

impl App {
    async fn keeps_its_count(&self) {
        let is_unwritten = async || self.api.calls(Verb::Update, SET_SCALE).is_empty();
        throughout(secs(1), "its count is left alone", is_unwritten).await;
    }
}

fn stateful(pods: &[Pod], when_scaled: &str, scale: Value) -> App {
    let shop = Api::start().app("shop").running(pods.iter().map(Pod::ready));
    shop.activated(scaled("1h")).with_volumes(when_scaled, scale)
}

#[tokio::test]
async fn nothing_scales_down_a_stateful_set_that_would_lose_its_volumes() {
    let pods: [Pod; 2] = Pod::several();
    let shop = stateful(&pods, "Delete", json!({"idleAfter": "100ms"}));
    let gate = shop.api.serve().ready().await;
    shop.keeps_its_count().await;
    assert!(shop.reports("ScaleDownDeletesVolumes").await.contains("whenScaled: Retain"));
    gate.get("/").await.assert_ok();

    shop.patch("activations", json!({"spec": {"scale": {"max": 1}}}));
    shop.keeps_its_count().await;
    shop.annotate("sleep", Some("now"));
    shop.keeps_its_count().await;
    shop.set_paused(true);
    shop.keeps_its_count().await;

    shop.set_when_scaled("Retain");
    shop.api.receives(1, Verb::Update, SET_SCALE).await;
    shop.reports("Valid").await;
}

#[tokio::test]
async fn a_retention_policy_that_changes_later_or_cannot_be_read_holds_back_a_sleep() {
    let pods = [Pod::listening()];
    let shop = stateful(&pods, "Retain", json!({}));
    let _gate = shop.api.serve().ready().await;
    shop.reports("Valid").await;
    shop.set_when_scaled("Delete");
    shop.set_paused(true);
    shop.keeps_its_count().await;
    shop.reports("ScaleDownDeletesVolumes").await;

    shop.api.inject(Verb::Get, "statefulsets", Fault::Status(403));
    shop.set_when_scaled("Retain");
    assert!(shop.reports("Forbidden").await.contains("volumes"));
    shop.keeps_its_count().await;
}

#[tokio::test]
async fn a_stateful_set_that_would_lose_its_volumes_is_woken_and_never_given_up() {
    let shop = stateful(&[], "Delete", json!({"startTimeout": "300ms"}));
    let gate = shop.api.serve().ready().await;
    let request = gate.get("/").spawn();
    shop.api.receives(1, Verb::Update, SET_SCALE).await;
    drop(request);
    let is_awake = async || shop.get("statefulsets")["spec"]["replicas"] == 1;
    eventually("it is awake", is_awake).await;
    throughout(secs(2), "it is awake", is_awake).await;
}

#[tokio::test]
async fn the_sleep_command_refuses_a_stateful_set_that_would_lose_its_volumes() {
    let shop = stateful(&[Pod::listening()], "Delete", json!({}));
    for line in ["sleep shop --force --allow-statefulset", "sleep shop --pause", "sleep shop"] {
        shop.refuses(line, "would delete its volumes").await;
    }
    assert!(shop.api.log().iter().all(|call| matches!(call.verb, Verb::Get | Verb::List)));
}

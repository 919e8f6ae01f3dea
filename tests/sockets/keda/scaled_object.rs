//! What wakegate does and says when KEDA does not act, going by the ScaledObject.

use super::{by_keda, replica};
use crate::support::*;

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

//! The chart's port for KEDA. grpcurl and kubectl play KEDA's part.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use super::support::release::Release;
use super::support::shop::{self, Shop};
use super::support::{each, ip};
use crate::harness::command::{self, Background};
use crate::harness::{caller, eventually};

fn grpcurl(host: impl std::fmt::Display, method: &str, message: &Value) -> Command {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/install");
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(["-plaintext", "-emit-defaults", "-import-path", directory]);
    grpcurl.args(["-proto", "externalscaler.proto", "-d", &message.to_string()]);
    grpcurl.args([format!("{host}:9093"), format!("externalscaler.ExternalScaler/{method}")]);
    grpcurl
}

async fn until_answer(host: impl std::fmt::Display, method: &str, message: &Value, wanted: Value) {
    eventually(&format!("{method} to give {wanted}"), async || {
        let answer = command::run(&mut grpcurl(&host, method, message), "").await.ok()?;
        (serde_json::from_str::<Value>(&answer).unwrap() == wanted).then_some(())
    })
    .await;
}

/// A fake of KEDA's CRD, and a ScaledObject of the shop.
async fn put_scaled_object(shop: &Shop, paused: &str) {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "scaledobjects.keda.sh"},
        "spec": {
            "group": "keda.sh", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        },
    });
    // A cluster that has the real one keeps it.
    _ = command::run(&mut shop.namespace.command("create --filename -"), &crd.to_string()).await;
    let metadata = json!({"activation": "shop", "scalerAddress": "wakegate-keda:9093"});
    let object = [json!({
        "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject",
        "metadata": {"name": "scaled", "annotations": {"autoscaling.keda.sh/paused": paused}},
        "spec": {
            "scaleTargetRef": {"name": "app"},
            "triggers": [{"type": "external-push", "metadata": metadata}],
        },
    })];
    eventually("the CRD to be served", async || shop.namespace.try_apply(&object).await.ok()).await;
}

#[tokio::test]
async fn an_independent_client_is_told_to_wake_and_gets_totals_from_every_replica() {
    let release = Release::install_with(json!({"keda": {"enabled": true}})).await;
    let (replicas, shop) = (release.replicas().await, Shop::without_activation(0).await);
    let metadata = json!({"activation": "shop", "pollingInterval": "1"});
    let object = json!({"name": "scaled", "namespace": shop.namespace.name, "metadata": metadata});
    let pods = |integer: &str, float| json!({"all": [{"metric": "wakegate-shop", "integer": integer, "float": float}]});
    let service = ip(&release.namespace.get("services/wakegate-keda").await["spec"]["clusterIP"]);
    shop::until_connectable((service, 9093).into()).await;
    until_answer(service, "GetMetricSpec", &object, pods("1", json!(1))).await;
    let pushes = Background::start(&mut grpcurl(replicas[0].ip, "StreamIsActive", &object));

    put_scaled_object(&shop, "true").await;
    let scale = json!({"by": "keda", "idleAfter": "1s", "targetConcurrency": 2});
    shop.namespace.apply(&[shop::activation(&release.class, json!({"scale": scale}))]).await;
    shop.until_fronted_by(&replicas).await;
    until_answer(service, "IsActive", &object, json!({"active": false})).await;
    let front = shop.front_at(&replicas[1]).await;
    let (responses, ()) =
        tokio::join!(join_all([(); 3].map(|()| caller::get(front, "/"))), async {
            eventually("a push", async || pushes.log().contains(r#""active": true"#).then_some(()))
                .await;
            for replica in &replicas {
                until_answer(
                    replica.ip,
                    "GetMetrics",
                    &json!({"object": object}),
                    pods("2", json!(1.5)),
                )
                .await;
            }
            assert_eq!(shop.generation().await, 1);
            shop.namespace.kubectl("scale deployment/app --replicas 1").await;
        });
    assert!(responses.iter().all(|response| response.status() == 200));
    until_answer(service, "IsActive", &object, json!({"active": false})).await;
    assert_eq!(shop.generation().await, 2);

    let policy = release.namespace.get("networkpolicies/wakegate").await;
    let rule = each(&policy["spec"]["ingress"]).find(|rule| rule["ports"][0]["port"] == 9093);
    let keda = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "keda"}},
        "podSelector": {"matchLabels": {"app": "keda-operator"}},
    });
    assert_eq!(rule.unwrap()["from"], json!([keda]));

    // Nothing acts on the pushes now, so wakegate writes the first pod itself.
    let put_to_sleep = async || {
        shop.namespace.kubectl("scale deployment/app --replicas 0").await;
        shop.journal.until_running(0).await;
    };
    put_to_sleep().await;
    put_scaled_object(&shop, "false").await;
    assert_eq!(caller::get(front, "/").await.status(), 200);

    put_to_sleep().await;
    release.uninstall().await;
    let ready = &shop.namespace.get("activations/shop").await["status"]["conditions"][0];
    assert_eq!(ready["reason"], "LeftAsleep");
    assert_eq!(shop.namespace.get("deployments/app").await["spec"]["replicas"], 0);
}

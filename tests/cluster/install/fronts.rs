//! Front Services among Kubernetes' own controllers, and the limits that the chart's values set.

use std::time::Duration;

use serde_json::json;

use super::support::each;
use super::support::release::{Release, Replica};
use super::support::shop::{self, Shop};
use super::support::steady_load::SteadyLoad;
use crate::harness::caller::{self, served_by};
use crate::harness::{command, eventually};

#[tokio::test]
async fn a_live_service_is_adopted_without_failing_a_request() {
    let release = Release::install().await;
    let shop = Shop::without_activation(1).await;
    let namespace = &shop.namespace;
    let mut service = shop::service("shop");
    let ports = service["spec"]["ports"].as_array_mut().unwrap();
    ports.push(json!({"name": "metrics", "port": 81, "targetPort": 81}));
    let backend = json!({"spec": {"ports": ports}});
    namespace.kubectl(&format!("patch service/app --patch {backend}")).await;
    let deploy = async || {
        let mut apply = namespace.command("apply --server-side --filename -");
        command::run(&mut apply, &service.to_string()).await.unwrap();
    };
    deploy().await;
    shop.until_routed().await;
    let front = shop.front().await;
    let steady_load = SteadyLoad::start(front);

    let spec = json!({"scale": {"idleAfter": "8s"}});
    namespace.apply(&[shop::activation(&release.class, spec)]).await;
    shop.until_reason("FrontNotAdoptable").await;
    // The load goes past wakegate so far, which must not take that for idleness.
    tokio::time::sleep(Duration::from_secs(10)).await;

    namespace.kubectl("annotate service/shop wakegate.dev/front-for=shop").await;
    namespace.kubectl(r#"patch service/shop --patch {"spec":{"selector":null}}"#).await;
    shop.until_fronted_by(&release.replicas().await).await;
    eventually("the controllers' slices and Endpoints to go", async || {
        let endpoints = namespace.kubectl("get endpoints/shop --ignore-not-found").await;
        let slices = shop::slices_of_front(namespace).await;
        let only_ours = slices.iter().all(|slice| slice["metadata"]["name"] == "shop-wakegate");
        (endpoints.is_empty() && only_ours).then_some(())
    })
    .await;
    steady_load.until_steady().await;
    steady_load.all_served().await;
    assert_eq!(shop.generation().await, 1, "it was put to sleep in use");

    shop.until_replicas(0).await;
    assert_eq!(served_by(&caller::get(front, "/").await), shop.journal.pods()[1].name);

    // The next deploy meets no conflict, and is told of.
    namespace.until("service/shop", ".spec.ports[1].targetPort", "wakegate").await;
    deploy().await;
    eventually("a Warning", async || {
        namespace.kubectl("events --types Warning").await.contains("FrontBypassed").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_renamed_port_a_typo_and_a_restart_fail_no_request() {
    let release = Release::install().await;
    let shop = Shop::open(&release, 1, json!({})).await;
    let namespace = &shop.namespace;
    let steady_load = SteadyLoad::start(shop.front().await);
    steady_load.until_steady().await;

    let rename = json!([{"op": "replace", "path": "/spec/ports/0/name", "value": "web"}]);
    namespace.kubectl(&format!("patch service/app --type json --patch {rename}")).await;
    namespace.until("service/shop", ".spec.ports[0].name", "web").await;
    eventually("the former name to go", async || {
        (each(&namespace.get("endpointslices/shop-wakegate").await["ports"]).count() == 1)
            .then_some(())
    })
    .await;

    namespace.apply(&[shop::activation(&release.class, json!({"service": "ap"}))]).await;
    shop.until_reason("ServiceNotFound").await;
    let old = release.replicas().await;
    release.upgrade(json!({"podAnnotations": {"version": "next"}})).await;
    release.until_gone(&old).await;
    steady_load.until_steady().await;
    steady_load.all_served().await;
    until_listed_as_pods(&shop, &release).await;
}

/// Waits until the front lists the replicas' pods and nodes, and nothing else.
async fn until_listed_as_pods(shop: &Shop, release: &Release) {
    let replicas = release.replicas().await;
    eventually("the front to name the replicas' pods and nodes", async || {
        let slice = shop.namespace.get("endpointslices/shop-wakegate").await;
        let is_listed = |replica: &Replica| {
            each(&slice["endpoints"])
                .any(|it| it["targetRef"]["name"] == replica.name && it["nodeName"] == replica.node)
        };
        (each(&slice["endpoints"]).count() == replicas.len() && replicas.iter().all(is_listed))
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_one_namespace_install_serves_that_namespace_and_has_no_rights_elsewhere() {
    let shop = Shop::without_activation(0).await;
    let values = json!({"watchNamespace": shop.namespace.name, "className": "default"});
    let release = Release::install_with(values).await;
    let home = &release.namespace;
    let kinds = "clusterroles,clusterrolebindings,validatingadmissionpolicies";
    assert!(!home.kubectl(&format!("get {kinds} --output name")).await.contains(&home.name));
    let question = format!("auth can-i list services --as {}", release.account());
    assert!(command::run(&mut home.command(&question), "").await.is_err());

    let spec = json!({"className": null, "scale": {"idleAfter": "1s"}});
    shop.namespace.apply(&[shop::activation("", spec)]).await;
    shop.until_fronted_by(&release.replicas().await).await;
    assert_eq!(caller::get(shop.front().await, "/").await.status(), 200);
    until_listed_as_pods(&shop, &release).await;
    shop.until_replicas(0).await;

    release.uninstall().await;
    shop.until_direct().await;
}

#[tokio::test]
async fn the_values_limit_a_namespaces_domains_and_ports() {
    let release = Release::install_with(json!({
        "replicas": 1,
        "domains": {"*": ["{namespace}.test"]},
        "frontPorts": {"first": 12000, "last": 12009, "perNamespace": 1},
    }))
    .await;
    let shop = Shop::open(&release, 0, json!({})).await;
    let port = shop.front_at(&release.replicas().await[0]).await.port();
    assert!((12000..=12009).contains(&port), "{port}");

    let own_host = format!("www.{}.test", shop.namespace.name);
    for (name, spec, reason) in [
        ("own", json!({"front": null, "hosts": [own_host]}), "Valid"),
        ("foreign", json!({"front": null, "hosts": ["www.other.test"]}), "DomainNotAllowed"),
        ("second", json!({"front": "second"}), "FrontUnavailable"),
    ] {
        let mut activation = shop::activation(&release.class, spec);
        activation["metadata"]["name"] = json!(name);
        activation["spec"]["scale"].take();
        shop.namespace.apply(&[activation]).await;
        let path = ".status.conditions[0].reason";
        shop.namespace.until(&format!("activation/{name}"), path, reason).await;
    }
}

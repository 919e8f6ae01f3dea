//! However wakegate goes, a workload that was asleep ends up awake and reachable without it.

use serde_json::json;

use super::support::release::Release;
use super::support::shop::{self, Shop};
use super::support::steady_load::SteadyLoad;
use crate::harness::caller::{self, HOST};
use crate::harness::command;
use crate::harness::namespace::Namespace;

/// A shop that wakegate has put to sleep.
async fn asleep(release: &Release) -> Shop {
    let shop = Shop::open(release, 1, json!({"scale": {"idleAfter": "1s"}})).await;
    shop.until_replicas(0).await;
    shop
}

#[tokio::test]
async fn deleting_the_activation_hands_the_front_back() {
    let release = Release::install().await;
    let (shop, in_use) = tokio::join!(asleep(&release), Shop::open(&release, 1, json!({})));
    let steady_load = SteadyLoad::start(in_use.front().await);
    for shop in [&shop, &in_use] {
        shop.namespace.kubectl("delete activation/shop").await;
    }
    tokio::join!(shop.until_direct(), in_use.until_direct());
    steady_load.until_steady().await;
    steady_load.all_served().await;
}

#[tokio::test]
async fn uninstalling_hands_every_front_back_and_a_new_install_takes_over() {
    let release = Release::install().await;
    let (shop, in_use, frontless) = tokio::join!(
        asleep(&release),
        Shop::open(&release, 1, json!({})),
        Shop::without_activation(1),
    );
    let spec = json!({"front": null, "hosts": [HOST], "scale": {"idleAfter": "1s"}});
    frontless.namespace.apply(&[shop::activation(&release.class, spec)]).await;
    frontless.until_replicas(0).await;
    let steady_load = SteadyLoad::start(in_use.front().await);
    let replicas = release.replicas().await;

    release.uninstall().await;
    // The hook has waited for the pod, so there is no moment at which callers have nowhere to go.
    assert_eq!(caller::get(shop.front().await, "/").await.status(), 200);
    release.until_gone(&replicas).await;
    tokio::join!(shop.until_direct(), in_use.until_direct(), frontless.until_replicas(1));
    steady_load.until_steady().await;
    steady_load.all_served().await;
    release.namespace.kubectl("wait leases --all --for delete --timeout 100s").await;

    let next = Release::install_with(json!({"className": release.class, "replicas": 1})).await;
    frontless.until_replicas(0).await;
    let install = &frontless.namespace.get("activations/shop").await["status"]["install"];
    assert_eq!(*install, format!("{}/wakegate", next.namespace.name));
}

#[tokio::test]
async fn an_activation_deleted_while_no_replica_ran_is_cleaned_up_at_start_up() {
    let release = Release::install().await;
    let shop = asleep(&release).await;
    let replicas = release.replicas().await;
    release.namespace.kubectl("scale deployment/wakegate --replicas 0").await;
    release.until_gone(&replicas).await;

    shop.namespace.kubectl("delete activation/shop").await;
    assert_eq!(shop.namespace.get("deployments/app").await["spec"]["replicas"], 0);
    release.namespace.kubectl("scale deployment/wakegate --replicas 2").await;
    shop.until_direct().await;
}

#[tokio::test]
async fn nothing_holds_up_the_deletion_of_a_tenants_namespace_or_of_the_installs() {
    let release = Release::install().await;
    // The second keeps the replicas listed in a front, which they lose the right to change.
    let (shop, _stays) =
        tokio::join!(Shop::open(&release, 0, json!({})), Shop::open(&release, 0, json!({})));
    let delete = async |namespace: &Namespace| {
        namespace.kubectl(&format!("delete namespace {} --timeout 110s", namespace.name)).await
    };
    delete(&shop.namespace).await;
    let replicas = release.replicas().await;
    command::run(&mut release.helm("uninstall wakegate --no-hooks"), "").await.unwrap();
    // A namespace with a terminating pod is looked at again only after minutes, if its grace is long.
    release.until_gone(&replicas).await;
    delete(&release.namespace).await;
}

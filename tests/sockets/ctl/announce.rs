//! `wakegate enable --announce`: the patch that it prints.

use crate::support::*;

fn shop(containers: Value) -> App {
    let shop = Api::start().app("shop");
    let template =
        json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": containers}});
    shop.patch("deployments", json!({"spec": {"template": template}}));
    shop
}

async fn pod_patch(shop: &App, line: &str) -> Value {
    let mut patch: Value = serde_saphyr::from_str(&shop.output(line).await).unwrap();
    assert_eq!(shop.writes(), [""; 0]);
    patch["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn it_wraps_the_serving_container_once_and_copies_from_the_installs_image() {
    let ports = json!([{"name": "web", "containerPort": 8080}]);
    let command = ["/old/wakegate-init", "/server", "-v"];
    let shop = shop(json!([{"name": "logs"}, {"name": "app", "ports": ports, "command": command}]));
    shop.refuses("enable shop --announce", "--init-image").await;
    let template = json!({"spec": {"containers": [{"name": "wakegate", "image": "gate:7"}]}});
    let install = json!({"metadata": {"namespace": "system", "name": "gate"}, "spec": {"template": template}});
    shop.put("apps/v1", "Deployment", install);

    let pod = pod_patch(&shop, "enable shop --announce --install system/gate").await;
    let container = &pod["containers"][0];
    assert_eq!(container["name"], "app");
    assert_eq!(container["command"], json!(["/opt/wakegate/wakegate-init", "/server", "-v"]));
    assert_eq!(
        container["env"],
        json!([{"name": "WAKEGATE_ANNOUNCE", "value": "gate-announce.system"}])
    );
    assert_eq!(pod["initContainers"][0]["image"], "gate:7");
}

#[tokio::test]
async fn it_follows_a_front_to_its_workload_and_install() {
    let shop =
        shop(json!([{"name": "app", "command": ["/server"]}])).activated(fronted(scaled("1h")));
    shop.patch("activations", json!({"status": {"install": INSTALL}}));
    let metadata = json!({"name": FRONT, "annotations": {"wakegate.dev/front-for": "shop"}});
    shop.put("v1", "Service", json!({"metadata": metadata}));

    let pod = pod_patch(&shop, "enable store --announce --init-path /bin/wakegate-init").await;
    assert_eq!(pod["containers"][0]["command"], json!(["/bin/wakegate-init", "/server"]));
    assert_eq!(pod["containers"][0]["env"][0]["value"], "gate-announce.system");
    assert_eq!(pod["initContainers"], Value::Null);
}

#[tokio::test]
async fn it_asks_for_an_entry_point_that_only_the_image_knows() {
    let shop = shop(json!([{"name": "app"}]));
    shop.refuses(
        "enable shop --announce --init-path /init",
        "container app runs its image's entry point",
    )
    .await;
    let pod =
        pod_patch(&shop, "enable shop --announce --init-path /init -- /server --port 80").await;
    assert_eq!(pod["containers"][0]["command"], json!(["/init", "/server", "--port", "80"]));
    shop.patch("deployments", json!({"spec": {"template": {"spec": pod}}}));
    assert_eq!(pod_patch(&shop, "enable shop --announce --init-path /init").await, pod);
}

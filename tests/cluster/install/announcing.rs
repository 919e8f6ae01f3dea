//! Pods that announce themselves through `wakegate-init`, and those that may not.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::process::Command;

use super::support::release::Release;
use super::support::shell::Shell;
use super::support::shop::Shop;
use crate::harness::caller::{self, served_by};
use crate::harness::command::Background;
use crate::harness::namespace::Namespace;
use crate::harness::{command, eventually, from_run_script, gate, measured};

const IN_THE_IMAGE: &[&str] = &["--init-path", "/wakegate-init"];

/// Applies what `enable --announce` prints.
async fn patch(shop: &Shop, flags: &[&str]) {
    let mut enable = Command::new(gate::binary());
    enable.args(["enable", "shop", "--announce", "--namespace", &shop.namespace.name]);
    enable.args(["--kubeconfig", &from_run_script("CLUSTER_KUBECONFIG")]);
    let patch = command::run(enable.args(flags).args(["--", "/cluster-app"]), "").await.unwrap();
    let mut kubectl = shop.namespace.command("patch deployment app --patch-file /dev/stdin");
    command::run(&mut kubectl, &patch).await.unwrap();
}

/// The time to the first response, from the request and from the app's listening.
async fn cold_start(shop: &Shop) -> [Duration; 2] {
    let (front, asked_at) = (shop.front().await, SystemTime::now());
    let response = caller::begin(front, "/").await;
    let answered_at = SystemTime::now();
    let name = served_by(&response).to_owned();
    assert_eq!(caller::finish(response).await.unwrap().status(), 200);
    shop.until_replicas(0).await;
    [asked_at, shop.journal.pod(&name).listened_at.unwrap()]
        .map(|it| answered_at.duration_since(it).unwrap())
}

#[tokio::test]
async fn cold_starts_with_and_without_announcing() {
    const STARTS: usize = 5;
    let release = Release::install().await;
    let mut ways = Vec::new();
    for (way, flags) in [
        ("without announcing", None),
        ("announcing, with wakegate-init in the image", Some(IN_THE_IMAGE)),
        ("announcing, with an init container", Some(&[])),
    ] {
        let shop = Shop::open(&release, 0, json!({"scale": {"idleAfter": "1s"}})).await;
        if let Some(flags) = flags {
            patch(&shop, flags).await;
        }
        ways.push((way, shop, Vec::new()));
    }
    for _ in 0..STARTS {
        for (_, shop, starts) in &mut ways {
            starts.push(cold_start(shop).await);
        }
    }
    for (way, _, starts) in ways {
        let [whole, last_step] = [0, 1].map(|part| {
            let mut times: Vec<_> = starts.iter().map(|start| start[part]).collect();
            times.sort();
            format!("median {:.1?} of {times:.1?}", times[STARTS / 2])
        });
        measured(format!("{way}: from listening {last_step}; from the request {whole}"));
    }
}

#[tokio::test]
async fn a_pod_that_no_slice_lists_serves_on_its_announcement() {
    let release = Release::install().await;
    let shop = Shop::open(&release, 0, json!({})).await;
    patch(&shop, &[]).await;
    patch(&shop, IN_THE_IMAGE).await;
    let pod = &shop.namespace.get("deployments/app").await["spec"]["template"]["spec"];
    assert!(pod["initContainers"].is_null(), "the second patch left the first one's: {pod}");
    // Kubernetes keeps no slices for this type.
    let unlisted = json!({"spec": {"type": "ExternalName", "externalName": "app.invalid"}});
    shop.namespace.kubectl(&format!("patch service app --patch {unlisted}")).await;

    let retry_slow_pods = async {
        loop {
            // A pod gives up announcing after some seconds, which a very busy machine can use up.
            tokio::time::sleep(Duration::from_secs(25)).await;
            shop.namespace.kubectl("delete pods --all --wait=false").await;
        }
    };
    tokio::select! {
        response = caller::get(shop.front().await, "/") => assert_eq!(response.status(), 200),
        _ = retry_slow_pods => {}
    }
    let slices =
        shop.namespace.get("endpointslices?labelSelector=kubernetes.io/service-name=app").await;
    assert!(!slices.to_string().contains("targetRef"), "{slices}");
}

async fn token(namespace: &Namespace, audience: &str, pod: &str) -> String {
    let bound = format!("--bound-object-kind Pod --bound-object-name {pod}");
    let token =
        namespace.kubectl(&format!("create token default --audience {audience} {bound}")).await;
    format!("Authorization: Bearer {}", token.trim())
}

#[tokio::test]
async fn nobody_can_announce_a_pod_but_that_pod() {
    let release = Release::install_with(json!({"replicas": 1})).await;
    let shop = Shop::open(&release, 1, json!({})).await;
    let (namespace, shell) = (&shop.namespace, Shell::start(&shop.namespace).await);
    let url = format!("http://{}:9092/announce", release.replicas().await[0].ip);
    let status = async |header: &str| {
        let send = format!("wget -S -O - --post-data '' --header '{header}' {url} 2>&1 || true");
        eventually("a final answer", async || {
            let status: u16 =
                shell.run(&send).await.split_once("HTTP/1.1 ")?.1[..3].parse().ok()?;
            (status != 429 && status != 503).then_some(status)
        })
        .await
    };
    let own = token(namespace, "wakegate.dev", "shell").await;
    assert_eq!(status(&own).await, 403, "the pod is outside the Service");
    namespace.kubectl("label pod shell app=app").await;
    assert_eq!(status(&own).await, 200);

    assert_eq!(status("Accept: */*").await, 401);
    assert_eq!(status(&token(namespace, "another", "shell").await).await, 401);
    shop.journal.until_running(1).await;
    let neighbours = token(namespace, "wakegate.dev", &shop.journal.pods()[0].name).await;
    assert_eq!(status(&neighbours).await, 403, "the address is not that pod's");

    let from_outside = async |url: &str, cause: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--request", "POST", "--header", &own, url]);
        let is_refused =
            async || command::run(&mut curl, "").await.ok().filter(|it| it.contains(cause));
        eventually(cause, is_refused).await;
    };
    from_outside(&url, "is not the address of the token's pod").await;
    // A forwarded port arrives over the replica's loopback, as through a mesh's proxy.
    let mut forward =
        Background::start(&mut release.namespace.command("port-forward deployment/wakegate :9092"));
    let forwarded = format!("http://{}/announce", forward.logged_address("Forwarding from ").await);
    from_outside(&forwarded, "127.0.0.1 is not the address").await;
    namespace.kubectl("delete pod shell").await;
    // Once the API server's own memory of the token has run out, it refuses that itself.
    from_outside(&url, "the token is not valid").await;
}

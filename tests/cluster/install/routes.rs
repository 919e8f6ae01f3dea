//! Two workloads on one host, and a fallback.

use serde_json::{Value, json};

use super::support::release::Release;
use super::support::shop;
use crate::harness::caller::{self, HOST, served_by};
use crate::harness::journal::Journal;
use crate::harness::namespace::Namespace;
use crate::harness::workload::{self, Workload};

/// A Deployment at zero and its Service, both called `name`.
fn app(name: &str, journal: &Journal) -> [Value; 2] {
    [Workload::ASLEEP.deployment(journal), shop::service("app")].map(|object| {
        let labelled = object.to_string().replace(r#""app":"app""#, &format!(r#""app":"{name}""#));
        let mut object: Value = serde_json::from_str(&labelled).unwrap();
        object["metadata"]["name"] = name.into();
        object
    })
}

#[tokio::test]
async fn paths_of_one_host_wake_different_workloads_and_one_that_cannot_start_falls_back() {
    let (release, namespace) = (Release::install().await, &Namespace::empty().await);
    let journal = Journal::open(namespace).await;
    let mut broken = app("broken", &journal);
    broken[0]["spec"]["template"]["spec"]["containers"][0]["image"] = "localhost/missing".into();
    namespace.apply(&[app("web", &journal), app("api", &journal), broken].concat()).await;
    let fallback = json!({"service": "api", "after": "1s"});
    for (name, mut spec) in [
        ("web", json!({"scale": {"max": 2, "targetRate": 0.5}})),
        ("api", json!({"match": [{"pathPrefix": "/api"}]})),
        ("broken", json!({"match": [{"pathPrefix": "/name"}], "fallback": fallback})),
    ] {
        let scale = json!({"target": {"kind": "Deployment", "name": name}});
        json_patch::merge(
            &mut spec,
            &json!({"className": release.class, "service": name, "hosts": [HOST], "scale": scale}),
        );
        namespace.apply(&[workload::activation(name, spec)]).await;
        namespace
            .until(&format!("activation/{name}"), ".status.conditions[0].reason", "Valid")
            .await;
    }
    let address = release.shared_port().await;
    let pod_for = async |path| {
        let response = caller::get(address, path).await;
        response.headers()[crate::wire::SERVED_BY].to_str().unwrap().to_owned()
    };

    assert!(pod_for("/api/cart").await.starts_with("api-"));
    assert_eq!(namespace.get("deployments/web").await["spec"]["replicas"], 0);
    assert!(pod_for("/apiary").await.starts_with("web-"));
    assert!(pod_for("/").await.starts_with("web-"));

    let response = caller::get(address, "/name").await;
    assert!(served_by(&response).starts_with("api-"));
    assert_eq!(response.headers()["wakegate-fallback"], "true");
    namespace.until("deployment/broken", ".spec.replicas", 1).await;

    crate::harness::eventually("the rate to add a pod", async || {
        futures_util::future::join_all([(); 5].map(|()| pod_for("/"))).await;
        (namespace.get("deployments/web").await["spec"]["replicas"] == 2).then_some(())
    })
    .await;
}

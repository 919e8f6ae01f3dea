//! Keeps `deploy/knative/` in step with what the activator does.

use super::fixture::*;
use crate::support::*;

const RBAC: &str = include_str!("../../../deploy/knative/rbac.yaml");
const PATCH: &str = include_str!("../../../deploy/knative/activator.patch.yaml");
const REVERT: &str = include_str!("../../../deploy/knative/revert.patch.yaml");

fn container(patch: &str) -> Value {
    let mut patch: Value = serde_saphyr::from_str(patch).unwrap();
    patch["spec"]["template"]["spec"]["containers"][0].take()
}

fn has(list: &Value, item: &str) -> bool {
    list.as_array().unwrap().contains(&json!(item))
}

#[tokio::test]
async fn the_added_rights_cover_every_call_that_an_activator_makes() {
    let (serving, pod, patch) = (Serving::start(), Pod::listening(), container(PATCH));
    assert_eq!(patch["args"], json!(["knative"]));
    let shop = serving.revision("shop", json!({"containerConcurrency": 1}));
    let launch = serving.launch(Host::new().address.ip());
    let gate = launch.env(patch["env"][0]["name"].as_str().unwrap(), "own-uid").ready().await;
    let held = gate.enqueue(shop.get(&gate, "/")).await;
    serving.api.receives(1, Verb::Watch, "pods").await;
    shop.list([pod.starting()]);
    held.reply().await.assert_from(&pod);
    gate.signal(Signal::TERM);
    gate.exits_with(0).await;
    let lease = serving.api.calls(Verb::Create, "leases").remove(0).body;
    assert_eq!(lease["metadata"]["ownerReferences"][0]["uid"], "own-uid");

    let stock = |namespace: Option<&str>, group, resource| {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": ["get", "list", "watch"]});
        json!({"metadata": {"namespace": namespace}, "rules": [rule]})
    };
    let mut roles: Vec<Value> =
        RBAC.split("\n---\n").map(|it| serde_saphyr::from_str(it).unwrap()).collect();
    roles.extend([
        stock(None, "serving.knative.dev", "revisions"),
        stock(Some(SYSTEM), "", "configmaps"),
    ]);
    for call in serving.api.log() {
        let group = call.api_version.split_once('/').unwrap_or_default().0;
        let verb = format!("{:?}", call.verb).to_lowercase();
        let in_scope = roles.iter().filter(|role| {
            role["metadata"]["namespace"]
                .as_str()
                .is_none_or(|it| call.namespace.as_deref() == Some(it))
        });
        let is_allowed =
            in_scope.filter_map(|role| role["rules"].as_array()).flatten().any(|rule| {
                has(&rule["apiGroups"], group)
                    && has(&rule["resources"], &call.resource)
                    && has(&rule["verbs"], &verb)
            });
        assert!(is_allowed, "no right to {verb} {}", call.resource);
    }
}

#[test]
fn the_way_back_undoes_all_of_the_patch() {
    let (patch, revert) = (container(PATCH), container(REVERT));
    let fields = |it: &Value| it.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(&revert), fields(&patch));
    for (list, key) in [("env", "name"), ("ports", "containerPort")] {
        let added = patch[list].as_array().unwrap().iter();
        assert_eq!(
            revert[list],
            added.map(|it| json!({key: it[key], "$patch": "delete"})).collect::<Value>()
        );
    }
}

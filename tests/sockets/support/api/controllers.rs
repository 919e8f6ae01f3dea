//! Fakes of the EndpointSlice controller and the garbage collector.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::store::{Key, Store};
use crate::support::manifest::Listed;

#[derive(Default)]
pub struct Controllers {
    /// The pods that run, by namespace and app.
    pub pods: BTreeMap<(String, String), Vec<Listed>>,
}

impl Controllers {
    pub fn reconcile(&self, store: &mut Store) {
        while let Some(orphan) = orphan(store) {
            store.delete(&orphan).unwrap();
        }
        let services = store.objects().filter(|(key, _)| key.resource == "services");
        let slices: Vec<_> = services.filter_map(|(key, it)| self.slice(key, it)).collect();
        for slice in slices {
            store.put(&Key::of(&slice), slice).unwrap();
        }
    }

    /// `None` for a Service with no selector, whose old slice stays behind.
    fn slice(&self, key: &Key, service: &Value) -> Option<Value> {
        let selector = service["spec"]["selector"].as_object().filter(|it| !it.is_empty())?;
        let is_selected = |pod: &Value| {
            selector.iter().all(|(label, value)| pod["metadata"]["labels"][label] == *value)
        };
        let neighbours = self.pods.iter().filter(|((namespace, _), _)| *namespace == key.namespace);
        let pods = neighbours.flat_map(|(_, pods)| pods);
        let pods: Vec<_> = pods.filter(|it| it.pod.as_ref().is_some_and(is_selected)).collect();

        let mut endpoints: Vec<_> = pods.iter().map(|it| it.endpoint.clone()).collect();
        if service["spec"]["publishNotReadyAddresses"] == true {
            endpoints.iter_mut().for_each(|it| it["conditions"]["ready"] = true.into());
        }
        let ports = pods.first().and_then(|it| it.pod.as_ref()).map(|pod| {
            each(&service["spec"]["ports"]).filter_map(|it| port(it, pod)).collect::<Vec<_>>()
        });
        let mut labels = service["metadata"]["labels"].clone();
        labels["kubernetes.io/service-name"] = json!(key.name);
        labels["endpointslice.kubernetes.io/managed-by"] = json!("endpointslice-controller.k8s.io");
        let uid = &service["metadata"]["uid"];
        Some(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {
                "namespace": key.namespace, "name": format!("{}-x7k2p", key.name), "labels": labels,
                "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": key.name, "uid": uid}],
            },
            "addressType": "IPv4", "endpoints": ports.is_some().then_some(endpoints), "ports": ports,
        }))
    }
}

/// A Service's port as its slice has it. `None` if the pod lacks the name of its target.
fn port(port: &Value, pod: &Value) -> Option<Value> {
    let mut declared = each(&pod["spec"]["containers"]).flat_map(|it| each(&it["ports"]));
    let number = match &port["targetPort"] {
        Value::Null => &port["port"],
        name @ Value::String(_) => &declared.find(|it| it["name"] == *name)?["containerPort"],
        number => number,
    };
    let name = port["name"].as_str().unwrap_or_default();
    Some(
        json!({"name": name, "port": number, "protocol": "TCP", "appProtocol": port["appProtocol"]}),
    )
}

/// An object whose owners are all gone.
fn orphan(store: &Store) -> Option<Key> {
    let uids: HashSet<_> = store.objects().map(|(_, it)| &it["metadata"]["uid"]).collect();
    let is_orphan = |object: &Value| {
        let owners = object["metadata"]["ownerReferences"].as_array().filter(|it| !it.is_empty());
        owners.is_some_and(|all| all.iter().all(|owner| !uids.contains(&owner["uid"])))
    };
    store.objects().find(|(_, object)| is_orphan(object)).map(|(key, _)| key.clone())
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

//! The addresses of the cluster's nodes, which no announcement may come from.

use std::collections::HashMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use crate::kubernetes::client::Cluster;
use crate::kubernetes::watch::{Event, Watcher};
use crate::metrics::Watched;

#[derive(Default)]
pub struct Nodes(Mutex<Option<HashMap<String, Vec<IpAddr>>>>);

impl Nodes {
    /// Whether a node has this address. `None` until the nodes have been listed.
    pub fn have(&self, address: IpAddr) -> Option<bool> {
        Some(self.0.lock().as_ref()?.values().flatten().any(|it| *it == address))
    }

    pub async fn follow(&self, cluster: &Cluster) {
        let listing = Mutex::new(HashMap::new());
        let handle = |event: Event<DeserializeGuard<Node>>| async {
            match (event, &mut *listing.lock(), &mut *self.0.lock()) {
                (Event::ListBegan, listing, _) => listing.clear(),
                (Event::Listed(node), all, _) | (Event::Applied(node), _, Some(all)) => {
                    all.insert(node.name_any(), addresses(node));
                }
                (Event::ListDone, listing, known) => *known = Some(std::mem::take(listing)),
                (Event::Deleted(node), _, Some(known)) => _ = known.remove(&node.name_any()),
                (Event::CannotList(error), ..) => {
                    tracing::warn!("announcements are refused until nodes can be listed: {error}")
                }
                _ => {}
            }
        };
        Watcher::new(Api::all(cluster.client.clone()), Watched::Nodes, handle).run().await;
    }
}

fn addresses(node: DeserializeGuard<Node>) -> Vec<IpAddr> {
    let all = node.0.ok().and_then(|node| node.status?.addresses).unwrap_or_default();
    all.iter().filter_map(|it| it.address.parse().ok()).collect()
}

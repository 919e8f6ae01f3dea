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

type ByNode = HashMap<String, Vec<IpAddr>>;

#[derive(Default)]
pub struct Nodes(Mutex<State>);

#[derive(Default)]
struct State {
    known: Option<ByNode>,
    listing: ByNode,
}

impl Nodes {
    /// Whether a node has this address. `None` until the nodes have been listed.
    pub fn have(&self, address: IpAddr) -> Option<bool> {
        Some(self.0.lock().known.as_ref()?.values().flatten().any(|it| *it == address))
    }

    pub async fn follow(&self, cluster: &Cluster) {
        let handle = |event| async { self.0.lock().handle(event) };
        Watcher::new(Api::all(cluster.client.clone()), Watched::Nodes, handle).run().await;
    }
}

impl State {
    fn handle(&mut self, event: Event<DeserializeGuard<Node>>) {
        match (event, &mut self.known) {
            (Event::ListBegan, _) => self.listing.clear(),
            (Event::Listed(node), _) => drop(self.listing.insert(node.name_any(), addresses(node))),
            (Event::ListDone, known) => *known = Some(std::mem::take(&mut self.listing)),
            (Event::Applied(node), Some(known)) => {
                drop(known.insert(node.name_any(), addresses(node)))
            }
            (Event::Deleted(node), Some(known)) => drop(known.remove(&node.name_any())),
            (Event::CannotList(error), _) => {
                tracing::warn!("announcements are refused until nodes can be listed: {error}")
            }
            _ => {}
        }
    }
}

fn addresses(node: DeserializeGuard<Node>) -> Vec<IpAddr> {
    let all = node.0.ok().and_then(|node| node.status?.addresses).unwrap_or_default();
    all.iter().filter_map(|it| it.address.parse().ok()).collect()
}

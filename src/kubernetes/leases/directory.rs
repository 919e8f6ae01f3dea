//! What the fronts' slices say about each live replica, besides its address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::sync::watch;

use super::Card;
use crate::kubernetes::api::{Cluster, call};
use crate::kubernetes::backend::{Facts, SliceFacts};
use crate::model::Backoff;

const PLACEMENT_RETRY: Backoff = Backoff::millis(250, 60_000);
const PLACEMENT_TRIES: u32 = 20;

#[derive(Default)]
pub struct Directory {
    pub replicas: watch::Sender<BTreeMap<IpAddr, ReplicaInfo>>,
    /// Whether any front lists this replica, if only as terminating.
    pub lists_this_replica: watch::Sender<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaInfo {
    pub pod: Option<ObjectReference>,
    pub placement: Placement,
    pub is_leaving: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub node: Option<String>,
    pub zone: Option<String>,
}

impl Placement {
    /// Finds where this replica runs, in the slices of the Service that is named after its install.
    ///
    /// Reading the zone from its Node would take a cluster-wide right.
    pub(super) async fn find(cluster: &Cluster, card: &Card) -> Option<Self> {
        let uid = card.pod_uid.as_ref()?;
        let api = cluster.api::<EndpointSlice>(Some(&card.install.namespace));
        for tries in 1..=PLACEMENT_TRIES {
            let slices = call(api.list(&SliceFacts::selector(&card.install.name))).await;
            let slices = slices.inspect_err(|error| tracing::debug!("cannot list slices: {error}"));
            let own =
                slices.into_iter().flatten().flat_map(|slice| slice.endpoints).find(|it| {
                    it.target_ref.as_ref().is_some_and(|pod| pod.uid.as_ref() == Some(uid))
                });
            if let Some(own) = own {
                return Some(Self { node: own.node_name, zone: own.zone });
            }
            tokio::time::sleep(PLACEMENT_RETRY.jittered(tries)).await;
        }
        let install = &card.install;
        tracing::warn!("fronts name no node for this replica: Service {install} does not list it");
        None
    }
}

//! Finds the node and zone of this replica, in the slices of the Service named after its install.
//!
//! Reading the zone from its Node would take a cluster-wide right.

use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::object::ReplicaSettings;
use crate::kubernetes::client::{Cluster, call};
use crate::kubernetes::install::Placement;
use crate::kubernetes::queue::{Retry, retry};
use crate::kubernetes::service::{SliceView, View};
use crate::model::Backoff;

const BACKOFF: Backoff = Backoff::millis(250, 60_000);
const MAX_FAILURES: u32 = 20;

pub async fn find(cluster: &Cluster, replica: &ReplicaSettings) -> Option<Placement> {
    let (uid, install) = (replica.pod_uid.as_ref()?, &replica.install);
    let api = &cluster.api::<EndpointSlice>(Some(&install.namespace));
    retry(install, BACKOFF, |failures| async move {
        if failures == MAX_FAILURES {
            tracing::warn!(
                "fronts name no node for this replica: Service {install} does not list it"
            );
            return Ok(None);
        }
        let slices = call(api.list(&SliceView::selector(&install.name))).await;
        let slices = slices.inspect_err(|error| tracing::debug!("cannot list slices: {error}"));
        let mut endpoints = slices.into_iter().flatten().flat_map(|slice| slice.endpoints);
        let own = endpoints
            .find(|it| it.target_ref.as_ref().is_some_and(|pod| pod.uid.as_ref() == Some(uid)));
        own.map(|own| Some(Placement { node: own.node_name, zone: own.zone })).ok_or(Retry)
    })
    .await
}

//! Checks that an announcement comes from the pod that it is about.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::Api;
use kube::api::ListParams;

use super::announcement::{Announcement, Rejection};
use super::nodes::Nodes;
use crate::kubernetes::client::{Cluster, call, creating};
use crate::kubernetes::workload::pod;
use crate::model::{AUDIENCE, Name, PodRef};

pub async fn verify(
    cluster: &Cluster,
    nodes: &Nodes,
    token: String,
    address: IpAddr,
) -> Result<Announcement, Rejection> {
    let (namespace, reference) = review(cluster, token).await?;
    if cluster.namespace.as_ref().is_some_and(|served| *served != namespace) {
        return Err(Rejection::NotSelected);
    }
    let all = cluster.api::<Pod>(cluster.namespace.as_ref());
    let [succeeded, failed] = pod::ENDED;
    let at_address =
        format!("status.podIP={address},status.phase!={succeeded},status.phase!={failed}");
    // From the server's cache, since its store has no index of addresses.
    let at_address = ListParams::default().fields(&at_address).match_any();
    let (pod, holders) = tokio::try_join!(
        pod::fetch(cluster, &namespace, &reference),
        call(all.list_metadata(&at_address))
    )?;

    // The server remembers a good token for some seconds after its pod is deleted.
    let is_live = |pod: &Pod| {
        pod::is_wanted(pod) && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
    };
    let pod = pod.filter(is_live).ok_or(Rejection::PodGone)?;
    if pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true)) {
        return Err(Rejection::HostNetwork);
    }
    let is_foreign = nodes.have(address).ok_or(Rejection::NotReady)?
        || holders.iter().any(|holder| holder.metadata.uid != pod.metadata.uid)
        || pod.status.as_ref().is_some_and(|status| is_elsewhere(status, address));
    if is_foreign {
        return Err(Rejection::ForeignAddress(address));
    }
    Ok(Announcement { namespace, reference: Arc::new(reference), pod, address })
}

async fn review(cluster: &Cluster, token: String) -> Result<(Name, PodRef), Rejection> {
    let spec = TokenReviewSpec { token: Some(token), audiences: Some(vec![AUDIENCE.to_owned()]) };
    let question = TokenReview { spec, ..TokenReview::default() };
    let answer = call(Api::all(cluster.client.clone()).create(&creating(), &question)).await?;
    let status = answer.status.unwrap_or_default();
    // An authenticator that knows nothing of audiences passes any token, and names none.
    let is_for_us = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
    if status.authenticated != Some(true) || !is_for_us {
        return Err(Rejection::BadToken(status.error.unwrap_or_else(|| "it was refused".into())));
    }
    status.user.as_ref().and_then(bound_pod).ok_or(Rejection::NotAPod)
}

fn bound_pod(user: &UserInfo) -> Option<(Name, PodRef)> {
    let account = user.username.as_ref()?.strip_prefix("system:serviceaccount:")?;
    let extra =
        |key| user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?.first();
    let pod =
        PodRef { uid: extra("pod-uid")?.as_str().into(), name: extra("pod-name")?.parse().ok()? };
    Some((account.split_once(':')?.0.parse().ok()?, pod))
}

/// Whether the pod's addresses are published, and this is none of them.
fn is_elsewhere(status: &PodStatus, address: IpAddr) -> bool {
    let published = status.pod_ips.as_deref().unwrap_or_default();
    !published.is_empty() && !published.iter().any(|it| it.ip.parse() == Ok(address))
}

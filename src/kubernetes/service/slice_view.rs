//! The view of an EndpointSlice: its endpoints, and who writes it.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::ListParams;

use super::family::Family;
use super::view::{MANAGER, SERVICE_LABEL, SLICE_MANAGER_LABEL, View, is_tcp};
use crate::model::{Condition, EndpointId, EndpointReport, Listing, Name, PodRef, PortName, Zone};

#[derive(Debug, PartialEq)]
pub struct SliceView {
    pub endpoints: Box<[EndpointReport]>,
    pub manager: Manager,
}

/// Who writes a slice, with what it takes for us to change it.
#[derive(Debug, PartialEq)]
pub enum Manager {
    Wakegate {
        created: Option<Time>,
        version: Option<String>,
        family: Family,
        ports: Arc<[(PortName, u16)]>,
        endpoints: Box<[Endpoint]>,
    },
    Kubernetes {
        name: String,
        uid: Option<String>,
    },
    Other,
}

impl SliceView {
    /// Whether it lists wakegate's replicas.
    pub fn is_ours(&self) -> bool {
        matches!(self.manager, Manager::Wakegate { .. })
    }

    /// Whether Kubernetes made it from its Service's selector, past or present.
    pub fn is_by_selector(&self) -> bool {
        matches!(self.manager, Manager::Kubernetes { .. })
    }

    /// How one of ours lists the replicas: as ready, if it does any.
    pub fn listing(&self) -> Option<Listing> {
        self.is_ours().then(|| self.endpoints.iter().map(listing_of).max().unwrap_or_default())
    }

    /// How one of ours lists the replica with this address.
    pub fn listing_of(&self, address: IpAddr) -> Option<Listing> {
        self.endpoints.iter().find(|it| self.is_ours() && it.address == address).map(listing_of)
    }
}

impl View for SliceView {
    type Object = EndpointSlice;
    const KIND: &'static str = "EndpointSlice";

    fn service<'a>(_: Option<&'a str>, label: Option<&'a str>) -> Option<&'a str> {
        label
    }

    fn selector(service: &Name) -> ListParams {
        ListParams::default().labels(&format!("{SERVICE_LABEL}={service}"))
    }

    fn of(slice: EndpointSlice) -> Self {
        let ports = slice.ports.iter().flatten().filter(|port| is_tcp(port.protocol.as_ref()));
        let ports: Arc<[_]> = ports
            .filter_map(|port| {
                Some((port.name.as_deref().unwrap_or_default().into(), port.port?.try_into().ok()?))
            })
            .collect();
        let manager = match slice.labels().get(SLICE_MANAGER_LABEL).map(String::as_str) {
            Some(MANAGER) => Manager::Wakegate {
                created: slice.creation_timestamp(),
                version: slice.resource_version(),
                family: Family::named(&slice.address_type),
                ports: ports.clone(),
                endpoints: slice.endpoints[..].into(),
            },
            Some(
                "endpointslice-controller.k8s.io" | "endpointslicemirroring-controller.k8s.io",
            ) => Manager::Kubernetes { name: slice.name_any(), uid: slice.uid() },
            _ => Manager::Other,
        };
        let endpoints = slice.endpoints.into_iter().filter_map(|endpoint| {
            // Further addresses have no defined meaning, and a DNS name is not an endpoint.
            let address = endpoint.addresses.first()?.parse().ok()?;
            let (id, condition) = (identity(&endpoint, address), condition(&endpoint));
            let zone = endpoint.zone.as_deref().map(Zone::named);
            Some(EndpointReport { id, address, ports: ports.clone(), condition, zone })
        });
        Self { endpoints: endpoints.collect(), manager }
    }
}

fn listing_of(replica: &EndpointReport) -> Listing {
    if replica.condition == Condition::Ready { Listing::Ready } else { Listing::Terminating }
}

fn identity(endpoint: &Endpoint, address: IpAddr) -> EndpointId {
    let pod = endpoint.target_ref.as_ref().filter(|it| it.kind.as_deref() == Some("Pod"));
    let pod = pod.and_then(|pod| {
        Some(PodRef { uid: pod.uid.as_deref()?.into(), name: pod.name.as_ref()?.parse().ok()? })
    });
    pod.map_or(EndpointId::Address(address), |pod| EndpointId::Pod(Arc::new(pod)))
}

fn condition(endpoint: &Endpoint) -> Condition {
    let Some(conditions) = &endpoint.conditions else { return Condition::Ready };
    // `ready` is always true under publishNotReadyAddresses, so `serving` comes first.
    match (conditions.terminating, conditions.serving.or(conditions.ready)) {
        (Some(true), _) => Condition::Terminating,
        (_, Some(false)) => Condition::NotReady,
        _ => Condition::Ready,
    }
}

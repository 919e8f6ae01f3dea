//! An accepted announcement, and the reasons to reject one.

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::oneshot;

use crate::kubernetes::client::ApiError;
use crate::kubernetes::service::ServiceView;
use crate::kubernetes::workload::pod;
use crate::model::{AUDIENCE, Location, Name, PodRef};

/// A pod that has proved who and where it is.
pub struct Announcement {
    pub namespace: Name,
    pub reference: Arc<PodRef>,
    pub pod: Pod,
    pub address: IpAddr,
}

/// An announcement on its way to the controller, with the channel for the answer.
pub type Delivery = (Announcement, oneshot::Sender<Result<(), Rejection>>);

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("this port takes only POST /announce")]
    NotAnAnnouncement,
    #[error("too many announcements")]
    TooMany,
    #[error("there is no bearer token")]
    NoToken,
    #[error("the token is not valid for the audience {AUDIENCE}: {0}")]
    BadToken(String),
    #[error("the token is not bound to a pod")]
    NotAPod,
    #[error("the token's pod is deleted, has ended or is on no node")]
    PodGone,
    #[error("a pod on the host's network cannot announce itself")]
    HostNetwork,
    #[error("{0} is not the address of the token's pod")]
    ForeignAddress(IpAddr),
    #[error("no Service that an Activation of this install names selects the pod")]
    NotSelected,
    #[error("this replica is not ready")]
    NotReady,
    #[error("cannot check the announcement: {0}")]
    Api(#[from] ApiError),
}

impl Rejection {
    /// The HTTP status. The sender tries again after 429 and 503.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotAnAnnouncement => StatusCode::NOT_FOUND,
            Self::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Self::NoToken | Self::BadToken(_) => StatusCode::UNAUTHORIZED,
            Self::NotAPod
            | Self::PodGone
            | Self::HostNetwork
            | Self::ForeignAddress(_)
            | Self::NotSelected => StatusCode::FORBIDDEN,
            Self::NotReady | Self::Api(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Announcement {
    /// What a slice of the Service will say of the pod, if the Service selects it.
    pub fn location_in(&self, service: &ServiceView) -> Option<Location> {
        let labels = self.pod.metadata.labels.as_ref()?;
        service.selector.as_ref().filter(|selector| selector.matches(labels))?;
        let spec = self.pod.spec.as_ref()?;
        let ports = service.targets.iter().filter_map(|(name, target)| {
            Some((
                name.clone(),
                pod::long_running_containers(spec).find_map(|it| pod::port(it, target))?,
            ))
        });
        Some(Location { addresses: [self.address].into(), ports: ports.collect() })
    }
}

//! The Kubernetes platform: watches Activations, Services and EndpointSlices, scales workloads,
//! publishes fronts and writes status.
//!
//! No failure after the first sync changes the table: the last good one serves through any outage.

mod activation;
mod activity;
mod announce;
mod api;
mod backend;
mod claims;
pub mod crd;
mod diagnose;
mod domains;
mod events;
mod front;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod install;
mod leases;
mod leave;
mod platform;
mod pod;
mod ports;
mod reconcile;
mod renames;
mod scale;
mod scaled_object;
mod selector;
mod start;
mod status;
mod steward;
mod store;
mod uninstall;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use activation::Stored;
pub use api::{ApiError, Cluster, call, creating, found, patching};
pub use backend::{Facts, Record, ServiceFacts, ServiceName, SliceFacts};
pub use crd::crd_yaml;
pub use diagnose::{Diagnosis, diagnose};
pub use domains::DomainRule;
pub use front::numbers::Limits as FrontLimits;
pub use front::objects::{TARGET_PORT, name_targets};
pub use front::{FRONT_FOR, Obstacle};
pub use install::InstallName;
pub use pod::{
    fetch as fetch_pod, inspect_by as inspect_pod_by, is_local, is_ready as is_pod_ready,
    is_wanted as is_pod_wanted, port as container_port,
};
pub use scale::{api as workload_api, check_scale_down, read as read_scale};
pub use selector::{Selector, template_labels};
pub use start::{Kubernetes, StartError};
pub use store::Store;
pub use uninstall::uninstall;
pub use watch::{Event as WatchEvent, Watched, Watcher, deliver, list_where, watch_changes};

use crate::model::Name;

/// Which cluster, and how much of it.
#[derive(Clone)]
pub struct Access {
    pub namespace: Option<Name>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub struct Settings {
    pub access: Access,
    pub class: Name,
    pub domains: Vec<DomainRule>,
    pub front_limits: FrontLimits,
    /// Absent for a process that stands alone.
    pub replica: Option<ReplicaSettings>,
    /// Where pods announce themselves, if they may.
    pub announce: Option<SocketAddr>,
    /// Where KEDA asks for the load, if it may.
    pub keda: Option<SocketAddr>,
}

#[derive(Clone)]
pub struct ReplicaSettings {
    pub install: InstallName,
    pub pod: Name,
    pub pod_uid: Option<String>,
    /// The pod's address, with the port for other replicas.
    pub peer_address: SocketAddr,
}

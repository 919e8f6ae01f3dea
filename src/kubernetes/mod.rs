//! The Kubernetes platform: watches Activations, Services and EndpointSlices, scales workloads,
//! publishes fronts and writes status.
//!
//! No failure after the first sync changes the table: the last good one serves through any outage.

mod announce;
mod client;
pub mod crd;
mod diagnose;
mod election;
mod environment;
mod follow;
mod front;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod hosts;
mod install;
mod kubelet;
mod platform;
mod queue;
mod reconcile;
mod service;
mod start;
mod status;
mod timers;
mod uninstall;
mod watch;
mod workload;

pub use client::{
    Access, ApiError, Cluster, KubeletSettings, StartError, StatsAccount, call, creating, found,
    merge_patch, patching,
};
pub use crd::{StoredActivation, crd_yaml};
pub use diagnose::{Diagnosis, diagnose, diagnose_worker};
pub use election::ReplicaSettings;
pub use environment::{
    EnvironmentSettings, ScalableKind, Templates, preview as preview_environment,
};
pub use follow::follow_service;
pub use front::leave::selector_patch;
pub use front::objects::{TARGET_PORT, name_targets};
pub use front::pod_service::name_for as pod_service_name;
pub use front::{FrontLimits, backend_port, check_in_place};
pub use hosts::DomainRule;
pub use install::InstallName;
pub use service::selector::template_labels;
pub use service::{
    FRONT_FOR, FrontBlocker, LEAVE_ANNOTATION, Record, SERVICE_MANAGER_LABEL, Selector,
    ServiceName, ServicePort, ServiceView, SliceView, View,
};
pub use start::{Kubernetes, Settings};
pub use uninstall::uninstall;
pub use watch::{Event as WatchEvent, Store, Watched, Watcher, deliver, list_where, watch_changes};
pub use workload::PodInspector;
pub use workload::pod::{
    fetch as fetch_pod, inspect_by as inspect_pod_by, is_local, is_ready as is_pod_ready,
    is_wanted as is_pod_wanted, port as container_port,
};
pub use workload::scale::{api as workload_api, check_scale_down, read as read_scale};

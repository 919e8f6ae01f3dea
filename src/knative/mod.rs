//! The Knative platform: stands in for Knative Serving's activator.
//!
//! Each Revision is a service that is only proxied: Knative's autoscaler is told its load, and does
//! the scaling. Activators share a pod's `containerConcurrency` as replicas of `serve` do.

mod autoscaler;
mod catalog;
mod config;
mod filter;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod ledger;
mod revision;
mod scout;
mod sidecar;
mod slices;

use std::num::NonZeroU32;
use std::sync::Arc;

use http::uri::Authority;

use self::catalog::Catalog;
use self::filter::Activator;
use self::ledger::Arrivals;
use crate::clock::{self, AtomicMoment};
use crate::control::Control;
use crate::kubernetes::{Access, ApiError, Cluster, Kubernetes, ReplicaSettings, StartError};
use crate::model::Name;
use crate::proxy::Filter;

pub struct Settings {
    pub access: Access,
    /// Its install is in Knative's own namespace.
    pub replica: ReplicaSettings,
    pub cluster_domain: Option<String>,
    pub autoscaler: Option<Authority>,
    pub queue_size: NonZeroU32,
}

/// What keeps the activator from starting. Each says what to do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "config-network sets {0}, which wakegate does not support; turn it off, or keep Knative's own activator"
    )]
    Unsupported(String),
    #[error("the cluster has no Revisions; install Knative Serving first")]
    NoKnative,
    #[error("{0}; apply deploy/knative/rbac.yaml, and run as the service account `activator`")]
    Forbidden(ApiError),
    #[error(
        "cannot write this activator's Lease: {0}; apply deploy/knative/rbac.yaml, and check SYSTEM_NAMESPACE"
    )]
    NoLease(ApiError),
    #[error(transparent)]
    Start(#[from] StartError),
}

pub struct Knative {
    /// This activator's place among the others.
    pub membership: Kubernetes,
    settings: Settings,
    activator: Arc<Activator>,
    /// Until when Knative's Services may lead callers here.
    listed_until: AtomicMoment,
}

impl Knative {
    pub fn new(settings: Settings) -> Self {
        let domain = config::cluster_domain(settings.cluster_domain.as_deref());
        Self {
            membership: Kubernetes::default(),
            settings,
            activator: Arc::new(Activator { domain, arrivals: Arrivals::default() }),
            listed_until: AtomicMoment::default(),
        }
    }

    pub fn filter(&self) -> Arc<dyn Filter> {
        self.activator.clone()
    }

    pub fn is_listed(&self) -> bool {
        clock::now() < self.listed_until.get()
    }

    /// Ends only if it cannot start.
    pub async fn run(self: Arc<Self>, control: Arc<Control>) -> Result<(), Error> {
        let Settings { access, replica, autoscaler, .. } = &self.settings;
        let home = &replica.install.namespace;
        let cluster = Arc::new(Cluster::connect(access.clone()).await?);
        config::check_network(&cluster, home).await?;
        let (class, identity) = (Name::literal("knative"), Some(replica.clone()));
        match self.membership.join(cluster.clone(), class, identity, &control).await {
            Ok(_) => {}
            Err(StartError::NoLease(cause)) => return Err(Error::NoLease(cause)),
            Err(error) => return Err(error.into()),
        }
        let address = config::autoscaler_address(autoscaler.as_ref(), home, &self.activator.domain);
        tokio::select! {
            never = autoscaler::report(&address, &replica.pod, &self.activator.arrivals) => match never {},
            error = Catalog::new(&self, cluster, &control).follow() => Err(error),
        }
    }
}

/// Judges a call that failed during the start. Returns `Ok` if it is worth another try.
fn bear_with(error: ApiError, cluster: &Cluster) -> Result<(), Error> {
    match (error.code(), error) {
        (_, ApiError::Transport(cause)) => {
            let url = cluster.url.clone();
            tracing::warn!("not ready yet: {}", StartError::Unreachable { url, cause });
            Ok(())
        }
        (Some(401), error) => Err(StartError::Unauthorized(error.to_string()).into()),
        (Some(403), error) => Err(Error::Forbidden(error)),
        (_, error) => {
            tracing::warn!("not ready yet: {error}");
            Ok(())
        }
    }
}

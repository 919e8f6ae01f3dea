//! Starts the platform, and takes this replica out of the cluster again in order.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::api::{ApiError, Cluster};
use super::install::{Install, Replica};
use super::leases::{Card, Leases};
use super::reconcile::Discovery;
use super::{ReplicaSettings, Settings, announce};
use crate::control::Control;
use crate::fleet::{Fleet, Identity};
use crate::keda;
use crate::model::{Backoff, Name};
use crate::proxy::{BindError, Listeners, bind_for};
use crate::tasks::BoxError;

/// What keeps wakegate from starting. Each says what to do.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "no cluster to serve: {0}; name one with --kubeconfig or KUBECONFIG, or try `wakegate local`"
    )]
    NoConfig(String),
    #[error(
        "cannot reach the cluster at {url}: {cause}; check that it is up, and the kubeconfig's context"
    )]
    Unreachable { url: http::Uri, cause: String },
    #[error("the Activation CRD is not installed; run `wakegate crd | kubectl apply -f -`")]
    NoCrd,
    #[error("the cluster refuses our credentials: {0}; renew them, or check --context")]
    Unauthorized(String),
    #[error("{0}; grant list and watch on it, or serve one namespace with --namespace")]
    Forbidden(String),
    #[error(
        "cannot write this replica's Lease: {0}; check --install and the Role in its namespace"
    )]
    NoLease(ApiError),
    #[error(
        "cannot listen for other replicas on {address}: {cause}; check --pod-ip and --peer-port"
    )]
    PeerPort { address: SocketAddr, cause: BoxError },
    #[error(transparent)]
    Bind(#[from] BindError),
}

/// The running platform.
#[derive(Clone, Default)]
pub struct Kubernetes {
    leaving: CancellationToken,
    exiting: CancellationToken,
    is_listed: watch::Sender<bool>,
    keeping_leases: TaskTracker,
}

impl Kubernetes {
    pub fn start(settings: Settings, control: Arc<Control>, listeners: Listeners) -> Self {
        let platform = Self::default();
        control
            .clone()
            .tasks()
            .spawn("discovery", platform.clone().run(settings, control, listeners));
        platform
    }

    /// Asks to be taken out of the fronts, and lets another replica lead.
    pub fn begin_to_leave(&self) {
        self.leaving.cancel();
    }

    /// Whether any front still sends callers here.
    pub fn is_listed(&self) -> bool {
        *self.is_listed.borrow()
    }

    /// Gives up the Leases. Call it only once no request is open.
    pub async fn stop(&self) {
        self.exiting.cancel();
        self.keeping_leases.close();
        self.keeping_leases.wait().await;
    }

    async fn run(
        self,
        settings: Settings,
        control: Arc<Control>,
        listeners: Listeners,
    ) -> Result<(), StartError> {
        let Settings { access, class, domains, front_limits, replica, announce, keda } = settings;
        let announce =
            announce.map(|address| bind_for(address, "--announce-listen")).transpose()?;
        let keda = keda.map(|address| bind_for(address, "--keda-listen")).transpose()?;
        let cluster = Arc::new(Cluster::connect(access).await?);
        let install = self.join(cluster, class, replica, &control).await?;
        let (deliveries, announcements) = mpsc::channel(1);
        if let Some((listener, _)) = announce {
            let desk = announce::serve(listener, install.cluster.clone(), deliveries);
            control.tasks().spawn("announcements", desk);
        }
        if let Some((listener, _)) = keda {
            let fleet = install.replica.as_ref().map(|replica| replica.fleet.clone());
            let scaler = keda::Scaler { control: control.clone(), fleet, leaving: self.leaving };
            control.tasks().spawn("keda", scaler.serve(listener));
        }
        let discovery =
            Discovery::new(install, control, listeners, domains, front_limits, self.is_listed);
        discovery.run(announcements).await
    }

    /// Takes this process's place among the replicas, if it is one, and keeps it until the stop.
    pub async fn join(
        &self,
        cluster: Arc<Cluster>,
        class: Name,
        replica: Option<ReplicaSettings>,
        control: &Arc<Control>,
    ) -> Result<Arc<Install>, StartError> {
        let joined = match replica {
            Some(replica) => Some(open_peer_port(replica, control).await?),
            None => None,
        };
        let install = Arc::new(Install {
            id: joined
                .as_ref()
                .map_or_else(|| Install::standalone_id(&cluster), |it| it.0.install.to_string()),
            replica: joined
                .as_ref()
                .map(|(card, fleet)| Replica { fleet: fleet.clone(), address: card.address.ip() }),
            cluster,
            class,
            is_retired: false.into(),
            activity_pace: Default::default(),
            directory: Default::default(),
        });
        if let Some((card, fleet)) = joined {
            let (leases, exiting) =
                (self.register(card, &install, fleet).await?, self.exiting.clone());
            control.tasks().spawn(
                "leases",
                self.keeping_leases.track_future(async move {
                    leases.keep(&exiting).await;
                    Ok::<(), BoxError>(())
                }),
            );
        }
        Ok(install)
    }

    async fn register(
        &self,
        card: Card,
        install: &Arc<Install>,
        fleet: Arc<Fleet>,
    ) -> Result<Leases, StartError> {
        const RETRY: Backoff = Backoff::millis(200, 5_000);
        let mut failures = 0u32;
        loop {
            match Leases::register(
                card.clone(),
                install.clone(),
                fleet.clone(),
                self.leaving.clone(),
            )
            .await
            {
                Ok(leases) => return Ok(leases),
                Err(ApiError::Transport(cause)) => {
                    let url = install.cluster.url.clone();
                    tracing::warn!("not ready yet: {}", StartError::Unreachable { url, cause });
                }
                Err(error) if matches!(error.code(), Some(400..=404 | 422)) => {
                    return Err(StartError::NoLease(error));
                }
                Err(error) => {
                    tracing::warn!("not ready yet: cannot write this replica's Lease: {error}")
                }
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(RETRY.jittered(failures)).await;
        }
    }
}

async fn open_peer_port(
    replica: ReplicaSettings,
    control: &Arc<Control>,
) -> Result<(Card, Arc<Fleet>), StartError> {
    let ReplicaSettings { install, pod, pod_uid, peer_address } = replica;
    let open = async {
        let (listener, identity) =
            (TcpListener::bind(peer_address).await?, Identity::generate(&pod)?);
        let (address, certificate) = (listener.local_addr()?, identity.certificate().clone());
        let fleet = Fleet::start(pod.clone(), identity, listener, control.clone());
        Ok((Card { install, pod, pod_uid, address, certificate }, fleet))
    };
    open.await.map_err(|cause| StartError::PeerPort { address: peer_address, cause })
}

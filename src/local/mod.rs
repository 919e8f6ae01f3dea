//! The local platform: replicas are child processes.
//!
//! It plays the parts of the Deployment controller and the kubelet, so that everything above it is
//! the code that runs on a cluster.

mod node;
mod port;
mod process;
mod replica;
pub mod sample;

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use process::{CommandLine, guard_group};

use self::node::Node;
use self::port::{LOOPBACK, Ports};
use self::replica::Replica;
use crate::control::{CallError, Control, Leadership, Platform, PortProbe, Scale, WorkloadScaler};
use crate::model::{HostPattern, Moment, Name, PodRef, ServiceId, ServiceSpec, WorkloadRef};
use crate::tasks::{BoxError, Tasks};

pub struct Settings {
    pub command: CommandLine,
    /// The command's port, if it cannot be told one.
    pub upstream_port: Option<NonZeroU16>,
    pub spec: ServiceSpec,
    /// No admin address was asked for, so another port will do if the default is taken.
    pub admin_may_move: bool,
}

impl Settings {
    /// Whether a listener at `address` would take the command's port from it.
    pub fn collides_with(&self, address: SocketAddr) -> bool {
        self.upstream_port.is_some_and(|port| port.get() == address.port())
            && (address.ip().is_unspecified() || LOOPBACK.contains(&address.ip()))
    }
}

pub struct Local {
    /// One for each replica that should be running.
    wanted: Mutex<Vec<Arc<Replica>>>,
    running: TaskTracker,
    stopping: CancellationToken,
    tasks: Tasks,
    node: Arc<Node>,
}

impl Local {
    /// What the scaler and the log call the command.
    pub fn workload() -> WorkloadRef {
        WorkloadRef { api_version: "".into(), kind: "the".into(), name: Name::literal("app") }
    }

    /// Serves every host from the command, which starts with the first request.
    pub fn start(settings: Settings, control: &Control) -> Arc<Self> {
        let Settings { command, upstream_port, spec, .. } = settings;
        let ports = Ports::new(upstream_port);
        let node = Arc::new(Node {
            command,
            ports,
            listed: Mutex::default(),
            controller: OnceLock::new(),
        });
        let local = Arc::new(Self {
            wanted: Mutex::default(),
            running: TaskTracker::new(),
            stopping: CancellationToken::new(),
            tasks: control.tasks().clone(),
            node,
        });
        let id = ServiceId { namespace: Name::literal("local"), name: Name::literal("app") };
        let mut platform = Platform::new(Arc::new(PortProbe));
        platform.scaling = Some((local.clone(), local.clone()));
        let controller = control.add(id, spec, platform);
        local.node.controller.get_or_init(|| Arc::downgrade(&controller));
        control.route([(HostPattern::Any, &*controller)]);
        control.mark_synced();
        local
    }

    /// Asks every process to end, and waits until they have.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

#[async_trait]
impl WorkloadScaler for Local {
    async fn read_scale(&self, _: &WorkloadRef) -> Result<Scale, CallError> {
        Ok(Scale { replicas: self.wanted.lock().len() as u32, ..Scale::default() })
    }

    async fn write_scale(
        &self,
        _: &WorkloadRef,
        _: &Scale,
        replicas: u32,
    ) -> Result<(), CallError> {
        let mut wanted = self.wanted.lock();
        let kept = wanted.len().min(replicas as usize);
        wanted.drain(kept..).for_each(|replica| replica.stop.cancel());
        wanted.resize_with(replicas as usize, || {
            let replica = Arc::new(Replica::new(self.node.clone(), self.stopping.child_token()));
            let run = self.running.track_future(replica.clone().run());
            self.tasks.spawn("replica", run.map(Ok::<(), BoxError>));
            replica
        });
        Ok(())
    }

    /// The processes end with wakegate, so there is no count to restore later.
    async fn record_restore(&self, _: NonZeroU32) -> Result<(), CallError> {
        Ok(())
    }

    async fn check_sole_autoscaler(&self, _: &WorkloadRef) -> Result<(), CallError> {
        Ok(())
    }

    async fn prefer_to_remove(&self, pods: &[Arc<PodRef>]) {
        self.wanted.lock().sort_by_key(|replica| pods.iter().any(|pod| replica.runs(pod)));
    }
}

/// There are no other replicas of wakegate, so this one always leads.
#[async_trait]
impl Leadership for Local {
    fn authority(&self) -> Option<Moment> {
        Some(Moment::START)
    }

    fn may_scale_up(&self) -> bool {
        true
    }

    async fn suspend_peers(&self) -> bool {
        true
    }

    fn resume_peers(&self, _: bool) {}
}

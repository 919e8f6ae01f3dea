//! One process of wakegate, wired as `serve` wires it, from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::api::{self, Api};
use super::chance;
use super::leases::{self, Seen};
use super::trouble::{Trouble, Troubles};
use super::world::World;
use crate::control::{Control, Platform, ServiceController};
use crate::fleet::Fleet;
use crate::model::{HostPattern, Name, ServiceId};
use crate::pool::Limits;
use crate::tasks::{BoxError, TaskFailure};

pub struct Replica {
    pub name: Name,
    pub api: Arc<Api>,
    pub control: Arc<Control>,
    pub controller: Arc<ServiceController>,
    pub seen: Mutex<Seen>,
    /// Has a token for each open request.
    pub requests: TaskTracker,
    life: Mutex<Life>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Running,
    Leaving,
    Dead,
}

pub fn service_id() -> ServiceId {
    ServiceId { namespace: Name::literal("team"), name: Name::literal("shop") }
}

impl Replica {
    pub fn start(world: &Arc<World>) {
        let name: Name = format!("gate-{}", world.replicas.lock().len()).parse().unwrap();
        world.note(format_args!("{name} starts"));
        let troubles = Arc::new(Troubles::default());
        let limits = Limits::none();
        let control = Control::new(limits, Some(Arc::default()), troubles.tasks());
        let fleet = Fleet::new(name.clone(), control.clone());
        let api = Arc::new(Api { world: world.clone(), caller: name.clone(), troubles, fleet });
        let mut platform = Platform::new(api.clone());
        platform.scaling = Some((api.clone(), api.clone()));
        let controller = control.add(service_id(), world.spec.clone(), platform);
        control.route([(HostPattern::Any, &*controller)]);
        let (seen, requests, life) = (Mutex::default(), TaskTracker::new(), Life::Running.into());
        let replica = Arc::new(Self { name, api, control, controller, seen, requests, life });
        world.replicas.lock().push(replica.clone());
        replica.spawn(replica.clone().run());
    }

    async fn run(self: Arc<Self>) {
        while leases::renew_own(&self).await.is_err() {}
        self.spawn(leases::keep(self.clone()));
        self.spawn(api::watch_pods(self.clone()));
        self.api.fleet.take_part(&self).await;
    }

    /// Runs something inside the process, so that it freezes and dies with it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.control.tasks().spawn("replica", task.map(Ok::<(), BoxError>));
    }

    pub fn life(&self) -> Life {
        *self.life.lock()
    }

    pub fn is_alive(&self) -> bool {
        self.life() != Life::Dead
    }

    pub fn takes_callers(&self) -> bool {
        self.life() == Life::Running && *self.control.synced().borrow()
    }

    /// As on SIGTERM: it stands back, finishes its requests and exits.
    pub async fn leave(self: Arc<Self>) {
        *self.life.lock() = Life::Leaving;
        chance::pause(300..3_000).await;
        self.requests.close();
        self.requests.wait().await;
        self.die(Duration::ZERO).await;
    }

    /// Its Lease is deleted after `linger`.
    pub async fn die(self: Arc<Self>, linger: Duration) {
        let world = &self.api.world;
        world.note(format_args!("{} is dead", self.name));
        *self.life.lock() = Life::Dead;
        let panics = self.dismantle().await;
        assert!(panics.is_empty(), "{panics:?}");
        tokio::time::sleep(linger).await;
        world.leases.change(|leases| leases.replicas.remove(&self.name));
    }

    /// Returns the panics of its tasks.
    pub async fn dismantle(&self) -> Vec<TaskFailure> {
        // So that none of them takes a last step.
        self.api.troubles.add(Trouble::Frozen, Duration::from_secs(1));
        tokio::time::sleep(Duration::from_millis(1)).await;
        let panics = self.control.tasks().stop().await;
        // Its platform leads back to control, and would keep both in memory.
        self.control.remove(&service_id());
        panics
    }
}

//! Kills the leader while some service is in the middle of a switch.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::audit::FAILOVER;
use super::round::pause_up_to;
use crate::harness::process::Process;
use crate::install::support::release::{Release, Replica};

/// A switch takes at least 10 s, and a round notices its start within one.
const LATEST_KILL: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    HoldingToDirect,
    DirectToProxied,
    ProxiedToDirect,
}

#[derive(Clone)]
pub struct Kill {
    pub at: SystemTime,
    pub replica: IpAddr,
    pub during: Switch,
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { at, replica, during } = self;
        write!(f, "killed the leader {replica} during {during:?}, at {}", super::clock(*at))
    }
}

#[derive(Default)]
pub struct Killer {
    offers: watch::Sender<Option<Switch>>,
    kills: watch::Sender<Vec<Kill>>,
}

impl Killer {
    /// Says that a switch has just begun. The offer lapses if the last kill is not yet over.
    pub fn offer(&self, switch: Switch) {
        self.offers.send_replace(Some(switch));
    }

    pub fn kills(&self) -> Vec<Kill> {
        self.kills.borrow().clone()
    }

    /// Starts a wait for idleness anew at each kill, as a new leader starts the idle period anew.
    pub async fn after_last_kill<T>(&self, wait: impl AsyncFn() -> T) -> T {
        let mut kills = self.kills.subscribe();
        loop {
            tokio::select! {
                outcome = wait() => return outcome,
                _ = kills.changed() => {}
            }
        }
    }

    /// Kills one leader at a time, never twice in a row in the same kind of switch.
    pub async fn run(&self, release: &Release) -> Infallible {
        let mut last = None;
        loop {
            let mut offers = self.offers.subscribe();
            let during = loop {
                offers.changed().await.unwrap();
                if let Some(switch) = offers.borrow().filter(|&it| Some(it) != last) {
                    break switch;
                }
            };
            last = Some(during);
            let ((leader, process), ()) = tokio::join!(leader(release), pause_up_to(LATEST_KILL));
            let kill = Kill { at: SystemTime::now(), replica: leader.ip, during };
            eprintln!("{kill}");
            self.kills.send_modify(|it| it.push(kill));
            process.kill().await;

            tokio::time::sleep(FAILOVER).await;
            // The kubelet would restart a container that keeps dying later and later.
            release.namespace.kubectl(&format!("delete pod {}", leader.name)).await;
            release.until_rolled_out().await;
        }
    }
}

async fn leader(release: &Release) -> (Replica, Process) {
    let leader = release.leader().await;
    let process = Process::in_container(async || Some(leader.container.clone())).await;
    (leader, process)
}

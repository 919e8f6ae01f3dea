//! The request path: accepts callers, and forwards each request to a pod.
//!
//! A connection stays on one worker, a single-threaded runtime with upstream pools of its own, so
//! nothing here is shared between cores but the routing table's counters.

mod accept;
mod alarm;
mod batching;
mod caller;
mod connection;
mod convention;
mod door;
mod edge;
mod forward;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod head_scan;
mod headers;
mod hold;
pub mod limits;
mod refusal;
mod reply;
mod socket;
mod splice;
mod stand_in;
mod tcp;
mod tunnel;
mod upload;
mod upstream;
mod worker;

use std::io;
use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{mpsc, watch};

pub use accept::{BindError, bind_for};
pub use batching::Batching;
pub use convention::Convention;
pub use door::{Door, Doors};
pub use stand_in::WAITING_PAGE;

use crate::clock::{self, AtomicMoment};
use crate::metrics::ErrorCounters;
use crate::model::{Moment, Timeout};
use crate::routing::Table;
use crate::tasks::Tasks;
use crate::telemetry::Telemetry;

/// Callers count as gone once nothing new has come for this long.
const QUIET: Duration = Duration::from_millis(1500);
/// Callers that never go quiet are turned away after this.
const LONGEST_GOODBYE: Duration = Duration::from_secs(15);
/// Covers a failover. Past it nobody can take this replica out of the fronts: its rights may be gone.
const LONGEST_LISTING: Duration = Duration::from_secs(30);

pub struct Settings {
    pub workers: NonZeroUsize,
    pub batching: Batching,
    pub header_timeout: Timeout,
    pub max_connections: usize,
    /// Whose forwarding headers are believed. Without a list, everyone's.
    pub trusted_proxies: Option<Vec<IpNet>>,
    pub waiting_page: String,
    pub telemetry: Option<Arc<Telemetry>>,
    pub convention: Option<Arc<dyn Convention>>,
}

/// The steps of a shutdown, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Serving,
    /// Still accepting, but asking callers to reconnect elsewhere.
    Leaving,
    /// No longer accepting; connections close as their requests end.
    Closing,
    /// Whatever is left is dropped.
    Stopped,
}

/// What all workers share.
struct Shared {
    settings: Settings,
    table: Arc<Table>,
    /// Open connections, by worker.
    connections: Box<[AtomicUsize]>,
    accepting: AtomicBool,
    /// Kept only while leaving.
    last_arrival: AtomicMoment,
    /// Errors that belong to no service.
    errors: Arc<ErrorCounters>,
}

impl Shared {
    fn open_connections(&self) -> usize {
        self.connections.iter().map(|count| count.load(SeqCst)).sum()
    }
}

/// The running workers. Dropping this stops them at once and closes their sockets.
pub struct Proxy {
    shared: Arc<Shared>,
    stage: watch::Sender<Stage>,
    opened_doors: mpsc::Sender<door::Opened>,
}

impl Proxy {
    /// Starts the workers. They accept once `synced` is true; until then callers wait in the
    /// listeners' backlogs, since an empty table would answer them with 404.
    pub fn start(
        settings: Settings,
        listeners: Vec<TcpListener>,
        table: Arc<Table>,
        errors: Arc<ErrorCounters>,
        synced: watch::Receiver<bool>,
        tasks: &Tasks,
    ) -> io::Result<Self> {
        let workers = settings.workers.get();
        let shared = Arc::new(Shared {
            settings,
            table,
            connections: (0..workers).map(|_| AtomicUsize::new(0)).collect(),
            accepting: AtomicBool::new(false),
            last_arrival: AtomicMoment::default(),
            errors,
        });
        let (opened_doors, doors) = mpsc::channel(u16::MAX.into());
        let proxy = Self { shared, stage: watch::Sender::new(Stage::Serving), opened_doors };
        let (handoffs, inboxes): (Vec<_>, Vec<_>) =
            (0..workers).map(|_| mpsc::channel(limits::ACCEPT_BACKLOG as usize)).unzip();
        let mut acceptor = Some(accept::Acceptor { listeners, doors, handoffs, synced });
        for (number, inbox) in inboxes.into_iter().enumerate() {
            let (shared, stage) = (proxy.shared.clone(), proxy.stage.subscribe());
            let acceptor = acceptor.take();
            tasks.spawn_thread("worker", move || {
                worker::run(number, shared, stage, inbox, acceptor)
            })?;
        }
        Ok(proxy)
    }

    pub fn doors(&self) -> Doors {
        Doors { opened: self.opened_doors.clone(), stage: self.stage.clone() }
    }

    /// Accepts until nothing sends callers here and they have gone quiet, or `stop_accepting_by`
    /// comes. Then waits until every connection has finished its work.
    pub async fn drain(&self, stop_accepting_by: Moment, is_listed: impl Fn() -> bool) {
        self.stage.send_replace(Stage::Leaving);
        let (began, mut unlisted_at) = (clock::now(), clock::now());
        while self.shared.accepting.load(SeqCst) {
            if is_listed() {
                unlisted_at = clock::now().min(began + LONGEST_LISTING);
            }
            let quiet_at = unlisted_at.max(self.shared.last_arrival.get()) + QUIET;
            let closing_at = quiet_at.min(unlisted_at + LONGEST_GOODBYE).min(stop_accepting_by);
            if closing_at <= clock::now() {
                break;
            }
            tokio::time::sleep(alarm::TICK).await;
        }
        self.stage.send_replace(Stage::Closing);
        while self.shared.accepting.load(SeqCst) || self.open_connections() > 0 {
            tokio::time::sleep(alarm::TICK).await;
        }
    }

    pub fn open_connections(&self) -> usize {
        self.shared.open_connections()
    }

    /// Reads [`Self::open_connections`] without keeping the proxy running.
    pub fn connection_gauge(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let shared = self.shared.clone();
        move || shared.open_connections()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stage.send_replace(Stage::Stopped);
    }
}

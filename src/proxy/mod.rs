//! The request path: accepts callers, and forwards each request to a pod.
//!
//! A connection stays on one worker, a single-threaded runtime with upstream pools of its own, so
//! nothing here is shared between cores but the routing table's counters.

mod batching;
mod bind;
mod close;
mod connection;
mod downstream;
mod event_loop;
mod filter;
mod forward;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod h2_body;
mod header_case;
mod headers;
pub mod limits;
mod listener;
mod overload;
mod request_body;
mod shared;
mod socket;
mod splice;
mod timer;
mod upstream;
mod worker;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{mpsc, watch};

pub use batching::Batching;
pub use bind::{BindError, bind_for};
pub use filter::Filter;
pub use forward::WAITING_PAGE;
pub use listener::{Listener, Listeners};
pub use shared::Settings;

use self::shared::{Shared, Stage};
use crate::budget::MemoryGauge;
use crate::clock::{self, AtomicMoment};
use crate::metrics::ErrorCounters;
use crate::model::Moment;
use crate::routing::Table;
use crate::tasks::Tasks;

/// Callers count as gone once nothing new has come for this long.
const QUIET: Duration = Duration::from_millis(1500);
/// Callers that never go quiet are turned away after this.
const LONGEST_GOODBYE: Duration = Duration::from_secs(15);
/// Covers a failover. Past it nobody can take this replica out of the fronts: its rights may be gone.
const LONGEST_LISTING: Duration = Duration::from_secs(30);

/// The running workers. Dropping this stops them at once and closes their sockets.
pub struct Proxy {
    shared: Arc<Shared>,
    stage: watch::Sender<Stage>,
    opened_listeners: mpsc::Sender<listener::Opened>,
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
            unrouted: settings.budgets.open_account(),
            memory: MemoryGauge::open()?,
            settings,
            table,
            connections: (0..workers).map(|_| AtomicUsize::new(0)).collect(),
            accepting: AtomicBool::new(false),
            last_arrival: AtomicMoment::default(),
            errors,
        });
        let (opened_listeners, opened) = mpsc::channel(u16::MAX.into());
        let proxy = Self { shared, stage: watch::Sender::new(Stage::Serving), opened_listeners };
        let (handoffs, inboxes): (Vec<_>, Vec<_>) =
            (0..workers).map(|_| mpsc::channel(limits::ACCEPT_BACKLOG as usize)).unzip();
        let mut acceptor = Some(downstream::Acceptor { listeners, opened, handoffs, synced });
        for (number, inbox) in inboxes.into_iter().enumerate() {
            let (shared, stage) = (proxy.shared.clone(), proxy.stage.subscribe());
            let acceptor = acceptor.take();
            tasks.spawn_thread("worker", move || {
                event_loop::run(number, shared, stage, inbox, acceptor)
            })?;
        }
        Ok(proxy)
    }

    pub fn listeners(&self) -> Listeners {
        Listeners { opened: self.opened_listeners.clone(), stage: self.stage.clone() }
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
            tokio::time::sleep(timer::TICK).await;
        }
        self.stage.send_replace(Stage::Closing);
        while self.shared.accepting.load(SeqCst) || self.open_connections() > 0 {
            tokio::time::sleep(timer::TICK).await;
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

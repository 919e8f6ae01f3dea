//! What all workers share: the settings, the routing table and the count of connections.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ipnet::IpNet;

use super::filter::Filter;
use crate::budget::{Account, Budgets, MemoryGauge};
use crate::clock::{self, AtomicMoment};
use crate::metrics::ErrorCounters;
use crate::model::{Moment, Timeout};
use crate::routing::Table;
use crate::telemetry::Telemetry;

pub struct Settings {
    pub workers: NonZeroUsize,
    pub header_timeout: Timeout,
    pub max_connections: usize,
    pub budgets: Arc<Budgets>,
    /// Whose forwarding headers are believed. Without a list, everyone's.
    pub trusted_proxies: Option<Vec<IpNet>>,
    pub waiting_page: String,
    pub telemetry: Option<Arc<Telemetry>>,
    pub filter: Option<Arc<dyn Filter>>,
}

/// The steps of a shutdown, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Serving,
    /// Still accepting, but asking callers to reconnect elsewhere.
    Leaving,
    /// No longer accepting; connections close as their requests end.
    Closing,
    /// Whatever is left is dropped.
    Stopped,
}

pub struct Shared {
    pub settings: Settings,
    pub table: Arc<Table>,
    /// Errors that belong to no service.
    pub errors: Arc<ErrorCounters>,
    /// Pays for a connection until a request on it names a service.
    pub unrouted: Arc<Account>,
    pub memory: MemoryGauge,
    /// Open connections, by worker.
    connections: Box<[AtomicUsize]>,
    is_accepting: AtomicBool,
    last_arrival: AtomicMoment,
}

impl Shared {
    pub fn new(
        settings: Settings,
        table: Arc<Table>,
        errors: Arc<ErrorCounters>,
    ) -> io::Result<Self> {
        let connections = (0..settings.workers.get()).map(|_| AtomicUsize::new(0)).collect();
        let (unrouted, memory) = (settings.budgets.open_account(), MemoryGauge::open()?);
        let (is_accepting, last_arrival) = Default::default();
        Ok(Self {
            settings,
            table,
            errors,
            unrouted,
            memory,
            connections,
            is_accepting,
            last_arrival,
        })
    }

    pub fn open_connections(&self) -> usize {
        (0..self.connections.len()).map(|worker| self.connections_of(worker)).sum()
    }

    pub fn connections_of(&self, worker: usize) -> usize {
        self.connections[worker].load(SeqCst)
    }

    pub fn count_opened(&self, worker: usize) {
        self.connections[worker].fetch_add(1, SeqCst);
    }

    pub fn count_closed(&self, worker: usize) {
        self.connections[worker].fetch_sub(1, SeqCst);
    }

    pub fn is_accepting(&self) -> bool {
        self.is_accepting.load(SeqCst)
    }

    pub fn set_accepting(&self, is_accepting: bool) {
        self.is_accepting.store(is_accepting, SeqCst);
    }

    /// When a connection or request last came. It is kept only during a shutdown.
    pub fn last_arrival(&self) -> Moment {
        self.last_arrival.get()
    }

    pub fn note_arrival(&self) {
        self.last_arrival.set(clock::now());
    }
}

//! What all workers share: the settings, the routing table and the count of connections.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ipnet::IpNet;

use super::batching::Batching;
use super::filter::Filter;
use crate::budget::{Account, Budgets, MemoryGauge};
use crate::clock::AtomicMoment;
use crate::metrics::ErrorCounters;
use crate::model::Timeout;
use crate::routing::Table;
use crate::telemetry::Telemetry;

pub struct Settings {
    pub workers: NonZeroUsize,
    pub batching: Batching,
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
    /// Open connections, by worker.
    pub connections: Box<[AtomicUsize]>,
    pub accepting: AtomicBool,
    /// Kept only while leaving.
    pub last_arrival: AtomicMoment,
    /// Errors that belong to no service.
    pub errors: Arc<ErrorCounters>,
    /// Pays for a connection until a request on it names a service.
    pub unrouted: Arc<Account>,
    pub memory: MemoryGauge,
}

impl Shared {
    pub fn open_connections(&self) -> usize {
        self.connections.iter().map(|count| count.load(SeqCst)).sum()
    }
}

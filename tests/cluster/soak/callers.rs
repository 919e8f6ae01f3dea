//! The soak's load: callers that each make one call at a time, at a seeded pace.
//!
//! A caller sends a call again only if its protocol says that it was not taken, and then under the
//! same id, so that the audit would see a second execution.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::call::Kind::{Get, Grpc, GrpcStream, Post, SlowGet, SlowPost, Upload, WebSocket};
use super::call::{self, Failure, Kind, describe};
use super::node::Dials;
use super::record::Call;
use super::workloads::Role::{Busy, Intermittent, Limited};
use super::workloads::{Role, Service};
use crate::harness::caller::Connection;
use crate::harness::workload::Protocol;

/// Twice the longest fault.
const GIVE_UP: Duration = Duration::from_secs(100);
/// A caller that was held up makes up for this much lost time, as fast as it is answered.
const MAX_CATCH_UP: Duration = Duration::from_secs(10);
const MAX_SENDS: usize = 3;

struct Pattern {
    service: Role,
    callers: usize,
    kinds: &'static [Kind],
    /// Milliseconds from the start of one call to that of the next.
    gap: Range<u64>,
    /// A connection is kept for this many calls on average.
    reuse: u32,
}

const EVERY_KIND: &[Kind] = &[Get, SlowGet, Post, SlowPost, Upload, Grpc, GrpcStream, WebSocket];

/// About 1,200 calls a second, from enough callers that a slow machine can batch its work.
const PATTERNS: [Pattern; 9] = [
    Pattern { service: Busy, callers: 128, kinds: &[Get, Post], gap: 0..270, reuse: 500 },
    Pattern { service: Busy, callers: 4, kinds: &[SlowGet, SlowPost], gap: 0..200, reuse: 100 },
    Pattern { service: Busy, callers: 1, kinds: &[Get, Post, Upload], gap: 0..200, reuse: 1 },
    Pattern { service: Busy, callers: 16, kinds: &[Grpc], gap: 0..270, reuse: 500 },
    Pattern { service: Busy, callers: 4, kinds: &[GrpcStream], gap: 400..800, reuse: 20 },
    Pattern { service: Busy, callers: 8, kinds: &[WebSocket], gap: 500..1000, reuse: 1 },
    Pattern {
        service: Limited,
        callers: 6,
        kinds: &[Get, Post, SlowPost],
        gap: 0..200,
        reuse: 100,
    },
    Pattern { service: Limited, callers: 4, kinds: EVERY_KIND, gap: 0..500, reuse: 20 },
    Pattern { service: Intermittent, callers: 1, kinds: EVERY_KIND, gap: 3000..7000, reuse: 1 },
];

pub struct Callers {
    callers: JoinSet<Vec<Call>>,
    stop: CancellationToken,
}

struct Caller {
    pattern: &'static Pattern,
    http: SocketAddr,
    grpc: SocketAddr,
    rng: Rng,
    source: SocketAddr,
    kept: Option<(Protocol, Connection)>,
}

impl Callers {
    pub fn start(services: &[Service], rng: &mut Rng) -> Self {
        let stop = CancellationToken::new();
        let habits =
            PATTERNS.iter().flat_map(|pattern| std::iter::repeat_n(pattern, pattern.callers));
        let callers = habits.map(|pattern| {
            let service = services.iter().find(|service| service.role == pattern.service).unwrap();
            let (http, grpc) = (service.front(Protocol::Http1), service.front(Protocol::H2c));
            let source = ([0; 4], 0).into();
            Caller { pattern, http, grpc, rng: rng.fork(), source, kept: None }.run(stop.clone())
        });
        Self { callers: callers.collect(), stop }
    }

    /// Waits for the open calls, closes every connection, and gives all the calls.
    pub async fn stop(self) -> impl Iterator<Item = Call> {
        self.stop.cancel();
        self.callers.join_all().await.into_iter().flatten()
    }
}

impl Caller {
    async fn run(mut self, stop: CancellationToken) -> Vec<Call> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let Pattern { service, kinds, gap, reuse, .. } = self.pattern;
        let (mut calls, mut due) = (Vec::new(), Instant::now());
        while !stop.is_cancelled() {
            let (id, kind) = (IDS.fetch_add(1, Relaxed), *self.rng.choice(*kinds).unwrap());
            let began = SystemTime::now();
            let outcome = timeout(GIVE_UP, self.call(kind, id)).await;
            let outcome = outcome.unwrap_or(Err(Failure::Unanswered));
            if self.rng.u32(..*reuse) == 0 {
                self.kept = None;
            }
            let open = began..SystemTime::now();
            calls.push(Call { id, service: *service, kind, source: self.source, open, outcome });

            due += Duration::from_millis(self.rng.u64(gap.clone()));
            due = due.max(Instant::now() - MAX_CATCH_UP);
            stop.run_until_cancelled(sleep_until(due)).await;
        }
        calls
    }

    async fn call(&mut self, kind: Kind, id: u64) -> Result<(), Failure> {
        let protocol = kind.protocol();
        let mut kept = self.kept.take().filter(|(speaks, _)| *speaks == protocol);
        if kind == WebSocket {
            drop(kept);
            return call::exchange_messages(self.dial(protocol).await?, id).await;
        }
        for _ in 0..MAX_SENDS {
            let mut connection = match kept.take() {
                Some((_, connection)) => connection,
                None => {
                    let opened = Connection::over(self.dial(protocol).await?, protocol).await;
                    opened.map_err(|error| Failure::Unconnected(describe(error)))?
                }
            };
            match call::exchange(&mut connection, kind, id).await {
                Err(Failure::Unsent) => {}
                outcome => {
                    self.kept = outcome.is_ok().then_some((protocol, connection));
                    return outcome;
                }
            }
        }
        Err(Failure::Unsent)
    }

    async fn dial(&mut self, protocol: Protocol) -> Result<TcpStream, Failure> {
        let socket = Dials::socket();
        self.source = socket.local_addr().unwrap();
        let front = if protocol == Protocol::H2c { self.grpc } else { self.http };
        socket.connect(front).await.map_err(|error| Failure::Unconnected(describe(error)))
    }
}

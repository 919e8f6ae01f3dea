//! The soak's load: callers on two nodes that each make one call at a time, at a seeded pace.
//!
//! A caller sends a call again only if its protocol says that it was not taken, and then under the
//! same id, so that the audit would see a second execution.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use socket2::{SockRef, TcpKeepalive};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::call::Kind::{Get, Grpc, GrpcStream, Post, SlowGet, SlowPost, Upload, WebSocket};
use super::call::{self, Failure, Kind, describe};
use super::record::{Call, FailedDial, Record};
use super::workloads::Role::{Busy, Bypassed, Dependency, Entry, Intermittent, Limited, Secure};
use super::workloads::{Role, Service, Target};
use crate::harness::caller::{Connection, HOST, Transport};
use crate::harness::node::Node;
use crate::harness::workload::Protocol;
use crate::install::in_place::support::callers::nodes;
use crate::install::in_place::support::destinations::ConnectionId;

/// Twice the longest fault.
const GIVE_UP: Duration = Duration::from_secs(100);
/// A caller that was held up makes up for this much lost time, as fast as it is answered.
const MAX_CATCH_UP: Duration = Duration::from_secs(10);
const MAX_SENDS: usize = 3;
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// A process that dies on a silent node tells nobody, so its callers have to ask.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(5))
    .with_interval(Duration::from_secs(2))
    .with_retries(50);

struct Pattern {
    /// A caller calls each in turn.
    services: &'static [Role],
    callers: usize,
    kinds: &'static [Kind],
    /// Milliseconds from the start of one call to that of the next.
    gap: Range<u64>,
    /// A connection is kept for this many calls on average.
    reuse: u32,
}

const fn pattern(
    services: &'static [Role],
    callers: usize,
    kinds: &'static [Kind],
    gap: Range<u64>,
    reuse: u32,
) -> Pattern {
    Pattern { services, callers, kinds, gap, reuse }
}

const EVERY_KIND: &[Kind] = &[Get, SlowGet, Post, SlowPost, Upload, Grpc, GrpcStream, WebSocket];

/// About 4,500 calls a second, from enough callers that a slow machine can batch its work.
const PATTERNS: &[Pattern] = &[
    pattern(&[Busy], 256, &[Get, Post], 0..135, 2000),
    pattern(&[Busy], 4, &[SlowGet, SlowPost], 0..200, 100),
    pattern(&[Busy], 2, &[Get, Post, Upload], 0..400, 1),
    pattern(&[Busy], 16, &[Grpc], 0..200, 500),
    pattern(&[Busy], 4, &[GrpcStream], 400..800, 20),
    pattern(&[Busy], 8, &[WebSocket], 500..1000, 1),
    pattern(&[Limited], 6, &[Get, Post, SlowPost], 0..200, 100),
    pattern(&[Limited], 4, EVERY_KIND, 0..500, 20),
    pattern(&[Secure], 16, &[Get, Post], 0..200, 500),
    pattern(&[Secure], 8, &[Grpc], 0..200, 500),
    pattern(&[Secure], 4, EVERY_KIND, 0..800, 20),
    pattern(&[Intermittent], 1, EVERY_KIND, 3000..7000, 1),
    pattern(&[Bypassed], 8, &[Get, Post], 0..100, 100),
    pattern(&[Bypassed], 4, EVERY_KIND, 0..500, 5),
    pattern(&[Entry], 8, &[Get, Post], 0..100, 100),
    // A call to a dependency wakes nothing, so it follows one to the entry.
    pattern(&[Entry, Dependency], 4, EVERY_KIND, 0..500, 1),
];

const BURST_SECONDS: Range<u64> = 15..25;
/// The seconds between the bursts of a service's callers. They end before, during or after its sleep.
const PAUSES: [(Role, Range<u64>); 2] = [(Bypassed, 5..120), (Entry, 5..60)];

pub struct Callers {
    callers: JoinSet<Caller>,
    stop: CancellationToken,
    _bursts: JoinSet<()>,
}

struct Caller {
    pattern: &'static Pattern,
    node: &'static Node,
    rng: Rng,
    connection: ConnectionId,
    dialed_at: SystemTime,
    kept: Option<(Protocol, Connection)>,
    calls: Vec<Call>,
    failed_dials: Vec<FailedDial>,
    resends: usize,
}

impl Callers {
    pub async fn start(services: &[Service], rng: &mut Rng) -> Self {
        let (mut callers, stop, mut bursts) =
            (JoinSet::new(), CancellationToken::new(), JoinSet::new());
        let switches = Role::ALL.map(|role| {
            let (switch, is_on) = watch::channel(true);
            if let Some((_, pause)) = PAUSES.into_iter().find(|(it, _)| *it == role) {
                bursts.spawn(alternate(switch, pause, rng.fork()));
            }
            is_on
        });
        let patterns = PATTERNS.iter().flat_map(|it| std::iter::repeat_n(it, it.callers));
        for (pattern, node) in patterns.zip(nodes().await.iter().cycle()) {
            let target = |role: &Role| (*role, services[*role as usize].target.clone());
            let targets = pattern.services.iter().map(target).collect();
            let is_on = switches[pattern.services[0] as usize].clone();
            let (rng, connection, dialed_at) =
                (rng.fork(), ConnectionId::next(), SystemTime::now());
            let (kept, calls, failed_dials, resends) = Default::default();
            let caller = Caller {
                pattern,
                node,
                rng,
                connection,
                dialed_at,
                kept,
                calls,
                failed_dials,
                resends,
            };
            callers.spawn(caller.run(targets, is_on, stop.clone()));
        }
        Self { callers, stop, _bursts: bursts }
    }

    /// Waits for the open calls, closes every connection, and adds what happened to `record`.
    pub async fn stop(self, record: &mut Record) {
        self.stop.cancel();
        for caller in self.callers.join_all().await {
            record.calls.extend(caller.calls);
            record.failed_dials.extend(caller.failed_dials);
            record.resends += caller.resends;
        }
    }
}

async fn alternate(switch: watch::Sender<bool>, pause: Range<u64>, mut rng: Rng) {
    for (is_on, seconds) in [(true, BURST_SECONDS), (false, pause)].into_iter().cycle() {
        switch.send_replace(is_on);
        sleep(Duration::from_secs(rng.u64(seconds))).await;
    }
}

impl Caller {
    async fn run(
        mut self,
        targets: Vec<(Role, Target)>,
        mut is_on: watch::Receiver<bool>,
        stop: CancellationToken,
    ) -> Self {
        let mut due = Instant::now();
        while !stop.is_cancelled() {
            for (service, target) in &targets {
                self.call(*service, target).await;
            }
            due += Duration::from_millis(self.rng.u64(self.pattern.gap.clone()));
            due = due.max(Instant::now() - MAX_CATCH_UP);
            stop.run_until_cancelled(sleep_until(due)).await;
            if !*is_on.borrow() {
                self.kept = None;
                stop.run_until_cancelled(async { is_on.wait_for(|is_on| *is_on).await.is_ok() })
                    .await;
                due = Instant::now();
            }
        }
        self.kept = None;
        self
    }

    async fn call(&mut self, service: Role, target: &Target) {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let (id, kind) = (IDS.fetch_add(1, Relaxed), *self.rng.choice(self.pattern.kinds).unwrap());
        let began = SystemTime::now();
        let outcome = timeout(GIVE_UP, self.send(service, target, kind, id)).await;
        let outcome = outcome.unwrap_or(Err(Failure::Unanswered));
        if self.rng.u32(..self.pattern.reuse) == 0 {
            self.kept = None;
        }
        let (connection, dialed_at, open) =
            (self.connection, self.dialed_at, began..SystemTime::now());
        self.calls.push(Call { id, service, kind, connection, dialed_at, open, outcome });
    }

    async fn send(
        &mut self,
        service: Role,
        target: &Target,
        kind: Kind,
        id: u64,
    ) -> Result<(), Failure> {
        let protocol = kind.protocol();
        let mut kept = self.kept.take().filter(|(speaks, _)| *speaks == protocol);
        if kind == WebSocket {
            drop(kept);
            return call::exchange_messages(self.dial(service, target, protocol).await, id).await;
        }
        for _ in 0..MAX_SENDS {
            let mut connection = match kept.take() {
                Some((_, connection)) => connection,
                None => {
                    let stream = self.dial(service, target, protocol).await;
                    let opened = Connection::over(stream, protocol).await;
                    opened.map_err(|error| Failure::Broken(describe(error)))?
                }
            };
            match call::exchange(&mut connection, kind, id).await {
                Err(Failure::Unsent) => self.resends += 1,
                outcome => {
                    self.kept = outcome.is_ok().then_some((protocol, connection));
                    return outcome;
                }
            }
        }
        Err(Failure::Unsent)
    }

    /// Dials until it has a connection, and notes each failure for the audit.
    async fn dial(
        &mut self,
        service: Role,
        target: &Target,
        protocol: Protocol,
    ) -> Box<dyn Transport> {
        loop {
            let began = SystemTime::now();
            (self.connection, self.dialed_at) = (ConnectionId::next(), began);
            let cause = match connect(self.connection, self.node, target, protocol).await {
                Ok(stream) => return stream,
                Err(error) => describe(error),
            };
            let (address, connection, open) =
                (target.ip, self.connection, began..SystemTime::now());
            self.failed_dials.push(FailedDial { service, address, connection, open, cause });
            sleep(REDIAL_AFTER).await;
        }
    }
}

async fn connect(
    id: ConnectionId,
    from: &Node,
    target: &Target,
    protocol: Protocol,
) -> io::Result<Box<dyn Transport>> {
    let stream = id.connect(from, target.address(protocol)).await?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    let Some(authority) = &target.tls else { return Ok(Box::new(stream)) };
    let offered = if protocol == Protocol::H2c { "h2" } else { "http/1.1" };
    Ok(Box::new(authority.handshake(stream, HOST, &[offered]).await?))
}

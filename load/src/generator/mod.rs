//! The load generator.
//!
//! At a fixed rate a request is timed from when it was due, not from when it left. A stall in the
//! target therefore shows in every request that it delayed.

mod cause;
mod latency;
mod profile;
mod sender;
mod stats;
mod timeline;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, iter, thread};

use anyhow::Result;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout_at};

pub use self::cause::Cause;
pub use self::latency::Latencies;
pub use self::profile::{Profile, Stage};
pub use self::sender::{Protocol, Request, Route, Sender, http_url};
pub use self::stats::{Mark, Sample, Summary};
use self::stats::{Saturation, Stats};
pub use self::timeline::{Point, Replicas};
use crate::process;

/// The most open requests, which bounds the memory that a stalled target can cost.
pub const MAX_IN_FLIGHT: u32 = 50_000;
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);
const REPLICAS_PERIOD: Duration = Duration::from_millis(200);

pub enum Load {
    Rate(Profile),
    Concurrency(Profile),
    /// This many requests, all due at once.
    Burst(u32),
}

impl Load {
    pub fn duration(&self) -> Duration {
        match self {
            Self::Rate(profile) | Self::Concurrency(profile) => profile.duration(),
            Self::Burst(_) => Duration::ZERO,
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rate(profile) => write!(f, "Requests a second: {profile}"),
            Self::Concurrency(profile) => write!(f, "Requests in flight: {profile}"),
            Self::Burst(requests) => write!(f, "{requests} requests at once"),
        }
    }
}

/// One run: a clock, a count of requests and statistics, shared by all the loads that it drives.
#[derive(Clone)]
pub struct Generator(Arc<Shared>);

struct Shared {
    sender: Sender,
    timeout: Duration,
    request: Box<dyn Fn(u64) -> Request + Send + Sync>,
    started: Instant,
    busy_before: Duration,
    next_number: AtomicU64,
    /// The most requests that could be worked on at once.
    parallelism: AtomicU32,
    permits: Arc<Semaphore>,
    stats: Mutex<Stats>,
}

impl Generator {
    /// `request` makes the request of a given number; they count from 0.
    pub fn new(
        sender: Sender,
        timeout: Duration,
        request: impl Fn(u64) -> Request + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            sender,
            timeout,
            request: Box::new(request),
            started: Instant::now(),
            busy_before: process::own_busy_time(),
            next_number: AtomicU64::new(0),
            parallelism: AtomicU32::new(u32::MAX),
            permits: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
            stats: Mutex::default(),
        }))
    }

    /// Keeps each request for [`Self::samples`]. The caller bounds their number.
    pub fn keeping_samples(self) -> Self {
        self.0.stats.lock().samples = Some(Vec::new());
        self
    }

    /// Sends until the load or `stop` ends, then waits for the requests in flight.
    pub async fn drive(&self, load: &Load, stop: impl Future<Output = ()>) -> Result<()> {
        let begin = Instant::now();
        let sending = async {
            match load {
                Load::Rate(profile) => self.pace(begin, profile.clone().schedule()).await?,
                Load::Concurrency(profile) => self.call(begin, profile).await?,
                &Load::Burst(count) => {
                    self.pace(begin, iter::repeat_n(Duration::ZERO, count as usize)).await?;
                }
            }
            sleep_until((begin + load.duration()).into()).await;
            anyhow::Ok(())
        };
        tokio::select! {
            result = sending => result?,
            () = stop => {}
        }
        drop(self.0.permits.acquire_many(MAX_IN_FLIGHT).await?);
        Ok(())
    }

    /// Keeps the schedule on a thread, because tokio's timers would add a millisecond to latencies.
    async fn pace(
        &self,
        begin: Instant,
        schedule: impl Iterator<Item = Duration> + Send + 'static,
    ) -> Result<()> {
        let (done, finished) = oneshot::channel();
        let (generator, runtime) = (self.clone(), Handle::current());
        thread::Builder::new().name("pacer".to_owned()).spawn(move || {
            for due in schedule.map(|offset| begin + offset) {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // Taken before the look at `done`, so that `drive` waits for this request too.
                let permit = generator.0.permits.clone().try_acquire_owned();
                if done.is_closed() {
                    return;
                }
                let generator = generator.clone();
                match permit {
                    Ok(permit) => drop(runtime.spawn(async move {
                        generator.exchange(due).await;
                        drop(permit);
                    })),
                    Err(_) => generator.record(generator.number(), due, due, Err(Cause::NotSent)),
                }
            }
            let _ = done.send(());
        })?;
        Ok(finished.await?)
    }

    async fn call(&self, begin: Instant, profile: &Profile) -> Result<()> {
        let count = profile.callers()?;
        self.0.parallelism.store(count, Relaxed);
        let mut callers = JoinSet::new();
        for caller in 0..count {
            let (generator, profile) = (self.clone(), profile.clone());
            callers.spawn(async move {
                while let Some(turn) = profile.next_turn(caller, begin.elapsed()) {
                    if turn > begin.elapsed() {
                        sleep_until((begin + turn).into()).await;
                    }
                    generator.exchange(Instant::now()).await;
                }
            });
        }
        callers.join_all().await;
        Ok(())
    }

    async fn exchange(&self, due: Instant) {
        let (number, begun) = (self.number(), Instant::now());
        let sending = self.0.sender.send((self.0.request)(number));
        let result = timeout_at((due + self.0.timeout).into(), sending).await;
        self.record(number, due, begun, result.unwrap_or(Err(Cause::Timeout)));
    }

    fn number(&self) -> u64 {
        self.0.next_number.fetch_add(1, Relaxed)
    }

    fn record(&self, number: u64, due: Instant, begun: Instant, result: Result<(), Cause>) {
        let sample = Sample { number, due: due - self.0.started, ended: self.elapsed(), result };
        self.0.stats.lock().record(sample, begun - due);
    }

    pub fn elapsed(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub fn mark(&self, label: &'static str) {
        self.0.stats.lock().marks.push(Mark { at_seconds: self.elapsed().as_secs_f64(), label });
    }

    /// Keeps `bar` up to date, in milliseconds of the run.
    pub async fn show_progress(&self, bar: &ProgressBar) -> Infallible {
        loop {
            let (succeeded, failed, p99) = {
                let stats = self.0.stats.lock();
                (stats.succeeded, stats.failed, stats.latencies.percentile(99.0))
            };
            let p99 = p99.map(|p99| format!(", p99 {p99}")).unwrap_or_default();
            bar.set_message(format!("{succeeded} succeeded, {failed} failed{p99}"));
            bar.set_position(self.elapsed().as_millis() as u64);
            sleep(PROGRESS_PERIOD).await;
        }
    }

    /// Keeps asking `count` for the plot of replicas.
    pub async fn count_replicas(&self, count: impl AsyncFn() -> Option<Replicas>) -> Infallible {
        loop {
            if let Some(replicas) = count().await {
                self.record_replicas(replicas);
            }
            sleep(REPLICAS_PERIOD).await;
        }
    }

    pub fn record_replicas(&self, replicas: Replicas) {
        self.0.stats.lock().timeline.record_replicas(self.elapsed(), replicas);
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.0.stats.lock().samples.clone().unwrap_or_default()
    }

    pub fn summary(&self) -> Summary {
        let elapsed = self.elapsed();
        let workers = Handle::current().metrics().num_workers() as u32;
        let cores = workers.min(self.0.parallelism.load(Relaxed));
        let busy = process::own_busy_time().saturating_sub(self.0.busy_before);
        let busy_share = busy.div_duration_f64(elapsed * cores).min(1.0);
        let saturation = Saturation { busy_share, connection_waits: self.0.sender.waits() };
        self.0.stats.lock().summary(elapsed, &saturation)
    }
}

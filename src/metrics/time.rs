//! Measurements of time.

use std::time::Duration;

use parking_lot::Mutex;

use super::counter::Counter;
use crate::model::Moment;

/// Bucket bounds in microseconds, from a warm request to the start of a model server.
const BOUNDS: [u64; 15] = [
    1_000,
    2_500,
    10_000,
    25_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    60_000_000,
    180_000_000,
    600_000_000,
];

#[derive(Debug, Default)]
pub struct Seconds(Counter);

impl Seconds {
    pub fn add(&self, duration: Duration) {
        self.0.add(micros(duration));
    }

    pub fn get(&self) -> Duration {
        Duration::from_micros(self.0.get())
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into())
}

#[derive(Debug, Default)]
pub struct Histogram {
    pub sum: Seconds,
    /// One for each bound, and one for `+Inf`.
    buckets: [Counter; BOUNDS.len() + 1],
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let micros = micros(duration);
        self.buckets[BOUNDS.iter().take_while(|bound| **bound < micros).count()].add_one();
        self.sum.0.add(micros);
    }

    /// How many samples were at most each bound, and how many there were in all.
    pub fn cumulative(&self) -> ([(Duration, u64); BOUNDS.len()], u64) {
        let mut total = 0;
        let buckets = std::array::from_fn(|index| {
            total += self.buckets[index].get();
            (Duration::from_micros(BOUNDS[index]), total)
        });
        (buckets, total + self.buckets[BOUNDS.len()].get())
    }
}

/// A workload's cold starts.
#[derive(Debug, Default)]
pub struct Starts {
    pub durations: Histogram,
    /// When the one under way began, and how long the last one took.
    progress: Mutex<(Option<Moment>, Option<Duration>)>,
}

impl Starts {
    pub fn progress(&self) -> (Option<Moment>, Option<Duration>) {
        *self.progress.lock()
    }

    pub fn set_began(&self, began: Option<Moment>) {
        self.progress.lock().0 = began;
    }

    pub fn finished(&self, took: Duration) {
        self.durations.observe(took);
        *self.progress.lock() = (None, Some(took));
    }

    /// Takes the last duration from an earlier process, unless this one has its own.
    pub fn restore_last(&self, took: Option<Duration>) {
        let last = &mut self.progress.lock().1;
        *last = last.or(took);
    }
}

/// Since when a workload has been asleep, and for how long it was before.
#[derive(Debug, Default)]
pub struct Sleeps(Mutex<(Option<Moment>, Duration)>);

impl Sleeps {
    pub fn set(&self, is_asleep: bool, now: Moment) {
        let total = self.total(now);
        *self.0.lock() = (is_asleep.then_some(now), total);
    }

    pub fn is_asleep(&self) -> bool {
        self.0.lock().0.is_some()
    }

    pub fn total(&self, now: Moment) -> Duration {
        let (since, before) = *self.0.lock();
        before + since.map(|since| now - since).unwrap_or_default()
    }
}

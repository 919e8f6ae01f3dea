//! The process's one clock.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Release, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::model::Moment;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[cfg(test)]
thread_local! {
    /// When the simulated process that is running began, on the runtime's paused clock.
    pub static SIMULATED_ORIGIN: std::cell::Cell<Option<tokio::time::Instant>> =
        const { std::cell::Cell::new(None) };
}

pub fn now() -> Moment {
    // Strictly after `Moment::START`, which stands for "not yet".
    Moment::from_nanos(1) + uptime()
}

fn uptime() -> Duration {
    #[cfg(test)]
    if let Some(origin) = SIMULATED_ORIGIN.get() {
        return origin.elapsed();
    }
    ORIGIN.elapsed()
}

/// Sleeps until `deadline`. `Moment::NEVER`, which most loops of a service wait for, takes no
/// timer.
pub async fn sleep_until(deadline: Moment) {
    /// One sleep's limit: the runtime's timers do not reach far.
    const MAX_SLEEP: Duration = Duration::from_secs(86_400);
    if deadline == Moment::NEVER {
        return std::future::pending().await;
    }
    while now() < deadline {
        sleep((deadline - now()).min(MAX_SLEEP)).await;
    }
}

/// A sleep that takes room only while it lasts, for the loops that every service has.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> {
    Box::pin(tokio::time::sleep(duration))
}

/// A [`Moment`] that threads share.
#[derive(Debug, Default)]
pub struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    pub fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.as_nanos()))
    }

    pub fn get(&self) -> Moment {
        Moment::from_nanos(self.0.load(SeqCst))
    }

    /// A cheaper `set`, for when another atomic write follows that readers load first.
    pub fn set_release(&self, moment: Moment) {
        self.0.store(moment.as_nanos(), Release);
    }

    pub fn set(&self, moment: Moment) {
        self.0.store(moment.as_nanos(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loop_that_may_sleep_carries_no_timer() {
        let sizes = [size_of_val(&sleep_until(Moment::NEVER)), size_of_val(&sleep(Duration::ZERO))];
        assert!(sizes.iter().all(|size| *size < size_of::<tokio::time::Sleep>() / 2), "{sizes:?}");
    }
}

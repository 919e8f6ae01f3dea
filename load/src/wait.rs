//! Waits that end at a deadline, or when the user interrupts.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Polls `check` until it yields a value or an error, for at most `limit`.
pub async fn until<T>(
    what: &str,
    limit: Duration,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let polling = async {
        loop {
            match check().await? {
                Some(value) => return Ok(value),
                None => sleep(POLL_PERIOD).await,
            }
        }
    };
    timeout(limit, polling).await.map_err(|_| anyhow!("waited {limit:?} in vain for {what}"))?
}

/// Listens for SIGINT and SIGTERM from now on; the future ends at the first of them.
pub fn interrupt() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Drops `work` on an interrupt, so that its destructors stop what it started.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = interrupt()? => bail!("interrupted"),
        result = work => result,
    }
}

//! Puts a workload to sleep.
//!
//! Dispatch stops in every replica before zero is written, so a request that races a sleep waits
//! and wakes the workload again.

use std::num::NonZeroU32;
use std::pin::pin;
use std::time::Duration;

use super::Driver;
use crate::clock;
use crate::control::EventReason;
use crate::model::{Phase, ScalePolicy};

/// How long requests are kept from healthy pods while a write of zero is on its way.
const PROMPT_WRITE: Duration = Duration::from_secs(1);

impl Driver<'_> {
    pub(super) async fn sleep(&mut self, policy: ScalePolicy, replicas: NonZeroU32) {
        let controller = self.controller;
        if let Err(error) = self.workload.record_restore(replicas).await {
            self.wrote(Err(error), 0, clock::now());
            return;
        }
        let decided = clock::now();
        controller.suspend();
        if !self.leadership.suspend_peers().await {
            self.scaler.failed(clock::now());
            return self.resume(false);
        }
        // Only now is it certain: a request that this look misses will find no pod.
        controller.refresh_company();
        let seen = self.input();
        let is_paused = seen.paused_since.is_some();
        if !self.scaler.is_due_to_sleep(&policy, &seen, clock::now()) {
            return self.resume(false);
        }

        let (target, scale) = (self.target.clone(), self.scale.clone());
        let mut write = pin!(self.workload.write_scale(&target, &scale, 0));
        let written = match tokio::time::timeout(PROMPT_WRITE, &mut write).await {
            Ok(written) => written,
            Err(_) => {
                self.resume(false);
                write.await
            }
        };
        let (what, why) = match self.scaler.phase() {
            _ if is_paused => (EventReason::Sleeping, "it is paused".to_owned()),
            _ if seen.sleep_ordered.is_some() => {
                (EventReason::Sleeping, "it was asked to".to_owned())
            }
            Some(Phase::Waking) => (
                EventReason::StartTimedOut,
                format!("it did not start within {}", policy.start_timeout),
            ),
            _ => (EventReason::Sleeping, format!("it was idle for {}", policy.idle_after)),
        };
        let is_asleep = self.wrote(written, 0, decided);
        self.resume(is_asleep);
        if is_asleep {
            controller.record(what, format!("{target} is sleeping: {why}"));
        }
    }

    /// Has every replica dispatch again.
    pub(super) fn resume(&mut self, has_slept: bool) {
        self.controller.resume(has_slept);
        self.leadership.resume_peers(has_slept);
        self.known_sleep = self.controller.state.lock().slept_at;
    }
}

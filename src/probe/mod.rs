//! The prober: finds the moment at which a starting endpoint can serve.
//!
//! Each endpoint is probed on its own clock, so one that hangs delays no other. Which endpoints
//! may be probed at all is the tracker's decision.

mod check;
mod redirect;
mod tls;

use std::time::Duration;

use parking_lot::Mutex;

use self::check::Outcome;
pub use self::tls::connect as connect_tls;
use crate::clock;
use crate::model::{Backoff, Moment, Probe, ProbePlan};
use crate::pool::{Endpoint, Service};

/// The pause between tries of a closed port while requests wait: until the timer's next tick, a
/// millisecond away. Such tries cost the app nothing.
const NEXT_TICK: Duration = Duration::from_micros(1);
/// After that many tries the start is a slow one, in which a longer pause is not noticed.
const QUICK_TRIES: u32 = 5_000;
const CLOSED_RETRY: Duration = Duration::from_millis(3);
/// The backoff for an app that fails its probe. It is busy starting, so it is asked less and less.
const FAILED_RETRY: Backoff = Backoff::millis(10, 250);
const IDLE_RETRY: Backoff = Backoff::millis(100, 2_000);
/// The pause between the passes that a `successThreshold` above one asks for.
const BETWEEN_PASSES: Duration = Duration::from_millis(250);
/// The pause between probes of an endpoint that serves before its platform calls it ready.
const WHILE_EARLY: Duration = Duration::from_secs(1);
/// Caps the whole process at 2,000 probes a second.
const SPACING: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Prober {
    next_turn: Mutex<Moment>,
}

/// The endpoint to probe, and the service whose waiting requests set the pace.
pub struct ProbeTarget<'a> {
    pub endpoint: &'a Endpoint,
    pub service: &'a Service,
    /// Is told why a try failed, whenever the cause changes.
    pub note: &'a (dyn Fn(String) + Sync),
}

impl Prober {
    pub async fn until_serving(&self, plan: &ProbePlan, target: &ProbeTarget<'_>) {
        for probe in plan.startup.iter().chain([&plan.readiness]) {
            clock::sleep_until(probe.not_before).await;
            self.until_passed(probe, target).await;
        }
    }

    pub async fn until_failing(&self, plan: &ProbePlan, target: &ProbeTarget<'_>) {
        loop {
            tokio::time::sleep(WHILE_EARLY).await;
            if self.try_once(&plan.readiness, target).await != Outcome::Passed {
                return;
            }
        }
    }

    async fn until_passed(&self, probe: &Probe, target: &ProbeTarget<'_>) {
        let (mut passes, mut failures, mut bad_answers) = (0, 0u32, 0u32);
        let mut last_failure = None;
        loop {
            let held = target.service.next_waiter();
            let outcome = self.try_once(probe, target).await;
            if outcome == Outcome::Passed {
                passes += 1;
                if passes >= probe.successes {
                    return;
                }
                tokio::time::sleep(BETWEEN_PASSES).await;
                continue;
            }
            (passes, failures) = (0, failures.saturating_add(1));
            let urgent_pause = if outcome == Outcome::Closed {
                closed_pause(failures)
            } else {
                bad_answers = bad_answers.saturating_add(1);
                FAILED_RETRY.after(bad_answers)
            };
            if last_failure.as_ref() != Some(&outcome) {
                (target.note)(match &outcome {
                    Outcome::Failed(cause) => format!("its probe fails: {cause}"),
                    _ => format!("nothing listens on port {}", probe.check.port()),
                });
                last_failure = Some(outcome);
            }
            tokio::time::sleep(urgent_pause).await;
            if target.service.waiting() == 0 {
                let _ = tokio::time::timeout(IDLE_RETRY.after(failures), held).await;
            }
        }
    }

    async fn try_once(&self, probe: &Probe, target: &ProbeTarget<'_>) -> Outcome {
        clock::sleep_until(self.take_turn(clock::now())).await;
        check::run(probe, &target.endpoint.addresses()).await
    }

    fn take_turn(&self, now: Moment) -> Moment {
        let mut next_turn = self.next_turn.lock();
        let turn = now.max(*next_turn);
        *next_turn = turn + SPACING;
        turn
    }
}

fn closed_pause(failures: u32) -> Duration {
    if failures <= QUICK_TRIES { NEXT_TICK } else { CLOSED_RETRY }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_port_is_tried_at_every_tick_for_five_seconds_and_then_less_often() {
        let tick = Duration::from_millis(1);
        assert_eq!((1..100_000).filter(|tries| closed_pause(*tries) < tick / 10).count(), 5_000);
    }

    #[test]
    fn probes_that_are_due_together_are_spread_at_the_capped_rate() {
        let prober = Prober::default();
        let turns = (0..10_000).map(|_| prober.take_turn(Moment::START));
        let in_first_second = turns.filter(|turn| *turn - Moment::START < Duration::from_secs(1));
        assert_eq!(in_first_second.count(), 2_000);
    }
}

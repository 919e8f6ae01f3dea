//! When to wake a workload, resize it and put it to sleep, as a state machine with no I/O and no
//! clock.
//!
//! Every write rests on a fresh reading and is conditional on it, so a wake never lowers a count.

mod autoscale;
mod input;
mod scheduled;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::num::NonZeroU32;
use std::time::Duration;

use self::autoscale::Autoscaler;
pub use self::input::{CompanionUsage, DirectTraffic, ScalerInput};
use self::scheduled::ScheduledCount;
use crate::model::{
    Backoff, LoadTarget, Moment, Phase, Raise, ScalePolicy, ScaledBy, Timeout, shows_quiet,
};

/// A reading older than this is not written against: its version has probably moved on.
const FRESH: Duration = Duration::from_millis(250);
/// How often the count is checked while requests wait with no pod, which repeats an undone wake.
const NO_POD_RECHECK: Duration = Duration::from_secs(1);
/// The same while they only wait their turn, or while the count must not be lowered.
const BUSY_RECHECK: Duration = Duration::from_secs(5);
/// How often the count is checked otherwise. That catches changes that show in no endpoint, such as
/// a deleted workload.
const QUIET_RECHECK: Duration = Duration::from_secs(300);
/// How long a pause, or an order to sleep, waits for open requests before it writes zero.
const PAUSE_DRAIN: Duration = Duration::from_secs(30);
/// How long a stop waits for a switch, which a tool that puts the selector back can keep from ending.
pub const DIVERT_TIMEOUT: Duration = Duration::from_secs(30);
/// The span of the load that is reported to KEDA: the time between two polls of an HPA.
const REPORTED_WINDOW: Duration = Duration::from_secs(15);
/// How long KEDA gets to act on a wake before wakegate writes the first pod itself.
const KEDA_WAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How old the counters may be when a sleep is due. A sample can take that long to be read.
const SAMPLE_AGE: Duration = Duration::from_secs(10);
const URGENT_RETRY: Backoff = Backoff::millis(100, 1_000);
const ROUTINE_RETRY: Backoff = Backoff::millis(250, 30_000);

/// How long a workload stays awake for reasons of its own.
#[derive(Clone, Copy, Debug)]
pub struct IdleClock {
    since: Moment,
    timeout: Timeout,
}

impl IdleClock {
    pub fn until(self, last_used: Moment) -> Moment {
        self.timeout.deadline(self.since.max(last_used))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Read the count.
    Read(Urgency),
    /// Write this count in place of zero.
    Wake(NonZeroU32),
    /// The same for a workload that nobody waits for, once it is its turn.
    PacedWake(NonZeroU32),
    /// Store this before the count is raised for a schedule, or after it has been lowered again.
    Record(Option<Raise>),
    /// Write this count in place of another above zero.
    Resize(NonZeroU32),
    /// Stop dispatching and write zero, remembering this count.
    Sleep(NonZeroU32),
    /// Tell KEDA, which writes the count, that it should leave zero.
    SignalWake,
    /// Ask again at this time, or when the input changes.
    Wait(Moment),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    RequestsWait,
    Routine,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    replicas: u32,
    at: Moment,
    /// False after a write of our own, which moves the version on.
    has_version: bool,
}

/// Decides the next [`Step`] for one workload.
#[derive(Debug, Default)]
pub struct Scaler {
    /// The last count seen. It stays known, though stale, through failures.
    reading: Option<Reading>,
    /// Whether the platform has confirmed `reading` since the last failure.
    trusted: bool,
    /// The count from before the last sleep, if it is known.
    pub restore: Option<NonZeroU32>,
    /// The start of wakegate, or the last time that the count left zero.
    awake_since: Moment,
    /// Requests held before this time have had their wake.
    demand_met: Moment,
    has_served: bool,
    /// While this is set, requests that were left open are no reason to wake it.
    pub was_ordered_to_sleep: bool,
    failures: u32,
    failed_at: Moment,
    next_signal: Moment,
    /// Since when KEDA has been told to leave zero, and has not.
    signalling_since: Option<Moment>,
    autoscaler: Autoscaler,
}

impl Scaler {
    pub fn new(restore: Option<NonZeroU32>, now: Moment) -> Self {
        Self { restore, awake_since: now, ..Self::default() }
    }

    pub fn next(&mut self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> Step {
        self.has_served |= input.serving;
        self.was_ordered_to_sleep |= input.sleep_ordered.is_some() && !input.forbids_scale_down;
        let wanted = self.is_wanted(policy, input, now);
        let urgent = wanted && (input.waiting > 0 || self.has_unmet_demand(policy, input, now));
        let read = Step::Read(if urgent { Urgency::RequestsWait } else { Urgency::Routine });
        let writes = policy.by == ScaledBy::Wakegate;
        let signals = !writes && wanted && self.replicas().unwrap_or(0) == 0;
        self.signalling_since = signals.then(|| self.signalling_since.unwrap_or(now));
        if signals && self.next_signal <= now {
            self.next_signal = now + NO_POD_RECHECK;
            return Step::SignalWake;
        }

        let Some(reading) = self.reading.filter(|_| self.trusted) else {
            let backoff = if urgent { URGENT_RETRY } else { ROUTINE_RETRY };
            let due = self.failed_at + backoff.after(self.failures);
            return if self.failures == 0 || due <= now { read } else { Step::Wait(due) };
        };

        let (write, write_at) = match NonZeroU32::new(reading.replicas) {
            Some(_) if !writes && input.may_scale_up => {
                self.autoscaler.sample(input, now);
                (read, self.autoscaler.next_sample(now))
            }
            _ if !writes => {
                self.autoscaler.forget();
                let due = self.signalling_since.map_or(Moment::NEVER, |it| it + KEDA_WAKE_TIMEOUT);
                (Step::Wake(NonZeroU32::MIN), due)
            }
            None if wanted => (Step::Wake(self.wake_to(policy, input)), now),
            None if policy.floor() > 0 && input.paused_since.is_none() && input.may_scale_up => {
                (Step::PacedWake(self.wake_to(policy, input)), now)
            }
            None => (read, Moment::NEVER),
            Some(replicas) => self.while_awake(replicas, policy, input, now),
        };
        if write_at <= now {
            return if reading.has_version && now - reading.at <= FRESH { write } else { read };
        }
        let recheck = match (urgent, input.serving) {
            (true, false) => NO_POD_RECHECK,
            _ if input.last_change.max(input.last_rollout) > reading.at => NO_POD_RECHECK,
            (true, true) => BUSY_RECHECK,
            // Another replica may have woken it so soon that no pod shows it.
            _ if reading.replicas == 0 && !reading.has_version => BUSY_RECHECK,
            _ if input.forbids_scale_down && input.may_scale_up => BUSY_RECHECK,
            (false, _) => QUIET_RECHECK,
        };
        let read_at = reading.at + recheck;
        if read_at <= now { read } else { Step::Wait(read_at.min(write_at)) }
    }

    /// Waits for KEDA again, in place of a wake that was due.
    pub fn restart_keda_timeout(&mut self) {
        self.signalling_since = None;
    }

    /// Whether a workload at zero should be woken.
    fn is_wanted(&self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> bool {
        let is_companion_awake = input.companions.is_in_use
            || (now < input.companions.awake_until && input.authority.is_some());
        let is_in_use = input.active > 0 && (input.waiting > 0 || !self.was_ordered_to_sleep);
        input.paused_since.is_none()
            && (is_in_use || is_companion_awake || self.has_unmet_demand(policy, input, now))
    }

    fn has_unmet_demand(&self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> bool {
        let last_held = input.last_held.max(input.companions.last_held);
        last_held > self.demand_met && now < policy.start_timeout.deadline(last_held)
    }

    /// Whether it would have the workload awake now. Unknown until the first reading.
    pub fn is_needed(
        &self,
        policy: &ScalePolicy,
        input: &ScalerInput,
        now: Moment,
    ) -> Option<bool> {
        Some(match self.replicas()? {
            0 => self.is_wanted(policy, input, now),
            _ => !self.is_due_to_sleep(policy, input, now),
        })
    }

    /// The pods that the recent load calls for.
    pub fn recent_pods(&self, target: LoadTarget, now: Moment) -> f64 {
        self.autoscaler.pods_for(target, REPORTED_WINDOW, now)
    }

    fn wake_to(&self, policy: &ScalePolicy, input: &ScalerInput) -> NonZeroU32 {
        let replicas = match policy.autoscale {
            Some(autoscale) => autoscale.replicas_for(input.active, policy.floor()),
            None => {
                let own = input.raise.map(|it| it.from).or(self.restore);
                own.map_or(1, NonZeroU32::get).max(policy.min)
            }
        };
        NonZeroU32::new(replicas).unwrap_or(NonZeroU32::MIN)
    }

    /// The next write, and the earliest time at which it could be due.
    fn while_awake(
        &mut self,
        replicas: NonZeroU32,
        policy: &ScalePolicy,
        input: &ScalerInput,
        now: Moment,
    ) -> (Step, Moment) {
        let sleep_at = self.permitted_sleep_at(policy, input, now);
        let may_resize = now < sleep_at && input.may_scale_up && input.paused_since.is_none();
        let Some(autoscale) = policy.autoscale.filter(|_| may_resize) else {
            self.autoscaler.forget();
            let ScheduledCount { own, count, raise } =
                ScheduledCount::of(replicas, policy.scheduled_min, input.raise);
            let may_lower = input.authority.is_some() && !input.forbids_scale_down;
            return match count.cmp(&replicas) {
                _ if !may_resize => (Step::Sleep(own), sleep_at),
                Ordering::Less if may_lower => (Step::Resize(count), now),
                Ordering::Equal | Ordering::Greater if raise != input.raise => {
                    (Step::Record(raise), now)
                }
                Ordering::Greater => (Step::Resize(count), now),
                Ordering::Less | Ordering::Equal => (Step::Sleep(own), sleep_at),
            };
        };
        let mut advice =
            self.autoscaler.advise(autoscale, policy.floor(), replicas.get(), input, now);
        if input.authority.is_none() || input.forbids_scale_down {
            self.autoscaler.distrust_low_load(now);
            advice = advice.max(replicas.get());
        }
        match NonZeroU32::new(advice).filter(|advice| *advice != replicas) {
            Some(advice) => (Step::Resize(advice), now),
            None => (Step::Sleep(replicas), sleep_at.min(self.autoscaler.next_sample(now))),
        }
    }

    pub fn is_due_to_sleep(&self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> bool {
        self.permitted_sleep_at(policy, input, now) <= now
    }

    /// Like [`Self::sleep_at`], but a sleep that is due waits for the pods to be diverted, and one
    /// for idleness also for quiet counters.
    fn permitted_sleep_at(&self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> Moment {
        let due = self.sleep_at(policy, input, now);
        let ordered = input.paused_since.or(input.sleep_ordered);
        let is_quiet = shows_quiet(input.direct.quiet_at, due.before(SAMPLE_AGE), now);
        match ordered {
            _ if now < due => due,
            None if !is_quiet => Moment::NEVER,
            _ if input.direct.may_begin => ordered.unwrap_or(due) + DIVERT_TIMEOUT,
            _ => due,
        }
    }

    /// The earliest time at which the workload could be due to sleep.
    pub fn sleep_at(&self, policy: &ScalePolicy, input: &ScalerInput, now: Moment) -> Moment {
        // The end of a request is not announced, so one that is open is polled.
        let poll_at = now + Duration::from_millis(50);
        let authority = input.authority.filter(|_| !input.forbids_scale_down);
        let Some(authority) = authority else { return Moment::NEVER };
        if let Some(asked) = input.paused_since.or(input.sleep_ordered) {
            let is_busy = input.active > 0 || input.is_forcing;
            let drained_at = if is_busy { poll_at.min(asked + PAUSE_DRAIN) } else { now };
            return drained_at.max(input.direct.until);
        }
        let (clock, companions) = (self.idle_clock(policy, input), input.companions);
        if input.active > 0 || companions.is_in_use || input.stale {
            return clock.until(now).max(poll_at);
        }
        let last_event = authority.max(input.last_used).max(companions.last_used);
        clock.until(last_event).max(companions.awake_until)
    }

    pub fn idle_clock(&self, policy: &ScalePolicy, input: &ScalerInput) -> IdleClock {
        // Pods that come and go without ever serving must not prolong a start for ever.
        let (timeout, rollout) = match self.has_served {
            true => (policy.idle_after, input.last_rollout),
            false => (policy.start_timeout, Moment::START),
        };
        let never_sleeps = policy.floor() > 0 || input.forbids_scale_down;
        let timeout = if never_sleeps { Timeout::Never } else { timeout };
        let since = self.awake_since.max(input.last_held).max(rollout).max(input.direct.since());
        IdleClock { since, timeout }
    }

    /// Whether the count has been seen above zero since then.
    pub fn was_awake_after(&self, moment: Moment) -> bool {
        self.demand_met >= moment && self.replicas().is_some_and(|replicas| replicas > 0)
    }

    /// A read that was sent at `asked` found this count.
    pub fn read(&mut self, replicas: u32, asked: Moment, now: Moment) {
        if self.reading.is_none() {
            self.failures = 0;
        }
        self.learn(Reading { replicas, at: now, has_version: true });
        if replicas > 0 {
            self.demand_met = asked;
        }
    }

    /// A write that was decided at `asked` went through.
    pub fn wrote(&mut self, replicas: u32, asked: Moment, now: Moment) {
        if self.replicas().is_some_and(|former| replicas < former) {
            self.autoscaler.stepped_down(now);
        }
        self.learn(Reading { replicas, at: now, has_version: false });
        self.demand_met = asked;
        self.failures = 0;
    }

    /// A call failed. If it was a write, it may have gone through all the same.
    pub fn failed(&mut self, now: Moment) {
        // Reads can succeed while writes keep failing, so only time or a write clears the count.
        if now - self.failed_at > ROUTINE_RETRY.ceiling * 2 {
            self.failures = 0;
        }
        self.trusted = false;
        self.failures = self.failures.saturating_add(1);
        self.failed_at = now;
    }

    fn learn(&mut self, reading: Reading) {
        let was_zero = self.replicas() == Some(0);
        match NonZeroU32::new(reading.replicas) {
            Some(replicas) => {
                self.restore = Some(replicas);
                if was_zero {
                    self.awake_since = reading.at;
                    (self.has_served, self.was_ordered_to_sleep) = (false, false);
                }
            }
            None => {
                self.has_served = false;
                self.autoscaler.forget();
            }
        }
        self.reading = Some(reading);
        self.trusted = true;
    }

    /// Whether the last call to the platform went through.
    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    pub fn replicas(&self) -> Option<u32> {
        self.reading.map(|reading| reading.replicas)
    }

    /// The workload's phase. Unknown until the first reading.
    pub fn phase(&self) -> Option<Phase> {
        self.replicas().map(|replicas| match replicas {
            0 => Phase::Asleep,
            _ if self.has_served => Phase::Awake,
            _ => Phase::Waking,
        })
    }

    /// When the current start began.
    pub fn awake_since(&self) -> Moment {
        self.awake_since
    }
}

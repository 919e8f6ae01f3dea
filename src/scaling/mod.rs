//! When to wake a workload, resize it and put it to sleep, as a state machine with no I/O and no
//! clock.
//!
//! Every write rests on a fresh reading and is conditional on it, so a wake never lowers a count.

mod autoscale;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::time::Duration;

use self::autoscale::{Autoscaler, Load};
use crate::model::{Backoff, Moment, Phase, ScalePolicy, ScaledBy, Timeout};

/// A reading older than this is not written against: its version has probably moved on.
const FRESH: Duration = Duration::from_millis(250);
/// How often the count is checked while requests wait with no pod, which repeats an undone wake.
const STARVED_RECHECK: Duration = Duration::from_secs(1);
/// The same while they only wait their turn, or while the count must not be lowered.
const BUSY_RECHECK: Duration = Duration::from_secs(5);
/// Catches changes that show in no endpoint, such as a deleted workload.
const QUIET_RECHECK: Duration = Duration::from_secs(300);
/// How long a pause, or an order to sleep, waits for open requests before it writes zero.
const PAUSE_DRAIN: Duration = Duration::from_secs(30);
/// The span of the load that is reported to KEDA: the time between two looks of an HPA.
const REPORTED_WINDOW: Duration = Duration::from_secs(15);
/// How long KEDA gets to act on a wake before wakegate writes the first pod itself.
const KEDA_WAKE_TIMEOUT: Duration = Duration::from_secs(5);
const URGENT_RETRY: Backoff = Backoff::millis(100, 1_000);
const PATIENT_RETRY: Backoff = Backoff::millis(250, 30_000);

/// What the scaler is told each time that it is asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScalerInput {
    /// Open requests, waiting ones included.
    pub active: u32,
    pub waiting: u32,
    pub last_used: Moment,
    /// When a request last found no pod to take it.
    pub last_held: Moment,
    pub last_rollout: Moment,
    /// When the set of serving pods last changed.
    pub last_change: Moment,
    pub serving: bool,
    pub paused_since: Option<Moment>,
    /// The endpoints may be out of date.
    pub stale: bool,
    /// Since when this replica has had the right, and the knowledge, to do more than wake.
    pub authority: Option<Moment>,
    /// It has that right, though perhaps not the knowledge, which is enough to add pods.
    pub may_add: bool,
    /// When an operator asked for a sleep that has yet to happen.
    pub sleep_ordered: Option<Moment>,
    /// An operator is deleting pods by force, which a write of zero would get ahead of.
    pub is_forcing: bool,
    /// Lowering the count would lose data.
    pub forbids_scale_down: bool,
    pub company: Company,
}

/// The use of the services that this one wakes and stays awake with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Company {
    pub is_in_use: bool,
    pub last_used: Moment,
    pub last_held: Moment,
    pub awake_until: Moment,
}

/// How long a workload stays awake for reasons of its own.
#[derive(Clone, Copy, Debug)]
pub struct IdleClock {
    since: Moment,
    patience: Timeout,
}

impl IdleClock {
    pub fn until(self, last_used: Moment) -> Moment {
        self.patience.deadline(self.since.max(last_used))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Read the count.
    Read(Urgency),
    /// Write this count in place of zero.
    Wake(NonZeroU32),
    /// Write this count in place of another above zero.
    Resize(NonZeroU32),
    /// Stop dispatching and write zero, remembering this count.
    Sleep(NonZeroU32),
    /// Tell the scaler that writes the count in our place that it should leave zero.
    Call,
    /// Ask again at this time, or when the situation changes.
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

#[derive(Debug)]
pub struct Scaler {
    /// The last count seen. It stays known, though stale, through failures.
    reading: Option<Reading>,
    /// Whether the platform has confirmed `reading` since the last failure.
    trusted: bool,
    restore: NonZeroU32,
    /// The start of wakegate, or the last time that the count left zero.
    awake_since: Moment,
    /// Requests held before this time have had their wake.
    demand_met: Moment,
    has_served: bool,
    /// It was ordered to sleep, so requests that were left open are no reason to wake it.
    pub is_dismissed: bool,
    failures: u32,
    failed_at: Moment,
    next_call: Moment,
    /// Since when KEDA has been told in vain to leave zero.
    calling_since: Option<Moment>,
    autoscaler: Autoscaler,
}

impl Scaler {
    /// `restore` is the count from before the last sleep, if one was recorded.
    pub fn new(restore: Option<NonZeroU32>, now: Moment) -> Self {
        Self {
            reading: None,
            trusted: false,
            restore: restore.unwrap_or(NonZeroU32::MIN),
            awake_since: now,
            demand_met: Moment::START,
            has_served: false,
            is_dismissed: false,
            failures: 0,
            failed_at: Moment::START,
            next_call: Moment::START,
            calling_since: None,
            autoscaler: Autoscaler::default(),
        }
    }

    pub fn next(&mut self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> Step {
        self.has_served |= seen.serving;
        self.is_dismissed |= seen.sleep_ordered.is_some() && !seen.forbids_scale_down;
        let wanted = self.is_wanted(policy, seen, now);
        let urgent = wanted && (seen.waiting > 0 || self.has_unmet_demand(policy, seen, now));
        let read = Step::Read(if urgent { Urgency::RequestsWait } else { Urgency::Routine });
        let writes = policy.by == ScaledBy::Wakegate;
        let calls = !writes && wanted && self.replicas().unwrap_or(0) == 0;
        self.calling_since = calls.then(|| self.calling_since.unwrap_or(now));
        if calls && self.next_call <= now {
            self.next_call = now + STARVED_RECHECK;
            return Step::Call;
        }

        let Some(reading) = self.reading.filter(|_| self.trusted) else {
            let backoff = if urgent { URGENT_RETRY } else { PATIENT_RETRY };
            let due = self.failed_at + backoff.after(self.failures);
            return if self.failures == 0 || due <= now { read } else { Step::Wait(due) };
        };

        let (write, write_at) = match NonZeroU32::new(reading.replicas) {
            Some(_) if !writes && seen.may_add => {
                self.autoscaler.sample(seen.active, now);
                (read, self.autoscaler.next_sample(now))
            }
            _ if !writes => {
                self.autoscaler.forget();
                let due = self.calling_since.map_or(Moment::NEVER, |it| it + KEDA_WAKE_TIMEOUT);
                (Step::Wake(NonZeroU32::MIN), due)
            }
            None if wanted || (policy.min > 0 && seen.paused_since.is_none() && seen.may_add) => {
                (Step::Wake(self.wake_to(policy, seen)), now)
            }
            None => (read, Moment::NEVER),
            Some(replicas) => self.while_awake(replicas, policy, seen, now),
        };
        if write_at <= now {
            return if reading.has_version && now - reading.at <= FRESH { write } else { read };
        }
        let recheck = match (urgent, seen.serving) {
            (true, false) => STARVED_RECHECK,
            _ if seen.last_change.max(seen.last_rollout) > reading.at => STARVED_RECHECK,
            (true, true) => BUSY_RECHECK,
            _ if seen.forbids_scale_down && seen.may_add => BUSY_RECHECK,
            (false, _) => QUIET_RECHECK,
        };
        let read_at = reading.at + recheck;
        if read_at <= now { read } else { Step::Wait(read_at.min(write_at)) }
    }

    /// Gives KEDA its time again, in place of a wake that was due.
    pub fn keep_calling(&mut self) {
        self.calling_since = None;
    }

    /// Whether a workload at zero should be woken.
    fn is_wanted(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> bool {
        let is_accompanied =
            seen.company.is_in_use || (now < seen.company.awake_until && seen.authority.is_some());
        let is_in_use = seen.active > 0 && (seen.waiting > 0 || !self.is_dismissed);
        seen.paused_since.is_none()
            && (is_in_use || is_accompanied || self.has_unmet_demand(policy, seen, now))
    }

    fn has_unmet_demand(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> bool {
        let last_held = seen.last_held.max(seen.company.last_held);
        last_held > self.demand_met && now < policy.start_timeout.deadline(last_held)
    }

    /// Whether it would have the workload awake now. Unknown until the first reading.
    pub fn is_needed(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> Option<bool> {
        Some(match self.replicas()? {
            0 => self.is_wanted(policy, seen, now),
            _ => !self.is_due_to_sleep(policy, seen, now),
        })
    }

    pub fn recent_load(&self, now: Moment) -> f64 {
        self.autoscaler.average(REPORTED_WINDOW, now)
    }

    fn wake_to(&self, policy: &ScalePolicy, seen: &ScalerInput) -> NonZeroU32 {
        let replicas = match policy.autoscale {
            Some(autoscale) => autoscale.replicas_for(seen.active.into(), policy.min),
            None => self.restore.get().max(policy.min),
        };
        NonZeroU32::new(replicas).unwrap_or(NonZeroU32::MIN)
    }

    /// The next write, and the earliest time at which it could be due.
    fn while_awake(
        &mut self,
        replicas: NonZeroU32,
        policy: &ScalePolicy,
        seen: &ScalerInput,
        now: Moment,
    ) -> (Step, Moment) {
        let sleep_at = self.sleep_at(policy, seen, now);
        let may_resize = now < sleep_at && seen.may_add && seen.paused_since.is_none();
        let Some(autoscale) = policy.autoscale.filter(|_| may_resize) else {
            self.autoscaler.forget();
            return (Step::Sleep(replicas), sleep_at);
        };
        let load = Load { active: seen.active, waiting: seen.waiting, serving: seen.serving };
        let mut advice = self.autoscaler.advise(autoscale, policy.min, replicas.get(), load, now);
        if seen.authority.is_none() || seen.forbids_scale_down {
            self.autoscaler.distrust_low_load(now);
            advice = advice.max(replicas.get());
        }
        match NonZeroU32::new(advice).filter(|advice| *advice != replicas) {
            Some(advice) => (Step::Resize(advice), now),
            None => (Step::Sleep(replicas), sleep_at.min(self.autoscaler.next_sample(now))),
        }
    }

    /// The count from before the last sleep, as another replica recorded it.
    pub fn set_restore(&mut self, restore: Option<NonZeroU32>) {
        self.restore = restore.unwrap_or(NonZeroU32::MIN);
    }

    pub fn is_due_to_sleep(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> bool {
        self.sleep_at(policy, seen, now) <= now
    }

    /// The earliest time at which the workload could be due to sleep.
    pub fn sleep_at(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) -> Moment {
        // The end of a request is not announced, so one that is open is looked at again.
        let look_again = now + Duration::from_millis(50);
        let authority = seen.authority.filter(|_| !seen.forbids_scale_down);
        let Some(authority) = authority else { return Moment::NEVER };
        if let Some(asked) = seen.paused_since.or(seen.sleep_ordered) {
            let is_busy = seen.active > 0 || seen.is_forcing;
            return if is_busy { look_again.min(asked + PAUSE_DRAIN) } else { now };
        }
        let (clock, company) = (self.idle_clock(policy, seen), seen.company);
        if seen.active > 0 || company.is_in_use || seen.stale {
            return clock.until(now).max(look_again);
        }
        let last_event = authority.max(seen.last_used).max(company.last_used);
        clock.until(last_event).max(company.awake_until)
    }

    pub fn idle_clock(&self, policy: &ScalePolicy, seen: &ScalerInput) -> IdleClock {
        // Pods that come and go without ever serving must not prolong a start for ever.
        let (patience, rollout) = match self.has_served {
            true => (policy.idle_after, seen.last_rollout),
            false => (policy.start_timeout, Moment::START),
        };
        let never_sleeps = policy.min > 0 || seen.forbids_scale_down;
        let patience = if never_sleeps { Timeout::Never } else { patience };
        IdleClock { since: self.awake_since.max(seen.last_held).max(rollout), patience }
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
        if now - self.failed_at > PATIENT_RETRY.ceiling * 2 {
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
                self.restore = replicas;
                if was_zero {
                    self.awake_since = reading.at;
                    (self.has_served, self.is_dismissed) = (false, false);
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

    /// Unknown until the first reading.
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

//! Chooses a service's path, and takes it there one step at a time.
//!
//! Each switch adds the new path, lets it spread to the nodes, and only then removes the old one.
//! Every step follows from what is observed, so a new leader goes on wherever the last one stopped.

use std::time::Duration;

use super::input::{Access, PathInput, PortCheck};
use super::reason::PathReason;
use crate::model::{
    Backoff, Listing, Moment, ObservedPath, Steering, Timeout, TrafficPath, Transition, shows_quiet,
};

/// How long nodes get to follow one step before the next relies on it.
pub const SPREAD: Duration = Duration::from_secs(5);
/// How often requests are looked for, since they notify nobody.
const POLL: Duration = Duration::from_secs(1);
/// How old the counters may be when Direct ends. The latest sample serves, as no caller is cut.
const DIVERT_SAMPLE_AGE: Duration = Duration::from_secs(20);
/// The wait before diverting again, from the second time in a row that the selector was put back.
const REDIVERT: Backoff = Backoff::millis(2_000, 300_000);
/// How long after that the count starts anew.
const RESTORES_FORGOTTEN: Duration = Duration::from_secs(30);

/// One leader's view of one Service's path.
#[derive(Debug)]
pub struct Switch {
    observed: ObservedPath,
    listing_since: Moment,
    /// Since when the Service has, or has not, led to its pods.
    leads_since: Moment,
    /// When callers were last given a way past wakegate, which restarts the idle clock.
    opened_at: Moment,
    /// Since when no new connection has gone past wakegate, as far as the API shows.
    closed_at: Option<Moment>,
    goal: Option<PathReason>,
    was_direct: bool,
    restores: u32,
    divert_after: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub transition: Transition,
    /// The reason for the path, once a switch to it is complete.
    pub reached: Option<PathReason>,
    /// Until when new connections go past wakegate. `NEVER` while there is no end in sight.
    pub direct_until: Moment,
    /// A pod that is called ready now would get callers that go past wakegate.
    pub selects_pods: bool,
    /// Pods that were seen by then may have connections that go past wakegate.
    pub exposed_until: Moment,
    /// Some of those pods have been Direct by choice, so they sleep only on quiet counters.
    pub was_direct: bool,
    /// While Direct, when quiet counters would end that.
    pub idle_at: Option<Moment>,
    pub needs_counter_check: bool,
    pub needs_port_check: bool,
    /// Ask again at this time, or when the input changes.
    pub next_at: Moment,
}

impl Switch {
    /// Starts from the path that is observed. Nothing is known of how long `observed` has held, so
    /// all of it counts as new.
    pub fn new(observed: ObservedPath, was_direct: bool, now: Moment) -> Self {
        Self {
            observed,
            listing_since: now,
            leads_since: now,
            opened_at: if observed.steering.is_diverted { Moment::START } else { now },
            closed_at: None,
            goal: None,
            was_direct,
            restores: 0,
            divert_after: Moment::START,
        }
    }

    pub fn next(&mut self, input: &PathInput, now: Moment) -> Decision {
        self.observe(input.observed, now);
        let ObservedPath { steering, leads_to_pods } = self.observed;
        let exposed_until = if leads_to_pods { Moment::NEVER } else { self.leads_since };
        self.was_direct &= input.pods.oldest.is_some_and(|seen| seen <= exposed_until);
        let mut decision = Decision {
            transition: Transition { from: steering, to: steering },
            reached: None,
            direct_until: Moment::NEVER,
            selects_pods: !steering.is_diverted && input.pods.selected > 0,
            exposed_until,
            was_direct: self.was_direct,
            idle_at: None,
            needs_counter_check: false,
            needs_port_check: false,
            next_at: Moment::NEVER,
        };
        self.goal = self.choose(input, now, &mut decision);
        let Some(goal) = self.goal else { return decision };
        match goal.path() {
            TrafficPath::Holding => self.hold(&mut decision),
            TrafficPath::Direct => self.leave(goal, input, now, &mut decision),
            TrafficPath::Proxied => self.divert(goal, now, &mut decision),
        }
        self.was_direct |= matches!(goal, PathReason::InUse | PathReason::NeverSleeps);
        decision.was_direct = self.was_direct;
        if let Some(closed_at) = self.closed_at.filter(|_| goal.path() != TrafficPath::Direct) {
            decision.direct_until = closed_at + SPREAD;
        }
        decision
    }

    fn observe(&mut self, observed: ObservedPath, now: Moment) {
        let former = std::mem::replace(&mut self.observed, observed);
        if former.steering.listing != observed.steering.listing {
            self.listing_since = now;
        }
        if former.leads_to_pods != observed.leads_to_pods {
            self.leads_since = now;
        }
        let is_restored = former.steering.is_diverted && !observed.steering.is_diverted;
        if is_restored || (observed.leads_to_pods && !former.leads_to_pods) {
            self.opened_at = now;
        }
        if is_restored && self.goal.is_some_and(|it| it.path() == TrafficPath::Proxied) {
            let is_in_a_row = self.restores > 0 && now < self.divert_after + RESTORES_FORGOTTEN;
            self.restores = if is_in_a_row { self.restores.saturating_add(1) } else { 1 };
            let delay = is_in_a_row.then(|| REDIVERT.after(self.restores - 1));
            self.divert_after = now + delay.unwrap_or_default();
        }
        let is_closed = observed.steering.listing == Listing::Ready && !observed.leads_to_pods;
        self.closed_at = is_closed.then(|| self.closed_at.filter(|_| !is_restored).unwrap_or(now));
    }

    /// Whether no node is told to send a new connection to wakegate.
    fn is_out_of_path(&self) -> bool {
        let ObservedPath { steering, leads_to_pods } = self.observed;
        leads_to_pods && !steering.is_diverted && steering.listing != Listing::Ready
    }

    /// The reason for the path to take. `None` keeps things as they are, until a check is done.
    fn choose(
        &self,
        input: &PathInput,
        now: Moment,
        decision: &mut Decision,
    ) -> Option<PathReason> {
        let goal = self.wanted(input, now, decision)?;
        let is_entering = goal.path() == TrafficPath::Proxied && self.is_out_of_path();
        if !is_entering || goal == PathReason::SleepOrdered {
            return Some(goal);
        }
        // A NetworkPolicy may admit the callers and not wakegate.
        decision.needs_port_check =
            matches!(input.port_check, PortCheck::Unknown | PortCheck::NoPod);
        match input.port_check {
            PortCheck::Unknown => None,
            PortCheck::NoPod => Some(PathReason::PodsUnreachable),
            PortCheck::SomePods | PortCheck::AllPods => Some(goal),
        }
    }

    fn wanted(
        &self,
        input: &PathInput,
        now: Moment,
        decision: &mut Decision,
    ) -> Option<PathReason> {
        let (pods, is_diverted) = (input.pods, self.observed.steering.is_diverted);
        let sleeps = input.idle_after != Timeout::Never;
        let lacks_counters = sleeps && input.counters == Access::Unreadable;
        let must_proxy =
            input.must_proxy.or(lacks_counters.then_some(PathReason::CountersUnreadable));
        let has_pods_coming = pods.selected > 0 || input.is_wanted;
        decision.needs_counter_check = sleeps
            && input.must_proxy.is_none()
            && pods.ready > 0
            && (lacks_counters || (input.counters == Access::Unknown && !self.was_direct));
        if let Some(reason) = must_proxy {
            return Some(if has_pods_coming { reason } else { PathReason::NoPodReady });
        }
        if !self.is_out_of_path() {
            let proxied = self.goal.filter(|it| it.path() == TrafficPath::Proxied);
            if is_diverted && pods.ready > 0 && pods.serving == 0 {
                // They are being put to sleep, and the selector would send callers to them.
                return proxied.or(Some(PathReason::MayBeIdle));
            }
            let all_serve = pods.ready > 0 && pods.serving == pods.ready;
            let all_listen = all_serve && input.port_check == PortCheck::AllPods;
            if input.ready_comes_early && has_pods_coming && !all_listen {
                decision.needs_port_check = all_serve;
                return Some(PathReason::Starting);
            }
            if pods.serving == 0 {
                // A pod may still become ready between the write of zero and its deletion.
                let is_due = input.is_sleep_due && pods.selected > 0;
                return match is_due || (is_diverted && pods.scaled_away > 0) {
                    true => proxied.or(Some(PathReason::MayBeIdle)),
                    false => Some(PathReason::NoPodReady),
                };
            }
        }
        if !sleeps {
            return Some(PathReason::NeverSleeps);
        }
        let used_at = if input.has_open_requests { now } else { input.last_used };
        let idle_at = input.idle_after.deadline(used_at.max(self.opened_at));
        let is_quiet = shows_quiet(input.quiet_at, idle_at.before(DIVERT_SAMPLE_AGE), now);
        if idle_at <= now && (is_diverted || is_quiet) {
            decision.next_at = now + POLL;
            return Some(PathReason::MayBeIdle);
        }
        decision.idle_at = Some(idle_at);
        decision.next_at = if now < idle_at { idle_at } else { Moment::NEVER };
        (!decision.needs_counter_check).then_some(PathReason::InUse)
    }

    fn hold(&self, decision: &mut Decision) {
        let ObservedPath { steering, leads_to_pods } = self.observed;
        match steering {
            Steering { listing: Listing::Ready, is_diverted: true } => {
                decision.transition.to.is_diverted = false;
            }
            Steering { listing: Listing::Ready, .. } => {
                decision.reached = (!leads_to_pods).then_some(PathReason::NoPodReady);
            }
            _ => decision.transition.to.listing = Listing::Ready,
        }
    }

    fn divert(&self, goal: PathReason, now: Moment, decision: &mut Decision) {
        let ObservedPath { steering, leads_to_pods } = self.observed;
        if steering.listing != Listing::Ready {
            decision.transition.to.listing = Listing::Ready;
        } else if steering.is_diverted {
            decision.reached = (!leads_to_pods).then_some(goal);
        } else {
            // With no pod in the Service, diverting takes nothing away.
            let spread_at = if leads_to_pods { self.listing_since + SPREAD } else { now };
            decision.transition.to.is_diverted =
                decision.is_due(spread_at.max(self.divert_after), now);
            if now + SPREAD < self.divert_after {
                decision.reached = Some(PathReason::SelectorRestored);
            }
        }
    }

    fn leave(&self, goal: PathReason, input: &PathInput, now: Moment, decision: &mut Decision) {
        let ObservedPath { steering, leads_to_pods } = self.observed;
        match steering.listing {
            _ if steering.is_diverted => decision.transition.to.is_diverted = false,
            _ if !leads_to_pods => decision.transition.to.listing = Listing::Ready,
            Listing::Ready if decision.is_due(self.leads_since + SPREAD, now) => {
                decision.transition.to.listing = Listing::Terminating;
            }
            Listing::Terminating if decision.is_due(self.listing_since + SPREAD, now) => {
                // Some network plugins reset the connections to an endpoint that leaves its slice.
                if input.has_open_requests {
                    decision.reached = Some(goal);
                    decision.next_at = decision.next_at.min(now + POLL);
                } else {
                    decision.transition.to.listing = Listing::Unlisted;
                }
            }
            Listing::Ready | Listing::Terminating => {}
            Listing::Unlisted => decision.reached = Some(goal),
        }
    }
}

impl Decision {
    /// What the scaler and the reader of counters have to hear of at once. `idle_at` only moves
    /// later, which they find when it comes.
    pub fn for_others(self) -> impl PartialEq {
        let needs_counters = (self.was_direct, self.needs_counter_check, self.idle_at.is_some());
        (self.direct_until, self.selects_pods, self.exposed_until, needs_counters)
    }

    /// Whether a time has come. If not, the switch is asked again then.
    fn is_due(&mut self, at: Moment, now: Moment) -> bool {
        if now < at {
            self.next_at = self.next_at.min(at);
        }
        at <= now
    }
}

use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;

use super::switch::SPREAD;
use super::*;
use crate::model::{
    Allowance, CountedPod, Listing, Moment, Name, ObservedPath, PodRef, Steering, Timeout,
    TrafficSample,
};

const IDLE: Duration = Duration::from_secs(60);
const HOLDING: Steering = Steering { listing: Listing::Ready, is_diverted: false };
const DRAINING: Steering = Steering { listing: Listing::Terminating, is_diverted: false };
const DIRECT: Steering = Steering { listing: Listing::Unlisted, is_diverted: false };
const PROXIED: Steering = Steering { listing: Listing::Ready, is_diverted: true };

fn at(seconds: u64) -> Moment {
    Moment::START + Duration::from_secs(seconds)
}

/// A switch in a cluster that takes each step at once.
struct Run {
    switch: Switch,
    input: PathInput,
    second: u64,
    /// Each step, with its second.
    steps: Vec<(u64, Steering)>,
}

impl Run {
    fn new(steering: Steering, ready: u32) -> Self {
        let observed = ObservedPath { steering, leads_to_pods: ready > 0 && !steering.is_diverted };
        let input = PathInput {
            observed,
            pods: PodCounts::default(),
            must_proxy: None,
            ready_comes_early: false,
            idle_after: Timeout::After(IDLE),
            is_wanted: false,
            is_sleep_due: false,
            has_open_requests: false,
            last_used: Moment::START,
            counters: Access::Readable,
            quiet_at: Some(Moment::START),
            port_check: PortCheck::AllPods,
        };
        let switch = Switch::new(observed, false, at(1_000));
        let mut run = Self { switch, input, second: 1_000, steps: Vec::new() };
        run.set_ready(ready);
        run
    }

    fn set_ready(&mut self, ready: u32) {
        let oldest = (ready > 0).then_some(at(self.second));
        self.input.pods =
            PodCounts { selected: ready, scaled_away: 0, ready, serving: ready, oldest };
    }

    fn settle(&mut self) -> Decision {
        loop {
            let observed = &mut self.input.observed;
            observed.leads_to_pods = self.input.pods.ready > 0 && !observed.steering.is_diverted;
            let decision = self.switch.next(&self.input, at(self.second));
            if decision.transition.to == self.input.observed.steering {
                return decision;
            }
            self.input.observed.steering = decision.transition.to;
            self.steps.push((self.second - 1_000, decision.transition.to));
        }
    }

    /// Asks only when the switch says so, so that a time that it fails to name shows.
    fn wait(&mut self, seconds: u64) -> Decision {
        let mut decision = self.settle();
        for _ in 0..seconds {
            self.second += 1;
            if decision.next_at <= at(self.second) {
                decision = self.settle();
            }
        }
        decision
    }

    fn deploy(&mut self) {
        self.input.observed.steering.is_diverted = false;
    }
}

#[test]
fn a_cycle_adds_each_path_before_it_removes_the_last() {
    let mut run = Run::new(HOLDING, 0);
    assert_eq!(run.wait(10).reached, Some(PathReason::NoPodReady));
    run.set_ready(1);
    let decision = run.wait(100);
    assert_eq!((decision.reached, decision.direct_until), (Some(PathReason::InUse), Moment::NEVER));

    run.input.quiet_at = Some(at(run.second));
    let decision = run.wait(10);
    assert_eq!((decision.reached, decision.direct_until), (Some(PathReason::MayBeIdle), at(1_120)));
    run.input.pods.serving = 0;
    run.wait(10);
    run.set_ready(0);
    run.wait(1);
    let steps = [(15, DRAINING), (20, DIRECT), (110, HOLDING), (115, PROXIED), (130, HOLDING)];
    assert_eq!(run.steps, steps);
}

#[test]
fn a_request_ends_proxied_and_open_work_stays_listed() {
    let mut run = Run::new(PROXIED, 1);
    assert_eq!(run.wait(3).reached, Some(PathReason::MayBeIdle));
    run.input.has_open_requests = true;
    assert_eq!(run.wait(30).reached, Some(PathReason::InUse));
    (run.input.has_open_requests, run.input.last_used) = (false, at(run.second));
    run.wait(1);
    assert_eq!(run.steps, [(3, HOLDING), (8, DRAINING), (33, DIRECT)]);
}

#[test]
fn a_pod_that_is_not_ready_is_diverted_from_before_its_sleep_until_it_stops() {
    let mut run = Run::new(HOLDING, 0);
    (run.input.pods.selected, run.input.is_wanted) = (1, true);
    assert!(run.wait(10).selects_pods);
    run.input.is_sleep_due = true;
    let decision = run.wait(10);
    assert!(!decision.selects_pods && decision.direct_until == at(1_005));
    (run.input.is_sleep_due, run.input.pods.scaled_away) = (false, 1);
    run.wait(10);
    run.set_ready(0);
    run.wait(1);
    assert_eq!(run.steps, [(10, PROXIED), (30, HOLDING)]);
}

#[test]
fn a_deploy_restarts_the_idle_clock() {
    let mut run = Run::new(PROXIED, 1);
    run.wait(10);
    run.deploy();
    run.input.quiet_at = None;
    run.wait(70);
    assert_eq!(run.steps, [(15, DRAINING), (20, DIRECT), (70, HOLDING), (75, PROXIED)]);
}

#[test]
fn a_tool_that_keeps_restoring_the_selector_is_not_fought() {
    let mut run = Run::new(PROXIED, 1);
    run.input.must_proxy = Some(PathReason::Concurrency);
    run.wait(10);
    for _ in 0..3_600 {
        run.deploy();
        run.wait(1);
    }
    assert_eq!(run.steps[0], (10, PROXIED));
    assert!(run.steps.len() < 25, "{:?}", run.steps);
    assert_eq!(run.settle().reached, Some(PathReason::SelectorRestored));

    run.wait(400);
    run.deploy();
    assert_eq!(run.settle().reached, Some(PathReason::Concurrency));
}

#[test]
fn a_wake_is_proxied_until_pods_that_are_ready_too_soon_listen() {
    let mut run = Run::new(HOLDING, 0);
    (run.input.ready_comes_early, run.input.port_check) = (true, PortCheck::SomePods);
    run.wait(10);
    run.input.is_wanted = true;
    run.wait(1);
    run.set_ready(2);
    run.input.last_used = at(run.second);
    let decision = run.wait(20);
    assert!(decision.needs_port_check && decision.reached == Some(PathReason::Starting));
    assert!(decision.exposed_until < run.input.pods.oldest.unwrap());
    run.input.port_check = PortCheck::AllPods;
    run.wait(10);
    assert_eq!(run.steps, [(10, PROXIED), (31, HOLDING), (36, DRAINING), (41, DIRECT)]);
}

#[test]
fn pods_that_wakegate_cannot_reach_keep_their_callers() {
    let mut run = Run::new(DIRECT, 1);
    (run.input.quiet_at, run.input.port_check) = (None, PortCheck::NoPod);
    assert_eq!(run.wait(100).reached, Some(PathReason::PodsUnreachable));
    assert_eq!(run.steps, []);
}

#[test]
fn it_is_direct_by_choice_only_with_counters_or_if_it_never_sleeps() {
    for (counters, idle_after, reached) in [
        (Access::Unknown, Timeout::After(IDLE), None),
        (Access::Unreadable, Timeout::After(IDLE), Some(PathReason::CountersUnreadable)),
        (Access::Unreadable, Timeout::Never, Some(PathReason::NeverSleeps)),
    ] {
        let mut run = Run::new(DIRECT, 1);
        (run.input.counters, run.input.idle_after) = (counters, idle_after);
        let decision = run.wait(10);
        assert_eq!(
            (decision.reached, decision.was_direct),
            (reached, idle_after == Timeout::Never)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Whatever a new leader finds, and whatever happens then.
    #[test]
    fn no_step_takes_a_path_away_before_the_other_has_spread(
        start in prop::sample::select(vec![HOLDING, DRAINING, DIRECT, PROXIED]),
        events in prop::collection::vec((0..8u8, 0..8u64), 1..60),
    ) {
        let mut run = Run::new(start, 1);
        let (mut listed_at, mut leads_at) = (run.second, run.second);
        for (event, seconds) in events {
            match event {
                0 => run.set_ready(1 - run.input.pods.ready),
                1 => run.deploy(),
                2 => run.input.last_used = at(run.second),
                3 => run.input.has_open_requests ^= true,
                4 => run.input.must_proxy = run.input.must_proxy.xor(Some(PathReason::TcpPort)),
                5 => run.input.ready_comes_early ^= true,
                _ => run.input.quiet_at = Some(at(run.second)),
            }
            run.second += seconds * seconds;
            let ObservedPath { steering, leads_to_pods: led } = run.input.observed;
            let leads = run.input.pods.ready > 0 && !steering.is_diverted;
            run.input.observed.leads_to_pods = leads;
            if leads && !led {
                leads_at = run.second;
            }
            let decision = run.switch.next(&run.input, at(run.second));
            let to = decision.transition.to;
            prop_assert!(to.listing == steering.listing || to.is_diverted == steering.is_diverted);
            prop_assert!(!to.is_diverted || to.listing == Listing::Ready);
            if to.listing < steering.listing {
                prop_assert!(leads && run.second >= leads_at + SPREAD.as_secs());
            }
            if to.is_diverted && !steering.is_diverted && leads {
                prop_assert!(run.second >= listed_at + SPREAD.as_secs());
            }
            prop_assert!(decision.direct_until == Moment::NEVER || !leads);
            if to.listing > steering.listing {
                listed_at = run.second;
            }
            run.input.observed.steering = to;
        }
    }
}

const EXPOSED: Exposure =
    Exposure { was_exposed: true, was_direct: false, is_direct: false, has_tcp_port: false };
const BEHIND_TCP: Exposure =
    Exposure { was_exposed: false, was_direct: false, is_direct: false, has_tcp_port: true };

/// A pod whose probes cost 500 bytes every 10 s.
fn metered(exposure: Exposure, predates_service: bool) -> (Meter, [(Arc<PodRef>, Exposure); 1]) {
    let pod = Arc::new(PodRef { uid: "1".into(), name: Name::literal("shop") });
    let (node, probes) = (Some(Ipv4Addr::LOCALHOST.into()), Allowance { rate: 75, burst: 1_000 });
    let mut meter = Meter::default();
    meter.describe(
        pod.clone(),
        Some(CountedPod { pod: pod.clone(), node, probes, predates_service }),
    );
    (meter, [(pod, exposure)])
}

/// Feeds two minutes of samples. Returns whether the pod was ever quiet, and ever busy.
fn judge(
    exposure: Exposure,
    quiet_below: u32,
    period: usize,
    other_bytes: impl Fn(u64) -> u64,
) -> (bool, bool) {
    let (mut meter, pods) = metered(exposure, true);
    let mut was_quiet = false;
    for second in (7..127).step_by(period) {
        let sample =
            TrafficSample { at: at(second), received: second / 10 * 500 + other_bytes(second) };
        meter.add(&pods[0], sample, NonZeroU32::new(quiet_below), Moment::START);
        was_quiet |= meter.quiet_at(&pods, false) > Some(Moment::START);
    }
    (was_quiet, meter.last_busy.is_some())
}

#[test]
fn probes_and_a_scrape_are_quiet_and_a_request_a_second_is_busy() {
    const QUIET: (bool, bool) = (true, false);
    const BUSY: (bool, bool) = (false, true);
    for period in 12..=19 {
        assert_eq!(judge(EXPOSED, 0, period, |second| second / 15 * 1_000), QUIET, "{period}");
        assert_eq!(judge(EXPOSED, 0, period, |second| second * 162), BUSY, "{period}");
        assert_eq!(judge(EXPOSED, 300, period, |second| second * 162), QUIET, "{period}");
        assert_eq!(judge(BEHIND_TCP, 0, period, |_| 0), QUIET, "{period}");
        assert_eq!(judge(BEHIND_TCP, 0, period, |second| second * 70), BUSY, "{period}");
    }
}

#[test]
fn a_long_quiet_does_not_hide_use_at_its_end_nor_the_reverse() {
    for (received, in_use_at) in [([0, 0, 9_000], 870), ([0, 900_000, 900_000], 1)] {
        let (mut meter, pods) = metered(EXPOSED, false);
        for (second, received) in [1, 870, 885].into_iter().zip(received) {
            meter.add(&pods[0], TrafficSample { at: at(second), received }, None, Moment::START);
        }
        assert!(meter.busy_at() >= at(870));
        assert_eq!(meter.in_use_at, at(in_use_at));
    }
}

#[test]
fn a_caller_that_resumes_late_in_a_long_quiet_is_not_quiet() {
    let (mut meter, pods) = metered(EXPOSED, false);
    for (second, received) in [(1, 0), (855, 43_000), (870, 46_200), (885, 49_400)] {
        meter.add(&pods[0], TrafficSample { at: at(second), received }, None, Moment::START);
    }
    assert_eq!((meter.quiet_at(&pods, false), meter.last_busy), (Some(Moment::START), None));
}

#[test]
fn the_end_of_direct_use_does_not_count_against_the_quiet_after_it() {
    let (mut meter, pods) = metered(Exposure { is_direct: true, ..EXPOSED }, false);
    for (second, received) in [(1, 0), (16, 5_500), (31, 7_500)] {
        meter.add(&pods[0], TrafficSample { at: at(second), received }, None, Moment::START);
    }
    assert_eq!(meter.quiet_at(&pods, false), Some(at(31)));
}

#[test]
fn requests_through_wakegate_and_a_new_sandbox_are_not_judged() {
    for (last_used, received) in [(at(5), 900_000), (Moment::START, 0)] {
        let (mut meter, pods) = metered(EXPOSED, false);
        for (second, received) in [(1, 500), (15, received)] {
            meter.add(&pods[0], TrafficSample { at: at(second), received }, None, last_used);
        }
        assert_eq!(
            (meter.quiet_at(&pods, false), meter.busy_at()),
            (Some(Moment::START), Moment::START)
        );
    }
}

#[test]
fn without_counters_only_a_pod_that_was_merely_exposed_may_sleep() {
    let direct = Exposure { was_direct: true, ..EXPOSED };
    for (exposure, is_old, may_sleep) in [
        (EXPOSED, true, true),
        (direct, false, false),
        (BEHIND_TCP, true, false),
        (BEHIND_TCP, false, true),
    ] {
        let (meter, pods) = metered(exposure, is_old);
        assert_eq!(meter.quiet_at(&pods, true).is_none(), may_sleep, "{exposure:?}");
    }
}

#[test]
fn counters_are_read_as_an_idle_period_begins_and_before_its_end() {
    let (mut meter, pods) = metered(EXPOSED, false);
    let period = IdlePeriod { since: Some(at(100)), due: at(1_000), last_used: at(100) };
    assert_eq!(meter.read_at(&pods, period), at(120));
    assert_eq!(meter.read_at(&pods, IdlePeriod { since: None, ..period }), at(955));
    meter.add(&pods[0], TrafficSample { at: at(110), received: 0 }, None, at(100));
    assert_eq!(meter.read_at(&pods, period), at(955));
    assert_eq!(meter.read_at(&pods, IdlePeriod { due: Moment::NEVER, ..period }), Moment::NEVER);
}

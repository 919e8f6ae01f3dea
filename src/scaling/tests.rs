//! The scaler, against a workload that does as it is told.

use super::*;
use crate::model::{Autoscale, LoadTarget, Name, Timeout, WorkloadRef};

fn at(seconds: u64) -> Moment {
    Moment::START + Duration::from_secs(seconds)
}

/// A scaler beside a workload, with idleAfter 60 s and startTimeout 200 s.
struct Bench {
    scaler: Scaler,
    seen: ScalerInput,
    replicas: u32,
    now: Moment,
    writes: Vec<(Moment, u32)>,
    writes_fail: bool,
    min: u32,
    scheduled_min: u32,
    autoscale: Option<Autoscale>,
}

impl Bench {
    fn new(replicas: u32) -> Self {
        let seen = ScalerInput {
            serving: replicas > 0,
            authority: Some(at(0)),
            may_scale_up: true,
            ..ScalerInput::default()
        };
        let scaler = Scaler::new(None, at(0));
        Self {
            scaler,
            seen,
            replicas,
            now: at(0),
            writes: Vec::new(),
            writes_fail: false,
            min: 0,
            scheduled_min: 0,
            autoscale: None,
        }
    }

    fn run_until(&mut self, seconds: u64) {
        let name = Name::literal("shop");
        let policy = ScalePolicy {
            by: ScaledBy::Wakegate,
            target: WorkloadRef { api_version: "apps/v1".into(), kind: "Deployment".into(), name },
            idle_after: Timeout::After(Duration::from_secs(60)),
            start_timeout: Timeout::After(Duration::from_secs(200)),
            min: self.min,
            scheduled_min: self.scheduled_min,
            autoscale: self.autoscale,
        };
        while self.now < at(seconds) {
            match self.scaler.next(&policy, &self.seen, self.now) {
                Step::Read(_) => self.scaler.read(self.replicas, self.now, self.now),
                Step::Wake(count) | Step::PacedWake(count) | Step::Resize(count) => {
                    self.write(count.get())
                }
                Step::Record(raise) => self.seen.raise = raise,
                Step::Sleep(_) => self.write(0),
                Step::SignalWake => panic!("there is no KEDA"),
                Step::Wait(until) => {
                    assert!(until > self.now, "a wait must be for the future");
                    self.now = until.min(at(seconds));
                }
            }
        }
    }

    fn write(&mut self, replicas: u32) {
        self.writes.push((self.now, replicas));
        if self.writes_fail {
            return self.scaler.failed(self.now);
        }
        self.replicas = replicas;
        self.seen.serving = false;
        self.scaler.wrote(replicas, self.now, self.now);
    }

    fn hold(&mut self, requests: u32) {
        (self.seen.active, self.seen.waiting) = (requests, requests);
        self.seen.last_held = self.now;
    }

    fn finish_requests(&mut self) {
        (self.seen.active, self.seen.waiting) = (0, 0);
        self.seen.last_used = self.now;
    }
}

#[test]
fn it_sleeps_when_idle_and_wakes_once_to_the_former_count() {
    let mut bench = Bench::new(3);
    bench.run_until(100);
    bench.hold(500);
    bench.run_until(400);
    assert_eq!(bench.writes, [(at(60), 0), (at(100), 3)]);
}

#[test]
fn idleness_counts_from_the_end_of_the_last_request_or_a_rollout() {
    let mut bench = Bench::new(1);
    bench.seen.active = 1;
    bench.run_until(500);
    bench.finish_requests();
    bench.run_until(550);
    bench.seen.last_rollout = at(550);
    bench.run_until(1000);
    assert_eq!(bench.writes, [(at(610), 0)]);
}

#[test]
fn a_wake_never_lowers_a_count_that_someone_else_set() {
    let mut bench = Bench::new(0);
    bench.run_until(10);
    bench.replicas = 5;
    bench.hold(1);
    bench.run_until(20);
    assert_eq!(bench.writes, []);
}

#[test]
fn a_wake_that_is_undone_is_repeated_while_requests_wait() {
    let mut bench = Bench::new(0);
    bench.run_until(10);
    bench.hold(1);
    bench.run_until(11);
    bench.replicas = 0;
    bench.run_until(20);
    assert_eq!(bench.writes, [(at(10), 1), (at(11), 1)]);
}

#[test]
fn a_start_outlives_its_caller_until_the_start_timeout() {
    let mut bench = Bench::new(0);
    bench.run_until(10);
    bench.hold(1);
    bench.finish_requests();
    bench.run_until(100);
    bench.seen.last_rollout = at(100);
    bench.run_until(1000);
    assert_eq!(bench.writes, [(at(10), 1), (at(210), 0)]);
}

#[test]
fn nothing_sleeps_on_stale_endpoints() {
    let mut bench = Bench::new(1);
    bench.seen.stale = true;
    bench.run_until(1000);
    assert_eq!(bench.writes, []);
}

#[test]
fn a_pause_drains_for_a_while_then_keeps_the_count_at_zero() {
    let mut bench = Bench::new(2);
    bench.seen.active = 1;
    bench.seen.paused_since = Some(at(0));
    bench.run_until(100);
    bench.replicas = 1;
    bench.seen.last_change = at(100);
    bench.run_until(200);
    assert_eq!(bench.writes, [(at(30), 0), (at(100), 0)]);
}

#[test]
fn failing_writes_back_off_even_though_reads_succeed() {
    let mut bench = Bench::new(1);
    bench.writes_fail = true;
    bench.run_until(360);
    assert!((10..20).contains(&bench.writes.len()), "{:?}", bench.writes);
}

#[test]
fn a_replica_without_authority_only_wakes() {
    let mut bench = Bench::new(0);
    bench.seen.authority = None;
    bench.run_until(10);
    bench.hold(1);
    bench.finish_requests();
    bench.run_until(1000);
    (bench.seen.authority, bench.seen.serving) = (Some(at(1000)), true);
    bench.run_until(2000);
    assert_eq!(bench.writes, [(at(10), 1), (at(1060), 0)]);
}

#[test]
fn a_minimum_wakes_the_workload_and_keeps_it_awake() {
    let mut bench = Bench::new(0);
    bench.min = 2;
    bench.run_until(1000);
    assert_eq!(bench.writes, [(at(0), 2)]);
}

#[test]
fn a_backlog_at_zero_starts_as_many_pods_as_it_needs() {
    let mut bench = Bench::new(0);
    bench.autoscale = Some(Autoscale {
        max: 8.try_into().unwrap(),
        target: LoadTarget::new(None, None, NonZeroU32::new(10)),
    });
    bench.run_until(10);
    bench.hold(20);
    bench.run_until(11);
    bench.hold(500);
    bench.run_until(12);
    assert_eq!(bench.writes, [(at(10), 3), (at(11), 8)]);
}

#[test]
fn a_wake_that_shows_in_no_pod_is_noticed_soon_after_a_sleep() {
    let mut bench = Bench::new(1);
    bench.run_until(61);
    bench.replicas = 1;
    bench.run_until(70);
    assert_eq!(bench.scaler.replicas(), Some(1));
}

#[test]
fn a_sleep_waits_until_no_caller_goes_past_and_recent_counters_are_quiet() {
    let mut bench = Bench::new(1);
    bench.seen.direct = DirectTraffic { until: Moment::NEVER, ..DirectTraffic::default() };
    bench.run_until(500);
    bench.seen.direct = DirectTraffic {
        until: at(500),
        may_begin: false,
        busy_at: at(520),
        quiet_at: Some(at(565)),
    };
    bench.run_until(600);
    bench.seen.direct.quiet_at = Some(at(595));
    bench.run_until(700);
    assert_eq!(bench.writes, [(at(600), 0)]);
}

#[test]
fn a_sleep_waits_up_to_30_seconds_for_a_pod_that_could_get_direct_callers() {
    let sleeps_at = |sleep_ordered, diverted_at| {
        let mut bench = Bench::new(1);
        (bench.seen.direct.may_begin, bench.seen.sleep_ordered) = (true, sleep_ordered);
        bench.run_until(diverted_at);
        bench.seen.direct.may_begin = false;
        bench.run_until(600);
        bench.writes[0].0
    };
    assert_eq!([10, 500].map(|it| sleeps_at(Some(at(0)), it)), [at(10), at(30)]);
    assert_eq!([70, 500].map(|it| sleeps_at(None, it)), [at(70), at(90)]);
}

#[test]
fn windows_raise_the_count_and_their_ends_give_back_the_workloads_own() {
    let mut bench = Bench::new(2);
    bench.seen.active = 1;
    for (until, min) in [(10, 1), (20, 3), (30, 5), (40, 3), (50, 0)] {
        bench.scheduled_min = min;
        bench.run_until(until);
    }
    assert_eq!(bench.writes, [(at(10), 3), (at(20), 5), (at(30), 3), (at(40), 2)]);
    assert_eq!(bench.seen.raise, None);
}

#[test]
fn a_window_wakes_the_workload_and_a_later_request_finds_its_own_count() {
    let mut bench = Bench::new(0);
    bench.scheduled_min = 3;
    bench.run_until(500);
    bench.scheduled_min = 0;
    bench.run_until(600);
    bench.hold(1);
    bench.run_until(700);
    assert_eq!(bench.writes, [(at(0), 1), (at(0), 3), (at(500), 0), (at(600), 1)]);
}

#[test]
fn a_higher_count_that_was_set_in_a_window_outlasts_it() {
    let mut bench = Bench::new(1);
    (bench.scheduled_min, bench.seen.active) = (3, 1);
    bench.run_until(10);
    (bench.replicas, bench.scheduled_min) = (6, 0);
    bench.run_until(1000);
    assert_eq!((&bench.writes[..], bench.seen.raise), (&[(at(0), 3)][..], None));
}

//! The picker and the ejector together, with simulated pods and a simulated clock.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::{Affinity, Balance, EjectionMode, Moment, Policy, PortName, StableHash};

const FAILS: Outcome = Outcome::Failed(PodError::ServerError);

/// How long a response takes in milliseconds, and whether it is an error.
type Answer = (u64, bool);

struct Fixture {
    route: Route,
    pods: Vec<Arc<Endpoint>>,
    /// In milliseconds.
    now: u64,
    open: BTreeMap<(u64, usize), (Slot, Answer)>,
    /// For each request, when it went to which pod.
    log: Vec<(u64, usize)>,
    most_ejected: usize,
}

impl Fixture {
    fn new(pods: usize, limit: u32, balance: Balance) -> Self {
        fastrand::seed(7);
        let pods =
            (0..pods).map(|it| Endpoint::new(StableHash::of(format!("pod-{it}")), [].into()));
        let (open, log) = Default::default();
        let fixture = Self {
            route: tests::route(),
            pods: pods.collect(),
            now: 0,
            open,
            log,
            most_ejected: 0,
        };
        fixture.publish(0..fixture.pods.len(), limit, balance);
        fixture
    }

    fn of(pods: usize) -> Self {
        Self::new(pods, 0, Balance::default())
    }

    fn publish(&self, pods: impl Iterator<Item = usize>, limit: u32, balance: Balance) {
        let policy = Policy { concurrency: NonZeroU32::new(limit), ..Policy::default() };
        let mut view = View::new(policy, Admission::Open);
        view.balance = balance;
        pods.for_each(|it| view.add(&self.pods[it], &[(PortName::default(), 80)]));
        self.route.service.publish(view);
    }

    fn take(&self, preference: Preference) -> Option<(usize, Slot)> {
        let slot = self.route.try_slot(preference)?;
        Some((self.pods.iter().position(|it| it.key() == slot.endpoint().key())?, slot))
    }

    fn run(&mut self, seconds: u64, rate: u64, answer: impl Fn(usize) -> Answer) {
        self.run_with(seconds, rate, |fixture| {
            fixture.take(Preference::Any).map(|(pod, slot)| (pod, slot, answer(pod)))
        });
    }

    /// A request that finds no slot is dropped.
    fn run_with(
        &mut self,
        seconds: u64,
        rate: u64,
        send: impl Fn(&Self) -> Option<(usize, Slot, Answer)>,
    ) {
        for _ in 0..seconds * 1000 {
            if self.now.is_multiple_of(1000 / rate)
                && let Some((pod, slot, answer)) = send(self)
            {
                self.log.push((self.now, pod));
                self.open.insert((self.now + answer.0, self.log.len()), (slot, answer));
            }
            while let Some(ended) = self.open.first_entry().filter(|it| it.key().0 <= self.now) {
                let (mut slot, (millis, fails)) = ended.remove();
                slot.report(if fails {
                    FAILS
                } else {
                    Outcome::Answered(Some(Duration::from_millis(millis)))
                });
            }
            if self.now.is_multiple_of(100) {
                self.route.service.review(Moment::START + Duration::from_millis(self.now));
                self.most_ejected = self.most_ejected.max(self.route.service.ejected().len());
            }
            self.now += 1;
        }
    }

    /// When a pod got requests, in these seconds.
    fn times(&self, pod: usize, seconds: Range<u64>) -> Vec<u64> {
        let own = self.log.iter().filter(|(at, to)| *to == pod && seconds.contains(&(at / 1000)));
        own.map(|(at, _)| *at).collect()
    }

    fn share(&self, pod: usize, seconds: Range<u64>) -> f64 {
        let all = self.log.iter().filter(|(at, _)| seconds.contains(&(at / 1000))).count();
        self.times(pod, seconds).len() as f64 / all as f64
    }
}

fn sticky() -> Balance {
    Balance { affinity: Some(Affinity::ClientIp), ..Balance::default() }
}

fn session(number: usize) -> Preference {
    Preference::Session(StableHash::of(format!("session-{number}")))
}

#[test]
fn a_slow_pod_gets_little_until_it_is_fast_again() {
    for rate in [5, 50, 500] {
        let (mut fixture, span) = (Fixture::of(4), 2000 / rate);
        fixture.run(span, rate, |pod| (if pod == 0 { 200 } else { 20 }, false));
        assert!(fixture.share(0, 0..span) < 0.04, "{rate}: {}", fixture.share(0, 0..span));
        fixture.run(2 * span, rate, |_| (20, false));
        assert!(fixture.share(0, 2 * span..3 * span) > 0.2, "{rate}");
    }
}

#[test]
fn pods_that_are_alike_get_alike_shares_whatever_the_jitter() {
    let jitters: [fn() -> u64; 3] = [
        || fastrand::u64(10..14),
        || fastrand::u64(1..40),
        || if fastrand::u8(..) < 3 { 300 } else { 10 },
    ];
    for (jitter, rate) in jitters.into_iter().flat_map(|it| [(it, 50), (it, 500)]) {
        let (mut fixture, span) = (Fixture::of(4), 20_000 / rate);
        fixture.run(span, rate, |_| (jitter(), false));
        let shares = [0, 1, 2, 3].map(|pod| fixture.share(pod, 0..span));
        assert!(shares.iter().all(|it| (0.2..0.3).contains(it)), "{rate}: {shares:?}");
    }
}

#[test]
fn without_ejection_a_fast_error_attracts_nothing() {
    let mut fixture =
        Fixture::new(4, 0, Balance { ejection: EjectionMode::Never, ..Balance::default() });
    fixture.run(10, 200, |pod| if pod == 0 { (0, true) } else { (100, false) });
    assert!((0.005..0.05).contains(&fixture.share(0, 0..10)), "{}", fixture.share(0, 0..10));
    assert_eq!(fixture.most_ejected, 0);
}

#[test]
fn a_failing_pod_is_tried_with_one_request_at_growing_times_and_returns() {
    let mut fixture = Fixture::of(4);
    fixture.run(120, 200, |pod| if pod == 0 { (0, true) } else { (20, false) });
    let times = fixture.times(0, 0..120);
    let gaps = times.windows(2).map(|it| (it[1] - it[0]) / 1000).filter(|it| *it > 0);
    assert_eq!(Vec::from_iter(gaps), [10, 20, 40, 40]);
    fixture.run(60, 200, |_| (20, false));
    assert!(fixture.share(0, 155..180) > 0.2);
}

#[test]
fn slow_pods_with_one_slot_each_still_outvote_a_failing_one() {
    for millis in [100, 400, 1500] {
        let mut fixture = Fixture::new(3, 1, Balance::default());
        fixture.run(30, 4, |pod| if pod == 0 { (0, true) } else { (millis, false) });
        assert!(fixture.times(0, 0..30).len() <= 7, "{millis}: {:?}", fixture.times(0, 0..30));
    }
}

#[test]
fn a_pod_that_fails_half_its_requests_is_ejected_too() {
    let mut fixture = Fixture::of(4);
    fixture.run(5, 200, |pod| (5, fastrand::f64() < if pod == 0 { 0.5 } else { 0.02 }));
    assert_eq!(
        Vec::from_iter(fixture.route.service.ejected().into_keys()),
        [fixture.pods[0].key()]
    );
}

#[test]
fn errors_that_hit_every_pod_alike_eject_none() {
    for (pods, rate) in [(2, 4), (2, 100), (3, 20), (8, 500)] {
        for errors in [0.02, 0.1, 0.3, 0.6, 1.0] {
            let mut fixture = Fixture::of(pods);
            fixture.run(200 / rate + 1, rate, |_| (30, false));
            fixture.run(2000 / rate, rate, |_| {
                if fastrand::f64() < errors { (0, true) } else { (30, false) }
            });
            assert_eq!(fixture.most_ejected, 0, "{pods} pods, {rate} a second, {errors} fail");
        }
    }
}

#[test]
fn a_few_sessions_that_provoke_errors_eject_none() {
    let mut fixture = Fixture::new(4, 0, sticky());
    fixture.run_with(10, 200, |fixture| {
        let number = if fastrand::bool() { fastrand::usize(..4) } else { fastrand::usize(4..200) };
        fixture.take(session(number)).map(|(pod, slot)| (pod, slot, (5, number < 4)))
    });
    assert_eq!(fixture.most_ejected, 0);
}

#[test]
fn at_most_half_are_out_and_none_once_the_rest_fail_too() {
    let mut fixture = Fixture::of(5);
    fixture.run(5, 200, |pod| (5, pod < 3));
    assert_eq!((fixture.most_ejected, fixture.route.service.ejected().len()), (2, 2));
    fixture.run(4, 200, |_| (5, true));
    assert!(fixture.route.service.ejected().is_empty());
}

#[test]
fn an_ejected_pod_serves_if_no_other_is_left() {
    let mut fixture = Fixture::of(2);
    fixture.run(2, 200, |pod| (0, pod == 0));
    let (pod, mut slot) = fixture.take(Preference::Any).unwrap();
    assert_eq!((pod, fixture.most_ejected), (1, 1));
    slot.report(Outcome::Unreachable);
    // One request may find out whether the other is back.
    let open = [(); 2].map(|()| fixture.take(Preference::Any).unwrap());
    assert_eq!(open[1].0, 0);
    fixture.publish(0..1, 0, Balance::default());
    assert_eq!(fixture.take(Preference::Any).unwrap().0, 0);
}

#[test]
fn sessions_are_spread_alike_in_any_order_and_few_move_with_a_change_of_pods() {
    let fixture = Fixture::new(5, 0, sticky());
    let homes = || Vec::from_iter((0..2000).map(|it| fixture.take(session(it)).unwrap().0));
    let of_five = homes();
    fixture.publish((0..5).rev(), 0, sticky());
    assert_eq!(homes(), of_five);
    fixture.publish(0..4, 0, sticky());
    let moved = homes().iter().zip(&of_five).filter(|(a, b)| a != b).count();
    let on_fifth = of_five.iter().filter(|it| **it == 4).count();
    assert!((340..460).contains(&on_fifth) && moved <= on_fifth + 20, "{on_fifth} {moved}");
}

#[test]
fn a_hot_session_spills_over_and_a_full_pod_passes_it_on() {
    let fixture = Fixture::new(4, 0, sticky());
    let take = |count| Vec::from_iter((0..count).map(|_| fixture.take(session(1)).unwrap()));
    assert!(take(6).windows(2).all(|it| it[0].0 == it[1].0));
    let open = take(400);
    assert!(fixture.pods.iter().all(|it| it.in_flight() <= 125 + 6));
    drop(open);
    fixture.publish(0..4, 1, sticky());
    let _open = take(4);
    assert!(fixture.take(session(1)).is_none());
}

#[test]
fn the_zone_is_left_only_when_it_is_full_or_ejected() {
    let near = Balance { prefers_zone: true, ..Balance::default() };
    let mut fixture = Fixture::of(4);
    fixture.pods[2..].iter().for_each(|it| it.set_in_zone(true));
    fixture.publish(0..4, 2, near);
    let open = Vec::from_iter((0..5).map(|_| fixture.take(Preference::Any).unwrap()));
    assert_eq!(
        Vec::from_iter(open.iter().map(|(pod, _)| *pod >= 2)),
        [true, true, true, true, false]
    );
    drop(open);
    fixture.run(5, 100, |pod| (5, pod == 3));
    assert_eq!(fixture.share(2, 2..5), 1.0);
}

#[test]
fn a_zones_only_pod_is_ejected_too() {
    let mut fixture = Fixture::of(3);
    fixture.pods[0].set_in_zone(true);
    fixture.publish(0..3, 0, Balance { prefers_zone: true, ..Balance::default() });
    fixture.run(5, 50, |pod| (5, pod == 0));
    assert_eq!((fixture.most_ejected, fixture.times(0, 2..5).len()), (1, 0));
}

#[test]
fn a_lone_session_leaves_a_pod_that_keeps_failing_and_comes_back() {
    let mut fixture = Fixture::new(4, 0, sticky());
    let home = fixture.take(session(1)).unwrap().0;
    for (is_broken, span, shares) in [(true, 0..10, 0.0..0.08), (false, 12..20, 1.0..1.1)] {
        fixture.run_with(10, 50, |fixture| {
            fixture.take(session(1)).map(|(pod, slot)| (pod, slot, (5, is_broken && pod == home)))
        });
        assert!(
            shares.contains(&fixture.share(home, span.clone())),
            "{}",
            fixture.share(home, span)
        );
    }
}

#[test]
fn a_pod_that_left_and_came_back_has_a_clean_record() {
    let mut fixture = Fixture::of(3);
    fixture.run(2, 100, |_| (5, fastrand::u8(..) < 10));
    fixture.publish(1..3, 0, Balance::default());
    fixture.publish(0..3, 0, Balance::default());
    fixture.run(2, 100, |_| (5, fastrand::u8(..) < 10));
    assert_eq!(fixture.most_ejected, 0);
}

#[test]
fn a_pod_returns_if_its_trial_hangs_or_never_comes() {
    for hangs in [true, false] {
        let mut fixture = Fixture::of(3);
        fixture.run(2, 100, |pod| (0, pod == 0));
        assert_eq!(fixture.most_ejected, 1);
        fixture.run_with(20, 100, |fixture| {
            let (pod, slot) = hangs.then(|| fixture.take(Preference::Any))??;
            Some((pod, slot, (if pod == 0 { 60_000 } else { 5 }, false)))
        });
        assert_eq!(fixture.times(0, 2..20).len(), usize::from(hangs));
        assert!(fixture.route.service.ejected().is_empty());
    }
}

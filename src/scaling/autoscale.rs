//! How many replicas the load calls for: quick to add them, slow to take them away.
//!
//! Load is open plus waiting requests, and their rate of arrival. Its average over a long window
//! sets the count. A short window catches bursts, and after one nothing is removed for a whole long
//! window.

use std::collections::VecDeque;
use std::time::Duration;

use super::input::ScalerInput;
use crate::model::{Autoscale, LoadTarget, Moment, Rate};

const SAMPLE_EVERY: Duration = Duration::from_millis(200);
/// The time between samples after a whole long window without load. A request that has to wait is
/// still noticed at once.
const SAMPLE_IDLE_EVERY: Duration = Duration::from_secs(1);
const STABLE_WINDOW: Duration = Duration::from_secs(60);
const BURST_WINDOW: Duration = Duration::from_secs(6);
/// Load this many times the capacity is a burst.
const BURST_FACTOR: u32 = 2;
/// The least time between two steps down, each of which at most halves the count.
const STEP_DOWN_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Autoscaler {
    /// Each change of the load, oldest first.
    samples: VecDeque<(Moment, Load)>,
    sampled_at: Moment,
    no_fewer_until: Moment,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Load {
    active: u32,
    rate: Rate,
}

impl Autoscale {
    /// The count for so many open requests.
    pub fn replicas_for(self, requests: u32, min: u32) -> u32 {
        self.bounded(self.target.pods_for(requests.into(), Rate::default()), min)
    }

    fn bounded(self, pods: f64, min: u32) -> u32 {
        (pods.ceil() as u32).max(min).clamp(1, self.max.get())
    }
}

impl Autoscaler {
    /// The count that there should be, given that there are `replicas`.
    pub fn advise(
        &mut self,
        policy: Autoscale,
        min: u32,
        replicas: u32,
        load: &ScalerInput,
        now: Moment,
    ) -> u32 {
        self.sample(load, now);
        let over = |window| policy.bounded(self.pods_for(policy.target, window, now), min);
        let (stable, recent) = (over(STABLE_WINDOW), over(BURST_WINDOW));
        // With no pod serving, the backlog is the load: there is no need to wait for an average.
        let backlog = if load.serving { 0 } else { policy.replicas_for(load.waiting, min) };
        let is_burst = recent >= replicas.saturating_mul(BURST_FACTOR) || load.waiting > 0;
        let wanted = stable.max(backlog).max(if is_burst { recent } else { 0 });
        if wanted > replicas {
            self.no_fewer_until = now + STABLE_WINDOW;
            return wanted;
        }
        let fewest = if now < self.no_fewer_until { replicas } else { replicas.div_ceil(2) };
        wanted.max(recent.min(replicas)).max(fewest).min(policy.max.get())
    }

    /// When to sample next. All services share the interval's phase, so that they wake their thread
    /// only once.
    pub fn next_sample(&self, now: Moment) -> Moment {
        let is_idle = self.samples.iter().all(|(_, load)| *load == Load::default());
        let beat = if is_idle { SAMPLE_IDLE_EVERY } else { SAMPLE_EVERY };
        now + (beat - Duration::from_nanos(now.as_nanos() % beat.as_nanos() as u64))
    }

    pub fn stepped_down(&mut self, now: Moment) {
        self.no_fewer_until = self.no_fewer_until.max(now + STEP_DOWN_EVERY);
    }

    /// Notes that some of the load went unreported.
    pub fn distrust_low_load(&mut self, now: Moment) {
        self.no_fewer_until = now + STABLE_WINDOW;
    }

    /// Drops the samples when they have stopped coming: their absence must not pass for low load.
    pub fn forget(&mut self) {
        self.samples = VecDeque::new();
    }

    pub fn sample(&mut self, &ScalerInput { active, rate, .. }: &ScalerInput, now: Moment) {
        let load = Load { active, rate };
        if self.samples.is_empty() {
            self.no_fewer_until = now + STABLE_WINDOW;
        } else if now < self.sampled_at + SAMPLE_EVERY / 2 {
            return;
        }
        self.sampled_at = now;
        if self.samples.back().is_none_or(|(_, last)| *last != load) {
            self.samples.push_back((now, load));
        }
        while self.samples.get(1).is_some_and(|(next, _)| *next + STABLE_WINDOW <= now) {
            self.samples.pop_front();
        }
    }

    /// The pods that the average load calls for. It is weighted by time, over as much of the window
    /// as has been seen, but at least a second.
    pub fn pods_for(&self, target: LoadTarget, window: Duration, now: Moment) -> f64 {
        let (mut active, mut rate, mut counted) = (0, 0, Duration::ZERO);
        for (at, load) in self.samples.iter().rev() {
            let age = (now - *at).min(window);
            active += (age - counted).as_nanos() * u128::from(load.active);
            rate += (age - counted).as_nanos() * u128::from(load.rate.0);
            counted = age;
        }
        let span = counted.max(Duration::from_secs(1)).as_nanos();
        target.pods_for(active as f64 / span as f64, Rate((rate / span) as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `seconds` of traffic against a target of 10 and a max of 20, from one replica.
    /// Returns each change of the count, with its second.
    fn simulate(seconds: u64, mut load_at: impl FnMut(u64) -> u32) -> Vec<(u64, u32)> {
        let target = LoadTarget::new(10.try_into().ok(), None, None);
        simulate_with(target, seconds, |millis| Load { active: load_at(millis), rate: Rate(0) })
    }

    fn simulate_with(
        target: LoadTarget,
        seconds: u64,
        mut load_at: impl FnMut(u64) -> Load,
    ) -> Vec<(u64, u32)> {
        let policy = Autoscale { max: 20.try_into().unwrap(), target };
        let (mut autoscaler, mut replicas, mut changes) = (Autoscaler::default(), 1, Vec::new());
        for millis in (0..seconds * 1000).step_by(200) {
            let now = Moment::START + Duration::from_millis(millis);
            let Load { active, rate } = load_at(millis);
            let load = &ScalerInput { active, rate, serving: true, ..ScalerInput::default() };
            let advice = autoscaler.advise(policy, 0, replicas, load, now);
            if advice < replicas {
                autoscaler.stepped_down(now);
            }
            if std::mem::replace(&mut replicas, advice) != advice {
                changes.push((millis / 1000, advice));
            }
            assert!(autoscaler.samples.len() <= 302);
        }
        changes
    }

    #[test]
    fn a_burst_is_met_within_seconds_and_let_go_slowly() {
        let changes =
            simulate(400, |millis| if (100_000..130_000).contains(&millis) { 160 } else { 5 });
        let peak = changes.iter().position(|(_, count)| *count == 16).unwrap();
        assert!(changes[0].0 == 100 && changes[peak].0 <= 106, "{changes:?}");
        assert!(changes[peak + 1].0 >= changes[peak].0 + 60, "{changes:?}");
        for step in changes[peak..].windows(2) {
            assert!(step[1].1 * 2 >= step[0].1 && step[1].0 >= step[0].0 + 10, "{changes:?}");
        }
        assert_eq!(changes.last().unwrap().1, 1);
    }

    #[test]
    fn the_target_that_needs_more_pods_wins() {
        let count = |concurrency: u32, active, per_second: f64| {
            let target = LoadTarget::new(concurrency.try_into().ok(), "50".parse().ok(), None);
            let load = Load { active, rate: per_second.try_into().unwrap() };
            simulate_with(target, 200, |_| load).last().map_or(1, |(_, count)| *count)
        };
        assert_eq!([count(10, 25, 240.0), count(10, 75, 240.0)], [5, 8]);
        assert_eq!([count(0, 999, 240.0), count(0, 999, 50.0)], [5, 1], "a rate alone");
    }

    #[test]
    fn only_an_idle_service_is_sampled_slowly() {
        let (mut autoscaler, at) =
            (Autoscaler::default(), |millis| Moment::START + Duration::from_millis(millis));
        for (now, load, next) in
            [(50, 0, 1_000), (1_000, 1, 1_200), (1_200, 0, 1_400), (62_000, 0, 63_000)]
        {
            autoscaler.sample(&ScalerInput { active: load, ..ScalerInput::default() }, at(now));
            assert_eq!(autoscaler.next_sample(at(now)), at(next));
        }
    }

    #[test]
    fn noisy_load_does_not_make_the_count_flap() {
        let mut random = fastrand::Rng::with_seed(3);
        let changes = simulate(600, |_| random.u32(25..=65));
        assert!(changes.iter().all(|(second, _)| *second < 70), "{changes:?}");
        assert_eq!(changes.last().unwrap().1, 5);
    }

    #[test]
    fn a_blip_adds_nothing_and_a_flood_stops_at_max() {
        assert_eq!(simulate(200, |millis| if millis == 100_000 { 100 } else { 5 }), []);
        assert_eq!(simulate(10, |_| u32::MAX), [(0, 20)]);
    }
}

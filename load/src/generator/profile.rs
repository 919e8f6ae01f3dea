//! How the load changes over time: stages, each level or a straight ramp.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::MAX_IN_FLIGHT;
use crate::units;

/// The highest rate or concurrency: beyond what one machine can send.
const MAX_LEVEL: f64 = 1e7;

/// `LEVEL` or `FROM..TO`, then optionally `:DURATION`.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    from: f64,
    to: f64,
    duration: Option<Duration>,
}

impl FromStr for Stage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (levels, duration) = match text.split_once(':') {
            Some((levels, duration)) => (levels, Some(units::duration(duration)?)),
            None => (text, None),
        };
        let level = |text: &str| {
            let level = text.parse().ok().filter(|level| (0.0..=MAX_LEVEL).contains(level));
            level.ok_or_else(|| format!("`{text}` is not a number from 0 to {MAX_LEVEL}"))
        };
        let (from, to) = levels.split_once("..").unwrap_or((levels, levels));
        Ok(Self { from: level(from)?, to: level(to)?, duration })
    }
}

/// A stage with its start time. Times are in seconds.
#[derive(Clone, Copy)]
struct Ramp {
    from: f64,
    to: f64,
    start: f64,
    length: f64,
}

impl Ramp {
    fn slope(self) -> f64 {
        (self.to - self.from) / self.length
    }

    fn requests(self) -> f64 {
        self.from.midpoint(self.to) * self.length
    }

    /// When the area under the ramp reaches `requests`.
    fn time_of(self, requests: f64) -> f64 {
        if requests <= 0.0 {
            return self.start;
        }
        // This form of the quadratic's root also holds for a slope of zero.
        let level_then = (self.from.powi(2) + 2.0 * self.slope() * requests).max(0.0).sqrt();
        self.start + requests / self.from.midpoint(level_then)
    }
}

#[derive(Clone)]
pub struct Profile(Vec<Ramp>);

impl Profile {
    pub fn new(stages: &[Stage], default_duration: Duration) -> Result<Self> {
        let mut profile = Self(Vec::new());
        for &Stage { from, to, duration } in stages {
            let length = duration.unwrap_or(default_duration).as_secs_f64();
            profile.0.push(Ramp { from, to, start: profile.seconds(), length });
        }
        ensure!(profile.peak() > 0.0, "the load is zero throughout");
        ensure!(profile.duration() <= units::MAX_DURATION, "the stages take more than 24h");
        Ok(profile)
    }

    pub fn level(level: u32, duration: Duration) -> Self {
        let level = f64::from(level);
        Self(vec![Ramp { from: level, to: level, start: 0.0, length: duration.as_secs_f64() }])
    }

    fn seconds(&self) -> f64 {
        self.0.last().map_or(0.0, |last| last.start + last.length)
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds())
    }

    fn peak(&self) -> f64 {
        self.0.iter().map(|ramp| ramp.from.max(ramp.to)).fold(0.0, f64::max)
    }

    /// As a concurrency: how many callers it takes.
    pub fn callers(&self) -> Result<u32> {
        let callers = self.peak().ceil() as u32;
        ensure!(callers <= MAX_IN_FLIGHT, "the concurrency may be at most {MAX_IN_FLIGHT}");
        Ok(callers)
    }

    /// As a concurrency: the first moment from `now` on at which `caller` (from 0) has to send.
    pub fn next_turn(&self, caller: u32, now: Duration) -> Option<Duration> {
        let (caller, seconds) = (f64::from(caller), now.as_secs_f64());
        self.0.iter().filter(|ramp| seconds < ramp.start + ramp.length).find_map(|ramp| {
            let from = seconds.max(ramp.start);
            if ramp.from + ramp.slope() * (from - ramp.start) > caller {
                Some(Duration::from_secs_f64(from))
            } else if ramp.to > caller {
                Some(Duration::from_secs_f64(ramp.start + (caller - ramp.from) / ramp.slope()))
            } else {
                None
            }
        })
    }

    /// As a rate: when each request is due.
    pub fn schedule(self) -> impl Iterator<Item = Duration> {
        let mut total = 0.0_f64;
        self.0.into_iter().flat_map(move |ramp| {
            let before = total;
            total += ramp.requests();
            (before.ceil() as u64..total.ceil() as u64)
                .map(move |number| Duration::from_secs_f64(ramp.time_of(number as f64 - before)))
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages = self.0.iter().map(|&Ramp { from, to, length, .. }| {
            let level = if from == to { from.to_string() } else { format!("{from} to {to}") };
            format!("{level} for {length} s")
        });
        f.write_str(&stages.collect::<Vec<_>>().join(", then "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(text: &str) -> Result<Profile> {
        let stages: Vec<Stage> = text.split(',').map(|stage| stage.parse().unwrap()).collect();
        Profile::new(&stages, Duration::from_secs(2))
    }

    fn due_millis(text: &str) -> Vec<u128> {
        profile(text).unwrap().schedule().map(|due| due.as_millis()).collect()
    }

    #[test]
    fn a_level_rate_is_evenly_spaced() {
        assert_eq!(due_millis("2"), [0, 500, 1000, 1500]);
    }

    #[test]
    fn a_ramp_sends_the_area_under_it() {
        assert_eq!(due_millis("0..4"), [0, 1000, 1414, 1732]);
        assert_eq!(due_millis("4..0"), [0, 267, 585, 1000]);
    }

    #[test]
    fn pauses_and_fractions_carry_over_between_stages() {
        assert_eq!(due_millis("0.5:3s,0:10s,1"), [0, 2000, 13_500, 14_500]);
    }

    #[test]
    fn callers_join_and_leave_with_the_level() {
        let profile = profile("0..4,4..0,0,1").unwrap();
        let turn = |caller, now| {
            profile.next_turn(caller, Duration::from_millis(now)).map(|turn| turn.as_millis())
        };
        assert_eq!(turn(3, 0), Some(1500));
        assert_eq!(turn(3, 2250), Some(2250));
        assert_eq!(turn(3, 2750), None);
        assert_eq!(turn(0, 4500), Some(6000));
        assert_eq!(turn(0, 8000), None);
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in ["", "-1", "NaN", "inf", "1..", "1:", "1:0s", "1..2..3"] {
            assert!(bad.parse::<Stage>().is_err(), "{bad}");
        }
        assert!(profile("0").is_err());
        assert!(profile("1:20h,1:20h").is_err());
        assert!(profile("1000000").unwrap().callers().is_err());
    }
}

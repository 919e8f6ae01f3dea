//! Adds up the requests of a run, and judges whether the harness itself held the load back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::cause::Cause;
use super::latency::{Latencies, Percentiles};
use super::timeline::{Point, Timeline};
use crate::units::Millis;

/// The most distinct causes. A server chooses the words of some, so they need a bound.
const MAX_CAUSES: usize = 50;
/// Sends are late enough to matter past both of these: a time, and a share of the p99.
const NOTABLE_LAG: (Millis, f64) = (Millis(2.0), 0.25);
const NOTABLE_BUSY_SHARE: f64 = 0.8;

/// One request. Times count from the start of the run.
#[derive(Clone)]
pub struct Sample {
    pub number: u64,
    pub due: Duration,
    pub ended: Duration,
    pub result: Result<(), Cause>,
}

impl Sample {
    /// The latency of a success or a timeout. Quick failures would flatter the percentiles.
    pub fn latency(&self) -> Option<Duration> {
        matches!(self.result, Ok(()) | Err(Cause::Timeout))
            .then(|| self.ended.saturating_sub(self.due))
    }
}

/// A moment to show on the plots.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub at_seconds: f64,
    pub label: &'static str,
}

#[derive(Default)]
pub struct Stats {
    pub succeeded: u64,
    pub failed: u64,
    pub latencies: Latencies,
    pub timeline: Timeline,
    pub marks: Vec<Mark>,
    /// Every request, where a scenario asks for them.
    pub samples: Option<Vec<Sample>>,
    errors: BTreeMap<String, u64>,
    own_errors: u64,
    lags: Latencies,
}

/// What the harness knows about its own limits.
pub struct Saturation {
    /// Of the time of the cores that it could have used.
    pub busy_share: f64,
    pub connection_waits: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub seconds: f64,
    pub requests: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub succeeded_per_second: f64,
    pub latency_ms: Option<Percentiles>,
    pub errors: BTreeMap<String, u64>,
    /// Ways in which the harness, and not its target, limited the run.
    pub bottlenecks: Vec<String>,
    pub marks: Vec<Mark>,
    pub interval_seconds: f64,
    pub timeline: Vec<Point>,
    #[serde(skip)]
    pub latencies: Latencies,
}

impl Stats {
    /// `lag` is how long after it was due the harness got to the request.
    pub fn record(&mut self, sample: Sample, lag: Duration) {
        self.lags.record(lag);
        self.timeline.record(&sample);
        if let Some(latency) = sample.latency() {
            self.latencies.record(latency);
        }
        match &sample.result {
            Ok(()) => self.succeeded += 1,
            Err(cause) => self.record_failure(cause),
        }
        if let Some(samples) = &mut self.samples {
            samples.push(sample);
        }
    }

    fn record_failure(&mut self, cause: &Cause) {
        self.failed += 1;
        self.own_errors += u64::from(cause.is_our_own());
        let name = Some(cause.to_string())
            .filter(|name| self.errors.len() < MAX_CAUSES || self.errors.contains_key(name));
        *self.errors.entry(name.unwrap_or_else(|| "other".to_owned())).or_default() += 1;
    }

    pub fn summary(&self, elapsed: Duration, saturation: &Saturation) -> Summary {
        Summary {
            seconds: elapsed.as_secs_f64(),
            requests: self.succeeded + self.failed,
            succeeded: self.succeeded,
            failed: self.failed,
            succeeded_per_second: self.succeeded as f64 / elapsed.as_secs_f64(),
            latency_ms: self.latencies.percentiles(),
            errors: self.errors.clone(),
            bottlenecks: self.bottlenecks(saturation),
            marks: self.marks.clone(),
            interval_seconds: self.timeline.width().as_secs_f64(),
            timeline: self.timeline.points(),
            latencies: self.latencies.clone(),
        }
    }

    fn bottlenecks(&self, saturation: &Saturation) -> Vec<String> {
        let lag = self.lags.percentile(99.0).unwrap_or_default();
        let p99 = self.latencies.percentile(99.0).unwrap_or_default();
        let &Saturation { busy_share, connection_waits } = saturation;
        let findings = [
            (lag > NOTABLE_LAG.0 && lag.0 > NOTABLE_LAG.1 * p99.0)
                .then(|| format!("it sent late, by {lag} at p99, and the latencies include that")),
            (busy_share > NOTABLE_BUSY_SHARE).then(|| {
                format!("it was using or awaiting the CPU {:.0}% of the time", busy_share * 100.0)
            }),
            (connection_waits > 0).then(|| {
                format!("{connection_waits} requests waited for one of its --connections")
            }),
            (self.own_errors > 0)
                .then(|| format!("it had no room or no socket for {} requests", self.own_errors)),
        ];
        findings.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELAXED: Saturation = Saturation { busy_share: 0.1, connection_waits: 0 };

    /// From the latency, the lag and the result of each request.
    fn summary(requests: &[(u64, u64, Result<(), Cause>)], saturation: &Saturation) -> Summary {
        let mut stats = Stats::default();
        for (latency, lag, result) in requests.iter().cloned() {
            let ended = Duration::from_millis(latency);
            let sample = Sample { number: 0, due: Duration::ZERO, ended, result };
            stats.record(sample, Duration::from_millis(lag));
        }
        stats.summary(Duration::from_secs(1), saturation)
    }

    #[test]
    fn timeouts_count_as_latency_and_quick_failures_do_not() {
        let requests = [(2, 0, Err(Cause::Timeout)), (1, 0, Err(Cause::Refused))];
        assert_eq!(summary(&requests, &RELAXED).latency_ms.unwrap().p50, Millis(2.0));
    }

    #[test]
    fn only_lag_that_shapes_the_result_is_a_bottleneck() {
        let found = |latency, lag| summary(&[(latency, lag, Ok(()))], &RELAXED).bottlenecks.len();
        assert_eq!([found(1, 1), found(2000, 50), found(60, 50)], [0, 0, 1]);
    }

    #[test]
    fn each_limit_of_the_harness_is_named() {
        let saturation = Saturation { busy_share: 0.95, connection_waits: 3 };
        assert_eq!(summary(&[(0, 0, Err(Cause::NotSent))], &saturation).bottlenecks.len(), 3);
    }

    #[test]
    fn a_server_cannot_name_causes_without_end() {
        let status = http::StatusCode::BAD_GATEWAY;
        let failure = |n: u32| Err(Cause::Answer { status, wakegate_error: Some(n.to_string()) });
        let requests: Vec<_> = (0..80).map(|n| (1, 0, failure(n))).collect();
        assert_eq!(summary(&requests, &RELAXED).errors["other"], 30);
    }
}

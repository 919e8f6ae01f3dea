//! What happened when, in a bounded number of equal intervals that widen as the run goes on.

use std::time::Duration;

use serde::Serialize;

use super::latency::{Latencies, Percentiles};
use super::stats::Sample;

const FIRST_WIDTH: Duration = Duration::from_millis(100);
/// The most intervals: about as many points as a plot can show.
const MAX_INTERVALS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replicas {
    pub ready: u32,
    pub not_ready: u32,
    pub leaving: u32,
}

#[derive(Clone, Default)]
struct Interval {
    sent: u64,
    succeeded: u64,
    failed: u64,
    latencies: Latencies,
    replicas: Option<Replicas>,
}

/// One interval. A request counts as sent where it was due, and for the rest where it ended.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub start_seconds: f64,
    pub sent: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub latency_ms: Option<Percentiles>,
    pub replicas: Option<Replicas>,
}

pub struct Timeline {
    width: Duration,
    intervals: Vec<Interval>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: FIRST_WIDTH, intervals: Vec::new() }
    }
}

impl Timeline {
    pub fn record(&mut self, sample: &Sample) {
        self.at(sample.due).sent += 1;
        let interval = self.at(sample.ended);
        match sample.result {
            Ok(()) => interval.succeeded += 1,
            Err(_) => interval.failed += 1,
        }
        if let Some(latency) = sample.latency() {
            interval.latencies.record(latency);
        }
    }

    pub fn record_replicas(&mut self, time: Duration, replicas: Replicas) {
        self.at(time).replicas = Some(replicas);
    }

    fn at(&mut self, time: Duration) -> &mut Interval {
        while time >= self.width * MAX_INTERVALS as u32 {
            self.widen();
        }
        let index = (time.as_nanos() / self.width.as_nanos()) as usize;
        if index >= self.intervals.len() {
            self.intervals.resize_with(index + 1, Interval::default);
        }
        &mut self.intervals[index]
    }

    fn widen(&mut self) {
        self.width *= 2;
        let mut narrow = std::mem::take(&mut self.intervals).into_iter();
        while let Some(mut wide) = narrow.next() {
            let second = narrow.next().unwrap_or_default();
            wide.sent += second.sent;
            wide.succeeded += second.succeeded;
            wide.failed += second.failed;
            wide.latencies.merge(&second.latencies);
            wide.replicas = second.replicas.or(wide.replicas);
            self.intervals.push(wide);
        }
    }

    pub fn width(&self) -> Duration {
        self.width
    }

    pub fn points(&self) -> Vec<Point> {
        let point = |(index, interval): (u32, &Interval)| Point {
            start_seconds: (self.width * index).as_secs_f64(),
            sent: interval.sent,
            succeeded: interval.succeeded,
            failed: interval.failed,
            latency_ms: interval.latencies.percentiles(),
            replicas: interval.replicas,
        };
        (0..).zip(&self.intervals).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_request_in_few_intervals() {
        let mut timeline = Timeline::default();
        for second in 0..3600 {
            let due = Duration::from_secs(second);
            let ended = due + Duration::from_millis(if second == 7 { 2 } else { 1 });
            timeline.record(&Sample { number: second, due, ended, result: Ok(()) });
        }
        let points = timeline.points();
        assert!(points.len() <= MAX_INTERVALS);
        assert_eq!(points.iter().map(|point| point.sent).sum::<u64>(), 3600);
        assert_eq!(points.iter().map(|point| point.succeeded).sum::<u64>(), 3600);
        assert_eq!(points[0].latency_ms.unwrap().max.0, 2.0);
        assert_eq!(points[1].latency_ms.unwrap().max.0, 1.0);
    }
}

//! Latencies in an HDR histogram, and their percentiles.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::units::Millis;

/// A histogram of microseconds, to three significant digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within the supported five"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        // The histogram grows as needed, so neither this nor `merge` can fail.
        let _ = self.0.record(latency.as_micros() as u64);
    }

    pub fn merge(&mut self, other: &Self) {
        let _ = self.0.add(&other.0);
    }

    pub fn percentile(&self, percent: f64) -> Option<Millis> {
        let micros = self.0.value_at_percentile(percent);
        (!self.0.is_empty()).then(|| Duration::from_micros(micros).into())
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        Some(Percentiles {
            p50: self.percentile(50.0)?,
            p90: self.percentile(90.0)?,
            p99: self.percentile(99.0)?,
            p999: self.percentile(99.9)?,
            max: self.percentile(100.0)?,
        })
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: Millis,
    pub p90: Millis,
    pub p99: Millis,
    pub p999: Millis,
    pub max: Millis,
}

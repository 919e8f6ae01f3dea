//! Durations, as flags take them and as reports show them.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// The longest duration: beyond any sensible run, and short enough that sums cannot overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

/// Parses a duration such as `250ms` or `1h30m`, up to [`MAX_DURATION`].
pub fn duration_or_zero(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > MAX_DURATION => Err(format!("`{text}` is longer than 24h")),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("`{text}` is not a duration such as 250ms or 1m30s: {error}")),
    }
}

/// Like [`duration_or_zero`], for a duration that must pass.
pub fn duration(text: &str) -> Result<Duration, String> {
    match duration_or_zero(text)? {
        Duration::ZERO => Err("the duration must be above zero".to_owned()),
        duration => Ok(duration),
    }
}

/// Milliseconds, to the microsecond: how results hold every latency.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
pub struct Millis(pub f64);

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros() as f64 / 1e3)
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1.0 => write!(f, "{:.0} µs", self.0 * 1e3),
            ..10.0 => write!(f, "{:.2} ms", self.0),
            ..100.0 => write!(f, "{:.1} ms", self.0),
            ..1000.0 => write!(f, "{:.0} ms", self.0),
            _ => write!(f, "{:.2} s", self.0 / 1e3),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_units_and_bounds() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration_or_zero("0s"), Ok(Duration::ZERO));
        for bad in ["", "5", "0s", "-1s", "25h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}

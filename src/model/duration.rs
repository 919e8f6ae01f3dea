//! Durations as users write them: Go's syntax, and `never` for timeouts.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Moment;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration; write it like 250ms, 90s or 1h30m")]
pub struct BadDuration(String);

fn parse(mut rest: &str) -> Option<Duration> {
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        nanos = nanos.checked_add(digits.checked_mul(*scale)? / divisor)?;
        rest = tail;
        if rest.is_empty() {
            return Some(Duration::from_nanos(nanos.try_into().ok()?));
        }
    }
}

/// A limit on a wait, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    After(Duration),
    Never,
}

impl Timeout {
    pub const fn minutes(minutes: u64) -> Self {
        Self::After(Duration::from_secs(minutes * 60))
    }

    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::After(duration) => Some(duration),
            Self::Never => None,
        }
    }

    /// When a wait that began at `start` is over.
    pub fn deadline(self, start: Moment) -> Moment {
        match self {
            Self::After(duration) => start + duration,
            Self::Never => Moment::NEVER,
        }
    }
}

impl FromStr for Timeout {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Self, BadDuration> {
        match text.trim() {
            "never" => Ok(Self::Never),
            trimmed => parse(trimmed).map(Self::After).ok_or_else(|| BadDuration(text.to_owned())),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // It is written into objects, so it must read back the same.
            Self::After(duration)
                if HumanDuration(*duration).to_string().parse().ok() != Some(*self) =>
            {
                write!(f, "{}s", duration.as_secs_f64())
            }
            Self::After(duration) => HumanDuration(*duration).fmt(f),
            Self::Never => f.write_str("never"),
        }
    }
}

/// Shows a duration in Go's syntax, rounded for a person to read.
pub struct HumanDuration(pub Duration);

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        match seconds {
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..60 => write!(f, "{}s", (self.0.as_millis() / 100) as f64 / 10.0),
            _ => [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')]
                .iter()
                .filter(|(count, _)| *count > 0)
                .try_for_each(|(count, unit)| write!(f, "{count}{unit}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_written_without_rounding() {
        for text in ["1.25s", "0.0005s", "90.5s", "250ms", "1h30m"] {
            assert_eq!(text.parse::<Timeout>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn reads_go_syntax() {
        for (text, millis) in
            [("0", 0), ("250ms", 250), ("1h30m", 5_400_000), ("1.5s", 1_500), (" .5m1s\r", 31_000)]
        {
            assert_eq!(text.parse(), Ok(Timeout::After(Duration::from_millis(millis))), "{text}");
        }
        assert_eq!("never".parse(), Ok(Timeout::Never));
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "5", "s", ".s", "1d", "-1s", "1 s", "1.2.3s", "1s5", "99999999999h"] {
            assert!(text.parse::<Timeout>().is_err(), "{text}");
        }
    }

    #[test]
    fn shows_rounded_durations() {
        let shown = [7, 2_050, 2_500, 900_000, 5_401_000]
            .map(|millis| HumanDuration(Duration::from_millis(millis)).to_string());
        assert_eq!(shown, ["7ms", "2s", "2.5s", "15m", "1h30m1s"]);
    }
}

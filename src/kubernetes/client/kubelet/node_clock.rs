//! Moves times from a node's wall clock to this process's clock.

use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::model::Moment;

/// A Date header, like every time in a summary, is cut to whole seconds.
const RESOLUTION: Duration = Duration::from_secs(1);
/// How early a converted time may be: two roundings, and the wait for the first answer.
const MAX_ERROR: Duration = Duration::from_secs(10);

/// The offset of one node's clock. It errs on the early side, so no sample is from the future.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeClock {
    /// What the node's clock showed at [`Moment::START`], in nanoseconds.
    origin: i128,
}

impl NodeClock {
    /// The clock of a node that showed `date` at some point of `exchange`.
    ///
    /// It stays the `known` one unless the node's clock has been set. An offset from each answer
    /// would make one sample look like several, and blur the distance between two.
    pub fn observe(known: Option<Self>, date: Timestamp, exchange: RangeInclusive<Moment>) -> Self {
        let fresh = |at: Moment| date.as_nanosecond() - i128::from(at.as_nanos());
        let (sent, answered) = exchange.into_inner();
        let plausible = fresh(answered)..=fresh(sent) + MAX_ERROR.as_nanos() as i128;
        let known = known.filter(|known| plausible.contains(&known.origin));
        known.unwrap_or(Self { origin: fresh(sent) + RESOLUTION.as_nanos() as i128 })
    }

    /// Converts a time of the node's. `None` for a time from before this process, which its clock
    /// cannot express.
    pub fn moment(self, time: Timestamp) -> Option<Moment> {
        (time.as_nanosecond() - self.origin).try_into().ok().map(Moment::from_nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(millis: u64) -> Moment {
        Moment::START + Duration::from_millis(millis)
    }

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn rounding_and_slow_answers_do_not_move_a_sample() {
        let first = NodeClock::observe(None, time(5_060), moment(60_900)..=moment(61_000));
        assert_eq!(first.moment(time(5_050)), Some(moment(49_900)));
        for (date, sent, answered) in [(5_071, 71_000, 71_010), (5_088, 81_990, 88_500)] {
            let exchange = moment(sent)..=moment(answered);
            assert_eq!(NodeClock::observe(Some(first), time(date), exchange), first);
        }
        assert_eq!(first.moment(time(4_990)), None);
    }

    #[test]
    fn a_clock_that_is_set_either_way_is_followed() {
        let first = NodeClock::observe(None, time(5_060), moment(60_000)..=moment(60_010));
        for date in [5_074, 5_040] {
            let set = NodeClock::observe(Some(first), time(date), moment(70_000)..=moment(70_010));
            assert_eq!(set.moment(time(date)), Some(moment(69_000)));
        }
    }
}

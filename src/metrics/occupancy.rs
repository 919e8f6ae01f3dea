//! How many requests are open on average, exactly and without a lock.
//!
//! The time that requests have spent open is the sum of their ends less the sum of their starts,
//! with the present standing in for the ends to come. That sum shares one word with the count of
//! open requests, so the two always agree.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::model::Moment;

/// The bits that count open requests. The other 42 hold microseconds, and wrap.
const COUNT_BITS: u32 = 22;

#[derive(Debug, Default)]
pub struct Occupancy {
    word: AtomicU64,
    is_read: AtomicBool,
}

/// A snapshot, to compare with one from less than 25 request-days before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub open: u32,
    spent: u64,
}

fn stamp(moment: Moment) -> u64 {
    (moment.as_nanos() / 1_000) << COUNT_BITS
}

impl Occupancy {
    pub fn enter(&self, now: Moment) {
        self.word.fetch_add(1u64.wrapping_sub(stamp(now)), SeqCst);
    }

    pub fn leave(&self, now: Moment) {
        self.word.fetch_add(stamp(now).wrapping_sub(1), SeqCst);
    }

    pub fn read(&self, now: Moment) -> Reading {
        let word = self.word.load(SeqCst);
        let open = word & ((1 << COUNT_BITS) - 1);
        Reading {
            open: open as u32,
            spent: (word - open).wrapping_add(stamp(now).wrapping_mul(open)),
        }
    }

    /// Returns true to the one caller that finds no reader, and must then start one.
    pub fn claim_reader(&self) -> bool {
        !self.is_read.load(SeqCst) && !self.is_read.swap(true, SeqCst)
    }

    pub fn release_reader(&self) {
        self.is_read.store(false, SeqCst);
    }
}

impl Reading {
    /// The time that all requests together have spent open since then.
    pub fn spent_since(self, earlier: Self) -> Duration {
        // Threads read the clock a moment before they count, so it can be a little below zero.
        let micros = self.spent.wrapping_sub(earlier.spent).cast_signed() >> COUNT_BITS;
        Duration::from_micros(micros.try_into().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_time_adds_up_also_where_the_clock_wraps() {
        let wrap = Duration::from_micros(1 << (64 - COUNT_BITS));
        for origin in [Moment::START, Moment::START + (wrap - Duration::from_millis(250))] {
            let at = |millis| origin + Duration::from_millis(millis);
            let occupancy = Occupancy::default();
            occupancy.enter(at(0));
            let first = occupancy.read(at(100));
            occupancy.enter(at(200));
            occupancy.enter(at(300));
            occupancy.leave(at(350));
            let second = occupancy.read(at(1100));
            assert_eq!((first.open, second.open), (1, 2));
            assert_eq!(second.spent_since(first), Duration::from_millis(1000 + 900 + 50));
            assert_eq!(first.spent_since(second), Duration::ZERO);
        }
    }
}

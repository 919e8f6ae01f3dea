//! Draws from the thread's seeded generator, which the code under test uses too.

use std::ops::Range;
use std::time::Duration;

pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

pub async fn pause(range: Range<u64>) {
    tokio::time::sleep(millis(range)).await;
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

//! The memory and file descriptors of one process of wakegate, each time that the load has ended.

use std::time::Duration;

use crate::harness::process::Process;
use crate::harness::{command, measured};

/// What may differ between two rests: a leader's connections to its followers, and those to the API
/// server that are kept for a while.
const SPARE_DESCRIPTORS: usize = 8;
/// The allocator keeps some of what the worst burst so far has needed.
const SPARE_KIB: usize = 4 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident memory that no file backs: the program's own pages come and go with the page cache.
    kib: usize,
    descriptors: usize,
}

impl Usage {
    pub fn of(process: Process) -> Self {
        let descriptors = std::fs::read_dir(process.directory().join("fd"));
        let descriptors = descriptors.expect("the spared replica has exited").count();
        let kib = command::status_field(process.id, "RssAnon")[0].parse().unwrap();
        Self { kib, descriptors }
    }

    /// Gives the process up to two minutes to close what it no longer needs, such as its connections
    /// to the workloads that have yet to sleep.
    pub async fn at_rest(process: Process, unused: Self) -> Self {
        for _ in 0..1200 {
            if !Self::of(process).has_more_descriptors_than(unused) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Self::of(process)
    }

    fn has_more_descriptors_than(self, unused: Self) -> bool {
        self.descriptors > unused.descriptors + SPARE_DESCRIPTORS
    }
}

/// Descriptors must return to their level before any load. Memory must return to its level after
/// the first round, which fills buffers and the allocator's caches.
pub fn leaks(unused: Usage, rests: &[Usage]) -> Vec<String> {
    let open = rests.iter().filter(|rest| rest.has_more_descriptors_than(unused));
    let mut leaks: Vec<_> =
        open.map(|rest| format!("descriptors stayed open: {unused:?}, then {rest:?}")).collect();
    if let [first, .., last] = rests
        && last.kib > first.kib + SPARE_KIB
    {
        leaks.push(format!("memory grew: {first:?}, then {last:?}"));
    }
    leaks
}

pub fn print(unused: Usage, rests: &[Usage]) {
    let series = |figure: fn(&Usage) -> usize| {
        let rests: Vec<_> = rests.iter().map(figure).collect();
        format!("{} before any load, and {rests:?} after the rounds", figure(&unused))
    };
    measured(format!("one replica's descriptors: {}", series(|level| level.descriptors)));
    measured(format!("its anonymous memory in KiB: {}", series(|level| level.kib)));
}

#[test]
fn a_descriptor_or_a_mebibyte_lost_in_each_round_is_found() {
    let unused = Usage { kib: 2_000, descriptors: 20 };
    let leaks_with = |kib: usize, descriptors: usize| {
        let rest =
            |round| Usage { kib: 9_000 + round * kib, descriptors: 21 + round * descriptors };
        leaks(unused, &(0..12).map(rest).collect::<Vec<_>>())
    };
    assert_eq!(leaks_with(0, 0), [""; 0]);
    assert!(leaks_with(0, 1)[0].starts_with("descriptors stayed open"));
    assert!(leaks_with(1024, 0)[0].starts_with("memory grew"));
}

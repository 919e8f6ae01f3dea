//! Lets a busy worker take its turn on a shared core, and then serve all that has come meanwhile.
//!
//! Linux normally interrupts a core's program for each packet that wakes a worker. The switches and
//! the cold caches can cost more than the request. Under `SCHED_BATCH` the worker waits instead:
//! not at all for a free core, briefly beside other servers, but for milliseconds beside a program
//! that computes. So it watches its waits, and gives up batching when they are long.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use thread_priority::{
    NormalThreadSchedulePolicy as Policy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id, thread_schedule_policy,
};

use crate::clock;
use crate::model::{Backoff, Moment};
use crate::tasks::BoxError;

const REVIEW_EVERY: Duration = Duration::from_millis(250);
/// With fewer turns between two reviews there is nothing to gather, and too little to judge by.
const BUSY_TURNS: u32 = 50;
/// On average. Waits are below 100 µs beside other servers, and above 400 µs beside busy loops.
const LONGEST_WAIT: Duration = Duration::from_micros(250);
/// At its longest, the tries take up less than a hundredth of the time.
const REST: Backoff = Backoff::millis(1_000, 60_000);
/// Enough for the longest rest.
const MAX_STRIKES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Batching {
    Auto,
    Off,
}

/// How often a thread has been given a core, and how long it has waited for one in all.
#[derive(Clone, Copy)]
struct Turns {
    count: u64,
    waited: Duration,
}

#[derive(Default)]
struct Judge {
    is_batching: bool,
    /// Reviews that found the waits too long, less those since that did not.
    strikes: u32,
    rests_until: Moment,
}

/// Runs on the worker's own thread. It ends only where there can be no batching.
pub async fn run(batching: Batching, first_caller: impl AsyncFn()) {
    if batching == Batching::Auto
        && let Err(cause) = steer(first_caller).await
    {
        tracing::debug!("this worker does not batch: {cause}");
    }
}

async fn steer(first_caller: impl AsyncFn()) -> Result<(), BoxError> {
    let statistics = File::open("/proc/thread-self/schedstat")?;
    if thread_schedule_policy()? != ThreadSchedulePolicy::Normal(Policy::Other) {
        return Err("it was started with a scheduling policy of its own".into());
    }
    // Nobody else would end a spell of batching.
    keep_reviewing(first_caller, &statistics).await.inspect_err(|_| _ = adopt(Policy::Other))
}

async fn keep_reviewing(first_caller: impl AsyncFn(), statistics: &File) -> Result<(), BoxError> {
    let mut judge = Judge::default();
    let mut before = Turns::read(statistics)?;
    loop {
        if !judge.is_batching {
            first_caller().await;
        }
        tokio::time::sleep(REVIEW_EVERY).await;
        let (turns, was_batching) = (Turns::read(statistics)?, judge.is_batching);
        judge.review(turns.since(before), clock::now());
        before = turns;
        if judge.is_batching != was_batching {
            adopt(if judge.is_batching { Policy::Batch } else { Policy::Other })?;
        }
    }
}

fn adopt(policy: Policy) -> Result<(), BoxError> {
    let policy = ThreadSchedulePolicy::Normal(policy);
    // The library sets a niceness too, on a scale of its own. This finds the one in force.
    let niceness = rustix::process::getpriority_process(None)?;
    let mut scale = (0..100u8).filter_map(|step| ThreadPriority::try_from(step).ok());
    let same = scale.find(|step| step.to_posix(policy) == Ok(niceness));
    let same = same.ok_or("its niceness cannot be kept")?;
    Ok(set_thread_priority_and_policy(thread_native_id(), same, policy)?)
}

impl Turns {
    fn read(statistics: &File) -> io::Result<Self> {
        let mut line = [0; 64];
        let length = statistics.read_at(&mut line, 0)?;
        let line = String::from_utf8_lossy(&line[..length]);
        match line.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[_ran, waited, count]) => Ok(Self { count, waited: Duration::from_nanos(waited) }),
            _ => Err(io::Error::other(format!("the kernel's statistics read {line:?}"))),
        }
    }

    fn since(self, before: Self) -> Self {
        let count = self.count.saturating_sub(before.count);
        Self { count, waited: self.waited.saturating_sub(before.waited) }
    }
}

impl Judge {
    fn review(&mut self, turns: Turns, now: Moment) {
        let count = u32::try_from(turns.count).unwrap_or(u32::MAX);
        if self.is_batching && turns.waited > LONGEST_WAIT * count {
            self.strikes = (self.strikes + 1).min(MAX_STRIKES);
            self.rests_until = now + REST.after(self.strikes);
        } else if self.is_batching {
            self.strikes = self.strikes.saturating_sub(1);
        }
        self.is_batching = count >= BUSY_TURNS && self.rests_until <= now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it batches after each review, if a worker that does waits so many µs for each turn.
    fn reviews(judge: &mut Judge, now: &mut Moment, count: u64, wait: u64) -> Vec<bool> {
        let review = |_| {
            *now = *now + REVIEW_EVERY;
            let waited = Duration::from_micros(count * if judge.is_batching { wait } else { 20 });
            judge.review(Turns { count, waited }, *now);
            judge.is_batching
        };
        (0..4_000).map(review).collect()
    }

    #[test]
    fn a_worker_batches_while_it_is_busy_and_its_waits_are_short() {
        let (mut judge, mut now) = (Judge::default(), Moment::START);
        assert!(reviews(&mut judge, &mut now, 1_000, 100).iter().all(|batches| *batches));
        assert!(!reviews(&mut judge, &mut now, 10, 100).contains(&true));

        let tries = reviews(&mut judge, &mut now, 1_000, 400);
        assert!((1..tries.len() / 100).contains(&tries.iter().filter(|it| **it).count()));
        assert!(!tries.windows(2).any(|pair| pair == [true, true]));
        assert!(reviews(&mut judge, &mut now, 1_000, 100)[240..].iter().all(|batches| *batches));
        // Forgiven: one bad moment costs it a second.
        judge.review(Turns { count: 100, waited: REVIEW_EVERY }, now);
        assert_eq!(reviews(&mut judge, &mut now, 1_000, 100)[2..4], [false, true]);
    }

    #[test]
    fn a_change_of_policy_keeps_the_threads_niceness() {
        let field = |number: usize| {
            let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
            stat.rsplit_once(") ").unwrap().1.split(' ').nth(number - 3).unwrap().to_owned()
        };
        let on_own_thread = move || {
            for niceness in field(19).parse::<i32>().unwrap()..20 {
                rustix::process::setpriority_process(None, niceness).unwrap();
                for (policy, number) in [(Policy::Batch, "3"), (Policy::Other, "0")] {
                    adopt(policy).unwrap();
                    assert_eq!([field(19), field(41)], [niceness.to_string(), number.to_owned()]);
                }
            }
        };
        std::thread::spawn(on_own_thread).join().unwrap();
    }
}

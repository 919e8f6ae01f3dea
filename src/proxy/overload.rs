//! Watches the budgets for one worker: measures memory, gives back what is free, and has
//! connections and requests look at the pressure on their accounts when it may have risen.

use std::time::Duration;

use super::timer::TICK;
use super::worker::Worker;
use crate::budget::{Budget, Resource};
use crate::clock;
use crate::model::Moment;

/// How often memory is measured while less than half is in use. Beyond that, it is measured on
/// every tick.
const MEASURE_EVERY: Duration = Duration::from_millis(250);
/// How often the allocator is asked to give back what is free. Under pressure it is asked on every
/// tick.
const RELEASE_EVERY: Duration = Duration::from_secs(5);
/// How often connections are woken under steady pressure. Whenever use rises by a step, all are
/// woken at once.
const WAKE_EVERY: Duration = Duration::from_secs(1);
const STEPS: u64 = 64;

pub async fn monitor(worker: &Worker) {
    let budgets = &worker.shared.settings.budgets;
    let memory = budgets.of(Resource::Memory);
    let mut watches = [memory, budgets.of(Resource::Descriptors)].map(Watch::of);
    loop {
        worker.first_caller().await;
        let (mut measure_at, mut release_at) = (Moment::START, clock::now() + RELEASE_EVERY);
        let mut last_busy = clock::now();
        // What its last callers leave behind is given back too.
        while clock::now() < last_busy + RELEASE_EVERY * 2 {
            tokio::time::sleep(TICK).await;
            let now = clock::now();
            if worker.has_callers() {
                last_busy = now;
            }
            if release_at <= now || memory.is_tight() {
                mimalloc::collect(true);
                release_at = now + RELEASE_EVERY;
            }
            if measure_at <= now || memory.used() > memory.capacity() / 2 {
                memory.measured(worker.shared.memory.read());
                measure_at = now + MEASURE_EVERY;
            }
            if watches.each_mut().map(|watch| watch.is_due(now)).contains(&true) {
                worker.timers.wake_all();
            }
        }
    }
}

/// Decides when a budget is worth waking everyone for.
struct Watch<'a> {
    budget: &'a Budget,
    /// The lowest use since the last time.
    floor: u64,
    due_at: Moment,
}

impl<'a> Watch<'a> {
    fn of(budget: &'a Budget) -> Self {
        Self { budget, floor: 0, due_at: Moment::START }
    }

    fn is_due(&mut self, now: Moment) -> bool {
        let used = self.budget.used();
        self.floor = self.floor.min(used);
        let has_risen = used - self.floor > self.budget.capacity() / STEPS;
        let is_due = has_risen || (self.budget.is_tight() && self.due_at <= now);
        if is_due {
            (self.floor, self.due_at) = (used, now + WAKE_EVERY);
        }
        is_due
    }
}

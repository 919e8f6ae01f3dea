//! Polls every Activation in turn for activity that its status does not show yet.
//!
//! A few at a time and on one timer, so that thousands of idle services neither keep the thread
//! awake nor hold up a watch event.

use std::ops::Bound::{Excluded, Unbounded};

use super::entry::Entries;
use crate::clock;
use crate::kubernetes::install::Install;
use crate::kubernetes::status::activity;
use crate::model::{Moment, ServiceId};

const MAX_BATCHES: u32 = 20;
const MIN_BATCH: usize = 100;

#[derive(Default)]
pub struct ActivityPoller {
    pub next_at: Moment,
    began: Moment,
    /// Where the current pass has got to. Absent between passes.
    last: Option<ServiceId>,
}

impl ActivityPoller {
    pub fn advance(&mut self, entries: &Entries, install: &Install) {
        let now = clock::now();
        if self.last.is_none() {
            self.began = now;
        }
        let batch = entries.len().div_ceil(MAX_BATCHES as usize).max(MIN_BATCH);
        let rest = entries.range((self.last.take().map_or(Unbounded, Excluded), Unbounded));
        let mut polled =
            rest.take_while(|_| install.writes()).inspect(|(_, it)| it.status.poll_activity());
        self.last = polled.nth(batch - 1).map(|(id, _)| id.clone());
        self.next_at = match self.last {
            Some(_) => now + activity::SPACING / MAX_BATCHES,
            None => self.began + activity::SPACING,
        };
    }
}

//! Looks in on every Activation in turn, for activity that its status does not show yet.
//!
//! A few at a time and on one timer, so that thousands of idle services neither keep the thread
//! awake nor hold up a watch event.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::entry::Entry;
use crate::clock;
use crate::kubernetes::activity;
use crate::kubernetes::install::Install;
use crate::model::{Moment, ServiceId};

/// The most steps that one round takes.
const STEPS: u32 = 20;
/// A small install has no need to spread its round.
const FEWEST_AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Rounds {
    pub next_at: Moment,
    began: Moment,
    /// Absent between rounds.
    last: Option<ServiceId>,
}

impl Rounds {
    pub fn advance(&mut self, entries: &BTreeMap<ServiceId, Box<Entry>>, install: &Install) {
        let now = clock::now();
        if self.last.is_none() {
            self.began = now;
        }
        let at_once = entries.len().div_ceil(STEPS as usize).max(FEWEST_AT_ONCE);
        let rest = entries.range((self.last.take().map_or(Unbounded, Excluded), Unbounded));
        let mut glanced = rest.take_while(|_| install.writes()).inspect(|(_, it)| it.glance());
        self.last = glanced.nth(at_once - 1).map(|(id, _)| id.clone());
        self.next_at = match self.last {
            Some(_) => now + activity::SPACING / STEPS,
            None => self.began + activity::SPACING,
        };
    }
}

//! The limits that all services share: the budgets, and how many requests and bytes may be held.
//!
//! A service may hold at most four times what is still free, so one backlog always leaves room
//! for the others.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::budget::Budgets;

const SHARE: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Held {
    pub requests: u64,
    pub bytes: u64,
}

impl Held {
    fn add(&mut self, bytes: u64) {
        self.requests += 1;
        self.bytes += bytes;
    }

    fn remove(&mut self, bytes: u64) {
        self.requests -= 1;
        self.bytes -= bytes;
    }
}

#[derive(Debug)]
pub struct Limits {
    pub budgets: Arc<Budgets>,
    max: Held,
    total: Mutex<Held>,
}

impl Limits {
    pub fn new(budgets: Arc<Budgets>, held_requests: u64, held_bytes: u64) -> Self {
        let max = Held { requests: held_requests, bytes: held_bytes };
        Self { budgets, max, total: Mutex::default() }
    }

    pub fn none() -> Self {
        Self::new(Budgets::new(u64::MAX, u64::MAX), u64::MAX, u64::MAX)
    }

    /// Adds a request to what a service holds, if there is room or it is `exempt`.
    pub(super) fn admit(&self, service: &mut Held, bytes: u64, exempt: bool) -> bool {
        let mut total = self.total.lock();
        let fits = |own: u64, more: u64, total: u64, max: u64| {
            max.checked_sub(total + more)
                .is_some_and(|free| own == 0 || own + more <= free.saturating_mul(SHARE))
        };
        let admitted = exempt
            || (fits(service.requests, 1, total.requests, self.max.requests)
                && fits(service.bytes, bytes, total.bytes, self.max.bytes));
        if admitted {
            total.add(bytes);
            service.add(bytes);
        }
        admitted
    }

    pub(super) fn release(&self, service: &mut Held, bytes: u64) {
        self.total.lock().remove(bytes);
        service.remove(bytes);
    }
}

//! Bounds the extra load that repeated requests put on a failing service.
//!
//! It is settled only when a retry is asked for, so a request that succeeds pays nothing.

use crate::model::Moment;

/// The retries that are allowed whatever the traffic. They cover the requests that were open at a
/// pod when it died.
const RESERVE: f64 = 250.0;
const PER_REQUEST: f64 = 0.2;
const PER_SECOND: f64 = 10.0;

#[derive(Debug, Default)]
pub struct RetryBudget {
    spent: f64,
    requests: u64,
    settled_at: Moment,
}

impl RetryBudget {
    /// Takes one retry from the budget, if it has one. `requests` is how many the service has had
    /// in all.
    pub fn withdraw(&mut self, requests: u64, now: Moment) -> bool {
        let earned = requests.saturating_sub(self.requests) as f64 * PER_REQUEST
            + (now - self.settled_at).as_secs_f64() * PER_SECOND;
        *self = Self { spent: (self.spent - earned).max(0.0), requests, settled_at: now };
        let allowed = self.spent + 1.0 <= RESERVE;
        if allowed {
            self.spent += 1.0;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_every_request_fails_a_fifth_are_repeated_beyond_the_reserve() {
        let mut budget = RetryBudget::default();
        let retries = (1..=10_000).filter(|&n| budget.withdraw(n, Moment::START)).count();
        assert!((2_240..=2_250).contains(&retries), "{retries}");
    }
}

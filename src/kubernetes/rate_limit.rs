//! Limits the status writes that change only activity, however many services are busy.

use std::time::Duration;

use crate::clock::AtomicMoment;
use crate::model::Moment;

/// Allows 20 a second for the whole install.
const OVERALL_SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct WriteLimiter(AtomicMoment);

impl WriteLimiter {
    pub fn try_acquire(&self, now: Moment) -> bool {
        // Up to a second's worth may be taken at once.
        let next = self.0.get().max(now.before(Duration::from_secs(1)));
        let is_free = next <= now;
        if is_free {
            self.0.set(next + OVERALL_SPACING);
        }
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_busy_services_share_twenty_writes_a_second() {
        let limiter = WriteLimiter::default();
        let at = |millis| Moment::START + Duration::from_millis(millis);
        let writes = (5_000..15_000).filter(|millis| limiter.try_acquire(at(*millis))).count();
        assert_eq!(writes, 220);
    }
}

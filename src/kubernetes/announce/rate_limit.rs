//! Limits how many announcements are verified, since each costs calls to the API server.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::model::Moment;

const WINDOW: Duration = Duration::from_secs(1);
/// The limit for one sender, which has room for one pod's retries.
const MAX_PER_SENDER: u32 = 10;
const MAX_TOTAL: u32 = 200;

#[derive(Default)]
pub struct RateLimiter {
    window_ends: Moment,
    total: u32,
    by_sender: HashMap<IpAddr, u32>,
}

impl RateLimiter {
    /// Counts an announcement if it is within the limits. A refused one costs other senders
    /// nothing.
    pub fn admits(&mut self, sender: IpAddr, now: Moment) -> bool {
        if self.window_ends <= now {
            *self = Self { window_ends: now + WINDOW, ..Self::default() };
        }
        let from_sender = self.by_sender.get(&sender).copied().unwrap_or(0);
        let has_room = from_sender < MAX_PER_SENDER && self.total < MAX_TOTAL;
        if has_room {
            self.total += 1;
            self.by_sender.insert(sender, from_sender + 1);
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn one_sender_cannot_crowd_out_the_others_and_all_together_are_capped() {
        let (mut limiter, sender) =
            (RateLimiter::default(), |n| IpAddr::from(Ipv4Addr::from_bits(n)));
        assert_eq!((0..1000).filter(|_| limiter.admits(sender(0), Moment::START)).count(), 10);
        assert_eq!((1..1000).filter(|n| limiter.admits(sender(*n), Moment::START)).count(), 190);
        assert!(limiter.admits(sender(0), Moment::START + WINDOW));
    }
}

//! Slow start: releases a backlog to a pod no faster than the pod accepts connections.
//!
//! Only so many released requests may be unanswered at once. That window widens while connections
//! open promptly, and stops when one hangs, which is what a full accept queue looks like.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The first window. It fits the smallest accept backlog in common use, which is five.
const FIRST_WINDOW: u32 = 4;

#[derive(Debug)]
pub struct SlowStart {
    window: AtomicU32,
    unanswered: AtomicU32,
    dialing: AtomicU32,
}

impl Default for SlowStart {
    fn default() -> Self {
        Self { window: FIRST_WINDOW.into(), unanswered: 0.into(), dialing: 0.into() }
    }
}

impl SlowStart {
    pub fn has_room(&self) -> bool {
        self.unanswered.load(SeqCst) < self.window.load(SeqCst)
    }

    pub fn released(&self) {
        self.unanswered.fetch_add(1, SeqCst);
    }

    pub fn answered(&self) {
        self.unanswered.fetch_sub(1, SeqCst);
    }

    pub fn dial_began(&self) {
        self.dialing.fetch_add(1, SeqCst);
    }

    pub fn dial_ended(&self) {
        self.dialing.fetch_sub(1, SeqCst);
    }

    /// Widens the window. It is called at a steady pace while requests wait.
    pub fn widen(&self) {
        if !self.has_room() && self.dialing.load(SeqCst) == 0 {
            let window = self.window.load(SeqCst);
            self.window.store(window.saturating_add(window / 4), SeqCst);
        }
    }

    pub fn narrow(&self) {
        self.window.store((self.window.load(SeqCst) / 2).max(FIRST_WINDOW), SeqCst);
    }
}

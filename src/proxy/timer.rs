//! Coarse timers that one worker's connections and requests share.
//!
//! Almost no deadline is ever reached, so setting one is a plain store, and one task looks for
//! those that have passed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::sync::Notify;

use crate::clock;
use crate::model::Moment;

/// The most that a timer is late.
pub const TICK: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Timers {
    set: RefCell<Slab<(Moment, Waker)>>,
    last_tick: Cell<Moment>,
    first_set: Notify,
}

pub struct Timer {
    timers: Rc<Timers>,
    key: Option<usize>,
}

impl Timers {
    pub fn timer(self: &Rc<Self>) -> Timer {
        Timer { timers: self.clone(), key: None }
    }

    /// The time, roughly, while any timer is set.
    pub fn last_tick(&self) -> Moment {
        self.last_tick.get()
    }

    /// Does `then` if the moment has passed. Returns what is left of it to wait for.
    pub fn once_past(&self, moment: Moment, then: impl FnOnce()) -> Moment {
        if self.last_tick() < moment {
            return moment;
        }
        then();
        Moment::NEVER
    }

    pub fn wake_all(&self) {
        self.wake_due(Moment::NEVER);
    }

    fn wake_due(&self, now: Moment) {
        for (_, (deadline, waker)) in self.set.borrow().iter() {
            if *deadline <= now {
                waker.wake_by_ref();
            }
        }
    }

    pub async fn run(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.last_tick.set(clock::now());
            self.wake_due(self.last_tick.get());
            if self.set.borrow().is_empty() {
                self.set.borrow_mut().shrink_to_fit();
                self.first_set.notified().await;
            }
        }
    }
}

impl Timer {
    /// Ready once `deadline` has passed. Each call replaces the deadline before it.
    pub fn poll(&mut self, cx: &Context<'_>, deadline: Moment) -> Poll<()> {
        if deadline <= self.timers.last_tick.get() {
            return Poll::Ready(());
        }
        let mut set = self.timers.set.borrow_mut();
        if let Some(key) = self.key {
            set[key].0 = deadline;
            set[key].1.clone_from(cx.waker());
        } else {
            if set.is_empty() {
                self.timers.last_tick.set(clock::now());
                self.timers.first_set.notify_one();
            }
            self.key = Some(set.insert((deadline, cx.waker().clone())));
        }
        Poll::Pending
    }

    /// Like [`Self::poll`], for a deadline that another thread may bring forward. Such a change
    /// is noticed in time if it leaves ten seconds.
    pub fn poll_movable(&mut self, cx: &Context<'_>, deadline: Moment) -> Poll<()> {
        let look_again = self.timers.last_tick.get() + Duration::from_secs(10);
        self.poll(cx, deadline.min(look_again))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.timers.set.borrow_mut().remove(key);
        }
    }
}

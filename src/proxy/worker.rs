//! A worker: the state that the connections of one thread share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::shared::{Shared, Stage};
use super::timer::Timers;
use super::upstream::ConnectionPool;

pub struct Worker {
    pub shared: Arc<Shared>,
    pub timers: Rc<Timers>,
    pub pool: Rc<ConnectionPool>,
    got_caller: Notify,
    number: usize,
    stage: Cell<Stage>,
}

impl Worker {
    pub fn new(number: usize, shared: Arc<Shared>) -> Rc<Self> {
        let (timers, pool, got_caller) = Default::default();
        Rc::new(Self { shared, timers, pool, got_caller, number, stage: Cell::new(Stage::Serving) })
    }

    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    /// Has every connection look at its stage again.
    pub fn enter(&self, stage: Stage) {
        self.stage.set(stage);
        self.timers.wake_all();
    }

    pub fn has_callers(&self) -> bool {
        self.shared.connections_of(self.number) > 0
    }

    /// Resolves once it has a connection, so that its background tasks can rest while it has none.
    pub async fn first_caller(&self) {
        if !self.has_callers() {
            self.got_caller.notified().await;
        }
    }

    pub fn note_connection(&self) {
        self.note_arrival();
        self.got_caller.notify_waiters();
    }

    /// Puts off the end of a shutdown, since callers are still being sent here.
    pub fn note_arrival(&self) {
        if self.stage() == Stage::Leaving {
            self.shared.note_arrival();
        }
    }
}

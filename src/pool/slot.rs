//! Slots: how many requests a pod is serving.
//!
//! A slot travels inside the response body, so a stream counts until its last byte.

use std::fmt;
use std::sync::Arc;

use super::endpoint::Endpoint;
use super::picker::{Pick, Source};
use super::target::Target;

/// Whoever has to hear that a slot may have made room for a waiting request.
pub(super) trait Dispatcher: Send + Sync {
    fn room_made(self: Arc<Self>);

    /// A slot that was beyond this replica's quota is free, and is owed to another replica.
    fn excess_freed(&self);
}

/// The right to have one request open at one pod.
pub struct Slot {
    target: Arc<Target>,
    /// `None` if nobody can be waiting for this slot.
    dispatcher: Option<Arc<dyn Dispatcher>>,
    half_open: bool,
    /// Came out of the queue and has had no answer yet.
    in_slow_start: bool,
}

/// Marks a connection that is being opened.
pub struct Dialing<'a>(&'a Target);

impl Slot {
    pub(super) fn new(
        pick: Pick<'_>,
        source: Source,
        dispatcher: Option<Arc<dyn Dispatcher>>,
    ) -> Self {
        let in_slow_start = source == Source::Queue;
        if in_slow_start {
            pick.target.slow_start.released();
        }
        Self { target: pick.target.clone(), dispatcher, half_open: pick.half_open, in_slow_start }
    }

    pub fn target(&self) -> &Arc<Target> {
        &self.target
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.target.endpoint
    }

    pub fn port(&self) -> u16 {
        self.target.port
    }

    /// The pod was unreachable, so only a new connection proves anything.
    pub fn is_trial(&self) -> bool {
        self.half_open
    }

    pub fn dialing(&self) -> Dialing<'_> {
        self.target.slow_start.dial_began();
        Dialing(&self.target)
    }

    /// A connection to the pod opened.
    pub fn reached(&mut self) {
        let is_back = self.target.reached();
        self.end_trial();
        if is_back {
            self.dispatch();
        }
    }

    /// The pod refused, or went silent: others are preferred for a while.
    pub fn missed(&mut self) {
        self.target.missed(self.half_open);
        self.end_trial();
    }

    /// The pod began its response.
    pub fn answered(&mut self) {
        if self.leave_slow_start() {
            self.dispatch();
        }
    }

    fn dispatch(&self) {
        self.dispatcher.iter().cloned().for_each(Dispatcher::room_made);
    }

    fn end_trial(&mut self) {
        if std::mem::take(&mut self.half_open) {
            self.target.end_trial();
        }
    }

    fn leave_slow_start(&mut self) -> bool {
        let in_slow_start = std::mem::take(&mut self.in_slow_start);
        if in_slow_start {
            self.target.slow_start.answered();
        }
        in_slow_start
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.end_trial();
        self.leave_slow_start();
        let was_excess = self.target.endpoint.free_slot();
        if let Some(dispatcher) = self.dispatcher.take() {
            if was_excess {
                dispatcher.excess_freed();
            }
            dispatcher.room_made();
        }
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.target).finish()
    }
}

impl Drop for Dialing<'_> {
    fn drop(&mut self) {
        self.0.slow_start.dial_ended();
    }
}

//! Slots: how many requests a pod is serving.
//!
//! A slot travels inside the response body, so a stream counts until its last byte.

use std::fmt;
use std::sync::Arc;

use super::balance::{Pick, Source};
use super::endpoint::Endpoint;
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
    on_trial: bool,
    /// Came out of the queue and has had no answer yet.
    on_ramp: bool,
}

/// Marks a connection that is being opened.
pub struct Dialing<'a>(&'a Target);

impl Slot {
    pub(super) fn new(
        pick: Pick<'_>,
        source: Source,
        dispatcher: Option<Arc<dyn Dispatcher>>,
    ) -> Self {
        let on_ramp = source == Source::Queue;
        if on_ramp {
            pick.target.ramp.released();
        }
        Self { target: pick.target.clone(), dispatcher, on_trial: pick.on_trial, on_ramp }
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
        self.on_trial
    }

    pub fn dialing(&self) -> Dialing<'_> {
        self.target.ramp.dial_began();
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
        self.target.missed(self.on_trial);
        self.end_trial();
    }

    /// The pod began its response.
    pub fn answered(&mut self) {
        if self.leave_ramp() {
            self.dispatch();
        }
    }

    fn dispatch(&self) {
        self.dispatcher.iter().cloned().for_each(Dispatcher::room_made);
    }

    fn end_trial(&mut self) {
        if std::mem::take(&mut self.on_trial) {
            self.target.end_trial();
        }
    }

    fn leave_ramp(&mut self) -> bool {
        let on_ramp = std::mem::take(&mut self.on_ramp);
        if on_ramp {
            self.target.ramp.answered();
        }
        on_ramp
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.end_trial();
        self.leave_ramp();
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
        self.0.ramp.dial_ended();
    }
}

//! Slots: how many requests a pod is serving.
//!
//! A slot travels inside the response body, so a stream counts until its last byte.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Endpoint;
use super::health::{EjectionState, PodError};
use super::idle::{IdleKey, Owner};
use super::picker::{Pick, Preference, Source};
use super::target::Target;
use crate::clock;
use crate::model::{Moment, StableHash};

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
    tries_ejected: bool,
    has_response: bool,
    /// When the request was sent, until it has an outcome.
    sent_at: Option<Moment>,
    /// It is counted in its target's load.
    is_load: bool,
    session: Option<StableHash>,
}

/// What a request has learnt about its pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// A new connection opened.
    Connected,
    /// A good response began, so long after the request. A TCP connection has no such time.
    Answered(Option<Duration>),
    /// The pod failed the request, before its response began or after.
    Failed(PodError),
    /// The pod refused the connection or went silent, so others are preferred for a while.
    Unreachable,
}

impl Outcome {
    pub fn of_response(head: &http::response::Parts, took: Duration) -> Self {
        PodError::in_head(head).map_or(Self::Answered(Some(took)), Self::Failed)
    }
}

/// Marks a connection that is being opened.
pub struct Dialing<'a>(&'a Target);

impl Slot {
    pub(super) fn new(
        Pick { target, half_open, tries_ejected }: Pick<'_>,
        source: Source,
        preference: Preference,
        has_affinity: bool,
        dispatcher: Option<Arc<dyn Dispatcher>>,
    ) -> Self {
        let in_slow_start = source == Source::Queue;
        if in_slow_start {
            target.slow_start.released();
        }
        if has_affinity {
            target.add_load();
        }
        Self {
            target: target.clone(),
            dispatcher,
            half_open,
            in_slow_start,
            tries_ejected,
            has_response: false,
            sent_at: None,
            is_load: has_affinity,
            session: if let Preference::Session(it) = preference { Some(it) } else { None },
        }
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
    pub fn is_half_open(&self) -> bool {
        self.half_open
    }

    pub fn dialing(&self) -> Dialing<'_> {
        self.target.slow_start.dial_began();
        Dialing(&self.target)
    }

    /// Leaves a connection with the pod's idle ones, for any request that wants its type.
    pub fn keep_idle(&self, connection: Box<dyn Any + Send>) {
        let now = clock::now();
        self.endpoint().keep_idle(
            IdleKey { port: self.port(), owner: Owner::ANYONE },
            now,
            connection,
        );
    }

    /// Takes the newest such connection, and closes those that have been idle for `max_age`.
    pub fn take_idle<T: 'static>(&self, max_age: Duration) -> Option<Box<T>> {
        self.endpoint().idle.close_older_than(clock::now().before(max_age));
        self.endpoint().idle.take(IdleKey { port: self.port(), owner: Owner::ANYONE })
    }

    /// Says when the request is sent. If the slot is dropped with no answer, the pod was that slow.
    pub fn begin(&mut self, now: Moment) {
        self.sent_at = Some(now);
    }

    /// Tells the pool how the request has fared at its pod. Dropping the slot tells it the end.
    pub fn report(&mut self, outcome: Outcome) {
        let has_made_room = match outcome {
            Outcome::Connected => self.target.mark_reachable(),
            Outcome::Answered(took) => {
                self.sent_at = None;
                took.inspect(|took| self.target.latency.observe(*took));
                self.count_response();
                self.end_ejection_trial(EjectionState::InService);
                self.leave_slow_start()
            }
            Outcome::Failed(error) => {
                // The time of a fast error says nothing.
                self.sent_at.take_if(|_| error != PodError::Timeout);
                self.target.latency.penalise();
                if self.target.health.count_error(error, self.session) {
                    self.count_response();
                    self.target.pool.needs_review.notify_one();
                }
                self.end_ejection_trial(EjectionState::Ejected);
                self.leave_slow_start()
            }
            Outcome::Unreachable => {
                self.sent_at = None;
                self.target.mark_unreachable(self.half_open);
                false
            }
        };
        self.end_trial();
        if has_made_room {
            self.dispatch();
        }
    }

    /// Reports that the pod is unreachable, with the cause if that is its TLS handshake.
    pub fn report_unreachable(&mut self, tls_failure: Option<&str>) {
        if self.target.set_tls_failure(tls_failure)
            && let Some(cause) = tls_failure
        {
            let address = self.endpoint().addresses().first().map(ToString::to_string);
            tracing::warn!(
                "the TLS handshake with pod {} failed: {cause}",
                address.unwrap_or_default()
            );
        }
        self.report(Outcome::Unreachable);
    }

    /// Reports the error in a gRPC response's trailers, if they have one.
    pub fn report_trailers(&mut self, trailers: Option<&http::HeaderMap>) {
        trailers.and_then(PodError::in_trailers).inspect(|it| self.report(Outcome::Failed(*it)));
    }

    fn count_response(&mut self) {
        if !std::mem::replace(&mut self.has_response, true) {
            self.target.health.count_response();
        }
    }

    fn end_ejection_trial(&mut self, verdict: EjectionState) {
        if std::mem::take(&mut self.tries_ejected) {
            self.target.health.change_state(EjectionState::HalfOpen, verdict);
            self.target.pool.needs_review.notify_one();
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
        self.sent_at.inspect(|at| self.target.latency.observe_at_least(clock::now() - *at));
        self.end_trial();
        self.end_ejection_trial(EjectionState::Due);
        self.leave_slow_start();
        if self.is_load {
            self.target.remove_load();
        }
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

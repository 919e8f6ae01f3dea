//! How a pod's responses on one port have ended, and whether it is ejected for that.
//!
//! Requests only count here. The `ejector` judges the counts, away from the request path.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32};

use http::{HeaderMap, Version, response};

use crate::model::StableHash;

/// A way in which a pod fails a request. The names are the metric's label values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodError {
    ServerError,
    GrpcError,
    Reset,
    Timeout,
}

impl PodError {
    const ALL: [Self; 4] = [Self::ServerError, Self::GrpcError, Self::Reset, Self::Timeout];

    pub fn in_head(head: &response::Parts) -> Option<Self> {
        match head.version {
            _ if head.status.is_server_error() => Some(Self::ServerError),
            Version::HTTP_2 => Self::in_trailers(&head.headers),
            _ => None,
        }
    }

    pub fn in_trailers(trailers: &HeaderMap) -> Option<Self> {
        const INTERNAL: &[u8] = b"13";
        const UNAVAILABLE: &[u8] = b"14";
        matches!(trailers.get("grpc-status")?.as_bytes(), INTERNAL | UNAVAILABLE)
            .then_some(Self::GrpcError)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::ServerError => "a 5xx status",
            Self::GrpcError => "gRPC's UNAVAILABLE or INTERNAL",
            Self::Reset => "a reset or an invalid response",
            Self::Timeout => "a timeout",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EjectionState {
    InService,
    Ejected,
    /// Its ejection is over, and the next request may be its trial.
    Due,
    /// The trial is under way, and no other request goes to it.
    HalfOpen,
}

#[derive(Debug, Default)]
pub struct Health {
    /// Both wrap around. A response that fails after a good start is in both.
    responses: AtomicU32,
    errors: AtomicU32,
    last_error: AtomicU8,
    /// A bit for each session that has had an error since the pod came under suspicion.
    sessions: AtomicU32,
    state: AtomicU8,
}

impl Health {
    pub fn count_response(&self) {
        self.responses.fetch_add(1, Relaxed);
    }

    /// Records an error, and returns whether it counts. Only a session's first does, since affinity
    /// sends all its requests here whatever their cause of failure.
    pub fn count_error(&self, error: PodError, session: Option<StableHash>) -> bool {
        let bit = session.map(|it| 1 << (it.0 % 32));
        let counts = bit.is_none_or(|bit| self.sessions.fetch_or(bit, Relaxed) & bit == 0);
        self.last_error.store(error as u8, Relaxed);
        self.errors.fetch_add(counts.into(), Relaxed);
        counts
    }

    pub fn forget_sessions(&self) {
        self.sessions.store(0, Relaxed);
    }

    /// The responses and the errors so far.
    pub fn counts(&self) -> (u32, u32) {
        (self.responses.load(Relaxed), self.errors.load(Relaxed))
    }

    pub fn last_error(&self) -> PodError {
        PodError::ALL[usize::from(self.last_error.load(Relaxed))]
    }

    pub fn state(&self) -> EjectionState {
        use EjectionState::{Due, Ejected, HalfOpen, InService};
        [InService, Ejected, Due, HalfOpen][usize::from(self.state.load(Relaxed))]
    }

    pub fn set_state(&self, state: EjectionState) {
        self.state.store(state as u8, SeqCst);
    }

    /// Moves it from one state to another. Returns whether it was in the first.
    pub fn change_state(&self, from: EjectionState, to: EjectionState) -> bool {
        self.state.compare_exchange(from as u8, to as u8, SeqCst, SeqCst).is_ok()
    }

    /// Whether it gets no request now, unless no other pod can be reached.
    pub fn is_out(&self) -> bool {
        matches!(self.state(), EjectionState::Ejected | EjectionState::HalfOpen)
    }
}

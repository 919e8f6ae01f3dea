//! What counts a request as open from the start of its response to the end.

use std::time::SystemTime;

use http::request::Parts;

use crate::clock;
use crate::metrics::ErrorKind;
use crate::model::{Moment, RequestSample, Timeout};
use crate::pool::{ActiveRequest, Slot};
use crate::proxy::connection::OpenRequest;

pub struct InFlight {
    pub slot: Slot,
    pub active: ActiveRequest,
    pub open: OpenRequest,
    pub arrived: Moment,
}

/// How long a stream may last, by the policy at its start.
#[derive(Clone, Copy)]
pub struct StreamLimits {
    idle: Timeout,
    ends_at: Moment,
}

impl InFlight {
    pub fn count_cut(&mut self) {
        self.active.service.counters.errors.count(ErrorKind::ResponseCut);
        self.open.recording.iter_mut().for_each(|recording| recording.broke_off());
    }

    pub fn limits(&self) -> StreamLimits {
        let policy = self.active.service.policy();
        StreamLimits { idle: policy.idle, ends_at: policy.end_within.deadline(self.arrived) }
    }

    /// When a stream whose last bytes moved at `last_active` is cut.
    pub fn deadline(&self, limits: StreamLimits, last_active: Moment) -> Moment {
        limits.idle.deadline(last_active).min(limits.ends_at).min(self.slot.endpoint().cut_at())
    }
}

pub fn sample(head: &Parts, arrived: Moment) -> RequestSample {
    RequestSample::of(head, SystemTime::now() - (clock::now() - arrived))
}

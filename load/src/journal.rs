//! The sample backend's account of what reached it: one JSON object a line.
//!
//! Times count from the replica's own start, so that clocks on different machines need not agree.

use serde::{Deserialize, Serialize};

/// Carries a request's id from the generator to the backend.
pub const ID_HEADER: &str = "x-request-id";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Entry {
    Listening { pid: i32, port: u16 },
    Request(Arrival),
}

/// Written before the request is answered, so that it outlives a killed replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arrival {
    pub id: String,
    /// Host name and process id.
    pub replica: String,
    /// How many requests the replica was then serving, with this one.
    pub in_flight: u32,
    pub listened_at_micros: u64,
    pub arrived_at_micros: u64,
}

impl Entry {
    /// Parses a line. `None` if it is no entry, such as an error in a pod's log.
    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }

    pub fn into_arrival(self) -> Option<Arrival> {
        match self {
            Self::Request(arrival) => Some(arrival),
            Self::Listening { .. } => None,
        }
    }
}

//! What a scenario needs from the place where its workload runs.

use anyhow::Result;
use http::{HeaderValue, Uri};

use crate::generator::Replicas;
use crate::journal::Arrival;

/// Where requests for the workload reach wakegate.
pub struct Target {
    pub url: Uri,
    pub host: HeaderValue,
}

#[derive(Clone, Copy)]
pub enum Change {
    /// Every replica is asked to stop, and is replaced.
    Rollout,
    /// All replicas but one are asked to stop.
    ScaleToOne,
    /// One replica dies at once, and is replaced.
    Kill,
}

pub trait Platform {
    fn target(&self) -> Result<Target>;

    async fn replicas(&self) -> Result<Replicas>;

    /// The backends' records, as far as they have come in.
    fn arrivals(&self) -> Result<Vec<Arrival>>;

    /// Whether each present replica has recorded a request.
    async fn all_reached(&self) -> Result<bool>;

    /// Makes the change, and returns once the workload has settled after it.
    async fn change(&self, change: Change) -> Result<()>;

    /// Ends if the workload turns out to be unable to run, so that nobody waits for it.
    async fn fatal_error(&self) -> anyhow::Error {
        std::future::pending().await
    }
}

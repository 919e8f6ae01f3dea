//! What a ScaledObject's trigger asks about.

use std::time::Duration;

use tonic::Status;

use super::messages::ScaledObjectRef;
use crate::model::{Name, ServiceId};

/// KEDA's default, in seconds.
pub const POLLING_INTERVAL: u32 = 30;
/// The allowance for a poll that comes late.
const MARGIN: Duration = Duration::from_secs(2);

pub struct Trigger {
    /// Always in the ScaledObject's own namespace.
    pub service: ServiceId,
    /// How long a request counts at least, so that a poll is sure to see it. Counting it until the
    /// next question would not do: KEDA also asks on behalf of the HPA, and drops that answer.
    pub latch: Duration,
}

impl TryFrom<ScaledObjectRef> for Trigger {
    type Error = Status;

    fn try_from(object: ScaledObjectRef) -> Result<Self, Status> {
        let setting = |key| object.scaler_metadata.get(key).map(|value: &String| value.trim());
        let name = |field, text: &str| {
            text.parse::<Name>().map_err(|bad| Status::invalid_argument(format!("{field}: {bad}")))
        };
        let seconds = setting("pollingInterval").map_or(Ok(POLLING_INTERVAL), |text| {
            let bad = format!("pollingInterval: {text:?} is not a whole number of seconds");
            text.parse().map_err(|_| Status::invalid_argument(bad))
        })?;
        Ok(Self {
            service: ServiceId {
                namespace: name("namespace", &object.namespace)?,
                name: name("activation", setting("activation").unwrap_or(&object.name))?,
            },
            latch: Duration::from_secs(seconds.into()) + MARGIN,
        })
    }
}

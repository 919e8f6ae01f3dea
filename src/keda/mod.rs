//! KEDA's external push scaler, for services with `scale.by: keda`.
//!
//! Every answer is the leader's, whichever replica is asked. Where that cannot be had the answer is
//! an error, since KEDA would take a guess of "idle" for a reason to scale to zero.

mod messages;
mod server;
mod trigger;

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::messages::{GetMetricsRequest, IsActiveResponse, Metric, Metrics, ScaledObjectRef};
pub use self::trigger::POLLING_INTERVAL;
use self::trigger::Trigger;
use crate::control::{Control, Demand};
use crate::fleet::Fleet;
use crate::model::Name;

/// The gRPC service that KEDA calls.
pub struct Scaler {
    pub control: Arc<Control>,
    /// Absent for a process that stands alone.
    pub fleet: Option<Arc<Fleet>>,
    pub leaving: CancellationToken,
}

impl Scaler {
    async fn is_active(&self, object: ScaledObjectRef) -> Result<IsActiveResponse, Status> {
        let trigger = object.try_into()?;
        let demand = self.demand(&trigger).await?;
        Ok(IsActiveResponse { result: demand.is_active(trigger.latch) })
    }

    async fn metrics(&self, request: GetMetricsRequest) -> Result<Metrics, Status> {
        let trigger = request.scaled_object_ref.unwrap_or_default().try_into()?;
        let demand = self.demand(&trigger).await?;
        let least = if demand.was_used_within(trigger.latch) { 1.0 } else { 0.0 };
        Ok(pods(&trigger, demand.load.max(least) / f64::from(demand.target.get())))
    }

    /// The stream of wake signals, which needs no Activation yet. It ends cleanly at shutdown,
    /// which has KEDA reopen it soonest.
    fn wakes(
        &self,
        object: ScaledObjectRef,
    ) -> Result<impl Stream<Item = Result<IsActiveResponse, Status>> + use<>, Status> {
        let Trigger { service, .. } = object.try_into()?;
        let signals = stream::unfold(
            (self.control.wake_signals(), service),
            async |(mut signals, service)| {
                loop {
                    match signals.recv().await {
                        Ok(signal) if signal.service == service => break,
                        // A signal that was missed is repeated.
                        Ok(_) | Err(RecvError::Lagged(_)) => {}
                        Err(RecvError::Closed) => return None,
                    }
                }
                Some((Ok(IsActiveResponse { result: true }), (signals, service)))
            },
        );
        Ok(signals.take_until(self.leaving.clone().cancelled_owned()))
    }

    async fn demand(&self, Trigger { service, latch }: &Trigger) -> Result<Demand, Status> {
        if !*self.control.synced().borrow() {
            return Err(Status::unavailable("this replica is not ready"));
        }
        let controller = self.control.controller(service).ok_or_else(|| {
            Status::not_found(format!("this install serves no Activation {service}"))
        })?;
        if !controller.is_scaled_by_keda() {
            let cause = format!("Activation {service} does not have scale.by: keda");
            return Err(Status::failed_precondition(cause));
        }
        let demand = match &self.fleet {
            Some(fleet) => fleet.demand(service, *latch).await,
            None => controller.answer_keda(*latch).await,
        };
        demand.ok_or_else(|| {
            Status::unavailable(format!(
                "the load of {service} is not known: the leader is away, or cannot read the workload"
            ))
        })
    }
}

/// The metric is in pods, so its target is always 1. KEDA copies a target into the HPA once, and
/// one in requests would go stale when the Activation came later or was changed.
fn metric_spec(object: ScaledObjectRef) -> Result<Metrics, Status> {
    Ok(pods(&object.try_into()?, 1.0))
}

/// The metric's name. KEDA puts `s`, the trigger's index and a hyphen before it.
pub fn metric_name(activation: &Name) -> String {
    format!("wakegate-{activation}")
}

fn pods(trigger: &Trigger, count: f64) -> Metrics {
    let name = metric_name(&trigger.service.name);
    Metrics { metrics: vec![Metric { name, whole: count.ceil() as i64, exact: count }] }
}

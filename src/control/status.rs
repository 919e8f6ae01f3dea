//! What a service's scale loop has seen and plans to do, for the rest of control to read.

use super::platform::Health;
use crate::model::Moment;
use crate::scaling::IdleClock;

#[derive(Default)]
pub struct ScalerStatus {
    pub health: Health,
    pub sleep_at: Moment,
    /// `sleep_at` has come, and the count is still above zero.
    pub is_sleep_due: bool,
    pub has_authority: bool,
    /// Set while the workload is awake, in the replica that would put it to sleep.
    pub idle_clock: Option<IdleClock>,
    /// Whether wakegate would have the workload awake. Unknown until the workload has been read.
    pub is_needed: Option<bool>,
    pub was_ordered_to_sleep: bool,
    /// The pods that the recent load calls for.
    pub recent_pods: f64,
    /// The count, if it must not be lowered, and else zero.
    pub floor: u32,
    /// Only the leader gets KEDA's questions.
    pub keda_asked_at: Option<Moment>,
    /// Why wakegate would not write the first pod in KEDA's place.
    pub keda_note: Option<String>,
    /// How often something set the count back to zero since the workload last served.
    pub undone_wakes: u32,
}

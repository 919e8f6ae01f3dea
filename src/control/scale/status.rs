//! Tells the rest of the process what the scaler has seen and means to do.

use super::Driver;
use crate::control::{EventReason, Health};
use crate::model::{Moment, Phase, Readable, ScalePolicy, ScaledBy};
use crate::scaling::{IdleClock, ScalerInput};

/// What the scaler last had in mind, for others to read.
#[derive(Default)]
pub struct ScalerStatus {
    pub sleep_at: Moment,
    pub has_authority: bool,
    /// There while the workload is awake, in the replica that would put it to sleep.
    pub idle_clock: Option<IdleClock>,
    pub is_needed: Option<bool>,
    pub is_dismissed: bool,
    pub recent_load: f64,
    /// The count, if it must not be lowered, and else zero.
    pub floor: u32,
    /// Why wakegate would not write the first pod in KEDA's place.
    pub keda_note: Option<String>,
    /// Since it last served.
    pub undone_wakes: u32,
}

impl Driver<'_> {
    pub(super) fn report(&self, policy: &ScalePolicy, seen: &ScalerInput, now: Moment) {
        let (controller, phase) = (self.controller, self.scaler.phase());
        let before = {
            let mut state = controller.state.lock();
            let is_in_charge =
                seen.authority.is_some() && matches!(phase, Some(Phase::Waking | Phase::Awake));
            state.scaler_status.sleep_at = self.scaler.sleep_at(policy, seen, now);
            if policy.by != ScaledBy::Wakegate {
                state.scaler_status.is_needed = self.scaler.is_needed(policy, seen, now);
                state.scaler_status.is_dismissed = self.scaler.is_dismissed;
                state.scaler_status.recent_load = self.scaler.recent_load(now);
            }
            state.scaler_status.floor =
                self.scaler.replicas().filter(|_| seen.forbids_scale_down).unwrap_or(0);
            state.scaler_status.has_authority = seen.authority.is_some();
            state.scaler_status.idle_clock =
                is_in_charge.then(|| self.scaler.idle_clock(policy, seen));
            state.scaling.clone()
        };
        if before.phase != phase {
            self.time_phases(before.phase, phase, seen, now);
        }
        let faults = [
            &self.read_fault,
            &self.scale.scale_down_veto,
            &self.write_fault,
            &self.rival,
            &self.keda.fault,
        ];
        let health = Health {
            phase,
            fault: faults.into_iter().flatten().next().cloned(),
            workload_uid: self.scale.uid.clone(),
            obeyed: self.orders.obeyed.clone(),
        };
        if health != before {
            controller.update(|state, _| state.scaling = health);
        }
    }

    fn time_phases(
        &self,
        before: Option<Phase>,
        phase: Option<Phase>,
        seen: &ScalerInput,
        now: Moment,
    ) {
        let (controller, counters) = (self.controller, &self.controller.service.counters);
        counters.sleeps.set(phase == Some(Phase::Asleep), now);
        counters
            .starts
            .recall(controller.platform.status.as_ref().and_then(|it| it.recorded_cold_start()));
        // A start that was under way before this process began has no known length.
        let is_cold = (before, phase) == (Some(Phase::Asleep), Some(Phase::Waking));
        match counters.starts.progress().0.filter(|_| phase == Some(Phase::Awake)) {
            Some(began) => {
                counters.starts.finished(now - began);
                controller.state.lock().scaler_status.undone_wakes = 0;
                if seen.authority.is_some() {
                    controller.record(
                        EventReason::Awake,
                        format!("awake after {}", Readable(now - began)),
                    );
                }
            }
            None => counters.starts.set_began(is_cold.then(|| self.scaler.awake_since())),
        }
    }
}

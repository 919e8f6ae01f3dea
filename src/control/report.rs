//! A service's state for people and tools to read.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;

use super::{ServiceController, Usage};
use crate::clock;
use crate::model::{EndpointState, Moment, Phase, Readable, ScaledBy, ServiceId};

/// It holds nothing from any request.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReport {
    #[serde(flatten)]
    id: ServiceId,
    phase: Option<Phase>,
    waiting: u32,
    active: u32,
    last_cold_start_ms: Option<u128>,
    pub endpoints: Vec<EndpointRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointRow {
    pub name: String,
    addresses: Arc<[IpAddr]>,
    pub state: EndpointState,
    in_flight: u32,
    /// Why it is, or was, not admitted early.
    pub note: Option<String>,
}

impl ServiceController {
    pub fn report(&self) -> ServiceReport {
        let state = self.state.lock();
        let rows = state.tracker.endpoints(clock::now()).map(|(id, tracked)| {
            let member = state.members.get(id);
            EndpointRow {
                name: id.to_string(),
                addresses: tracked.location.addresses.clone(),
                state: tracked.state(),
                in_flight: member.map_or(0, |member| member.endpoint.in_flight()),
                note: member.and_then(|member| {
                    let refuses = member.endpoint.is_in_service()
                        && self.service.is_unreachable(&member.endpoint);
                    let refusal = refuses.then_some("it does not accept connections");
                    refusal.or(member.note.as_deref()).map(Into::into)
                }),
            }
        });
        ServiceReport {
            id: self.service.id.clone(),
            phase: state.health().phase,
            waiting: self.service.waiting(),
            active: self.service.active(),
            last_cold_start_ms: self.service.counters.starts.progress().1.map(|it| it.as_millis()),
            endpoints: rows.collect(),
        }
    }

    /// In the order of [`EndpointState::ALL`].
    pub fn count_endpoints(&self) -> [u32; EndpointState::ALL.len()] {
        let mut counts = [0; EndpointState::ALL.len()];
        let state = self.state.lock();
        state.tracker.endpoints(clock::now()).for_each(|(_, it)| counts[it.state() as usize] += 1);
        counts
    }

    /// Through all replicas, as far as this one knows.
    pub fn total_usage(&self) -> Usage {
        self.usage().plus(self.state.lock().elsewhere.usage)
    }

    /// In plain sentences, what keeps the workload awake or undoes its wakes.
    pub fn explain(&self) -> Vec<String> {
        let (usage, accompanied, now) = (self.total_usage(), self.accompanied(), clock::now());
        let state = self.state.lock();
        let Some(scale) = &state.spec.scale else {
            return vec![
                "It has no spec.scale, so wakegate only proxies and never puts it to sleep.".into(),
            ];
        };
        let scaler_status = &state.scaler_status;
        let mut notes = Vec::new();
        if scale.by != ScaledBy::Wakegate {
            notes.push("KEDA writes its count: it sleeps up to a cooldownPeriod after the time given here.".into());
            notes.push(match state.keda.last_asked {
                Some(asked) => format!("KEDA last asked about it {} ago.", Readable(now - asked)),
                None => "KEDA is not asking about it, as far as this leader has seen; check the ScaledObject's trigger.".into(),
            });
            notes.extend(scaler_status.keda_note.clone());
        }
        if scaler_status.undone_wakes > 0 {
            notes.push(format!(
                "Something set {} back to zero after it was woken, {} time(s); look for a GitOps tool or another scaler that owns its replicas.",
                scale.target, scaler_status.undone_wakes
            ));
        }
        if !matches!(state.health().phase, Some(Phase::Awake | Phase::Waking)) {
            return notes;
        }
        let names: Vec<_> = accompanied.iter().map(ToString::to_string).collect();
        if !names.is_empty() {
            notes.push(format!("It stays awake with {}.", names.join(", ")));
        }
        notes.push(match scaler_status.sleep_at {
            _ if scaler_status.floor > 0 => "It never sleeps, because that could delete its volumes.".into(),
            _ if scale.min > 0 => format!("It never sleeps, because scale.min is {}.", scale.min),
            _ if usage.active > 0 => format!("It cannot sleep while {} request(s) are open, {} of them waiting for a pod.", usage.active, usage.waiting),
            _ if !scaler_status.has_authority => "It cannot sleep now: a replica of wakegate is silent, or its front does not lead to wakegate.".into(),
            _ if state.tracker.is_stale() => "It cannot sleep while the watch of EndpointSlices is down.".into(),
            Moment::NEVER => "It never sleeps, because a timeout that applies to it is `never`.".into(),
            at => format!("It will sleep in {} unless another request comes.", Readable(at - now)),
        });
        notes
    }
}

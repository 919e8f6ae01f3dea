//! What the loops in `path` have found, for each other and for the scaler to read.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::endpoints::Endpoints;
use super::platform::{PathRecord, Unreadable};
use crate::model::{BypassMode, Moment, OpenConnections, PathStatus, PodRef, ServiceSpec};
use crate::path::{Access, Decision, Exposure, Meter};
use crate::scaling::DirectTraffic;

/// How long counters may fail before a service that was Direct is proxied for it.
const FAILURE_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct PathState {
    /// Set while this replica steers the path.
    pub decision: Option<Decision>,
    pub status: Option<PathStatus>,
    pub meter: Meter,
    /// The counters of the present pods have been read.
    pub has_read: bool,
    /// Why the last reading failed, and since when they have.
    pub failure: Option<(Unreadable, Moment)>,
    /// From its group's first order to stop its pods to the latest. It ends with the group's phase.
    pub stop_ordered: Option<Range<Moment>>,
}

impl PathState {
    pub fn record(&self) -> Option<PathRecord> {
        Some(PathRecord { status: self.status.clone(), was_direct: self.decision?.was_direct })
    }

    pub fn access(&self, now: Moment) -> Access {
        let grace = self.decision.is_some_and(|it| it.was_direct).then_some(FAILURE_GRACE);
        match &self.failure {
            Some((_, since)) if *since + grace.unwrap_or_default() <= now => Access::Unreadable,
            _ if self.has_read => Access::Readable,
            _ => Access::Unknown,
        }
    }

    /// The pods that may have connections which wakegate never saw.
    pub fn exposed_pods(
        &self,
        spec: &ServiceSpec,
        endpoints: &Endpoints,
    ) -> Vec<(Arc<PodRef>, Exposure)> {
        let may_bypass = spec.in_place.is_some_and(|it| it.bypass.mode == BypassMode::Auto);
        let decision = self.decision.filter(|it| may_bypass || it.was_direct);
        let has_tcp_port =
            spec.has_tcp_port && spec.policy.open_connections == OpenConnections::KeepAwake;
        let exposure = |(pod, first_seen)| {
            // A check reads the pods that are about to be exposed.
            let exposed =
                decision.filter(|it| first_seen <= it.exposed_until || it.needs_counter_check);
            let exposure = Exposure {
                was_exposed: exposed.is_some(),
                was_direct: exposed.is_some_and(|it| it.was_direct),
                is_direct: exposed.is_some_and(|it| it.idle_at.is_some()),
                has_tcp_port,
            };
            (exposure.was_exposed || exposure.has_tcp_port).then_some((pod, exposure))
        };
        match decision.is_some() || has_tcp_port {
            true => endpoints.established_pods().filter_map(exposure).collect(),
            false => Vec::new(),
        }
    }

    pub fn direct_traffic(&self, spec: &ServiceSpec, endpoints: &Endpoints) -> DirectTraffic {
        let until =
            spec.in_place.map(|_| self.decision.map_or(Moment::NEVER, |it| it.direct_until));
        let pods = self.exposed_pods(spec, endpoints);
        DirectTraffic {
            until: until.unwrap_or(Moment::START),
            may_begin: self.decision.is_some_and(|it| it.selects_pods),
            busy_at: self.meter.busy_at(),
            quiet_at: self.meter.quiet_at(&pods, self.failure.is_some()),
        }
    }

    /// Says in plain sentences how the path and the counters keep the workload awake.
    pub fn explain(&self, spec: &ServiceSpec, endpoints: &Endpoints) -> Vec<String> {
        const RESTART: &str = "One restart of the workload ends that.";
        let pods = self.exposed_pods(spec, endpoints);
        let mut notes = Vec::new();
        if let Some(busy) = &self.meter.last_busy {
            let (name, rate, limit) = (&busy.pod.name, busy.rate, busy.quiet_below);
            let seen = format!(
                "Pod {name} last received {rate} bytes a second, and is idle below {limit}."
            );
            notes.push(match busy.is_old {
                true => seen,
                false => format!(
                    "{seen} If that is its own traffic and not its callers', raise bypass.quietBelow, or set bypass.mode: never and restart the workload."
                ),
            });
        }
        let old = pods.iter().find(|(pod, exposure)| self.meter.is_old(pod, *exposure));
        if let Some((pod, _)) = old {
            notes.push(format!(
                "Pod {} ran before wakegate took its callers, so it may have connections that wakegate never saw, and sleeps only if it receives little more than its probes. {RESTART}",
                pod.name
            ));
        }
        let needs_counters = self.meter.quiet_at(&pods, true).is_some();
        if let Some((cause, _)) = self.failure.as_ref().filter(|_| needs_counters) {
            let mend = if old.is_some() { "" } else { RESTART };
            let note =
                format!("It cannot sleep, as its pods' counters cannot be read: {cause}. {mend}");
            notes.push(note.trim_end().to_owned());
        }
        notes
    }
}

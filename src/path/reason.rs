//! Why a service has the path that it has.

use crate::model::{BypassMode, PathStatus, Role, ScalePolicy, ScaledBy, ServiceSpec, TrafficPath};

/// The variants' names are the values of `status.pathReason`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathReason {
    NoPodReady,
    InUse,
    NeverSleeps,
    Scheduled,
    NotAnEntry,
    PodsUnreachable,
    SelectorRestored,
    MayBeIdle,
    Starting,
    SleepOrdered,
    CountersUnreadable,
    BypassNever,
    Concurrency,
    Affinity,
    PreferZone,
    Autoscaled,
    Keda,
    TcpPort,
}

impl PathReason {
    /// Why the spec needs wakegate to see every request, if it does.
    pub fn to_always_proxy(spec: &ServiceSpec) -> Option<Self> {
        let scale = spec.scale.as_ref();
        let reasons = [
            (spec.in_place?.bypass.mode == BypassMode::Never, Self::BypassNever),
            (spec.policy.concurrency.is_some(), Self::Concurrency),
            (spec.balance.affinity.is_some(), Self::Affinity),
            (spec.balance.prefers_zone, Self::PreferZone),
            (scale.is_some_and(|it| it.autoscale.is_some()), Self::Autoscaled),
            (scale.is_some_and(|it| it.by != ScaledBy::Wakegate), Self::Keda),
            (spec.has_tcp_port, Self::TcpPort),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Tells apart the reasons for which the switch has nothing to look for.
    pub fn as_shown_for(self, spec: &ServiceSpec) -> Self {
        let is_scheduled = |it: &ScalePolicy| it.min == 0 && it.scheduled_min > 0;
        match (self, spec.membership.as_ref().map(|it| it.role)) {
            (Self::NeverSleeps, Some(Role::Dependency)) => Self::NotAnEntry,
            (Self::NeverSleeps, _) if spec.scale.as_ref().is_some_and(is_scheduled) => {
                Self::Scheduled
            }
            _ => self,
        }
    }

    pub fn path(self) -> TrafficPath {
        match self {
            Self::NoPodReady => TrafficPath::Holding,
            Self::InUse
            | Self::NeverSleeps
            | Self::Scheduled
            | Self::NotAnEntry
            | Self::PodsUnreachable
            | Self::SelectorRestored => TrafficPath::Direct,
            _ => TrafficPath::Proxied,
        }
    }

    /// `unreadable` is why the counters cannot be read.
    pub fn status(self, unreadable: Option<&str>) -> PathStatus {
        let sentence = match self {
            Self::NoPodReady => "Kubernetes calls no pod ready, so its callers go to wakegate",
            Self::InUse => "It is in use, so its callers go straight to its pods",
            Self::NeverSleeps => "It never sleeps, so its callers go straight to its pods",
            Self::Scheduled => {
                "Its schedule keeps it awake, so its callers go straight to its pods"
            }
            Self::NotAnEntry => {
                "Its use does not keep its Environment awake, so its callers go straight to its pods"
            }
            Self::PodsUnreachable => {
                "wakegate cannot connect to its pods, so it stays out of the path and nothing sleeps; let their NetworkPolicy admit wakegate, or set spec.port to a port that they listen on"
            }
            Self::SelectorRestored => {
                "Something keeps putting the selector back, so callers go past wakegate; have that tool ignore its key wakegate.dev/diverted"
            }
            Self::MayBeIdle => "It may be idle, so wakegate watches for requests",
            Self::Starting => {
                "Its pods may be called ready too soon, so wakegate proxies their start"
            }
            Self::SleepOrdered => "It is paused or was told to sleep",
            Self::CountersUnreadable => "Its pods' network counters cannot be read",
            Self::BypassNever => "bypass.mode is never",
            Self::Concurrency => "concurrency needs wakegate to see every request",
            Self::Affinity => "Affinity needs wakegate to see every request",
            Self::PreferZone => "balance.preferZone needs wakegate to see every request",
            Self::Autoscaled => "scale.max needs wakegate to see every request",
            Self::Keda => "scale.by: keda needs wakegate to see every request",
            Self::TcpPort => {
                "It has a tcp port, whose connections may be long and quiet; if that speaks HTTP, say so in spec.ports"
            }
        };
        let message = match unreadable.filter(|_| self == Self::CountersUnreadable) {
            Some(cause) => format!("{sentence}: {cause}."),
            None => format!("{sentence}."),
        };
        PathStatus { path: self.path(), reason: format!("{self:?}"), message }
    }
}

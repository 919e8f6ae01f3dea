//! Puts every request in a class. Only failures that a plain Service has too are excused.
//!
//! Failing at about the time of a kill excuses nothing: the connection must have gone to that
//! replica, and have failed as a connection to a dead process does.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::callers::{Call, Failure};
use super::killer::Kill;
use crate::harness::journal::Pod;
use crate::harness::node::LAG;

/// How long a killed replica may still be sent connections: its Lease of 10 s, 5 s for the next
/// leader to write the slices and for kube-proxy to act, and the lag.
pub const FAILOVER: Duration = Duration::from_secs(15).saturating_add(LAG);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    ServedDirectly,
    ServedThroughWakegate,
    InKilledReplica,
    SentToKilledReplica,
    OnConnectionThatAStoppingPodClosed,
    Lost,
    /// A pod ran it twice, or none ran it though it was answered.
    NotRunOnce,
}

impl Class {
    pub fn is_acceptable(self) -> bool {
        !matches!(self, Self::Lost | Self::NotRunOnce)
    }
}

/// What is known of one service, apart from what its callers saw.
pub struct Evidence<'a> {
    pods: &'a [Pod],
    kills: &'a [Kill],
    runs: HashMap<&'a str, usize>,
}

impl<'a> Evidence<'a> {
    pub fn new(pods: &'a [Pod], kills: &'a [Kill]) -> Self {
        Self { pods, kills, runs: crate::harness::load::executions(pods) }
    }

    pub fn classify(&self, call: &Call, destination: Option<IpAddr>) -> Class {
        let runs = self.runs.get(call.id.as_str()).copied().unwrap_or(0);
        let was_open_during =
            |span: &Range<SystemTime>| call.open.start < span.end && span.start < call.open.end;
        let met_a_kill = self.kills.iter().any(|kill| {
            Some(kill.replica) == destination && was_open_during(&(kill.at..kill.at + FAILOVER))
        });
        let pod = self.pods.iter().find(|pod| Some(pod.address.ip()) == destination);
        let met_a_stop = pod.and_then(|pod| pod.stopping.as_ref()).is_some_and(was_open_during);
        match &call.outcome {
            _ if runs > 1 => Class::NotRunOnce,
            Ok(()) if runs == 0 => Class::NotRunOnce,
            Ok(()) if pod.is_some() => Class::ServedDirectly,
            Ok(()) => Class::ServedThroughWakegate,
            Err(Failure::Broken(_)) if met_a_kill => Class::InKilledReplica,
            Err(Failure::Unconnected(_)) if met_a_kill => Class::SentToKilledReplica,
            Err(Failure::Broken(_)) if met_a_stop && call.is_reused && runs == 0 => {
                Class::OnConnectionThatAStoppingPodClosed
            }
            Err(_) => Class::Lost,
        }
    }
}

#[test]
fn a_failure_is_excused_only_with_its_cause() {
    use super::{callers::Kind, killer::Switch};
    use crate::install::in_place::support::destinations::ConnectionId;

    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let [pod, killed, other] = [1, 2, 3].map(|host| IpAddr::from([10, 0, 0, host]));
    let pods = [Pod {
        name: "shop".into(),
        address: (pod, 8080).into(),
        listened_at: None,
        requests: ["once", "twice", "twice"].map(String::from).into(),
        wakegate_probes: 0,
        got_sigterm: true,
        exited: true,
        stopping: Some(at(200)..at(202)),
    }];
    let kills = [Kill { at: at(100), replica: killed, during: Switch::DirectToProxied }];
    let broken = || Err(Failure::Broken(String::new()));
    let refused = || Err(Failure::Unconnected(String::new()));
    let cases = [
        ("once", 50, pod, false, Ok(()), Class::ServedDirectly),
        ("twice", 50, other, false, Ok(()), Class::NotRunOnce),
        ("never", 50, other, false, Ok(()), Class::NotRunOnce),
        ("once", 100, killed, true, broken(), Class::InKilledReplica),
        ("never", 110, killed, false, refused(), Class::SentToKilledReplica),
        ("never", 90, killed, false, refused(), Class::Lost),
        ("never", 120, killed, false, refused(), Class::Lost),
        ("never", 110, other, false, refused(), Class::Lost),
        ("never", 110, killed, false, Err(Failure::WrongAnswer("503".into())), Class::Lost),
        ("never", 200, pod, true, broken(), Class::OnConnectionThatAStoppingPodClosed),
        ("never", 200, pod, false, broken(), Class::Lost),
        ("never", 200, other, true, broken(), Class::Lost),
        ("once", 200, pod, true, broken(), Class::Lost),
        ("never", 150, pod, true, broken(), Class::Lost),
    ];
    for (id, began, destination, is_reused, outcome, class) in cases {
        let call = Call {
            id: id.into(),
            kind: Kind::KeptConnection,
            node: "node1",
            connection: ConnectionId::next(),
            is_reused,
            open: at(began)..at(began + 1),
            outcome,
        };
        let found = Evidence::new(&pods, &kills).classify(&call, Some(destination));
        assert_eq!(found, class, "{id}, at {destination}: {call}");
    }
}

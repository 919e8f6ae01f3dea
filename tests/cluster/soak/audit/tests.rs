//! The audit on made-up records: each explanation holds, and falls when one piece of its evidence does.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use super::{Explanation, audit};
use crate::soak::call::{Failure, Kind};
use crate::soak::record::{Call, Disruption, Effect, PodId, PodRecord, Record, Span};
use crate::soak::workloads::Role;

const VICTIM: PodId = PodId { service: Role::Busy, index: 0 };
const HEALTHY: PodId = PodId { service: Role::Busy, index: 1 };
const FOREIGN: PodId = PodId { service: Role::Limited, index: 0 };
const REPLICA: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));
const SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 245, 0, 1)), 40_000);
const LOST: Result<Option<Explanation>, &str> = Err("lost");

/// One call, which is open from second 10 to second 20 and goes through `REPLICA`.
struct Case(Record);

fn seconds(start: u64, end: u64) -> Span {
    let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
    at(start)..at(end)
}

fn broken() -> Failure {
    Failure::Broken("reset".into())
}

impl Case {
    fn new(kind: Kind, outcome: Result<(), Failure>, executed_by: &[PodId]) -> Self {
        let open = seconds(10, 20);
        let call = Call { id: 7, service: Role::Busy, kind, source: SOURCE, open, outcome };
        let life = |id: &PodId| PodRecord { id: *id, executed: vec![call.id], stopping: None };
        let pods = executed_by.iter().map(life).collect();
        let dialed = [(SOURCE, REPLICA)].into();
        Self(Record { calls: vec![call], pods, dialed, ..Record::default() })
    }

    fn bad_gateway(kind: Kind, executed_by: &[PodId]) -> Self {
        Self::new(kind, Err(Failure::UpstreamFailed), executed_by)
    }

    fn disrupted(mut self, effect: Effect, start: u64, end: u64) -> Self {
        self.0.disruptions.push(Disruption { effect, span: seconds(start, end) });
        self
    }

    fn stopping(mut self, id: PodId, start: u64, end: u64) -> Self {
        self.0.pods.push(PodRecord {
            id,
            executed: Vec::new(),
            stopping: Some(seconds(start, end)),
        });
        self
    }

    #[track_caller]
    fn is(self, expected: Result<Option<Explanation>, &str>) {
        let verdict = audit(&self.0);
        let violation =
            verdict.violations.first().map(|violation| violation.split(':').next().unwrap());
        assert_eq!(violation.map_or(Ok(verdict.explained.into_keys().next()), Err), expected);
    }
}

#[test]
fn a_served_call_ran_in_its_own_service_and_only_an_idempotent_one_more_than_once() {
    Case::new(Kind::Post, Ok(()), &[HEALTHY]).is(Ok(None));
    Case::new(Kind::Get, Ok(()), &[VICTIM, HEALTHY]).is(Ok(None));
    Case::new(Kind::Get, Ok(()), &[HEALTHY; 4]).is(Err("executed too often"));
    for kind in [Kind::Post, Kind::SlowPost, Kind::Upload, Kind::Grpc, Kind::GrpcStream] {
        let twice = Case::new(kind, Ok(()), &[VICTIM, HEALTHY]);
        twice.disrupted(Effect::PodKilled(VICTIM), 12, 13).is(Err("executed too often"));
    }
    Case::new(Kind::Get, Ok(()), &[]).is(Err("answered but never executed"));
    Case::new(Kind::Get, Ok(()), &[FOREIGN]).is(Err("executed by another service"));

    let mut unasked = Case::new(Kind::Get, Ok(()), &[HEALTHY]);
    unasked.0.pods[0].executed.push(8);
    unasked.is(Err("never sent"));
}

#[test]
fn a_killed_replica_explains_only_connections_that_went_to_it_while_it_was_dead() {
    let killed = Effect::ReplicaKilled(REPLICA);
    let call = |failure| Case::new(Kind::Get, Err(failure), &[]);
    let refused = || Failure::Unconnected("refused".into());
    call(broken()).disrupted(killed, 19, 25).is(Ok(Some(Explanation::InKilledReplica)));
    call(refused()).disrupted(killed, 5, 25).is(Ok(Some(Explanation::DialedKilledReplica)));

    call(broken()).disrupted(killed, 5, 9).is(LOST);
    call(broken()).disrupted(killed, 21, 25).is(LOST);
    for failure in [broken(), refused()] {
        call(failure).disrupted(Effect::ReplicaKilled([10, 244, 0, 3].into()), 5, 25).is(LOST);
    }
    call(Failure::UpstreamFailed).disrupted(killed, 5, 25).is(LOST);
}

#[test]
fn a_killed_or_cut_off_pod_explains_only_what_it_had_and_could_not_be_repeated() {
    for (effect, foreign, explanation) in [
        (Effect::PodKilled(VICTIM), Effect::PodKilled(FOREIGN), Explanation::InKilledPod),
        (Effect::PodCutOff(VICTIM), Effect::PodCutOff(FOREIGN), Explanation::InCutOffPod),
    ] {
        let disrupted = |case: Case| case.disrupted(effect, 11, 12);
        disrupted(Case::bad_gateway(Kind::Post, &[VICTIM])).is(Ok(Some(explanation)));
        disrupted(Case::bad_gateway(Kind::Grpc, &[])).is(Ok(Some(explanation)));
        disrupted(Case::new(Kind::WebSocket, Err(broken()), &[VICTIM])).is(Ok(Some(explanation)));

        disrupted(Case::bad_gateway(Kind::Get, &[VICTIM])).is(LOST);
        disrupted(Case::bad_gateway(Kind::Post, &[HEALTHY])).is(LOST);
        disrupted(Case::new(Kind::WebSocket, Err(broken()), &[HEALTHY])).is(LOST);
        disrupted(Case::new(Kind::Post, Err(broken()), &[])).is(LOST);
        disrupted(Case::new(Kind::Post, Err(Failure::Unanswered), &[VICTIM])).is(LOST);
        disrupted(Case::new(Kind::Post, Err(Failure::Wrong("503".into())), &[VICTIM])).is(LOST);
        Case::bad_gateway(Kind::Post, &[VICTIM]).disrupted(effect, 8, 9).is(LOST);
        Case::bad_gateway(Kind::Post, &[]).disrupted(foreign, 11, 12).is(LOST);
    }
    // Too soon for silence to be the cause.
    Case::bad_gateway(Kind::Post, &[]).disrupted(Effect::PodCutOff(VICTIM), 19, 30).is(LOST);
}

#[test]
fn a_stopping_pod_explains_only_an_http1_post_that_it_never_began() {
    let explained = Ok(Some(Explanation::PostOnClosingConnection));
    Case::bad_gateway(Kind::Post, &[]).stopping(VICTIM, 11, 12).is(explained);

    Case::bad_gateway(Kind::Post, &[]).is(LOST);
    Case::bad_gateway(Kind::Post, &[]).stopping(VICTIM, 8, 9).is(LOST);
    Case::bad_gateway(Kind::Post, &[]).stopping(FOREIGN, 11, 12).is(LOST);
    Case::bad_gateway(Kind::Post, &[VICTIM]).stopping(VICTIM, 11, 12).is(LOST);
    Case::bad_gateway(Kind::Get, &[]).stopping(VICTIM, 11, 12).is(LOST);
    Case::bad_gateway(Kind::Grpc, &[]).stopping(VICTIM, 11, 12).is(LOST);
}

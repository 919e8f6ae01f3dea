//! The audit on made-up records: each cause holds, and falls when one piece of its evidence does.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, SystemTime};

use super::{Cause, audit};
use crate::install::in_place::support::destinations::ConnectionId;
use crate::soak::call::{Failure, Kind};
use crate::soak::faults::Fault;
use crate::soak::record::{Call, FailedDial, Kill, Notice, PodId, PodRecord, Record, Span, Victim};
use crate::soak::workloads::Role;

const VICTIM: PodId = PodId { service: Role::Bypassed, index: 0 };
const HEALTHY: PodId = PodId { service: Role::Bypassed, index: 1 };
const FOREIGN: PodId = PodId { service: Role::Limited, index: 0 };
const DESTINATION: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));
const ELSEWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 3));
const SERVICE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 9));
const LOST: Result<Option<Cause>, &str> = Err("lost");

/// One call or dial, which is open from second 10 to second 20.
struct Case(Record);

fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(second)
}

fn seconds(start: u64, end: u64) -> Span {
    at(start)..at(end)
}

impl Case {
    /// A call whose connection was made to `DESTINATION` in second 2.
    fn new(kind: Kind, outcome: Result<(), Failure>, executed_by: &[PodId]) -> Self {
        let (connection, open) = (ConnectionId::next(), seconds(10, 20));
        let call = Call {
            id: 7,
            service: Role::Bypassed,
            kind,
            connection,
            dialed_at: at(2),
            open,
            outcome,
        };
        let record = |id: &PodId| PodRecord { id: *id, ip: ELSEWHERE, executed: vec![call.id] };
        let pods = executed_by.iter().map(record).collect();
        let destinations = [(connection, DESTINATION)].into();
        Self(Record { calls: vec![call], pods, destinations, ..Record::default() })
    }

    fn bad_gateway(kind: Kind, executed_by: &[PodId]) -> Self {
        Self::new(kind, Err(Failure::UpstreamFailed), executed_by)
    }

    fn broken(kind: Kind, executed_by: &[PodId]) -> Self {
        Self::new(kind, Err(Failure::Broken("reset".into())), executed_by)
    }

    fn refused(service: Role, destination: IpAddr) -> Self {
        let (connection, open, cause) = (ConnectionId::next(), seconds(10, 20), "refused".into());
        let failed_dials = vec![FailedDial { service, address: SERVICE, connection, open, cause }];
        Self(Record {
            failed_dials,
            destinations: [(connection, destination)].into(),
            ..Record::default()
        })
    }

    fn cut(kind: Kind, executed_by: &[PodId]) -> Self {
        Self::new(kind, Err(Failure::Cut("reset".into())), executed_by)
    }

    fn kill(mut self, victim: Victim, ip: IpAddr, death: Span) -> Self {
        self.0.kills.push(Kill {
            victim,
            ip,
            replaced_at: death.end,
            death,
            notice: Notice::Reset,
        });
        self
    }

    fn kill_silently(mut self, victim: Victim, ip: IpAddr, second: u64) -> Self {
        self = self.kill(victim, ip, seconds(second, second));
        self.0.kills[0].notice = Notice::Silence;
        self
    }

    /// Kills a pod that is not the connection's destination, while the call is open.
    fn kill_pod(self, pod: PodId) -> Self {
        self.kill(Victim::Pod(pod), ELSEWHERE, seconds(11, 12))
    }

    #[track_caller]
    fn is(self, expected: Result<Option<Cause>, &str>) {
        let verdict = audit(&self.0);
        let violation =
            verdict.violations.first().map(|violation| violation.split(':').next().unwrap());
        assert_eq!(violation.map_or(Ok(verdict.causes.into_keys().next()), Err), expected);
    }
}

#[test]
fn a_served_call_ran_in_its_own_service_and_only_an_idempotent_one_more_than_once() {
    Case::new(Kind::Post, Ok(()), &[HEALTHY]).is(Ok(None));
    Case::new(Kind::Get, Ok(()), &[VICTIM, HEALTHY]).is(Ok(None));
    Case::new(Kind::Get, Ok(()), &[HEALTHY; 4]).is(Err("executed too often"));
    for kind in [Kind::Post, Kind::SlowPost, Kind::Upload, Kind::Grpc, Kind::GrpcStream] {
        Case::new(kind, Ok(()), &[VICTIM, HEALTHY]).kill_pod(VICTIM).is(Err("executed too often"));
    }
    Case::new(Kind::Get, Ok(()), &[]).is(Err("answered but never executed"));
    Case::new(Kind::Get, Ok(()), &[FOREIGN]).is(Err("executed by another service"));

    let mut unasked = Case::new(Kind::Get, Ok(()), &[HEALTHY]);
    unasked.0.pods[0].executed.push(8);
    unasked.is(Err("never sent"));
}

#[test]
fn a_killed_replica_explains_only_connections_that_went_to_it_while_it_was_dead() {
    let broken = |ip, span| Case::broken(Kind::Get, &[]).kill(Victim::Replica, ip, span);
    broken(DESTINATION, seconds(19, 25)).is(Ok(Some(Cause::InKilledReplica)));

    broken(DESTINATION, seconds(5, 9)).is(LOST);
    broken(DESTINATION, seconds(21, 25)).is(LOST);
    broken(ELSEWHERE, seconds(5, 25)).is(LOST);
    Case::bad_gateway(Kind::Post, &[]).kill(Victim::Replica, DESTINATION, seconds(5, 25)).is(LOST);
}

#[test]
fn a_killed_pod_explains_only_what_it_had_and_could_not_be_repeated() {
    let in_it = Ok(Some(Cause::InKilledPod));
    Case::bad_gateway(Kind::Post, &[VICTIM]).kill_pod(VICTIM).is(in_it);
    Case::cut(Kind::WebSocket, &[VICTIM]).kill_pod(VICTIM).is(in_it);
    Case::bad_gateway(Kind::Grpc, &[]).kill_pod(VICTIM).is(in_it);
    Case::broken(Kind::Get, &[]).kill(Victim::Pod(VICTIM), DESTINATION, seconds(11, 12)).is(in_it);

    for case in [
        Case::broken(Kind::Get, &[VICTIM]),
        Case::cut(Kind::Get, &[VICTIM, HEALTHY]),
        Case::bad_gateway(Kind::Get, &[VICTIM]),
        Case::bad_gateway(Kind::Post, &[HEALTHY]),
        Case::cut(Kind::WebSocket, &[HEALTHY]),
        Case::broken(Kind::Post, &[]),
        Case::new(Kind::Post, Err(Failure::Unanswered), &[VICTIM]),
        Case::new(Kind::Post, Err(Failure::Wrong("503".into())), &[VICTIM]),
    ] {
        case.kill_pod(VICTIM).is(LOST);
    }
    Case::bad_gateway(Kind::Post, &[]).is(LOST);
    Case::bad_gateway(Kind::Post, &[]).kill_pod(FOREIGN).is(LOST);
    let earlier = seconds(8, 9);
    Case::bad_gateway(Kind::Post, &[VICTIM]).kill(Victim::Pod(VICTIM), ELSEWHERE, earlier).is(LOST);
}

#[test]
fn a_silent_death_explains_a_later_call_only_on_a_connection_from_before_it() {
    let broken =
        |second| Case::broken(Kind::Get, &[]).kill_silently(Victim::Replica, DESTINATION, second);
    broken(3).is(Ok(Some(Cause::SentToDeadReplica)));
    broken(1).is(LOST);

    let failed = |kind, second| {
        Case::bad_gateway(kind, &[]).kill_silently(Victim::Pod(VICTIM), ELSEWHERE, second)
    };
    failed(Kind::Post, 9).is(Ok(Some(Cause::SentToDeadPod)));
    failed(Kind::Grpc, 3).is(Ok(Some(Cause::SentToDeadPod)));
    failed(Kind::Post, 8).is(LOST);
    let mut late = failed(Kind::Grpc, 3);
    late.0.calls[0].open = seconds(24, 30);
    late.is(LOST);
}

#[test]
fn a_dial_may_fail_only_at_a_killed_process_or_at_a_direct_service_that_lost_its_pod() {
    let turned_away = Err("turned away");
    let refused = |ip, span| Case::refused(Role::Busy, DESTINATION).kill(Victim::Replica, ip, span);
    refused(DESTINATION, seconds(5, 25)).is(Ok(None));
    Case::refused(Role::Bypassed, SERVICE).kill_pod(VICTIM).is(Ok(None));

    refused(ELSEWHERE, seconds(5, 25)).is(turned_away);
    refused(DESTINATION, seconds(5, 9)).is(turned_away);
    Case::refused(Role::Bypassed, SERVICE).kill_pod(FOREIGN).is(turned_away);
    Case::refused(Role::Bypassed, DESTINATION).kill_pod(VICTIM).is(turned_away);
    Case::refused(Role::Limited, SERVICE).kill_pod(FOREIGN).is(turned_away);
}

#[test]
fn a_call_to_the_entry_goes_past_wakegate_only_around_a_failover() {
    let direct = |fault, span| {
        let mut case = Case::new(Kind::Get, Ok(()), &[PodId { service: Role::Entry, index: 0 }]);
        (case.0.calls[0].service, case.0.calls[0].dialed_at) = (Role::Entry, at(15));
        case.0.pods[0].ip = DESTINATION;
        case.0.faults.push((fault, span));
        case
    };
    direct(Fault::FreezeLeader, seconds(1, 6)).is(Ok(None));

    direct(Fault::FreezeLeader, seconds(1, 4)).is(Err("not proxied"));
    direct(Fault::FreezeLeader, seconds(16, 30)).is(Err("not proxied"));
    direct(Fault::RollOut, seconds(1, 30)).is(Err("not proxied"));
}

//! Accounts for every call of a soak.
//!
//! A failure is unavoidable only if the call was in a process that got SIGKILL, or on a connection
//! to it. Failing at about that time is not enough: it must have failed in the way that this causes,
//! and been in no other.

mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::call::Failure;
use super::faults::Fault;
use super::record::{Call, FailedDial, Kill, Notice, PodId, Record, Victim, overlap};
use super::workloads::Role;
use crate::harness::workload::Protocol;

/// wakegate's limit for a request that it may repeat.
const MAX_TRIES: usize = 3;
/// How long wakegate may reuse an HTTP/1 connection for a call that it cannot repeat.
const HTTP1_REUSE: Duration = Duration::from_secs(1);
/// How long it may take a silent HTTP/2 connection for live: 10 s idle, and 10 s after a write.
const HTTP2_SILENCE: Duration = Duration::from_secs(20);
/// From a failover until no node sends callers to the pods: 5 s to spread, 3 s of lag, and the writes.
const DIVERTED_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    InKilledReplica,
    InKilledPod,
    /// It began after a silent death, and was written to a connection from before that.
    SentToDeadReplica,
    SentToDeadPod,
}

#[derive(Default)]
pub struct Verdict {
    pub causes: BTreeMap<Cause, usize>,
    /// Idempotent calls that more than one pod began.
    pub repeated: usize,
    pub violations: Vec<String>,
}

pub fn audit(record: &Record) -> Verdict {
    let mut executions: HashMap<u64, Vec<PodId>> = HashMap::with_capacity(record.calls.len());
    for pod in &record.pods {
        for id in &pod.executed {
            executions.entry(*id).or_default().push(pod.id);
        }
    }
    let mut verdict = Verdict::default();
    for call in &record.calls {
        let pods = executions.remove(&call.id).unwrap_or_default();
        verdict.repeated += usize::from(call.kind.is_idempotent() && pods.len() > 1);
        match judge(record, call, &pods) {
            Ok(None) => {}
            Ok(Some(cause)) => *verdict.causes.entry(cause).or_default() += 1,
            Err(violation) => {
                let via = record.destinations.get(&call.connection);
                verdict.violations.push(format!("{violation}: {call} via {via:?} in {pods:?}"));
            }
        }
    }
    let unasked = executions.iter().map(|(id, pods)| format!("never sent: {id} in {pods:?}"));
    verdict.violations.extend(unasked);
    for dial in record.failed_dials.iter().filter(|dial| !met_a_killed_process(record, dial)) {
        let via = record.destinations.get(&dial.connection);
        verdict.violations.push(format!("turned away: {dial} via {via:?}"));
    }
    verdict
}

/// `pods` are those that began to execute the call.
fn judge(record: &Record, call: &Call, pods: &[PodId]) -> Result<Option<Cause>, &'static str> {
    if pods.len() > if call.kind.is_idempotent() { MAX_TRIES } else { 1 } {
        return Err("executed too often");
    }
    if pods.iter().any(|pod| pod.service != call.service) {
        return Err("executed by another service");
    }
    if call.service == Role::Entry && record.was_direct(call) && !met_a_failover(record, call) {
        return Err("not proxied");
    }
    let Err(failure) = &call.outcome else {
        return if pods.is_empty() { Err("answered but never executed") } else { Ok(None) };
    };
    let destination = record.destinations.get(&call.connection);
    let cause = |kill: &Kill| {
        let went_there = destination == Some(&kill.ip) && call.dialed_at <= kill.death.end;
        let broke = matches!(failure, Failure::Broken(_) | Failure::Cut(_));
        let was_open = call.open.start <= kill.death.end;
        let Victim::Pod(victim) = kill.victim else {
            let cause = if was_open { Cause::InKilledReplica } else { Cause::SentToDeadReplica };
            return (went_there && broke).then_some(cause);
        };
        let has_begun = !pods.is_empty();
        let was_lost_there = match failure {
            _ if went_there => broke,
            Failure::Cut(_) => has_begun,
            _ if call.kind.is_idempotent() => false,
            Failure::Broken(_) => has_begun,
            // An unread call is on no pod's record, so the evidence names only the service.
            Failure::UpstreamFailed => {
                call.open.start <= kill.death.end + unnoticed_for(kill, call)
            }
            _ => false,
        };
        let is_its_call = victim.service == call.service && pods.iter().all(|pod| *pod == victim);
        let cause = if was_open { Cause::InKilledPod } else { Cause::SentToDeadPod };
        (is_its_call && was_lost_there).then_some(cause)
    };
    let could_be_hit = |kill: &&Kill| {
        kill.death.start <= call.open.end
            && (kill.notice == Notice::Silence || call.open.start <= kill.death.end)
    };
    record.kills.iter().filter(could_be_hit).filter_map(cause).min().map(Some).ok_or("lost")
}

/// How long after a pod's death wakegate may still write this call to it.
fn unnoticed_for(kill: &Kill, call: &Call) -> Duration {
    match kill.notice {
        Notice::Reset => Duration::ZERO,
        Notice::Silence
            if call.kind.protocol() == Protocol::H2c || call.service == Role::Secure =>
        {
            HTTP2_SILENCE
        }
        Notice::Silence => HTTP1_REUSE,
    }
}

/// Only the leader diverts a Service, so one that wakes without a leader leads to its pods at first.
fn met_a_failover(record: &Record, call: &Call) -> bool {
    use Fault::{ForceDeletePod, KillPod, RollOut, ScaleOutAndIn};
    record.faults.iter().any(|(fault, span)| {
        !matches!(fault, RollOut | ScaleOutAndIn | KillPod | ForceDeletePod)
            && (span.start..span.end + DIVERTED_AFTER).contains(&call.dialed_at)
    })
}

fn met_a_killed_process(record: &Record, dial: &FailedDial) -> bool {
    let destination = record.destinations.get(&dial.connection);
    // kube-proxy leaves the address as it is for a Service whose last pod has died.
    let had_no_endpoint = destination == Some(&dial.address) && dial.service.may_be_direct();
    let was_dead = |kill: &&Kill| overlap(&(kill.death.start..kill.replaced_at), &dial.open);
    record.kills.iter().filter(was_dead).any(|kill| {
        let was_own_pod = matches!(kill.victim, Victim::Pod(pod) if pod.service == dial.service);
        destination == Some(&kill.ip) || (had_no_endpoint && was_own_pod)
    })
}

//! Accounts for every call of a soak.
//!
//! A failure is unavoidable only if the call was in a process that got SIGKILL. Failing at about
//! that time is not enough: it must have failed in the way that this causes, and been in no other.

mod tests;

use std::collections::{BTreeMap, HashMap};

use super::call::Failure;
use super::record::{Call, FailedDial, Kill, PodId, Record, Victim};

/// wakegate's limit for a request that it may repeat.
const MAX_TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    InKilledReplica,
    /// The pod had begun to execute it.
    BegunByKilledPod,
    /// It was written to a connection of the pod, which died without reading it.
    WrittenToKilledPod,
}

#[derive(Default)]
pub struct Verdict {
    pub unavoidable: BTreeMap<Cause, usize>,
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
            Ok(Some(cause)) => *verdict.unavoidable.entry(cause).or_default() += 1,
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
    let Err(failure) = &call.outcome else {
        return if pods.is_empty() { Err("answered but never executed") } else { Ok(None) };
    };
    let cause = |kill: &Kill| {
        let went_there = record.destinations.get(&call.connection) == Some(&kill.ip);
        let Victim::Pod(victim) = kill.victim else {
            let was_in = went_there && matches!(failure, Failure::Broken(_));
            return was_in.then_some(Cause::InKilledReplica);
        };
        let had_begun = pods.contains(&victim);
        let was_in = match failure {
            Failure::Broken(_) => had_begun || went_there,
            // An unread call is on no pod's record, so the evidence names only the service.
            Failure::UpstreamFailed if !call.kind.is_idempotent() => {
                had_begun || (pods.is_empty() && victim.service == call.service)
            }
            _ => false,
        };
        was_in.then_some(if had_begun {
            Cause::BegunByKilledPod
        } else {
            Cause::WrittenToKilledPod
        })
    };
    record.kills_during(&call.open).filter_map(cause).min().map(Some).ok_or("lost")
}

fn met_a_killed_process(record: &Record, dial: &FailedDial) -> bool {
    let destination = record.destinations.get(&dial.connection);
    // kube-proxy leaves the address as it is for a Service whose last pod has died.
    let had_no_endpoint = destination == Some(&dial.address) && dial.service.may_be_direct();
    record.kills_during(&dial.open).any(|kill| {
        let was_own_pod = matches!(kill.victim, Victim::Pod(pod) if pod.service == dial.service);
        destination == Some(&kill.ip) || (had_no_endpoint && was_own_pod)
    })
}

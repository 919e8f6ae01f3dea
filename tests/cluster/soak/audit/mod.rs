//! Accounts for every call of a soak.
//!
//! Failing at about the time of a fault explains nothing. The call must have been open while one
//! process was harmed, have failed in the way that this harm causes, and have been in no other.

mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::call::Failure;
use super::record::{Call, Disruption, Effect, PodId, Record};
use crate::harness::workload::Protocol;

/// wakegate's limit for a request that it may repeat.
const MAX_TRIES: usize = 3;
/// No connection is given up for silence sooner than this.
const MIN_SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Explanation {
    InKilledReplica,
    DialedKilledReplica,
    InKilledPod,
    InCutOffPod,
    PostOnClosingConnection,
}

#[derive(Default)]
pub struct Verdict {
    pub explained: BTreeMap<Explanation, usize>,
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
        match explain(record, call, &pods) {
            Ok(None) => {}
            Ok(Some(explanation)) => *verdict.explained.entry(explanation).or_default() += 1,
            Err(violation) => {
                let replica = record.dialed.get(&call.source);
                verdict.violations.push(format!("{violation}: {call} via {replica:?} in {pods:?}"));
            }
        }
    }
    let unasked = executions.iter().map(|(id, pods)| format!("never sent: {id} in {pods:?}"));
    verdict.violations.extend(unasked);
    verdict
}

/// `pods` are those that began to execute the call.
fn explain(
    record: &Record,
    call: &Call,
    pods: &[PodId],
) -> Result<Option<Explanation>, &'static str> {
    if pods.len() > if call.kind.is_idempotent() { MAX_TRIES } else { 1 } {
        return Err("executed too often");
    }
    if pods.iter().any(|pod| pod.service != call.service) {
        return Err("executed by another service");
    }
    let Err(failure) = &call.outcome else {
        return if pods.is_empty() { Err("answered but never executed") } else { Ok(None) };
    };
    let failed = Failed { record, call, failure, pods };
    let mut disruptions =
        record.disruptions.iter().filter(|disruption| call.was_open_during(&disruption.span));
    let explanation = disruptions.find_map(|disruption| failed.because_of(disruption));
    explanation.or_else(|| failed.met_a_closing_connection()).map(Some).ok_or("lost")
}

struct Failed<'a> {
    record: &'a Record,
    call: &'a Call,
    failure: &'a Failure,
    pods: &'a [PodId],
}

impl Failed<'_> {
    fn because_of(&self, disruption: &Disruption) -> Option<Explanation> {
        match disruption.effect {
            Effect::ReplicaKilled(address) => {
                let went_there = self.record.dialed.get(&self.call.source) == Some(&address);
                match self.failure {
                    Failure::Broken(_) if went_there => Some(Explanation::InKilledReplica),
                    Failure::Unconnected(_) if went_there => Some(Explanation::DialedKilledReplica),
                    _ => None,
                }
            }
            Effect::PodKilled(pod) => self.was_in(pod).then_some(Explanation::InKilledPod),
            Effect::PodCutOff(pod) => {
                let met_silence = self.call.open.end >= disruption.span.start + MIN_SILENCE;
                (met_silence && self.was_in(pod)).then_some(Explanation::InCutOffPod)
            }
        }
    }

    fn was_in(&self, pod: PodId) -> bool {
        match self.failure {
            // A response had begun, so the pod has the call on record.
            Failure::Broken(_) => self.pods.contains(&pod),
            // It may have been on its way there, or unread, and then no pod has it on record.
            _ => {
                let was_elsewhere = self.pods.iter().any(|other| *other != pod);
                self.could_not_be_repeated() && pod.service == self.call.service && !was_elsewhere
            }
        }
    }

    /// Only in HTTP/1: an HTTP/2 server says which requests it did not take.
    fn met_a_closing_connection(&self) -> Option<Explanation> {
        let own_pods = self.record.pods.iter().filter(|pod| pod.id.service == self.call.service);
        let mut stops = own_pods.filter_map(|pod| pod.stopping.as_ref());
        let met_one = self.could_not_be_repeated()
            && self.call.kind.protocol() == Protocol::Http1
            && self.pods.is_empty()
            && stops.any(|stop| self.call.was_open_during(stop));
        met_one.then_some(Explanation::PostOnClosingConnection)
    }

    fn could_not_be_repeated(&self) -> bool {
        matches!(self.failure, Failure::UpstreamFailed) && !self.call.kind.is_idempotent()
    }
}

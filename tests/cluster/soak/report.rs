//! The figures of a soak, and what a failed one shows.

use std::collections::BTreeMap;
use std::time::Duration;

use super::audit::Verdict;
use super::faults::Fault;
use super::record::{self, Record};
use super::workloads::Role;
use crate::harness::measured;

const MAX_VIOLATIONS_SHOWN: usize = 50;

pub fn print(record: &Record, verdict: &Verdict) {
    let mut kinds = BTreeMap::<_, usize>::new();
    for call in &record.calls {
        *kinds.entry(call.kind).or_default() += 1;
    }
    measured(format!("{} requests: {kinds:?}", record.calls.len()));
    let failed = record.calls.iter().filter(|call| call.outcome.is_err()).count();
    measured(format!("{failed} failed; explained: {:?}", verdict.explained));
    measured(format!("{} idempotent requests were executed again", verdict.repeated));
    let naps = record.pods.iter().filter(|pod| pod.id.service == Role::Intermittent).count();
    measured(format!("{} pods, {naps} of them for the service that naps", record.pods.len()));
    for (fault, Cost { times, failed, slowest, slowest_limited }) in costs(record) {
        measured(format!(
            "{fault:?} × {times}: {failed} failed; the slowest request took {slowest:.1?}, \
             and {slowest_limited:.1?} with a limit"
        ));
    }
}

#[derive(Default)]
struct Cost {
    times: usize,
    failed: usize,
    slowest: Duration,
    slowest_limited: Duration,
}

/// A call counts for the first fault during which it was open.
fn costs(record: &Record) -> BTreeMap<Fault, Cost> {
    let mut costs = BTreeMap::<_, Cost>::new();
    for (fault, _) in &record.faults {
        costs.entry(*fault).or_default().times += 1;
    }
    for call in &record.calls {
        let over = record.faults.partition_point(|(_, span)| span.end < call.open.start);
        let first = record.faults.get(over).filter(|(_, span)| call.was_open_during(span));
        let Some((fault, _)) = first else { continue };
        let cost = costs.entry(*fault).or_default();
        cost.failed += usize::from(call.outcome.is_err());
        let slowest = match call.service {
            Role::Busy => &mut cost.slowest,
            Role::Limited => &mut cost.slowest_limited,
            Role::Intermittent => continue,
        };
        *slowest = record::length(&call.open).max(*slowest);
    }
    costs
}

pub fn violations(violations: &[String]) -> String {
    let shown =
        violations.iter().take(MAX_VIOLATIONS_SHOWN).flat_map(|violation| ["\n", violation]);
    format!("{} violations{}", violations.len(), shown.collect::<String>())
}

//! The figures of a soak, and what a failed one shows.

use std::collections::BTreeMap;
use std::time::Duration;

use super::audit::Verdict;
use super::faults::Fault;
use super::record::{self, Record, Span};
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
    measured(format!("{failed} failed: {:?}", verdict.causes));
    measured(format!("{} dials failed and were made again", record.failed_dials.len()));
    measured(format!("{} requests were not taken, and were sent again", record.resends));
    measured(format!("{} idempotent requests were executed again", verdict.repeated));
    for role in Role::ALL {
        let Coverage { calls, direct, pods } = Coverage::of(record, role);
        measured(format!("{role:?}: {calls} requests, {direct} of them direct; {pods} processes"));
    }
    for (fault, Cost { times, failed, failed_dials, slowest }) in costs(record) {
        measured(format!(
            "{fault:?} × {times}: {failed} requests and {failed_dials} dials failed; \
             the slowest request took {slowest:.1?}"
        ));
    }
}

/// What one workload went through.
pub struct Coverage {
    pub calls: usize,
    pub direct: usize,
    pub pods: usize,
}

impl Coverage {
    pub fn of(record: &Record, role: Role) -> Self {
        let calls = || record.calls.iter().filter(|call| call.service == role);
        Self {
            calls: calls().count(),
            direct: calls().filter(|call| record.was_direct(call)).count(),
            pods: record.pods.iter().filter(|pod| pod.id.service == role).count(),
        }
    }
}

#[derive(Default)]
struct Cost {
    times: usize,
    failed: usize,
    failed_dials: usize,
    slowest: Duration,
}

/// A call or a dial counts for the first fault during which it was open.
fn costs(record: &Record) -> BTreeMap<Fault, Cost> {
    let first_during = |open: &Span| {
        let over = record.faults.partition_point(|(_, span)| span.end < open.start);
        record.faults.get(over).filter(|(_, span)| record::overlap(span, open)).map(|it| it.0)
    };
    let mut costs = BTreeMap::<_, Cost>::new();
    for (fault, _) in &record.faults {
        costs.entry(*fault).or_default().times += 1;
    }
    for fault in record.failed_dials.iter().filter_map(|dial| first_during(&dial.open)) {
        costs.entry(fault).or_default().failed_dials += 1;
    }
    for call in &record.calls {
        let Some(fault) = first_during(&call.open) else { continue };
        let cost = costs.entry(fault).or_default();
        cost.failed += usize::from(call.outcome.is_err());
        if Role::STEADY.contains(&call.service) {
            cost.slowest = record::length(&call.open).max(cost.slowest);
        }
    }
    costs
}

pub fn violations(violations: &[String]) -> String {
    let shown =
        violations.iter().take(MAX_VIOLATIONS_SHOWN).flat_map(|violation| ["\n", violation]);
    format!("{} violations{}", violations.len(), shown.collect::<String>())
}

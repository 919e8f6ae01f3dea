//! Gives each port of each front a port number of its own on the replicas.
//!
//! A number stays with the Activation whose status records it. One that is released is quarantined,
//! because a node's rules may still send the old front's callers to it. A new process knows of no
//! quarantine, so it starts to allocate at a random place in the range.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::kubernetes::crd::FrontPort;
use crate::model::{Fault, Moment, Name, Reason, ServiceId};

const QUARANTINE: Duration = Duration::from_secs(600);
/// Ports that are never given out. OpenShift blocks connections to them, as they are its machine
/// config server's.
const BLOCKED: [u16; 2] = [22623, 22624];

#[derive(Clone)]
pub struct FrontLimits {
    pub range: RangeInclusive<u16>,
    pub per_namespace: usize,
    /// Whether the slices must not name the replicas' pods.
    pub omits_target_ref: bool,
}

pub struct PortAllocator {
    limits: FrontLimits,
    first_choice: u16,
    quarantined: HashMap<u16, (ServiceId, Moment)>,
}

/// The ports for which one Activation needs numbers.
pub struct PortRequest<'a> {
    pub id: &'a ServiceId,
    pub labels: Vec<String>,
    /// What status records.
    pub recorded: Vec<FrontPort>,
    /// What it was given last time, which may still be on its way into status.
    pub offered: Vec<FrontPort>,
}

/// The numbers for one request. If there are too few, it keeps those that it has.
pub struct Allocation {
    pub ports: Vec<FrontPort>,
    pub shortage: Option<Fault>,
}

impl PortAllocator {
    pub fn new(limits: FrontLimits) -> Self {
        Self {
            first_choice: fastrand::u16(limits.range.clone()),
            limits,
            quarantined: HashMap::new(),
        }
    }

    pub fn release(&mut self, port: u16, of: &ServiceId, now: Moment) {
        self.quarantined.insert(port, (of.clone(), now + QUARANTINE));
    }

    /// Whether another Activation than `id` has released the port too recently.
    pub fn is_quarantined_for(&self, port: u16, id: &ServiceId, now: Moment) -> bool {
        self.quarantined.get(&port).is_some_and(|(former, until)| former != id && now < *until)
    }

    /// Takes the requests oldest first, and answers them in the same order. `published` are the
    /// numbers that fronts may still lead to, whether or not their Activations exist.
    pub fn allocate(
        &self,
        requests: &[PortRequest<'_>],
        published: impl Iterator<Item = u16>,
        now: Moment,
    ) -> Vec<Allocation> {
        let mut taken = HashSet::new();
        let mut given: Vec<_> = requests.iter().map(|it| vec![None; it.labels.len()]).collect();
        for recorded_first in [true, false] {
            for (request, given) in requests.iter().zip(&mut given) {
                let known = if recorded_first { &request.recorded } else { &request.offered };
                for (label, given) in request.labels.iter().zip(given).filter(|it| it.1.is_none()) {
                    let port = known.iter().find(|it| it.name == *label).map(|it| it.port);
                    *given =
                        port.filter(|port| self.limits.range.contains(port) && taken.insert(*port));
                }
            }
        }
        // Also those that are on their way out of a status: replicas still listen on them.
        taken
            .extend(requests.iter().flat_map(|it| &it.recorded).map(|it| it.port).chain(published));
        let mut counts: HashMap<Name, usize> = HashMap::new();
        for (request, given) in requests.iter().zip(&given) {
            *counts.entry(request.id.namespace.clone()).or_default() +=
                given.iter().flatten().count();
        }
        let is_quarantined =
            |port: &u16| self.quarantined.get(port).is_some_and(|(_, until)| now < *until);
        let range = (self.first_choice..=*self.limits.range.end())
            .chain(*self.limits.range.start()..self.first_choice);
        let mut free = range.filter(|port| {
            !taken.contains(port) && !is_quarantined(port) && !BLOCKED.contains(port)
        });
        let complete = |(request, given): (&PortRequest<'_>, Vec<Option<u16>>)| {
            let missing = given.iter().filter(|port| port.is_none()).count();
            let count = counts.entry(request.id.namespace.clone()).or_default();
            let fits = *count + missing <= self.limits.per_namespace;
            let ports = request.labels.iter().zip(given).filter_map(|(label, port)| {
                let port = port.or_else(|| fits.then(|| free.next())?)?;
                Some(FrontPort { name: label.clone(), port })
            });
            let ports: Vec<_> = ports.collect();
            let short = request.labels.len() - ports.len();
            *count += missing - short;
            let shortage = (short > 0).then(|| match fits {
                true => Reason::FrontUnavailable
                    .because("wakegate has no port free; widen --front-ports"),
                false => self.namespace_is_full(),
            });
            Allocation { ports, shortage }
        };
        requests.iter().zip(given).map(complete).collect()
    }

    fn namespace_is_full(&self) -> Fault {
        let max = self.limits.per_namespace;
        Reason::FrontUnavailable.because(format_args!(
            "this namespace may have {max} front ports; see --front-ports-per-namespace"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(namespace: &'static str) -> ServiceId {
        ServiceId { namespace: Name::literal(namespace), name: Name::literal("shop") }
    }

    /// Each request is a namespace and the port that its status records, for one port each.
    fn allocate<const N: usize>(
        numbers: &PortAllocator,
        now: Moment,
        all: [(&'static str, Option<u16>); N],
    ) -> Vec<Option<u16>> {
        let parts = all.map(|(namespace, port)| {
            (
                id(namespace),
                Vec::from_iter(port.map(|port| FrontPort { name: "http".into(), port })),
            )
        });
        let requests = parts.each_ref().map(|(id, recorded)| PortRequest {
            id,
            labels: vec!["http".into()],
            recorded: recorded.clone(),
            offered: Vec::new(),
        });
        numbers
            .allocate(&requests, std::iter::empty(), now)
            .into_iter()
            .map(|it| it.ports.first().map(|it| it.port))
            .collect()
    }

    fn numbers() -> PortAllocator {
        let limits = FrontLimits { range: 100..=102, per_namespace: 2, omits_target_ref: false };
        PortAllocator { first_choice: 100, ..PortAllocator::new(limits) }
    }

    #[test]
    fn a_recorded_port_is_kept_unless_it_is_taken_or_out_of_range() {
        let allocated = allocate(
            &numbers(),
            Moment::START,
            [("a", Some(9090)), ("b", Some(100)), ("c", Some(100))],
        );
        assert_eq!(allocated, [Some(101), Some(100), Some(102)]);
    }

    #[test]
    fn a_namespace_cannot_take_more_than_its_share() {
        let allocated = allocate(
            &numbers(),
            Moment::START,
            [("a", None), ("a", None), ("a", Some(101)), ("b", None), ("c", None)],
        );
        assert_eq!(allocated, [Some(100), None, Some(101), Some(102), None]);
    }

    #[test]
    fn a_released_port_is_quarantined() {
        let mut numbers = numbers();
        numbers.release(100, &id("a"), Moment::START);
        assert_eq!(allocate(&numbers, Moment::START, [("b", None)]), [Some(101)]);
        assert_eq!(allocate(&numbers, Moment::START + QUARANTINE, [("b", None)]), [Some(100)]);
    }
}

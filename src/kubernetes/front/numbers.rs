//! Gives each port of each front a port number of its own on the replicas.
//!
//! A number stays with the Activation whose status records it. One that is given up rests before
//! another gets it, because a node's rules may still send the old front's callers to it. A new
//! process knows of no rest, so it starts to give out numbers at a random place in the range.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::kubernetes::crd::FrontPort;
use crate::model::{Fault, Moment, Name, Reason, ServiceId};

const REST: Duration = Duration::from_secs(600);
/// OpenShift blocks connections to these, the ports of its machine config server.
const BLOCKED: [u16; 2] = [22623, 22624];

#[derive(Clone)]
pub struct Limits {
    pub range: RangeInclusive<u16>,
    pub per_namespace: usize,
    /// Whether the slices must not name the replicas' pods.
    pub omits_target_ref: bool,
}

pub struct Numbers {
    limits: Limits,
    first_choice: u16,
    resting: HashMap<u16, (ServiceId, Moment)>,
}

/// Applicants must be given oldest first.
pub struct Applicant<'a> {
    pub id: &'a ServiceId,
    pub labels: Vec<String>,
    /// What status records.
    pub recorded: Vec<FrontPort>,
    /// What it was given last time, which may still be on its way into status.
    pub offered: Vec<FrontPort>,
}

/// An applicant that cannot have all the numbers that it needs keeps those that it has.
pub struct Grant {
    pub ports: Vec<FrontPort>,
    pub shortage: Option<Fault>,
}

impl Numbers {
    pub fn new(limits: Limits) -> Self {
        Self { first_choice: fastrand::u16(limits.range.clone()), limits, resting: HashMap::new() }
    }

    pub fn rest(&mut self, port: u16, of: &ServiceId, now: Moment) {
        self.resting.insert(port, (of.clone(), now + REST));
    }

    pub fn rests_for_another(&self, port: u16, than: &ServiceId, now: Moment) -> bool {
        self.resting.get(&port).is_some_and(|(former, until)| former != than && now < *until)
    }

    /// One answer for each applicant, in their order. `published` are the numbers that fronts may
    /// still lead to, whether or not their Activations exist.
    pub fn settle(
        &self,
        applicants: &[Applicant<'_>],
        published: impl Iterator<Item = u16>,
        now: Moment,
    ) -> Vec<Grant> {
        let mut taken = HashSet::new();
        let mut given: Vec<_> = applicants.iter().map(|it| vec![None; it.labels.len()]).collect();
        for recorded_first in [true, false] {
            for (applicant, given) in applicants.iter().zip(&mut given) {
                let known = if recorded_first { &applicant.recorded } else { &applicant.offered };
                for (label, given) in applicant.labels.iter().zip(given).filter(|it| it.1.is_none())
                {
                    let port = known.iter().find(|it| it.name == *label).map(|it| it.port);
                    *given =
                        port.filter(|port| self.limits.range.contains(port) && taken.insert(*port));
                }
            }
        }
        // Also those that are on their way out of a status: replicas still listen on them.
        taken.extend(
            applicants.iter().flat_map(|it| &it.recorded).map(|it| it.port).chain(published),
        );
        let mut counts: HashMap<Name, usize> = HashMap::new();
        for (applicant, given) in applicants.iter().zip(&given) {
            *counts.entry(applicant.id.namespace.clone()).or_default() +=
                given.iter().flatten().count();
        }
        let is_resting = |port: &u16| self.resting.get(port).is_some_and(|(_, until)| now < *until);
        let range = (self.first_choice..=*self.limits.range.end())
            .chain(*self.limits.range.start()..self.first_choice);
        let mut free = range
            .filter(|port| !taken.contains(port) && !is_resting(port) && !BLOCKED.contains(port));
        let complete = |(applicant, given): (&Applicant<'_>, Vec<Option<u16>>)| {
            let missing = given.iter().filter(|port| port.is_none()).count();
            let count = counts.entry(applicant.id.namespace.clone()).or_default();
            let fits = *count + missing <= self.limits.per_namespace;
            let ports = applicant.labels.iter().zip(given).filter_map(|(label, port)| {
                let port = port.or_else(|| fits.then(|| free.next())?)?;
                Some(FrontPort { name: label.clone(), port })
            });
            let ports: Vec<_> = ports.collect();
            let short = applicant.labels.len() - ports.len();
            *count += missing - short;
            let shortage = (short > 0).then(|| match fits {
                true => Reason::FrontUnavailable
                    .because("wakegate has no port free; widen --front-ports"),
                false => self.namespace_is_full(),
            });
            Grant { ports, shortage }
        };
        applicants.iter().zip(given).map(complete).collect()
    }

    fn namespace_is_full(&self) -> Fault {
        let most = self.limits.per_namespace;
        Reason::FrontUnavailable.because(format_args!(
            "this namespace may have {most} front ports; see --front-ports-per-namespace"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(namespace: &'static str) -> ServiceId {
        ServiceId { namespace: Name::literal(namespace), name: Name::literal("shop") }
    }

    /// Each applicant is a namespace and the port that its status records, for one port each.
    fn settle<const N: usize>(
        numbers: &Numbers,
        now: Moment,
        all: [(&'static str, Option<u16>); N],
    ) -> Vec<Option<u16>> {
        let parts = all.map(|(namespace, port)| {
            (
                id(namespace),
                Vec::from_iter(port.map(|port| FrontPort { name: "http".into(), port })),
            )
        });
        let applicants = parts.each_ref().map(|(id, recorded)| Applicant {
            id,
            labels: vec!["http".into()],
            recorded: recorded.clone(),
            offered: Vec::new(),
        });
        numbers
            .settle(&applicants, std::iter::empty(), now)
            .into_iter()
            .map(|it| it.ports.first().map(|it| it.port))
            .collect()
    }

    fn numbers() -> Numbers {
        let limits = Limits { range: 100..=102, per_namespace: 2, omits_target_ref: false };
        Numbers { first_choice: 100, ..Numbers::new(limits) }
    }

    #[test]
    fn a_recorded_port_is_kept_unless_it_is_taken_or_out_of_range() {
        let settled = settle(
            &numbers(),
            Moment::START,
            [("a", Some(9090)), ("b", Some(100)), ("c", Some(100))],
        );
        assert_eq!(settled, [Some(101), Some(100), Some(102)]);
    }

    #[test]
    fn a_namespace_cannot_take_more_than_its_share() {
        let settled = settle(
            &numbers(),
            Moment::START,
            [("a", None), ("a", None), ("a", Some(101)), ("b", None), ("c", None)],
        );
        assert_eq!(settled, [Some(100), None, Some(101), Some(102), None]);
    }

    #[test]
    fn a_port_rests_before_it_is_given_again() {
        let mut numbers = numbers();
        numbers.rest(100, &id("a"), Moment::START);
        assert_eq!(settle(&numbers, Moment::START, [("b", None)]), [Some(101)]);
        assert_eq!(settle(&numbers, Moment::START + REST, [("b", None)]), [Some(100)]);
    }
}

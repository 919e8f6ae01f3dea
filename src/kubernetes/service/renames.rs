//! Remembers the former names of a Service's ports.
//!
//! A Service, its slices and its front are not renamed at the same moment, and a held request knows
//! its port by name. So a renamed port answers to both names.

use std::sync::Arc;
use std::time::Duration;

use super::service_view::ServicePort;
use crate::model::{EndpointReport, Moment, PortName};

const MAX_RENAMES: usize = 100;
/// How long a node's rules may still use a port's former name.
const RECENT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Renames {
    /// The Service's ports as they were last seen.
    ports: Vec<ServicePort>,
    /// Oldest first.
    renames: Vec<Rename>,
}

struct Rename {
    old: ServicePort,
    new: ServicePort,
    at: Moment,
}

impl Renames {
    /// Notes the current ports. One counts as renamed if it keeps its number, or is the only one.
    pub fn observe(&mut self, ports: &[ServicePort], now: Moment) {
        if self.ports == ports {
            return;
        }
        let before = std::mem::replace(&mut self.ports, ports.to_vec());
        let is_in = |all: &[ServicePort], port: &ServicePort| {
            all.iter().any(|it| it.label() == port.label())
        };
        let is_only = before.len() == 1 && ports.len() == 1;
        for old in before.iter().filter(|it| it.is_tcp && !is_in(ports, it)) {
            let mut added = ports.iter().filter(|it| it.is_tcp && !is_in(&before, it));
            let Some(new) = added.find(|it| is_only || it.number == old.number) else { continue };
            for earlier in self.renames.iter_mut().filter(|it| it.new.label() == old.label()) {
                earlier.new = new.clone();
            }
            self.renames.push(Rename { old: old.clone(), new: new.clone(), at: now });
        }
        self.renames.retain(|it| is_in(ports, &it.new) && !is_in(ports, &it.old));
        self.renames.drain(..self.renames.len().saturating_sub(MAX_RENAMES));
    }

    /// Today's label of the port that had this one.
    pub fn current(&self, label: &str) -> String {
        let rename = self.renames.iter().find(|it| it.old.label() == label);
        rename.map_or_else(|| label.to_owned(), |it| it.new.label())
    }

    /// The former names that nodes may still use, each with its port's label.
    pub fn recent(&self, now: Moment) -> impl Iterator<Item = (&PortName, String)> {
        let recent = self.renames.iter().filter(move |it| now < it.at + RECENT);
        recent.map(|it| (&it.old.name, it.new.label()))
    }

    /// The report with each renamed port under all its names, whichever of them it came with.
    pub fn alias(&self, report: &EndpointReport) -> EndpointReport {
        let forwards = self.renames.iter().map(|it| (&it.old.name, &it.new.name));
        let mut ports = report.ports.clone();
        for (from, to) in forwards.clone().chain(forwards.map(|(old, new)| (new, old))) {
            let number = |name: &PortName| ports.iter().find(|it| it.0 == *name).map(|it| it.1);
            if let (Some(number), None) = (number(from), number(to)) {
                ports = ports.iter().cloned().chain([(to.clone(), number)]).collect::<Arc<_>>();
            }
        }
        EndpointReport { ports, ..report.clone() }
    }
}

//! The port numbers that an Activation's fronts lead to, and this replica's listeners on them.

use super::entry::Entry;
use crate::clock;
use crate::kubernetes::backend::{ServiceFacts, ServicePort};
use crate::kubernetes::crd::{FrontPort, FrontStatus};
use crate::kubernetes::front::counterpart;
use crate::kubernetes::front::listeners::{Hall, OpenListeners};
use crate::kubernetes::front::numbers::{Applicant, Grant};
use crate::kubernetes::install::Ownership;
use crate::model::{Fault, PortName};

#[derive(Default)]
pub struct FrontPorts {
    numbers: Option<FrontStatus>,
    /// Why it did not get all the numbers that it applied for.
    pub shortage: Option<Fault>,
    listeners: OpenListeners,
}

impl Entry {
    /// `is_marked`: the recorded front has yet to be handed back, so its callers still come to us.
    /// Returns the front that the numbers are for.
    pub fn applicant(&self, is_marked: bool) -> Option<(String, Applicant<'_>)> {
        if self.status.install.ownership(&self.stored.status) == Ownership::Theirs {
            return None;
        }
        let renamed = |front: Option<&FrontStatus>| -> Vec<_> {
            let ports = front.into_iter().flat_map(|front| &front.ports);
            ports.map(|it| FrontPort { name: self.renames.current(&it.name), ..*it }).collect()
        };
        let front = self.stored.status.front.as_ref();
        let (recorded, offered) = (renamed(front), renamed(self.fronting.ports.numbers.as_ref()));
        let is_usable = !self.is_departing() && self.usable_fronts().next().is_some();
        let wanted = self
            .front_name()
            .filter(|_| is_usable)
            .zip(self.backend.as_ref().filter(|it| !it.ports.is_empty()));
        let (name, labels) = match (wanted, front) {
            (Some((name, backend)), _)
                if !is_marked
                    || front.is_none_or(|it| {
                        *it.name == **name || self.keeps_former_front(&it.name)
                    }) =>
            {
                (name.to_string(), backend.ports.iter().map(|(label, _)| label.clone()).collect())
            }
            (_, Some(kept)) if is_marked || self.awaits_front() => {
                (kept.name.clone(), recorded.iter().map(|port| port.name.clone()).collect())
            }
            _ => return None,
        };
        Some((name, Applicant { id: &self.stored.id, labels, recorded, offered }))
    }

    /// Returns whether they differ from those that it had.
    pub fn set_numbers(&mut self, granted: Option<(String, Grant)>) -> bool {
        let (numbers, shortage) =
            granted.map_or((None, None), |(name, Grant { ports, shortage })| {
                ((!ports.is_empty()).then_some(FrontStatus { name, ports }), shortage)
            });
        let own = &mut self.fronting.ports;
        let has_changed = (&own.numbers, &own.shortage) != (&numbers, &shortage);
        (own.numbers, own.shortage) = (numbers, shortage);
        has_changed
    }

    pub(super) fn front_status(&self) -> Option<FrontStatus> {
        self.fronting.ports.numbers.clone()
    }

    /// The numbers that are both recorded and still its own. Only these may be listened on.
    fn settled_ports(&self) -> impl Iterator<Item = &FrontPort> {
        let is_ours = self.status.install.ownership(&self.stored.status) == Ownership::Ours;
        let given = self.fronting.ports.numbers.iter().flat_map(|front| &front.ports);
        let recorded = self.stored.status.front.as_ref().filter(|_| is_ours);
        let recorded = recorded.map_or(&[][..], |front| &front.ports);
        given.filter(move |port| recorded.iter().any(|it| it.port == port.port))
    }

    /// The ports of a front's slice. Absent until status has all their numbers.
    pub(super) fn slice_ports(
        &self,
        front: &ServiceFacts,
        backend: &[ServicePort],
    ) -> Option<Vec<(PortName, u16)>> {
        let settled = |label: String| Some(self.settled_ports().find(|it| it.name == label)?.port);
        let own = front.ports.iter().map(|port| {
            Some((port.name.clone(), settled(counterpart(port, &front.ports, backend)?.label())?))
        });
        if !front.is_ours {
            return own.collect();
        }
        // Our own front follows the backend, so the slice has both names while it does.
        let coming = backend.iter().map(|port| Some((port.name.clone(), settled(port.label())?)));
        let mut ports: Vec<_> = coming.collect::<Option<_>>()?;
        let former = self.renames.recent(clock::now());
        let former = former.map(|(name, label)| Some((name.clone(), settled(label)?)));
        for port in own.chain(former).flatten() {
            if ports.iter().all(|(name, _)| *name != port.0) {
                ports.push(port);
            }
        }
        Some(ports)
    }

    /// Returns whether nothing is left that only time can mend.
    pub fn open_listeners(&mut self, hall: &mut Hall<'_>) -> bool {
        let Some((controller, _)) = &self.served else { return true };
        let mut listeners = std::mem::take(&mut self.fronting.ports.listeners);
        let ports = self.backend.as_ref().map_or(&[][..], |backend| &backend.ports);
        let lead = |it: &FrontPort| {
            (it.port, ports.iter().find(|(label, _)| *label == it.name).map(|it| &it.1))
        };
        let all_are_open =
            listeners.follow(&self.settled_ports().map(lead).collect(), &controller.service, hall);
        self.fronting.ports.listeners = listeners;
        all_are_open
            && self.fronting.ports.shortage.is_none()
            && self.renames.recent(clock::now()).next().is_none()
    }

    pub fn close_listeners(&mut self, hall: &mut Hall<'_>) {
        self.fronting.ports.listeners.close(&self.stored.id, hall, |_| true);
    }

    pub fn has_listeners(&self) -> bool {
        !self.fronting.ports.listeners.is_empty()
    }
}

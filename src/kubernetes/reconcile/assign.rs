//! Assigns what Activations compete for: hosts and front ports.

use super::entry::Entries;
use super::front_ports::FrontPorts;
use super::gc::GarbageCollector;
use super::neighbours;
use crate::clock;
use crate::kubernetes::front::PortAllocator;
use crate::kubernetes::hosts::{DomainRule, claims};
use crate::model::ServiceId;

/// Returns the Activations whose hosts, ports or conflicts have changed.
pub fn assign(
    entries: &mut Entries,
    domains: &[DomainRule],
    allocator: &PortAllocator,
    gc: &GarbageCollector,
) -> Vec<ServiceId> {
    let mut by_age: Vec<_> = entries.values_mut().collect();
    by_age.sort_by_key(|entry| entry.state.stored.created.as_ref().map(|time| time.0));
    let hosts = claims::assign(&Vec::from_iter(by_age.iter().map(|it| it.host_claim())), domains);

    let requests = by_age.iter().map(|it| {
        it.front_ports.request(&it.state, &it.fronts, gc.has_record_on_front(&it.state)).unzip()
    });
    let (fronts, requests): (Vec<_>, Vec<_>) = requests.unzip();
    let requests: Vec<_> = requests.into_iter().flatten().collect();
    let mut allocations =
        allocator.allocate(&requests, gc.published_ports(), clock::now()).into_iter();

    let mut changed = Vec::new();
    for ((entry, held), front) in by_age.into_iter().zip(hosts).zip(fronts) {
        let ports = front.and_then(|name| Some(FrontPorts::new(name, allocations.next()?)));
        let ports = ports.unwrap_or_default();
        if entry.front_ports != ports || entry.held != held {
            (entry.front_ports, entry.held) = (ports, held);
            changed.push(entry.state.stored.id.clone());
        }
    }
    for (id, fault) in neighbours::changed_faults(entries) {
        entries.entry(id.clone()).and_modify(|entry| entry.neighbour_fault = fault);
        changed.push(id);
    }
    changed
}

//! Hands what discovery has made of an Activation to the writers of its status and its Services.

use std::sync::atomic::Ordering::Relaxed;

use super::entry::Entry;
use super::last_good::Verdict;
use crate::kubernetes::crd::PortSpec;
use crate::kubernetes::install::Ownership;
use crate::kubernetes::leave::LeaveRecord;
use crate::kubernetes::status::Findings;
use crate::kubernetes::steward::{Plan, Sight};
use crate::model::{Reason, ScaledBy};

impl Entry {
    /// Call it once the table is published, so that Ready means that requests are served.
    pub fn report(&self) {
        let is_ours = self.status.install.ownership(&self.stored.status) == Ownership::Ours;
        self.steward.see(if is_ours { self.sights() } else { Vec::new() });
        if let Some((controller, _)) = &self.served {
            controller.service.counters.front_bypassed.store(self.front_has_selector(), Relaxed);
        }
        let is_loading = self.declared.is_some() && (self.backend.is_none() || self.awaits_front());
        if is_loading || self.specs.verdict == Verdict::Pending {
            return;
        }
        let refusal = self.refusal();
        let backend_fault = self.backend.as_ref().and_then(|backend| backend.fault.as_ref());
        let front_fault = self.front_fault();
        let ports = self.backend.as_ref().map_or(&[][..], |backend| &backend.ports).iter();
        let has_rival =
            self.neighbour_fault.as_ref().is_some_and(|it| it.reason == Reason::ScalerConflict);
        // The callers of a front that an edit names still go past wakegate.
        let awaits_adoption = refusal.is_some_and(|it| it.reason == Reason::FrontNotAdoptable);
        let in_charge_since = self.status.in_charge_since();
        self.status.found(Findings {
            generation: self.stored.generation,
            backend: self.declared.as_ref().map(|declared| declared.service.clone()),
            hosts: self.held(),
            ports: ports
                .map(|(label, port)| PortSpec { name: label.clone(), protocol: port.protocol })
                .collect(),
            front: self.front_status(),
            sees_all_traffic: front_fault.is_none() && !has_rival && !awaits_adoption,
            adopted_front: self.fronting.adopted.clone(),
            former_fronts: self.former_fronts().cloned().collect(),
            bypassed_front: self.bypassed_front().cloned(),
            last_good: self.specs.to_store(),
            fault: refusal
                .or(backend_fault)
                .or(self.award.conflict.as_ref())
                .cloned()
                .or(front_fault)
                .or(self.neighbour_fault.clone()),
        });
        if let Some((controller, _)) =
            self.served.as_ref().filter(|_| in_charge_since != self.status.in_charge_since())
        {
            controller.nudge();
        }
    }

    fn sights(&self) -> Vec<Sight> {
        let record = self.record().filter(|_| !self.is_departing());
        let mut sights = self.front_sights(record.as_ref());
        let plan = record.and_then(|record| self.plan_without_front(record));
        sights.extend(plan.map(|plan| Sight { plan: Some(plan), upkeep: None }));
        sights
    }

    fn record(&self) -> Option<LeaveRecord> {
        let declared = self.declared.as_ref()?;
        let ports = self.front_status().into_iter().flat_map(|front| front.ports);
        let scale = declared.scale.as_ref().filter(|scale| scale.by == ScaledBy::Wakegate);
        Some(LeaveRecord {
            install: self.status.install.id.clone(),
            activation: self.stored.id.name.clone(),
            backend: declared.front.as_ref().map(|_| declared.service.clone()),
            ports: ports.map(|it| it.port).collect(),
            workload: scale.map(|scale| scale.target.clone()),
            replicas: self.stored.status.restore_replicas,
        })
    }

    /// With no front, the Service that lists the pods carries the record.
    fn plan_without_front(&self, record: LeaveRecord) -> Option<Plan> {
        let declared = self.declared.as_ref().filter(|it| it.front.is_none())?;
        let facts = self.backend.as_ref()?.facts.clone();
        let stored = facts.as_ref().and_then(|facts| facts.leave.as_deref());
        let has_work = stored != Some(&record) && (record.is_needed() || stored.is_some());
        let holder = self.named(&declared.service);
        has_work.then_some(Plan { holder, facts, record, front: None })
    }
}

//! Ends a batch of events: settles what Activations compete for, and puts the result to work.

use std::time::Duration;

use super::entry::Entry;
use super::{Discovery, neighbours};
use crate::clock;
use crate::kubernetes::claims;
use crate::kubernetes::front::listeners::Hall;
use crate::model::{Condition, Moment, ServiceId};

/// How soon a front that found no port, or could not listen on one, is tried again.
const RETRY_FRONTS: Duration = Duration::from_secs(10);
/// A rebuild costs as much as there are Activations, so while they keep changing it is followed by
/// a rest this many times as long, in which their changes gather and endpoints get their turn.
const REST_FACTOR: u32 = 4;
/// A rebuild that was only held up says nothing about the next.
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Discovery {
    pub(super) fn publish(&mut self) {
        if self.routes_are_stale {
            let began = clock::now();
            // Nothing is reported either, so that Ready still means that requests are served.
            if began < self.rebuild_at {
                return;
            }
            self.review_refused_edits();
            self.routes_are_stale = false;
            self.settle();
            self.check_neighbours();
            let served =
                self.entries.values().filter_map(|it| Some((&it.award, &it.served.as_ref()?.0)));
            self.control.route(served.flat_map(|(award, controller)| {
                award.hosts.iter().map(move |host| (host.clone(), &**controller))
            }));
            let ended = clock::now();
            self.rebuild_at = ended + ((ended - began) * REST_FACTOR).min(LONGEST_REST);
        }
        self.control.mark_synced();
        for id in std::mem::take(&mut self.unreported) {
            self.put_to_work(id);
        }
        self.is_listed.send_replace(self.listed_by.values().any(|it| *it == Condition::Ready));
        self.install.directory.lists_this_replica.send_replace(!self.listed_by.is_empty());
        self.sweep.review(&self.install, self.control.tasks(), &self.entries);
    }

    fn put_to_work(&mut self, id: ServiceId) {
        let Some(entry) = self.entries.get_mut(&id) else {
            self.listed_by.remove(&id);
            return;
        };
        if let Some(replica) = &self.install.replica
            && !entry.open_listeners(&mut Hall {
                replica,
                listeners: &self.listeners,
                numbers: &mut self.numbers,
            })
        {
            self.retry_at = self.retry_at.min(clock::now() + RETRY_FRONTS);
            self.to_retry.insert(id.clone());
        }
        entry.report();
        match entry.listing_of_this_replica() {
            Some(condition) => self.listed_by.insert(id, condition),
            None => self.listed_by.remove(&id),
        };
    }

    pub(super) fn retry_fronts(&mut self) {
        self.retry_at = Moment::NEVER;
        self.routes_are_stale = true;
        self.unreported.append(&mut self.to_retry);
    }

    fn check_neighbours(&mut self) {
        for (id, fault) in neighbours::changed_faults(&self.entries) {
            self.entries.entry(id.clone()).and_modify(|entry| entry.neighbour_fault = fault);
            self.unreported.insert(id);
        }
    }

    /// What kept an edit from being served may have been another Activation.
    fn review_refused_edits(&mut self) {
        let refused = self.entries.iter().filter(|(_, it)| it.refusal().is_some());
        for id in refused.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.join(id);
        }
    }

    fn settle(&mut self) {
        let mut entries: Vec<_> = self.entries.values_mut().collect();
        entries.sort_by_key(|entry| entry.stored.created.as_ref().map(|time| time.0));
        let claimants: Vec<_> = entries.iter().map(|entry| entry.claimant()).collect();
        let awards = claims::settle(&claimants, &self.domains);

        let is_marked =
            |entry: &Entry| entry.recorded_front().is_some_and(|it| self.sweep.is_marked(&it));
        let applications = entries.iter().map(|entry| entry.applicant(is_marked(entry)).unzip());
        let (fronts, applicants): (Vec<_>, Vec<_>) = applications.unzip();
        let applicants: Vec<_> = applicants.into_iter().flatten().collect();
        let mut answers = self
            .numbers
            .settle(&applicants, self.sweep.published_ports(), clock::now())
            .into_iter();

        for ((entry, award), front) in entries.into_iter().zip(awards).zip(fronts) {
            let numbers = front.and_then(|name| Some((name, answers.next()?)));
            if entry.set_numbers(numbers) || entry.award != award {
                entry.award = award;
                self.unreported.insert(entry.stored.id.clone());
            }
        }
    }
}

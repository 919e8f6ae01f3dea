//! The next step that brings an Environment's members into line with its record. It does no I/O.
//!
//! Each step follows from what is observed, so a new leader goes on wherever the last one stopped.

use jiff::{SignedDuration, Timestamp};

use super::members::{Member, Members};
use super::object::Workload;
use super::record::{Count, Record};

/// How long a pod is waited for after its grace period. On a node that is lost, it never ends.
const KILL_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Wake it, for this cause.
    Wake(String),
    /// Write zero to these members once no caller goes past wakegate, unless they have changed.
    Stop(Vec<Member>),
    /// Give back these counts where the workload is at zero, and then store this record.
    Update { restore: Vec<Count>, record: Record },
}

pub struct Observed<'a> {
    pub members: &'a Members,
    pub record: &'a Record,
    pub is_paused: bool,
    /// The wake is so long ago that no write of zero can still be under way.
    pub is_settled: bool,
}

impl Observed<'_> {
    pub fn next_step(&self, now: Timestamp) -> Option<Step> {
        match self.record.asleep {
            true => self.while_asleep(now),
            false => self.after_wake(),
        }
    }

    fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.members.workloads.iter().map(|it| &*it.workload)
    }

    fn workload_of(&self, count: &Count) -> Option<&Workload> {
        self.workloads().find(|it| count.is_of(it))
    }

    fn while_asleep(&self, now: Timestamp) -> Option<Step> {
        let (members, gone): (Vec<_>, Vec<_>) =
            self.record.members.iter().cloned().partition(|it| self.workload_of(it).is_some());
        if !gone.is_empty() {
            return Some(Step::Update {
                restore: gone,
                record: Record { members, ..self.record.clone() },
            });
        }
        let is_recorded =
            |it: &Workload| self.record.count_of(it).is_some_and(|count| count.is_current(it));
        let deployed = self.workloads().find(|it| it.replicas > 0 && !is_recorded(it));
        match (deployed, self.members.running_jobs.first()) {
            (Some(_), _) if self.is_paused => {
                let record = self.record.clone().put_to_sleep(self.workloads());
                Some(Step::Update { restore: Vec::new(), record })
            }
            (Some(it), _) => Some(Step::Wake(format!("{} was deployed", it.reference))),
            (None, Some(job)) if !self.is_paused => {
                Some(Step::Wake(format!("Job {job} is running")))
            }
            (None, _) => self.stop(now),
        }
    }

    fn stop(&self, now: Timestamp) -> Option<Step> {
        let is_alive = |killed_at: &Option<Timestamp>| {
            killed_at.is_none_or(|at| now.duration_since(at) < KILL_TIMEOUT)
        };
        let has_stopped = |it: &Member| it.workload.replicas == 0 && !it.pods.iter().any(is_alive);
        let all = &self.members.workloads;
        let stage = all.iter().filter(|it| !has_stopped(it)).map(Member::stage).min()?;
        let due = all.iter().filter(|it| it.workload.replicas > 0 && it.stage() == stage);
        let due: Vec<_> = due.cloned().collect();
        (!due.is_empty()).then_some(Step::Stop(due))
    }

    fn after_wake(&self) -> Option<Step> {
        let (mut restore, mut members) = (Vec::new(), Vec::new());
        for count in self.record.members.iter().cloned() {
            match self.workload_of(&count) {
                // It stays in the record until the watch shows its count.
                Some(it) if it.replicas == 0 => {
                    restore.push(count.clone());
                    members.push(count);
                }
                Some(it) if !count.is_current(it) => {}
                // It was never stopped, but a former leader's write of zero may yet arrive.
                Some(_) if !self.is_settled => members.push(count),
                Some(_) | None => restore.push(count),
            }
        }
        let has_work = !restore.is_empty() || members.is_empty() || members != self.record.members;
        has_work
            .then(|| Step::Update { restore, record: Record { members, ..self.record.clone() } })
    }
}

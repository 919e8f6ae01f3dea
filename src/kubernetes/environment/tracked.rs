//! What the controller keeps of one Environment. It joins that with its members, and feeds control.

use std::sync::Arc;

use jiff::Timestamp;

use super::members::Members;
use super::object::is_cron_job;
use super::reconciler::{EnvironmentReconciler, State};
use super::record::StoredRecord;
use super::scope::Scope;
use super::{activations, platform, report};
use crate::clock;
use crate::control::{Control, ServiceController};
use crate::kubernetes::crd::{Kind, LastGood, StoredEnvironment, ValidEnvironment};
use crate::kubernetes::install::{Install, Ownership};
use crate::kubernetes::status::{Resolution, StatusWriter};
use crate::model::{
    Fault, GroupMembers, Moment, Policy, Port, PortName, Protocol, Reason, ScalePolicy,
    ServiceSpec, Timeout, WorkloadRef,
};
use crate::schedule::Effect;
use crate::tasks::OwnedTask;

pub struct Tracked {
    pub uid: Option<String>,
    pub status: Arc<StatusWriter>,
    reconciler: Arc<EnvironmentReconciler>,
    controller: Option<Arc<ServiceController>>,
    /// The sum of the workloads' generations, and when it last changed.
    rollout: Option<(i64, Moment)>,
    _task: OwnedTask,
}

/// All that is known of an Environment now.
pub struct Inputs<'a> {
    pub stored: &'a StoredEnvironment,
    pub record: Option<&'a Arc<StoredRecord>>,
    /// `None` until the objects of its namespace have been read.
    pub scope: Option<Scope<'a>>,
    /// Set while those may be out of date.
    pub stale: Option<Fault>,
    pub now: Timestamp,
}

impl Tracked {
    pub fn new(stored: &StoredEnvironment, install: &Arc<Install>, control: &Arc<Control>) -> Self {
        let status = StatusWriter::new(install.clone(), stored);
        let reconciler = EnvironmentReconciler::new(status.clone(), control);
        let running = reconciler.clone();
        let _task = control.tasks().spawn_owned("environment", async move {
            let status = &*running.status;
            let (queue, id) = (&status.install.queue, &status.id);
            tokio::join!(
                queue.run(id, &*running),
                queue.run(id, status),
                queue.run(id, &status.events)
            );
        });
        Self { uid: stored.uid.clone(), status, reconciler, controller: None, rollout: None, _task }
    }

    pub fn reconcile(&mut self, inputs: Inputs<'_>, control: &Control) {
        let Inputs { stored, record, scope, stale, now } = inputs;
        let install = self.status.install.clone();
        let unavailable = install.replica.is_none().then(|| {
            Reason::FrontUnavailable
                .because("an Environment needs wakegate to run in the cluster, with --install")
        });
        let Some(spec) = stored.served.as_deref().filter(|_| unavailable.is_none()) else {
            self.controller.take().inspect(|_| control.remove_group(&stored.id));
            self.reconciler.observe(State::default());
            let fault = stored.declared.clone().err().or(unavailable);
            return self.status.set_resolution(Resolution {
                generation: stored.generation,
                fault,
                ..Resolution::default()
            });
        };
        let (members, effect) =
            (scope.map(|it| Arc::new(Members::of(&it))), spec.schedule.effect_at(now));
        let is_ours = install.ownership(&stored.status) == Ownership::Ours;
        let usable = members.clone().filter(|_| is_ours && stale.is_none());
        let former = self.reconciler.state();
        let is_asleep = |it: Option<&Arc<StoredRecord>>| it.is_some_and(|it| it.record.asleep);
        let has_changed = is_asleep(former.record.as_ref()) != is_asleep(record);
        let deleted = former
            .record
            .filter(|it| it.record.asleep && !it.record.members.is_empty())
            .or(former.deleted);
        let state = State {
            deleted: deleted.filter(|_| record.is_none()),
            activations: usable
                .iter()
                .flat_map(|it| activations::writes(stored, spec, it))
                .collect(),
            members: usable,
            record: record.cloned(),
            changed_at: if has_changed { clock::now() } else { former.changed_at },
            is_paused: stored.is_paused || effect == Effect::Paused,
        };
        let group = self.group(members.as_deref(), &state);
        let service =
            ServiceSpec { paused: state.is_paused, ..service_spec(stored, spec, effect, group) };
        self.reconciler.observe(state);

        if members.is_some() || stale.is_some() {
            let unseen = stale.or(members.as_deref().and_then(report::fault));
            let record = record.map(|it| &it.record);
            self.status.set_resolution(Resolution {
                generation: stored.generation,
                // What is out of date holds back a sleep by itself, and restarts no clock.
                sees_all_traffic: members.as_ref().is_some_and(|it| it.fault.is_none()),
                last_good: last_good(stored),
                fault: stored.declared.clone().err().or(unseen),
                environment: members.map(|it| report::of(&it, record).into()),
                ..Resolution::default()
            });
        }
        let add = || {
            control.add_group(stored.id.clone(), service.clone(), platform::of(&self.reconciler))
        };
        let controller = self.controller.get_or_insert_with(add);
        controller.configure(service);
        controller.notify_scaler();
        self.status.attach(controller);
    }

    fn group(&mut self, members: Option<&Members>, state: &State) -> GroupMembers {
        let Some(members) = members else {
            return GroupMembers { last_change: state.changed_at, ..GroupMembers::default() };
        };
        let record = state.record.as_ref().map(|it| &it.record);
        let workloads = members.workloads.iter().filter(|it| !is_cron_job(&it.workload.reference));
        let generations =
            workloads.clone().map(|it| it.workload.generation).fold(0, i64::wrapping_add);
        let last_rollout = match self.rollout {
            Some((known, at)) if known == generations => at,
            Some(_) => clock::now(),
            None => Moment::START,
        };
        self.rollout = Some((generations, last_rollout));
        let woken = workloads.filter(|it| report::own_count(it, record) > 0).map(|it| &it.workload);
        GroupMembers {
            entries: report::entries(members).map(|it| it.activation.clone()).collect(),
            workloads: woken
                .map(|it| (it.reference.name.clone(), it.ready.min(it.replicas) > 0))
                .collect(),
            addresses: members.addresses.clone(),
            last_rollout,
            last_change: state.changed_at,
        }
    }
}

fn last_good(stored: &StoredEnvironment) -> Option<LastGood> {
    let latest = stored.declared.as_ref().ok().zip(stored.generation);
    let latest =
        latest.map(|(it, generation)| LastGood { generation, spec: it.source.to_string().into() });
    latest.or(stored.status.last_good.clone())
}

fn service_spec(
    stored: &StoredEnvironment,
    spec: &ValidEnvironment,
    effect: Effect,
    group: GroupMembers,
) -> ServiceSpec {
    let kind = stored.kind.to_string().into();
    let default = ScalePolicy::of(WorkloadRef {
        api_version: Kind::API_VERSION.into(),
        kind,
        name: stored.id.name.clone(),
    });
    // An entry that never serves is no reason to sleep sooner.
    let longer =
        spec.idle_after.duration().zip(default.start_timeout.duration()).map(|(a, b)| a.max(b));
    ServiceSpec {
        scale: Some(ScalePolicy {
            idle_after: spec.idle_after,
            start_timeout: longer.map_or(Timeout::Never, Timeout::After),
            scheduled_min: effect.min_replicas().min(1),
            ..default
        }),
        policy: Policy { open_connections: spec.open_connections, ..Policy::default() },
        commands: stored.commands.clone(),
        group: Some(group.into()),
        // It has no endpoints, so nothing reads its port.
        ..ServiceSpec::of(Port::new(PortName::default(), Protocol::Http))
    }
}

//! Makes the leader's writes for one Environment: its Activations, its record and its members' counts.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::activations::Write;
use super::counts;
use super::members::{Member, Members};
use super::plan::{Observed, Step};
use super::record::{Record, StoredRecord};
use crate::clock;
use crate::control::{CallError, Control, EventReason, StatusSink};
use crate::kubernetes::client::CALL_TIMEOUT;
use crate::kubernetes::crd::Kind;
use crate::kubernetes::queue::{Reconciler, Requeue, Retry};
use crate::kubernetes::status::StatusWriter;
use crate::model::{Backoff, Moment, ServiceId};

/// The time that the watches get to show a write.
const SPACING: Duration = Duration::from_millis(250);
/// How often a sleep or a wake that waits is looked at, since some waits end with time alone.
const POLL: Duration = Duration::from_secs(2);
/// How long a deleted record is kept, which allows for a failover.
const RECOVERY: Duration = Duration::from_secs(60);

pub struct EnvironmentReconciler {
    pub status: Arc<StatusWriter>,
    /// Weak, since it owns the group's controller, which owns this.
    control: Weak<Control>,
    state: Mutex<State>,
    changed: Notify,
    /// Held while the record or the counts are written, so that this replica does not race itself.
    pub writing: tokio::sync::Mutex<()>,
}

/// What the controller last saw.
#[derive(Clone, Default)]
pub struct State {
    /// `None` while they are unknown or out of date, or while the Environment is not ours.
    pub members: Option<Arc<Members>>,
    pub record: Option<Arc<StoredRecord>>,
    /// When the record was first seen to say what it does about the sleep.
    pub changed_at: Moment,
    /// The record of a sleep that has vanished with its counts, which wakegate itself never does.
    pub deleted: Option<Arc<StoredRecord>>,
    pub is_paused: bool,
    pub activations: Arc<[Write]>,
}

impl State {
    /// The deleted record, unless it is so old that its counts may be wrong.
    pub fn lost(&self) -> Option<&Record> {
        Some(&self.deleted.as_ref().filter(|_| clock::now() < self.changed_at + RECOVERY)?.record)
    }

    fn next_step(&self) -> Option<Step> {
        let (members, record) = (self.members.as_ref()?, &self.record.as_ref()?.record);
        let is_settled = self.changed_at + CALL_TIMEOUT <= clock::now();
        Observed { members, record, is_paused: self.is_paused, is_settled }
            .next_step(Timestamp::now())
    }

    fn is_under_way(&self) -> bool {
        let runs = |all: &Members| all.workloads.iter().any(|it| it.workload.replicas > 0);
        self.record
            .as_ref()
            .is_some_and(|it| !it.record.asleep || self.members.as_deref().is_some_and(runs))
    }
}

impl EnvironmentReconciler {
    pub fn new(status: Arc<StatusWriter>, control: &Arc<Control>) -> Arc<Self> {
        let (state, changed, writing) = Default::default();
        Arc::new(Self { status, control: Arc::downgrade(control), state, changed, writing })
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub fn observe(&self, state: State) {
        *self.state.lock() = state;
        self.changed.notify_one();
    }

    fn report_wake(&self, cause: &str) {
        let message = format!("waking Environment {}, since {cause}", self.status.id.name);
        tracing::info!(service = %self.status.id, "{message}");
        self.status.record(EventReason::Waking, &message);
    }

    /// Has wakegate enter the path of the member's dependencies, and tells whether it may stop now.
    fn prepare_to_stop(&self, member: &Member) -> bool {
        let Some(control) = self.control.upgrade() else { return false };
        let controllers = member.dependencies.iter().filter_map(|name| {
            control.controller(&ServiceId { name: name.clone(), ..self.status.id.clone() })
        });
        // Not `all`, which would start their switches one after the other.
        controllers.filter(|it| !it.prepare_to_stop()).count() == 0
    }

    async fn take_step(&self) -> Result<(), CallError> {
        let _writing = self.writing.lock().await;
        let (state, StatusWriter { install, id, .. }) = (self.state(), &*self.status);
        let cluster = &install.cluster;
        if let Some(record) = state.lost() {
            StoredRecord::create(cluster, id, &record.awake()).await?;
            self.report_wake("the record of its sleep was deleted");
            return Ok(());
        }
        let Some((mut step, stored)) = state.next_step().zip(state.record) else { return Ok(()) };
        if let Step::Stop(members) = &mut step {
            members.retain(|it| self.prepare_to_stop(it));
            if members.is_empty() {
                return Ok(());
            }
        }
        // Any replica may have woken it or put it to sleep, and the watch may not show that yet.
        if StoredRecord::read(cluster, id).await?.as_ref() != Some(&stored) {
            return Ok(());
        }
        match step {
            Step::Wake(cause) => {
                stored.replace(cluster, &stored.record.awake()).await?;
                self.report_wake(&cause);
            }
            Step::Stop(members) => {
                let stops =
                    members.iter().map(|it| counts::stop(cluster, &id.namespace, &it.workload));
                counts::all(stops.collect()).await?;
            }
            Step::Update { restore, record } => {
                counts::restore(cluster, &id.namespace, &restore).await?;
                if record != stored.record || record.members.is_empty() {
                    stored.replace(cluster, &record).await?;
                }
            }
        }
        Ok(())
    }
}

impl Reconciler for EnvironmentReconciler {
    const BACKOFF: Backoff = Backoff::millis(250, 10_000);

    fn changed(&self) -> &Notify {
        &self.changed
    }

    fn due(&self) -> Moment {
        let state = self.state();
        if !self.status.install.writes() {
            Moment::NEVER
        } else if !state.activations.is_empty()
            || state.next_step().is_some()
            || state.lost().is_some()
        {
            Moment::START
        } else if state.is_under_way() {
            clock::now() + POLL
        } else {
            Moment::NEVER
        }
    }

    async fn reconcile(&self, _: u32) -> Result<Requeue, Retry> {
        let StatusWriter { install, id, .. } = &*self.status;
        if !install.writes() {
            return Ok(Requeue::After(Duration::ZERO));
        }
        let activations = self.state().activations;
        let writes =
            activations.iter().map(|it| it.make(&install.cluster, Kind::Activation, &id.namespace));
        let (stepped, written) = tokio::join!(self.take_step(), counts::all(writes.collect()));
        let error = stepped.and(written).err();
        self.status.set_write_fault(error.as_ref().and_then(CallError::fault).cloned());
        match error {
            None => return Ok(Requeue::After(SPACING)),
            Some(error) if error.is_routine() => {}
            Some(error) => {
                tracing::warn!(service = %id, "cannot change the Environment's members: {error}")
            }
        }
        Err(Retry)
    }
}

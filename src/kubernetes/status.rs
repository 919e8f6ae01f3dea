//! Keeps one Activation's status in step with what wakegate has made of it.
//!
//! It writes only what differs from the stored status, so a quiet cluster sees no writes.

use std::num::NonZeroU32;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, SystemTime};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ObjectMeta, Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::activation::Stored;
use super::activity;
use super::api::{ApiError, call, patching};
use super::crd::{ActivationStatus, Activity, Explanation, FrontStatus, LastGood, PortSpec};
use super::events::Events;
use super::install::{Install, Ownership};
use crate::clock;
use crate::control::{Health, ServiceController};
use crate::model::{Backoff, Fault, Moment, Name, Reason, ServiceId, Timeout};

/// The least time between two writes for one Activation.
const SPACING: Duration = Duration::from_millis(500);
/// Nodes follow a front's slice a little late, and until then its callers go past wakegate.
const FRONT_LAG: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::millis(500, 60_000);
const MAX_MESSAGE_BYTES: usize = 1024;

/// What discovery has concluded from the Activation, its Service and the other claimants.
#[derive(Clone, Debug, PartialEq)]
pub struct Findings {
    pub generation: Option<i64>,
    pub backend: Option<Name>,
    pub hosts: Vec<String>,
    pub ports: Vec<PortSpec>,
    pub front: Option<FrontStatus>,
    /// False while a front's callers go past wakegate, when it cannot know that a workload is idle.
    pub sees_all_traffic: bool,
    pub adopted_front: Option<Name>,
    /// Fronts that the spec no longer names, and that still lead here.
    pub former_fronts: Vec<Name>,
    /// The front, if it led to wakegate and has been given a selector since.
    pub bypassed_front: Option<Name>,
    pub last_good: Option<LastGood>,
    pub fault: Option<Fault>,
}

pub struct StatusWriter {
    pub install: Arc<Install>,
    pub id: ServiceId,
    uid: Option<String>,
    state: Mutex<State>,
    changed: Notify,
    pub events: Events,
}

#[derive(Default)]
struct State {
    stored: Arc<ActivationStatus>,
    version: Option<String>,
    findings: Option<Findings>,
    write_fault: Option<Fault>,
    /// Since when it has been ours, with all its callers coming through wakegate.
    in_charge_since: Option<Moment>,
    is_gone: bool,
    /// The installed CRD is older than this release, and drops the fields that it does not know.
    is_pruned: bool,
    health: Health,
    controller: Weak<ServiceController>,
    /// The token of the explanation that is asked for.
    explain: Option<String>,
}

impl StatusWriter {
    pub fn new(install: Arc<Install>, id: ServiceId, uid: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            install,
            id,
            uid,
            state: Mutex::default(),
            changed: Notify::new(),
            events: Events::default(),
        })
    }

    pub fn saw(&self, stored: &Stored) {
        let mut state = self.state.lock();
        let is_theirs = |status| self.install.ownership(status) == Ownership::Theirs;
        if let Some(owner) = stored
            .status
            .install
            .as_ref()
            .filter(|_| is_theirs(&stored.status) && !is_theirs(&state.stored))
        {
            tracing::info!(service = %self.id, "it belongs to the install {owner}, so it is only proxied and woken here");
        }
        state.explain.clone_from(&stored.explain);
        (state.stored, state.version) = (stored.status.clone(), stored.version.clone());
        self.changed.notify_one();
    }

    pub fn found(&self, findings: Findings) {
        self.update(|state| {
            let is_ours =
                !state.is_gone && self.install.ownership(&state.stored) == Ownership::Ours;
            let lag = if findings.front.is_some() { FRONT_LAG } else { Duration::ZERO };
            let since = state.in_charge_since.unwrap_or_else(|| clock::now() + lag);
            state.in_charge_since = (is_ours && findings.sees_all_traffic).then_some(since);
            state.findings = (!state.is_gone).then_some(findings);
        });
    }

    pub fn attach(&self, controller: &Arc<ServiceController>) {
        self.state.lock().controller = Arc::downgrade(controller);
    }

    pub fn last_cold_start(&self) -> Option<Duration> {
        self.state
            .lock()
            .stored
            .activity
            .as_ref()?
            .last_cold_start
            .as_ref()?
            .parse::<Timeout>()
            .ok()?
            .duration()
    }

    pub fn disown(&self) {
        self.update(|state| {
            (state.is_gone, state.findings, state.in_charge_since) = (true, None, None)
        });
    }

    /// Set while this install may do more to the workload than wake it. Idleness counts from then.
    pub fn in_charge_since(&self) -> Option<Moment> {
        self.state.lock().in_charge_since
    }

    /// The Service that lists the pods.
    pub fn backend(&self) -> Option<Name> {
        self.state.lock().findings.as_ref()?.backend.clone()
    }

    /// Why the front cannot be written, if it cannot.
    pub fn set_write_fault(&self, fault: Option<Fault>) {
        if self.state.lock().write_fault != fault {
            self.update(|state| state.write_fault = fault);
        }
    }

    pub fn set_health(&self, health: &Health) {
        self.update(|state| state.health = health.clone());
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    pub fn restore_replicas(&self) -> Option<NonZeroU32> {
        self.state.lock().stored.restore_replicas
    }

    pub async fn set_restore_replicas(&self, replicas: Option<NonZeroU32>) -> Result<(), ApiError> {
        if self.restore_replicas() != replicas {
            self.patch(json!({"restoreReplicas": replicas}), None).await?;
            Arc::make_mut(&mut self.state.lock().stored).restore_replicas = replicas;
        }
        Ok(())
    }

    /// Requests come and go without a word, so this is called now and then.
    pub fn glance(&self) {
        let activity = self.activity();
        if self.state.lock().stored.activity != activity {
            self.changed.notify_one();
        }
    }

    pub async fn keep_status(&self) {
        let (mut fleet_changes, mut failures, mut written_at) =
            (self.install.changes(), 0u32, Moment::START);
        loop {
            let (due, now) = (self.due(written_at), clock::now());
            let is_routine = due > Moment::START;
            if now < due || (is_routine && !self.install.activity_pace.take_turn(now)) {
                let look_at = if now < due { due } else { now + activity::NEXT_TURN.jittered(1) };
                tokio::select! {
                    () = self.changed.notified() => {}
                    () = fleet_changes.next() => {}
                    () = clock::sleep_until(look_at) => {}
                }
                continue;
            }
            written_at = now;
            failures = if self.write_in_turn().await { 0 } else { failures.saturating_add(1) };
            tokio::time::sleep(SPACING.max(RETRY.jittered(failures))).await;
        }
    }

    /// Returns whether it went through. Its parts are boxed, as thousands may wait for a turn at once.
    async fn write_in_turn(&self) -> bool {
        let explanation = Box::pin(self.explanation()).await;
        let _turn = self.install.cluster.background_calls.acquire().await;
        let written = Box::pin(self.write(explanation)).await;
        if let Some(error) =
            written.as_ref().err().filter(|it| !matches!(it.code(), Some(404 | 409)))
        {
            tracing::warn!(service = %self.id, "cannot write the status: {error}");
        }
        written.is_ok()
    }

    pub fn keep_events(&self) -> impl Future<Output = ()> {
        self.events.write(&self.install.cluster, &self.id, self.uid.as_deref())
    }

    /// Taken outside our lock: the controller reports to us while it holds its own.
    fn activity(&self) -> Option<Activity> {
        let (controller, stored) = {
            let state = self.state.lock();
            (state.controller.upgrade()?, state.stored.activity.clone())
        };
        Some(activity::current(&controller, stored.as_ref()))
    }

    /// `Moment::START` for anything that is more than a change of activity.
    fn due(&self, written_at: Moment) -> Moment {
        let activity = self.activity();
        let state = self.state.lock();
        let is_answered =
            state.explain.as_ref() == state.stored.explanation.as_ref().map(|it| &it.token);
        match state.wanted(&self.install) {
            None => Moment::NEVER,
            Some(wanted) if !state.is_stored(&wanted) || !is_answered => Moment::START,
            Some(_) => activity::spacing(state.stored.activity.as_ref(), activity.as_ref())
                .map_or(Moment::NEVER, |it| written_at + it),
        }
    }

    async fn explanation(&self) -> Option<Box<Explanation>> {
        let (token, controller, stored) = {
            let state = self.state.lock();
            (state.explain.clone()?, state.controller.upgrade(), state.stored.explanation.clone())
        };
        match stored.filter(|stored| stored.token == token) {
            None => {
                Some(activity::explain(token, controller.as_deref(), &self.install).await.into())
            }
            stored => stored,
        }
    }

    async fn write(&self, explanation: Option<Box<Explanation>>) -> Result<(), ApiError> {
        let activity = self.activity();
        let (status, version, bypassed_front) = {
            let state = self.state.lock();
            let Some(status) = state.wanted(&self.install) else { return Ok(()) };
            let status = ActivationStatus { activity, explanation, ..status };
            // Two installs, or an old and a new leader, must not both hand out what is held.
            let claims =
                (&status.install, &status.front) != (&state.stored.install, &state.stored.front);
            let bypassed = state.findings.as_ref().and_then(|it| it.bypassed_front.clone());
            let is_news = status.conditions != state.stored.conditions;
            (status, state.version.clone().filter(|_| claims), bypassed.filter(|_| is_news))
        };
        let mut fields = json!(status);
        // It has a writer of its own, and this copy may be stale.
        fields.as_object_mut().map(|fields| fields.remove("restoreReplicas"));
        let written = self.patch(fields, version).await?;
        let mut state = self.state.lock();
        state.is_pruned = status.last_good.is_some() && written["lastGood"].is_null();
        if state.is_pruned {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!(
                "the Activation CRD is out of date, so last good specs are not stored; run `wakegate crd | kubectl apply -f -`"
            ));
        }
        if let Some(front) = bypassed_front {
            self.events.warn("FrontBypassed", &format!(
                "Service {front} has a selector again, so its callers go past wakegate and nothing sleeps; take the selector out of it and of its manifest"
            ));
        }
        let restore_replicas = state.stored.restore_replicas;
        state.stored = ActivationStatus { restore_replicas, ..status }.into();
        Ok(())
    }

    /// Returns the status as it is now stored.
    async fn patch(&self, status: Value, version: Option<String>) -> Result<Value, ApiError> {
        // The UID keeps it off a new Activation of the same name.
        let metadata = ObjectMeta {
            uid: self.uid.clone(),
            resource_version: version,
            ..ObjectMeta::default()
        };
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        let api = self.install.cluster.activations(Some(&self.id.namespace));
        let written = call(api.patch_status(&self.id.name, &patching(), &patch)).await?;
        Ok(written.data["status"].clone())
    }
}

impl State {
    fn is_stored(&self, wanted: &ActivationStatus) -> bool {
        let known = |status: &ActivationStatus| ActivationStatus {
            adopted_front: None,
            last_good: None,
            ..status.clone()
        };
        *wanted == *self.stored || (self.is_pruned && known(wanted) == known(&self.stored))
    }

    /// The status to write, if it is known, with the stored activity and explanation.
    fn wanted(&self, install: &Install) -> Option<ActivationStatus> {
        let may_write = install.writes() && install.ownership(&self.stored) != Ownership::Theirs;
        let findings = self.findings.as_ref().filter(|_| may_write)?;
        let fault = match &findings.fault {
            Some(pending) if pending.reason == Reason::FrontPending => {
                self.write_fault.as_ref().or(Some(pending))
            }
            fault => fault.as_ref().or(self.health.fault.as_ref()),
        };
        if fault.is_none() && self.health.phase.is_none() {
            return None;
        }
        let status = ActivationStatus {
            observed_generation: findings.generation,
            conditions: Some(vec![self.ready_condition(findings, fault)]),
            state: self.health.phase,
            hosts: Some(findings.hosts.clone()).filter(|hosts| !hosts.is_empty()),
            ports: Some(findings.ports.clone()).filter(|ports| !ports.is_empty()),
            install: Some(install.id.clone()),
            class_name: Some(install.class.to_string()),
            front: findings.front.clone(),
            adopted_front: findings.adopted_front.as_ref().map(ToString::to_string),
            last_good: findings.last_good.clone(),
            workload_uid: self.health.workload_uid.clone().or(self.stored.workload_uid.clone()),
            observed_wake: self.health.obeyed.wake.clone().or(self.stored.observed_wake.clone()),
            observed_sleep: self.health.obeyed.sleep.clone().or(self.stored.observed_sleep.clone()),
            ..ActivationStatus::clone(&self.stored)
        };
        Some(status)
    }

    fn ready_condition(&self, findings: &Findings, fault: Option<&Fault>) -> Condition {
        let former = findings.former_fronts.iter();
        let former = former.map(|name| format!(" Its former front {name} also leads here."));
        let served = format!("Requests are served, asleep or awake.{}", String::from_iter(former));
        let (status, reason, message) = match fault {
            None => ("True", "Valid".to_owned(), served.as_str()),
            Some(fault) => ("False", format!("{:?}", fault.reason), fault.message.as_str()),
        };
        let mut stored = self.stored.conditions.iter().flatten();
        let unchanged = stored.find(|it| it.type_ == "Ready" && it.status == status);
        let now = || activity::whole_seconds(SystemTime::now());
        Condition {
            type_: "Ready".to_owned(),
            status: status.to_owned(),
            reason,
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
            observed_generation: findings.generation,
            last_transition_time: unchanged.map_or_else(now, |it| it.last_transition_time.clone()),
        }
    }
}

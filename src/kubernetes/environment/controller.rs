//! The event loop, which reconciles the Environments of each namespace that an event concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::sync::mpsc;

use super::cache::{self, Cache};
use super::kinds::{MemberKind, ScalableKind};
use super::leave;
use super::record::{RECORD, StoredRecord};
use super::scope::Scope;
use super::templates::{TemplateReconciler, Templates};
use super::tracked::{Inputs, Tracked};
use crate::control::Control;
use crate::kubernetes::crd::{Kind, StoredEnvironment};
use crate::kubernetes::install::Install;
use crate::kubernetes::status::activity;
use crate::kubernetes::timers::Timers;
use crate::kubernetes::watch::{Event, Reflector, Watched, Watcher, deliver};
use crate::metrics;
use crate::model::{Name, ServiceId};
use crate::tasks::{BoxError, OwnedTask};

const BATCH: usize = 256;

pub struct EnvironmentSettings {
    /// The kinds of workload that can be members.
    pub scalable: Vec<ScalableKind>,
    pub templates: Templates,
}

/// Each object comes with the key under which it is kept, and is `None` if it is not kept.
enum Input {
    Environment(Event<(ServiceId, Option<Box<StoredEnvironment>>)>),
    Record(Event<(ServiceId, Option<Arc<StoredRecord>>)>),
    Namespace(Event<(Name, Option<Arc<Value>>)>),
}

pub struct Controller {
    install: Arc<Install>,
    control: Arc<Control>,
    templates: Templates,
    made: Arc<TemplateReconciler>,
    inputs: mpsc::Sender<Input>,
    /// Started once the cluster is known to have the kind.
    watches: Vec<OwnedTask>,
    /// Of every class.
    environments: Reflector<ServiceId, Box<StoredEnvironment>>,
    records: Reflector<ServiceId, Arc<StoredRecord>>,
    /// The spec that the templates give each namespace.
    namespaces: Reflector<Name, Arc<Value>>,
    cache: Cache,
    tracked: BTreeMap<ServiceId, Tracked>,
    /// The tasks that release the records which no Environment of ours has.
    orphans: BTreeMap<ServiceId, OwnedTask>,
    windows: Timers,
    dirty: BTreeSet<Name>,
    has_warned: bool,
}

impl Controller {
    pub async fn run(
        install: Arc<Install>,
        control: Arc<Control>,
        settings: EnvironmentSettings,
    ) -> Result<(), BoxError> {
        let ((inputs, mut received), (updates, mut updated)) =
            (mpsc::channel(BATCH), mpsc::channel::<cache::Input>(BATCH));
        let kinds = MemberKind::all(&settings.scalable);
        let mut this = Self {
            cache: Cache::new(install.clone(), control.tasks().clone(), kinds, updates),
            made: TemplateReconciler::new(install.clone()),
            install,
            control,
            templates: settings.templates,
            inputs,
            watches: Vec::new(),
            environments: Reflector::default(),
            records: Reflector::default(),
            namespaces: Reflector::default(),
            tracked: BTreeMap::new(),
            orphans: BTreeMap::new(),
            windows: Timers::default(),
            dirty: BTreeSet::new(),
            has_warned: false,
        };
        let _watch = this.watch_environments();
        let mut polls = tokio::time::interval(activity::SPACING);
        polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut inputs, mut updates) = (Vec::new(), Vec::new());
        loop {
            tokio::select! {
                _ = received.recv_many(&mut inputs, BATCH) => {}
                _ = updated.recv_many(&mut updates, BATCH) => {}
                id = this.windows.next() => this.dirty.extend([id.namespace]),
                _ = polls.tick(), if !this.tracked.is_empty() => this.tracked.values().for_each(|it| it.status.poll_activity()),
            }
            inputs.drain(..).for_each(|input| this.handle(input));
            updates.drain(..).for_each(|update| this.dirty.extend(this.cache.apply(update)));
            if this.records.has_listed {
                std::mem::take(&mut this.dirty).iter().for_each(|it| this.reconcile(it));
            }
        }
    }

    fn watch<K: Watched>(
        &self,
        api: Api<K>,
        labels: &str,
        convert: impl Fn(Event<K>) -> Option<Input> + Send + Sync + 'static,
    ) -> OwnedTask {
        let inputs = self.inputs.clone();
        let watcher = Watcher::new(api, metrics::Watched::Environments, move |event| {
            deliver(inputs.clone(), convert(event))
        });
        self.control
            .tasks()
            .spawn_owned("watch", watcher.with_labels(labels.to_owned()).optional().run())
    }

    fn watch_environments(&self) -> OwnedTask {
        let cluster = &self.install.cluster;
        self.watch(cluster.own(Kind::Environment, cluster.namespace.as_ref()), "", |event| {
            let keyed =
                |object| StoredEnvironment::of(object).map(|it| (it.id.clone(), Some(it.into())));
            event.filter_map(keyed).map(Input::Environment)
        })
    }

    fn watch_the_rest(&self) -> Vec<OwnedTask> {
        let (cluster, templates, made) =
            (&self.install.cluster, self.templates.clone(), self.made.clone());
        let records =
            self.watch(cluster.api::<Service>(cluster.namespace.as_ref()), RECORD, |event| {
                let keyed =
                    |service| StoredRecord::of(service).map(|it| (it.id.clone(), Some(it.into())));
                event.filter_map(keyed).map(Input::Record)
            });
        let namespaces = (!templates.is_empty()).then(|| {
            self.watch(Api::<Namespace>::all(cluster.client.clone()), "", move |event| {
                let keyed =
                    |it: Namespace| Some((it.name_any().parse().ok()?, templates.spec_for(&it)));
                event.filter_map(keyed).map(Input::Namespace)
            })
        });
        let writer = self.control.tasks().spawn_owned("templates", async move {
            made.install.queue.run(&"templates", &*made).await
        });
        [records, writer].into_iter().chain(namespaces).collect()
    }

    fn handle(&mut self, input: Input) {
        let changed = match input {
            Input::Environment(Event::CannotList(error))
            | Input::Record(Event::CannotList(error))
            | Input::Namespace(Event::CannotList(error)) => {
                // A cluster that lacks the kind, and an install from before it, are both normal.
                let is_expected = matches!(error.code(), Some(403 | 404))
                    && self.watches.is_empty()
                    && self.templates.is_empty();
                if !is_expected && !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "Environments are not served: {error}; check their CRD and wakegate's rights"
                    );
                }
                return;
            }
            Input::Environment(event) => self.environments.apply(event),
            Input::Record(event) => self.records.apply(event),
            Input::Namespace(event) => {
                let had_listed = self.namespaces.has_listed;
                self.dirty.extend(self.namespaces.apply(event));
                // Those that no template selects any more may now lose theirs.
                let all = self
                    .environments
                    .all
                    .keys()
                    .filter(|_| had_listed != self.namespaces.has_listed);
                all.cloned().collect()
            }
        };
        self.dirty.extend(changed.into_iter().map(|id| id.namespace));
        if self.environments.has_listed && self.watches.is_empty() {
            self.watches = self.watch_the_rest();
        }
    }

    fn reconcile(&mut self, namespace: &Name) {
        let Self { install, control, cache, tracked, records, .. } = self;
        let mut all: Vec<_> =
            within(&self.environments.all, namespace).map(|(_, it)| &**it).collect();
        all.sort_by_key(|it| it.created.as_ref().map(|time| time.0));
        if self.templates.is_empty() || self.namespaces.has_listed {
            // wakegate must not put itself to sleep.
            let is_own = install.id.split_once('/').is_some_and(|(own, _)| *own == **namespace);
            let spec = self.namespaces.all.get(namespace).filter(|_| !is_own);
            self.made.observe(namespace, spec.map(|it| &**it), &all);
        }

        let ours = || all.iter().enumerate().filter(|(_, it)| it.class == *install.class);
        let is_gone = |(id, environment): &(&ServiceId, &Tracked)| {
            ours().all(|(_, it)| (&it.id, &it.uid) != (*id, &environment.uid))
        };
        for id in
            Vec::from_iter(within(tracked, namespace).filter(is_gone).map(|(id, _)| id.clone()))
        {
            tracked.remove(&id);
            control.remove_group(&id);
        }
        match ours().next().filter(|_| install.replica.is_some()) {
            Some(_) => cache.want(namespace),
            None => cache.forget(namespace),
        }
        let now = Timestamp::now();
        for (index, &stored) in ours() {
            let record = records.all.get(&stored.id);
            let scope =
                stored.served.as_deref().zip(cache.objects(namespace)).map(|(spec, objects)| {
                    let older = all[..index]
                        .iter()
                        .filter_map(|it| Some((&it.id.name, &it.served.as_ref()?.selector)));
                    Scope {
                        name: &stored.id.name,
                        spec,
                        older: older.collect(),
                        record: record.map(|it| &it.record),
                        objects,
                    }
                });
            let environment = tracked
                .entry(stored.id.clone())
                .or_insert_with(|| Tracked::new(stored, install, control));
            environment.status.set_stored(stored);
            environment
                .reconcile(Inputs { stored, record, scope, stale: cache.fault(), now }, control);
            self.windows.set(
                &stored.id,
                stored.served.as_ref().and_then(|it| it.schedule.next_change(now)),
            );
        }

        let is_orphan = |id: &ServiceId| {
            records.all.get(id).is_some_and(|it| it.record.install == install.id)
                && ours().all(|(_, it)| it.id != *id || it.served.is_none())
        };
        self.orphans.retain(|id, _| id.namespace != *namespace || is_orphan(id));
        for (id, _) in within(&records.all, namespace).filter(|(id, _)| is_orphan(id)) {
            let collect = || {
                control.tasks().spawn_owned("leave", leave::collect(install.clone(), id.clone()))
            };
            self.orphans.entry(id.clone()).or_insert_with(collect);
        }
    }
}

fn within<'a, T>(
    all: &'a BTreeMap<ServiceId, T>,
    namespace: &'a Name,
) -> impl Iterator<Item = (&'a ServiceId, &'a T)> {
    // No name comes before this one.
    let first = ServiceId { namespace: namespace.clone(), name: Name::literal("0") };
    all.range(first..).take_while(move |(id, _)| id.namespace == *namespace)
}

//! `wakegate status`: one row for each Activation and Environment.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use serde::{Serialize, Serializer};
use serde_json::json;
use tokio::sync::mpsc;

use super::error::{Result, cannot};
use super::flags::{Format, StatusFlags};
use super::session::{self, Session, list, ready_condition};
use super::subject::{Subject, describe_stored, environments};
use super::terminal::{self, Table};
use crate::kubernetes::crd::{Kind, MemberStatus, Savings, StoredEnvironment};
use crate::kubernetes::{StartError, StoredActivation, WatchEvent, Watcher, deliver, found};
use crate::metrics::Watched;
use crate::model::{Name, PathStatus, Phase, Resources, ServiceId, TrafficPath};

const HEADINGS: [&str; 10] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "PODS",
    "HELD",
    "LAST REQUEST",
    "LAST COLD START",
    "READY",
    "PATH",
    "SAVED",
];

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(skip)]
    kind: Kind,
    #[serde(flatten)]
    id: ServiceId,
    state: Option<Phase>,
    pods: u32,
    starting: u32,
    held: u32,
    last_request: Option<Timestamp>,
    last_cold_start: Option<String>,
    ready: bool,
    reason: Option<String>,
    message: Option<String>,
    /// Only for a service that is served in place.
    #[serde(flatten)]
    path: Option<PathStatus>,
    /// The Environment that owns an Activation. The table shows that one in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entries: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<Vec<MemberStatus>>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_seconds")]
    saved_seconds: Option<Savings>,
    /// Set only by `--watch`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

fn as_seconds<S: Serializer>(
    saved: &Option<Savings>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    saved.as_ref().map(|it| it.seconds_until(Timestamp::now())).serialize(serializer)
}

/// In hours, with three digits while they are few.
fn describe_savings(saved: &Savings) -> String {
    let Resources { pods, cpu_cores, memory_bytes } = saved.seconds_until(Timestamp::now());
    let hours = |seconds: f64| match seconds / 3600.0 {
        hours @ 100.0.. => format!("{hours:.0}"),
        hours @ 10.0.. => format!("{hours:.1}"),
        hours => format!("{hours:.2}"),
    };
    let gibibytes = memory_bytes / f64::from(1 << 30);
    format!("{} pod-h, {} CPU-h, {} GiB-h", hours(pods), hours(cpu_cores), hours(gibibytes))
}

impl Row {
    fn read(kind: Kind, object: DynamicObject) -> Option<Self> {
        Some(Self::of(&match kind {
            Kind::Activation => Subject::Activation(StoredActivation::of(object)?),
            Kind::Environment => Subject::Environment(StoredEnvironment::of(object)?),
        }))
    }

    fn key(&self) -> (Kind, ServiceId) {
        (self.kind, self.id.clone())
    }

    fn of(subject: &Subject) -> Self {
        let environment = match subject {
            Subject::Activation(it) => it.membership.as_ref().map(|it| it.group.clone()),
            Subject::Environment(_) => None,
        };
        let (ready, activity) =
            (ready_condition(subject), subject.status.activity.clone().unwrap_or_default());
        Self {
            kind: subject.kind,
            id: subject.id.clone(),
            state: subject.status.state,
            pods: activity.pods,
            starting: activity.starting,
            held: activity.held,
            last_request: activity.last_request.map(|time| time.0),
            last_cold_start: activity.last_cold_start,
            ready: ready.is_some_and(|it| it.status == "True"),
            reason: ready.map(|it| it.reason.clone()),
            message: ready.map(|it| it.message.clone()),
            path: session::path(subject),
            environment,
            entries: subject.status.entries.clone(),
            members: subject.status.members.clone(),
            saved_seconds: subject.status.saved.clone(),
            deleted: false,
        }
    }

    fn cells(&self) -> [String; HEADINGS.len()] {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let state = self.state.map(|state| format!("{state:?}"));
        [
            self.id.namespace.to_string(),
            match self.kind {
                Kind::Activation => self.id.name.to_string(),
                Kind::Environment => format!("environment/{}", self.id.name),
            },
            if self.deleted { "Deleted".to_owned() } else { or_dash(state) },
            format!("{}/{}", self.pods, self.pods.saturating_add(self.starting)),
            self.held.to_string(),
            match &self.path {
                Some(it) if it.path == TrafficPath::Direct => "not seen".to_owned(),
                _ => or_dash(self.last_request.map(|then| format!("{} ago", terminal::age(then)))),
            },
            or_dash(self.last_cold_start.clone()),
            match &self.reason {
                _ if self.ready => "yes".to_owned(),
                Some(reason) => format!("no: {reason}"),
                None => "unknown: no wakegate has seen this spec".to_owned(),
            },
            self.path.iter().map(|it| format!("{:?}: {}", it.path, it.reason)).collect(),
            self.saved_seconds.iter().map(describe_savings).collect(),
        ]
    }
}

pub async fn status(session: &Session, flags: &StatusFlags) -> Result<()> {
    let mut printer = Printer { flags, table: Table::default(), has_headings: false };
    if let Some(name) = &flags.name {
        let subject = Subject::find(session, name).await?;
        let rows = vec![Row::of(&subject)];
        printer.print(&rows)?;
        if flags.watch {
            return follow(session, printer, rows, &[subject.kind]).await;
        }
        let lines = describe_stored(&subject);
        if flags.output == Format::Table && !lines.is_empty() {
            [String::new()].into_iter().chain(lines).try_for_each(terminal::print)?;
        }
        return Ok(());
    }
    let namespace = scope(session, flags);
    let all = found(list(&session.cluster.activations(namespace), ListParams::default()).await);
    let all = all.map_err(session.failed("list Activations"))?.ok_or(StartError::NoCrd)?;
    let mut rows: Vec<_> =
        all.into_iter().filter_map(|it| Row::read(Kind::Activation, it)).collect();
    let mut kinds = vec![Kind::Activation];
    if let Some(environments) = environments(session, namespace).await? {
        rows.extend(environments.into_iter().map(|it| Row::of(&Subject::Environment(it))));
        kinds.push(Kind::Environment);
    }
    rows.sort_by(|a, b| a.id.namespace.cmp(&b.id.namespace));
    if rows.is_empty() && flags.output == Format::Table {
        let place = if flags.all_namespaces { "any namespace" } else { &session.namespace };
        let [one, all] =
            ["enable SERVICE --in-place", "enable --all"].map(|it| session.suggest(it));
        terminal::eprint(format!(
            "No Activations in {place}. {one} makes one, and {all} an Environment."
        ));
    }
    printer.print(&rows)?;
    if flags.watch { follow(session, printer, rows, &kinds).await } else { Ok(()) }
}

fn scope<'a>(session: &'a Session, flags: &StatusFlags) -> Option<&'a Name> {
    Some(&session.namespace).filter(|_| !flags.all_namespaces)
}

/// Prints each row that changes, until the user ends the command.
async fn follow(
    session: &Session,
    mut printer: Printer<'_>,
    rows: Vec<Row>,
    kinds: &[Kind],
) -> Result<()> {
    let flags = printer.flags;
    let (sender, mut events) = mpsc::channel(1);
    let watch = |kind: Kind| {
        let is_asked_for = |row: &Row| flags.name.as_ref().is_none_or(|it| it.name == row.id.name);
        let sender = sender.clone();
        let send = move |event: WatchEvent<_>| {
            let event = event.filter_map(|object| Row::read(kind, object).filter(is_asked_for));
            deliver(sender.clone(), event.map(|it| (kind, it)))
        };
        Watcher::new(session.cluster.own(kind, scope(session, flags)), Watched::Activations, send)
            .run()
    };
    let mut shown: BTreeMap<_, _> = rows.into_iter().map(|row| (row.key(), row)).collect();
    let (mut unlisted, mut failures) = (BTreeSet::new(), 0);
    let show = async {
        while let Some((kind, event)) = events.recv().await {
            let mut gone = Vec::new();
            match event {
                WatchEvent::ListBegan => {
                    unlisted.extend(shown.keys().filter(|it| it.0 == kind).cloned())
                }
                WatchEvent::Listed(row) | WatchEvent::Applied(row) => {
                    unlisted.remove(&row.key());
                    if shown.insert(row.key(), row.clone()).as_ref() != Some(&row) {
                        printer.print(&[row])?;
                    }
                }
                WatchEvent::ListDone => {
                    gone.extend(
                        unlisted
                            .extract_if(.., |it| it.0 == kind)
                            .filter_map(|it| shown.remove(&it)),
                    );
                }
                WatchEvent::Deleted(row) => gone.push(row),
                WatchEvent::Connected => failures = 0,
                WatchEvent::Disconnected => {
                    failures += 1;
                    // One failure of each is routine: an old version that calls for a new list.
                    if failures == kinds.len() + 1 {
                        terminal::eprint("The watch is down, or not allowed; still trying.");
                    }
                }
                WatchEvent::CannotList(error) => {
                    return Err(cannot(format!("watch {kind}s"))(error));
                }
            }
            for row in gone {
                shown.remove(&row.key());
                printer.print(&[Row { deleted: true, ..row }])?;
            }
        }
        Ok(())
    };
    tokio::select! {
        _ = join_all(kinds.iter().copied().map(watch)) => Ok(()),
        ended = show => ended,
    }
}

struct Printer<'a> {
    flags: &'a StatusFlags,
    table: Table,
    has_headings: bool,
}

impl Printer<'_> {
    fn print(&mut self, rows: &[Row]) -> std::io::Result<()> {
        let is_shown = |it: &&Row| it.environment.is_none() || self.flags.name.is_some();
        let of_kind = |kind| Vec::from_iter(rows.iter().filter(|it| it.kind == kind));
        match (self.flags.output, &Vec::from_iter(rows.iter().filter(is_shown))[..]) {
            (Format::Json, _) if self.flags.watch => rows.iter().try_for_each(|row| {
                let mut line = json!(row);
                line["kind"] = json!(row.kind.to_string());
                terminal::print(line)
            }),
            (Format::Json, _) => {
                let all = json!({"items": of_kind(Kind::Activation), "environments": of_kind(Kind::Environment)});
                format!("{all:#}").lines().try_for_each(terminal::print)
            }
            (Format::Table, []) => Ok(()),
            (Format::Table, rows) => {
                let is_first = !std::mem::replace(&mut self.has_headings, true);
                let headings = is_first.then(|| HEADINGS.map(str::to_owned));
                let first_column = usize::from(!self.flags.all_namespaces);
                let lines = headings.into_iter().chain(rows.iter().map(|it| it.cells()));
                self.table.print(&lines.map(|it| it[first_column..].to_vec()).collect::<Vec<_>>())
            }
        }
    }
}

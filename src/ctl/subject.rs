//! What a command is about: an Activation or an Environment.

use futures_util::future::join_all;
use jiff::Timestamp;
use kube::api::ListParams;

use super::error::{Result, unable};
use super::flags::SubjectName;
use super::session::{self, Session, list, poll};
use super::terminal::{self, Table};
use crate::kubernetes::crd::{Kind, MemberStatus, StoredEnvironment, StoredObject};
use crate::kubernetes::{Diagnosis, StoredActivation, call, diagnose, diagnose_worker, found};
use crate::model::{Name, Timeout, WorkloadRef};
use crate::schedule::Effect;

/// The most members that are diagnosed, since each costs several calls.
const MAX_DIAGNOSED: usize = 5;

pub enum Subject {
    Activation(StoredActivation),
    Environment(StoredEnvironment),
}

impl std::ops::Deref for Subject {
    type Target = StoredObject;

    fn deref(&self) -> &StoredObject {
        match self {
            Self::Activation(it) => it,
            Self::Environment(it) => it,
        }
    }
}

impl Subject {
    pub async fn find(session: &Session, SubjectName { kind, name }: &SubjectName) -> Result<Self> {
        if *kind != Some(Kind::Environment)
            && let Some(activation) = session.find(name).await?
        {
            return Ok(Self::Activation(activation));
        }
        let api = session.cluster.own(Kind::Environment, Some(&session.namespace));
        let stored = match found(call(api.get(name)).await) {
            // A user's rights may be from before Environments.
            Err(error) if error.code() == Some(403) && kind.is_none() => None,
            read => read.map_err(session.failed(format!("read Environment {name}")))?,
        };
        let stored =
            stored.and_then(StoredEnvironment::of).filter(|_| *kind != Some(Kind::Activation));
        stored.map(Self::Environment).ok_or_else(|| {
            let wanted =
                kind.map_or(format!("Activation {name} or Environment"), |it| it.to_string());
            unable!(
                "namespace {} has no {wanted} {name}; `wakegate status -A` lists all",
                session.namespace
            )
        })
    }

    /// Like [`Self::find`], but an Activation that an Environment owns stands for that.
    pub async fn find_owner(session: &Session, name: &SubjectName) -> Result<Self> {
        let subject = Self::find(session, name).await?;
        let Self::Activation(StoredActivation { membership: Some(place), .. }) = &subject else {
            return Ok(subject);
        };
        terminal::eprint(format!("{} belongs to Environment {}.", name.name, place.group));
        Self::find(
            session,
            &SubjectName { kind: Some(Kind::Environment), name: place.group.clone() },
        )
        .await
    }

    pub async fn read_again(&self, session: &Session) -> Result<Self> {
        Self::find(session, &SubjectName { kind: Some(self.kind), name: self.id.name.clone() })
            .await
    }

    /// Reads it until `holds` is true of it. `None` if the time runs out.
    pub async fn until(
        &self,
        session: &Session,
        limit: Timeout,
        holds: impl Fn(&Self) -> bool,
    ) -> Result<Option<Self>> {
        poll(limit, async || Ok(Some(self.read_again(session).await?).filter(&holds))).await
    }

    /// What a wake or a sleep scales.
    pub fn target(&self) -> Result<String> {
        let name = &self.id.name;
        match self {
            Self::Activation(it) => session::workload(it).map(ToString::to_string),
            Self::Environment(StoredEnvironment { served: None, declared: Err(fault), .. }) => {
                Err(unable!("Environment {name} is invalid: {fault}"))
            }
            Self::Environment(_) => Ok(format!("Environment {name}")),
        }
    }

    pub fn invalid(&self) -> Option<String> {
        match self {
            Self::Activation(it) => it.declared.as_ref().err(),
            Self::Environment(it) => it.declared.as_ref().err(),
        }
        .map(ToString::to_string)
    }

    /// What its schedule asks for now.
    pub fn scheduled(&self) -> Effect {
        let schedule = match self {
            Self::Activation(it) => it.declared.as_ref().ok().map(|it| &it.schedule),
            Self::Environment(it) => it.served.as_ref().map(|it| &it.schedule),
        };
        schedule.map_or(Effect::NONE, |it| it.effect_at(Timestamp::now()))
    }

    /// The members of an Environment that should have a ready pod, and have none.
    pub fn starting(&self) -> impl Iterator<Item = &MemberStatus> {
        self.status.members.iter().flatten().filter(|it| it.replicas > 0 && it.ready == 0)
    }

    pub async fn diagnose(&self, session: &Session) -> Diagnosis {
        let mut all = match self {
            Self::Activation(it) => return session.diagnose(it).await,
            Self::Environment(_)
                if self.status.saved.as_ref().is_some_and(|it| it.freed.is_some()) =>
            {
                return Diagnosis::default();
            }
            Self::Environment(_) => Diagnosis::default(),
        };
        let members = self.starting().filter(|it| it.service.is_some() || built_in(it).is_some());
        let found = members.take(MAX_DIAGNOSED).map(|it| diagnose_member(session, it));
        for found in join_all(found).await.into_iter().flatten() {
            all.causes.extend(found.causes);
            all.unseen.extend(found.unseen);
        }
        all.progress
            .extend(self.starting().map(|it| format!("{} {} is not up yet", it.kind, it.name)));
        all
    }
}

async fn diagnose_member(session: &Session, member: &MemberStatus) -> Option<Diagnosis> {
    let (cluster, namespace) = (&session.cluster, &session.namespace);
    Some(match &member.service {
        Some(service) => diagnose(cluster, namespace, &service.parse().ok()?, None).await,
        None => diagnose_worker(cluster, namespace, &built_in(member)?).await,
    })
}

/// The member's workload, if it is of a built-in kind. Status does not hold the API version of others.
fn built_in(MemberStatus { kind, name, .. }: &MemberStatus) -> Option<WorkloadRef> {
    let name = name.parse().ok().filter(|_| matches!(&**kind, "Deployment" | "StatefulSet"))?;
    Some(WorkloadRef { api_version: "apps/v1".into(), kind: kind.as_str().into(), name })
}

/// The Environments in a namespace, or in all. `None` if the cluster or the user's rights lack the
/// kind.
pub async fn environments(
    session: &Session,
    namespace: Option<&Name>,
) -> Result<Option<Vec<StoredEnvironment>>> {
    match list(&session.cluster.own(Kind::Environment, namespace), ListParams::default()).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        all => Ok(Some(
            all.map_err(session.failed("list Environments"))?
                .into_iter()
                .filter_map(StoredEnvironment::of)
                .collect(),
        )),
    }
}

/// An Environment's entries, members and notes, as lines.
pub fn describe(entries: &[String], members: &[MemberStatus], notes: &[String]) -> Vec<String> {
    let row = |it: &MemberStatus| {
        let count = match (&*it.kind, it.replicas, it.ready) {
            ("CronJob", 0, _) => "suspended by its owner".to_owned(),
            ("CronJob", _, 0) => "suspended".to_owned(),
            ("CronJob", ..) => "scheduled".to_owned(),
            (_, replicas, ready) => format!("{ready}/{replicas}"),
        };
        vec![
            format!("{} {}", it.kind, it.name),
            it.role.clone(),
            it.service.clone().unwrap_or("-".into()),
            count,
        ]
    };
    let headings = ["MEMBER", "ROLE", "SERVICE", "UP"].map(str::to_owned).into();
    let table = Table::default()
        .lines(&Vec::from_iter([headings].into_iter().chain(members.iter().map(row))));
    let entries =
        format!("Entries: {}", if entries.is_empty() { "none".into() } else { entries.join(", ") });
    [entries].into_iter().chain(table).chain(notes.iter().cloned()).collect()
}

pub fn describe_stored(StoredObject { status, .. }: &StoredObject) -> Vec<String> {
    let Some(members) = &status.members else { return Vec::new() };
    describe(
        status.entries.as_deref().unwrap_or_default(),
        members,
        status.notes.as_deref().unwrap_or_default(),
    )
}

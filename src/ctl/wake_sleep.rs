//! `wakegate wake` and `wakegate sleep`: each sets an annotation and waits for the result.
//!
//! Each removes the other's annotation, so the last one wins.

use std::time::Duration;

use kube::api::ListParams;
use serde_json::json;

use super::error::{Error, Result, unable};
use super::flags::{SleepFlags, WakeFlags};
use super::session::{self, Session, poll};
use super::subject::Subject;
use super::terminal::say;
use crate::clock;
use crate::kubernetes::crd::{
    FORCING_ANNOTATION, Kind, PAUSED_ANNOTATION, SLEEP_ANNOTATION, StoredObject, WAKE_ANNOTATION,
};
use crate::kubernetes::{StoredActivation, check_scale_down};
use crate::model::{HumanDuration, Name, Phase, Reason, ScaledBy, TrafficPath};
use crate::schedule::Effect;

const DIAGNOSE_EVERY: Duration = Duration::from_secs(2);

pub async fn wake(session: &Session, flags: &WakeFlags) -> Result<()> {
    let subject = Subject::find_owner(session, &flags.name).await?;
    let name = &subject.id.name;
    if subject.scheduled() == Effect::Paused {
        return Err(unable!(
            "a window of its schedule pauses {name} now; change the schedule to wake it"
        ));
    }
    // An Activation with no workload can still be paused.
    let workload = subject.target();
    let (token, began) = (session::token(), clock::now());
    if subject.is_paused {
        let lift = json!({PAUSED_ANNOTATION: null, FORCING_ANNOTATION: null});
        session.annotate(&subject, lift).await?;
        say!("Lifted the pause of {name}.");
        if workload.is_err() {
            return Ok(());
        }
    }
    let workload = workload?;
    session.annotate(&subject, json!({WAKE_ANNOTATION: token, SLEEP_ANNOTATION: null})).await?;
    say!("Asked wakegate to wake {workload}.");
    let Some(limit) = (!flags.no_wait).then_some(flags.timeout) else { return Ok(()) };

    let (mut is_observed, mut finding, mut diagnose_at) = (false, None, began + DIAGNOSE_EVERY);
    let awake = poll(limit, async || {
        let now = subject.read_again(session).await?;
        let was_observed = is_observed;
        is_observed |= now.status.observed_wake != subject.status.observed_wake;
        if is_observed && now.status.state == Some(Phase::Awake) && now.starting().next().is_none()
        {
            return Ok(Some(()));
        }
        if is_observed && !was_observed {
            say!("Waking: waiting for a pod to serve.");
        }
        if now.is_paused {
            return Err(unable!("{name} was paused again in the meantime"));
        }
        if !is_observed && session::REACTION_TIMEOUT.deadline(began) <= clock::now() {
            return Err(still_pending(session, &now));
        }
        if diagnose_at <= clock::now() {
            let latest = now.diagnose(session).await.summary();
            if let Some(news) = latest.filter(|it| Some(it) != finding.as_ref()) {
                say!("  {news}");
                finding = Some(news);
            }
            diagnose_at = clock::now() + DIAGNOSE_EVERY;
        }
        Ok(None)
    });
    match awake.await? {
        Some(()) => say!("{name} is awake after {}.", HumanDuration(clock::now() - began)),
        None if !is_observed => {
            return Err(still_pending(session, &*subject.read_again(session).await?));
        }
        None => {
            let cause = subject.read_again(session).await?.diagnose(session).await.summary();
            let cause = cause
                .unwrap_or_else(|| format!("see {}", session.suggest_for("explain", &subject)));
            return Err(unable!("{name} is not awake after {limit}: {cause}"));
        }
    }
    Ok(())
}

pub async fn sleep(session: &Session, flags: &SleepFlags) -> Result<()> {
    let subject = Subject::find_owner(session, &flags.name).await?;
    let (name, pause, workload) = (&subject.id.name, flags.pause, subject.target()?);
    let scale = match &subject {
        Subject::Activation(it) => it.declared.iter().find_map(|declared| declared.scale.as_ref()),
        Subject::Environment(_) => None,
    };
    // wakegate checks this too, so a user who may not read the workload can still ask.
    if let Some(scale) = scale
        && let Err(error) =
            check_scale_down(&session.cluster, &session.namespace, &scale.target).await
        && error.fault().is_some_and(|fault| fault.reason == Reason::ScaleDownDeletesVolumes)
    {
        return Err(unable!("{error}"));
    }
    let stays_paused = pause || subject.is_paused;
    if scale.is_some_and(|scale| scale.min > 0) && !stays_paused {
        return Err(unable!("{name} has scale.min above 0, so it would wake at once; use --pause"));
    }
    if subject.scheduled().min_replicas() > 0 && !stays_paused {
        return Err(unable!(
            "its schedule keeps {name} awake now, so it would wake at once; use --pause"
        ));
    }
    if scale.is_some()
        && !stays_paused
        && let Some(other) = awake_companion(session, name).await
    {
        return Err(unable!(
            "{other} is awake and names {name} in wakeWith, so it would wake at once; put {other} to sleep first, or use --pause"
        ));
    }
    let mut annotations = json!({SLEEP_ANNOTATION: session::token(), WAKE_ANNOTATION: null});
    if pause {
        annotations[PAUSED_ANNOTATION] = json!("true");
    }
    session.annotate(&subject, annotations).await?;
    say!("Asked wakegate to put {workload} to sleep. Open requests get up to 30s to finish.");
    if subject.kind == Kind::Environment {
        let wake = session.suggest_for("wake", &subject);
        say!("Running Jobs are waited for, however long they take; {wake} calls it off.");
    }
    if subject.status.path == Some(TrafficPath::Direct) {
        say!("wakegate first returns to the path. Direct connections end with their pods.");
    }
    if scale.is_some_and(|scale| scale.by != ScaledBy::Wakegate) {
        say!("KEDA writes its count, and will write zero after the ScaledObject's cooldownPeriod.");
        return Ok(());
    }
    let Some(limit) = (!flags.no_wait).then_some(flags.timeout) else { return Ok(()) };

    let is_done = |now: &Subject| now.status.observed_sleep != subject.status.observed_sleep;
    if subject.until(session, limit, is_done).await?.is_none() {
        return Err(still_pending(session, &*subject.read_again(session).await?));
    }
    if subject.kind == Kind::Environment {
        say!("Its entries and workers are shutting down, and the other members follow.");
        let has_no_pod = |now: &Subject| {
            now.status.activity.as_ref().is_some_and(|it| (it.pods, it.starting) == (0, 0))
        };
        if subject.until(session, limit, has_no_pod).await?.is_none() {
            let status = session.suggest_for("status", &subject);
            return Err(unable!("not every member is at zero after {limit}; see {status}"));
        }
    }
    say!("{workload} is at zero, and its pods are shutting down.");
    if stays_paused {
        say!("{}", paused_notice(session, &subject));
    } else {
        say!("{name} is asleep. The next request wakes it.");
    }
    Ok(())
}

pub fn paused_notice(session: &Session, subject: &StoredObject) -> String {
    let wake = session.suggest_for("wake", subject);
    format!("{} is paused: requests get 503 until {wake}.", subject.id.name)
}

fn still_pending(session: &Session, subject: &StoredObject) -> Error {
    let fault = session::fault(subject).map(|fault| fault.message.clone());
    let cause = fault.unwrap_or_else(|| match (subject.kind, session::ready_condition(subject)) {
        (Kind::Environment, Some(_)) => {
            format!("see {}", session.suggest_for("explain", subject))
        }
        _ => session::unanswered(subject),
    });
    unable!("the request stands, but has not been carried out yet: {cause}")
}

/// An Activation that keeps this one awake, as far as the user may see.
async fn awake_companion(session: &Session, name: &Name) -> Option<Name> {
    let all = session::list(&session.activations(), ListParams::default()).await.ok()?;
    let keeps_awake = |other: &StoredActivation| {
        let Ok(declared) = &other.declared else { return false };
        declared.wake_with.contains(name)
            && matches!(other.status.state, Some(Phase::Awake | Phase::Waking))
    };
    all.into_iter()
        .filter_map(StoredActivation::of)
        .filter(|it| it.id.name != *name)
        .find(keeps_awake)
        .map(|it| it.object.id.name)
}

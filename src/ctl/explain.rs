//! `wakegate explain`: what the cluster and the running wakegate know about a service or an
//! Environment, in words.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::error::{Result, unable};
use super::flags::SubjectName;
use super::session::{self, Session, list};
use super::subject::{Subject, describe_stored};
use super::terminal::{age, say};
use crate::kubernetes::Diagnosis;
use crate::kubernetes::crd::{EXPLAIN_ANNOTATION, Explanation, PodNote, RequestNote, StoredObject};
use crate::model::{PathStatus, Phase, Timeout};
use crate::schedule::Effect;

pub async fn explain(session: &Session, name: &SubjectName, timeout: Timeout) -> Result<()> {
    let subject = Subject::find_owner(session, name).await?;
    let (mut diagnosis, answer) =
        tokio::join!(subject.diagnose(session), ask(session, &subject, timeout));
    let (subject, explanation) = match answer {
        Ok(answered) => {
            let explanation = answered.status.explanation.clone();
            (answered, explanation)
        }
        Err(error) => {
            diagnosis.unseen.push(format!("what wakegate itself sees: {error}"));
            (subject, None)
        }
    };
    say!("{}", headline(&subject));
    let path = session::path(&subject);
    path.iter().for_each(|it| say!("{}", session::describe_path(it)));

    for pod in explanation.iter().flat_map(|it| &it.pods).filter(|it| it.state == "Early") {
        diagnosis.forget_probe_failure(&pod.name);
    }
    let fault = session::fault(&subject);
    diagnosis.causes.retain(|cause| fault.is_none_or(|fault| fault.message != *cause));
    let fault = fault.map(|it| format!("{} ({})", it.message, it.reason));
    section("Its configuration needs fixing", fault.or(subject.invalid()));

    let wake = session.suggest_for("wake", &subject);
    let paused = format!("it is paused, so requests get 503; {wake} lifts that");
    let scheduled = "a window of its schedule pauses it now, so requests get 503".to_owned();
    let scheduled = (subject.scheduled() == Effect::Paused).then_some(scheduled);
    let mut blocks: Vec<_> = subject
        .is_paused
        .then_some(paused)
        .into_iter()
        .chain(scheduled)
        .chain(diagnosis.causes)
        .collect();
    if !blocks.iter().any(|cause| cause.contains(Diagnosis::REFUSED)) {
        blocks.extend(explanation.iter().flat_map(|it| &it.pods).find_map(refused_connection));
    }
    let is_asleep = subject.status.state == Some(Phase::Asleep);
    if is_asleep && blocks.is_empty() && session::fault(&subject).is_none() {
        say!("Nothing was found that would block a wake.");
    }
    let is_serving = subject.status.state == Some(Phase::Awake);
    section(if is_serving { "What holds pods back" } else { "What blocks a wake" }, blocks);
    section("On the way", diagnosis.progress);
    if let Some(explanation) = explanation {
        let callers = callers(session, &explanation).await;
        print_explanation(*explanation, path.as_ref(), &callers);
    }
    section("Not known", diagnosis.unseen);
    for (index, line) in describe_stored(&subject).iter().enumerate() {
        if index == 0 {
            say!("");
        }
        say!("{line}");
    }
    Ok(())
}

/// Asks the leader to write its view into the status, then removes the request.
async fn ask(session: &Session, subject: &Subject, timeout: Timeout) -> Result<Subject> {
    let token = session::token();
    session.annotate(subject, json!({EXPLAIN_ANNOTATION: token})).await?;
    // Any new answer will do, such as that to someone who asked a moment later.
    let is_answered = |it: &Subject| {
        let answered = it.status.explanation.as_ref().map(|it| &it.token);
        answered.is_some_and(|answered| {
            Some(answered) != subject.status.explanation.as_ref().map(|it| &it.token)
        })
    };
    let answered = subject.until(session, timeout, is_answered).await;
    // Request paths must not stay in the status. If this fails, the next explain clears them.
    let _ = session.annotate(subject, json!({EXPLAIN_ANNOTATION: null})).await;
    answered?.ok_or_else(|| unable!("{}", session::unanswered(subject)))
}

fn headline(subject: &StoredObject) -> String {
    let (id, status) = (&subject.id, &subject.status);
    let Some(state) = status.state else { return format!("{id} has no known state.") };
    let state = format!("{state:?}").to_lowercase();
    let Some(activity) = &status.activity else { return format!("{id} is {state}.") };
    format!(
        "{id} is {state}: {} pod(s) serving, {} starting, {} request(s) held.",
        activity.pods, activity.starting, activity.held
    )
}

/// Names a pod that refuses wakegate's connections. Without a readiness probe on that port,
/// Kubernetes calls it ready, and the cluster's objects show nothing.
fn refused_connection(pod: &PodNote) -> Option<String> {
    let note = pod.note.as_deref().filter(|_| pod.state == "Ready")?;
    let is_refused = ["it does not accept connections", "nothing listens on port"];
    is_refused
        .iter()
        .any(|it| note.starts_with(it))
        .then(|| format!("pod {} is ready, but {note}; {}", pod.name, Diagnosis::REFUSED))
}

fn print_explanation(explanation: Explanation, path: Option<&PathStatus>, callers: &Callers) {
    let request = |it: &RequestNote| request(it, callers);
    let open = |it: &RequestNote| format!("{}, open for {}", request(it), age(it.since.0));
    section(
        "Open requests and streams that keep it awake",
        explanation.open_requests.iter().map(open),
    );
    let last =
        explanation.last_request.map(|it| format!("{}, {} ago", request(&it), age(it.since.0)));
    let title = match path {
        Some(_) => "The last request that wakegate saw (it sees none while the path is Direct)",
        None => "The last request",
    };
    section(title, last);
    section("Ejected pods", explanation.ejections.unwrap_or_default());
    section("Sleeping and waking", explanation.notes);
    let pods = explanation.pods.into_iter().map(|pod| {
        let note = pod.note.map(|note| format!(": {note}")).unwrap_or_default();
        format!("{} is {}{note}", pod.name, pod.state)
    });
    section("Pods", pods);
}

/// The pods that requests came from, by address.
type Callers = BTreeMap<String, String>;

/// Finds the pods that requests came from. It uses the user's own rights, so it shows no pod that
/// the user may not see.
async fn callers(session: &Session, explanation: &Explanation) -> Callers {
    let requests = explanation.open_requests.iter().chain(&explanation.last_request);
    let addresses: BTreeSet<IpAddr> =
        requests.filter_map(|it| it.caller.as_ref()?.parse().ok()).collect();
    let look_up = async |address: IpAddr| {
        let params =
            ListParams::default().fields(&format!("status.podIP={address},status.phase=Running"));
        let own = list(&session.api::<Pod>(), params.clone()).await.unwrap_or_default();
        let pods = match own.is_empty() {
            true => list(&session.cluster.api::<Pod>(None), params).await.ok()?,
            false => own,
        };
        // On the host's network, the address is that of the node.
        let pod = pods
            .iter()
            .find(|it| it.spec.as_ref().is_some_and(|it| it.host_network != Some(true)))?;
        let namespace = pod.namespace().filter(|it| **it != *session.namespace);
        let prefix = namespace.map(|it| format!("{it}/")).unwrap_or_default();
        Some((address.to_string(), format!("pod {prefix}{}", pod.name_any())))
    };
    join_all(addresses.into_iter().map(look_up)).await.into_iter().flatten().collect()
}

fn request(note: &RequestNote, callers: &Callers) -> String {
    let service = note.service.as_ref().map(|service| format!(" to {service}"));
    let agent = note.user_agent.as_ref().map(|agent| format!(" from {agent}"));
    let caller =
        note.caller.as_ref().map(|it| format!(" (called by {})", callers.get(it).unwrap_or(it)));
    let rest: String = [service, agent, caller].into_iter().flatten().collect();
    format!("{} {}{rest}", note.method, note.path)
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            say!("");
            say!("{title}:");
        }
        say!("  - {line}");
    }
}

//! `wakegate sleep --force`: stops one service now, and never anything else.
//!
//! A forced delete that follows a graceful one leaves the process running. So the order is: pause,
//! force-delete the pods, write zero, remove any replacements.

mod ownership;

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;

use self::ownership::{Owned, OwnedPod, Ownership, ScaleTarget};
use super::error::{Result, cannot, unable};
use super::flags::SleepFlags;
use super::session::{self, Session, poll};
use super::subject::Subject;
use super::terminal::say;
use super::wake_sleep::paused_notice;
use crate::clock;
use crate::kubernetes::crd::{FORCING_ANNOTATION, PAUSED_ANNOTATION};
use crate::kubernetes::{StoredActivation, call, check_scale_down, found, patching};
use crate::model::{Name, Timeout};

const MAX_CONCURRENT_DELETES: usize = 32;
/// How long no new pod must appear before the controllers count as having seen the zero.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
const SETTLE_TIMEOUT: Timeout = Timeout::After(Duration::from_secs(30));

pub async fn force(session: &Session, flags: &SleepFlags) -> Result<()> {
    let Subject::Activation(activation) = Subject::find_owner(session, &flags.name).await? else {
        return Err(unable!("--force is for an Activation; --pause keeps an Environment asleep"));
    };
    let name = &activation.id.name;
    let workload = session::workload(&activation)?;
    let checked = check_scale_down(&session.cluster, &session.namespace, workload).await;
    checked.map_err(cannot(format!("stop {name}")))?;
    if &*workload.kind == "StatefulSet" && !flags.allow_statefulset {
        return Err(unable!(
            "forcing {workload} could leave two pods with one identity and one volume; add --allow-statefulset to accept that"
        ));
    }
    let mut ownership = Ownership::resolve(session, &activation, workload).await?;
    let owned = ownership.owned().await?;
    for unowned in ownership.unowned_pods(&activation, &owned).await {
        say!(
            "Leaving pod {unowned} alone: the Service selects it, but {workload} is not its recorded owner."
        );
    }
    if flags.dry_run {
        say!("Would pause {name}.");
        owned.pods.iter().for_each(|pod| report("Would force-delete", pod));
        owned.targets.iter().for_each(|it| say!("Would scale {} to zero.", it.name));
        say!("Nothing was changed.");
        return Ok(());
    }

    // The second annotation keeps wakegate from writing zero before the pods are gone.
    let pause = json!({PAUSED_ANNOTATION: "true", FORCING_ANNOTATION: "true"});
    session.annotate(&activation, pause).await?;
    say!("Paused {name}.");
    let stopped = stop(session, &activation, &mut ownership, owned).await;
    let released = session.annotate(&activation, json!({FORCING_ANNOTATION: null})).await;
    say!("{}", paused_notice(session, &activation));
    stopped.and(released)
}

async fn stop(
    session: &Session,
    activation: &StoredActivation,
    ownership: &mut Ownership<'_>,
    owned: Owned,
) -> Result<()> {
    let mut deleted = HashSet::new();
    delete(session, &owned.pods, &mut deleted).await?;
    if let Some(count) = ownership.replicas().filter(|count| *count > 1) {
        // Without the right to write status, only the running wakegate remembers the count.
        let (api, name) = (session.activations(), &activation.id.name);
        let record =
            json!({"metadata": {"uid": activation.uid}, "status": {"restoreReplicas": count}});
        _ = call(api.patch_status(name, &patching(), &Patch::Merge(record))).await;
    }
    for target in &owned.targets {
        write_zero(target).await?;
    }
    let mut last_seen = clock::now();
    let settled = poll(SETTLE_TIMEOUT, async || {
        let owned = ownership.owned().await?;
        if delete(session, &owned.pods, &mut deleted).await? > 0 || owned.is_growing {
            last_seen = clock::now();
        }
        Ok((clock::now() - last_seen >= QUIET_PERIOD).then_some(()))
    });
    let explain = session.suggest_for("explain", activation);
    settled
        .await?
        .ok_or_else(|| unable!("its pods keep being replaced; {explain} may tell by what"))
}

/// Force-deletes the pods that are not in `deleted`, and returns how many that was.
async fn delete(
    session: &Session,
    pods: &[OwnedPod],
    deleted: &mut HashSet<Name>,
) -> Result<usize> {
    let api = session.api::<Pod>();
    let delete_one = async |pod: &OwnedPod| {
        let same = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
        let now = DeleteParams::default().grace_period(0).preconditions(same);
        match call(api.delete(&pod.name, &now)).await {
            Ok(_) => report("Force-deleted", pod),
            // It is gone, or another pod has its name by now.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return Err(cannot(format!("delete pod {}", pod.name))(error)),
        }
        Ok(pod.uid.clone())
    };
    let new = pods.iter().filter(|pod| !deleted.contains(&pod.uid));
    let outcomes = stream::iter(new).map(delete_one).buffer_unordered(MAX_CONCURRENT_DELETES);
    let outcomes: Vec<_> = outcomes.collect().await;
    deleted.extend(outcomes.iter().flatten().cloned());
    outcomes.into_iter().try_fold(0, |count, outcome| outcome.map(|_| count + 1))
}

fn report(action: &str, pod: &OwnedPod) {
    let OwnedPod { name, node, was_terminating, .. } = pod;
    match node.as_ref().filter(|_| *was_terminating) {
        Some(node) => say!(
            "{action} pod {name}. It was already terminating, so its process may live on until its grace period ends, on node {node}."
        ),
        None => say!("{action} pod {name}."),
    }
}

async fn write_zero(target: &ScaleTarget) -> Result<()> {
    let ScaleTarget { api, name, uid } = target;
    let zero = Patch::Merge(json!({"metadata": {"uid": uid}, "spec": {"replicas": 0}}));
    let written = found(call(api.patch_scale(&name.name, &patching(), &zero)).await);
    if written.map_err(cannot(format!("scale {name} to zero")))?.is_some() {
        say!("Scaled {name} to zero.");
    }
    Ok(())
}

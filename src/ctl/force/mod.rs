//! `wakegate sleep --force`: stops one service now, and never anything else.
//!
//! A forced delete that follows a graceful one leaves the process running. So the order is: pause,
//! force-delete the pods, write zero, remove any replacements.

mod lineage;

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;

use self::lineage::{Family, Lineage, Member, Scalable};
use super::power::paused_notice;
use super::session::{self, Session, poll};
use super::terminal::say;
use super::{Result, cannot, unable};
use crate::clock;
use crate::kubernetes::crd::{FORCING_ANNOTATION, PAUSED_ANNOTATION};
use crate::kubernetes::{Stored, call, check_scale_down, patching};
use crate::model::{Name, Timeout};

const DELETES_AT_ONCE: usize = 32;
/// With no new pod for this long, the controllers have taken in the zero.
const QUIET: Duration = Duration::from_secs(1);
const SETTLING: Timeout = Timeout::After(Duration::from_secs(30));

pub struct Force {
    pub dry_run: bool,
    /// The user accepts that two pods of a StatefulSet may share an identity and a volume.
    pub allow_stateful_set: bool,
}

pub async fn force(session: &Session, name: &Name, options: &Force) -> Result<()> {
    let activation = session.activation(name).await?;
    let workload = session::workload(&activation)?;
    let checked = check_scale_down(&session.cluster, &session.namespace, workload).await;
    checked.map_err(cannot(format!("stop {name}")))?;
    if &*workload.kind == "StatefulSet" && !options.allow_stateful_set {
        return Err(unable!(
            "forcing {workload} could leave two pods with one identity and one volume; add --allow-statefulset to accept that"
        ));
    }
    let mut lineage = Lineage::trace(session, &activation, workload).await?;
    let family = lineage.family().await?;
    for stranger in lineage.strangers(&activation, &family).await {
        say!(
            "Leaving pod {stranger} alone: the Service selects it, but {workload} is not its recorded owner."
        );
    }
    if options.dry_run {
        say!("Would pause {name}.");
        family.pods.iter().for_each(|pod| report("Would force-delete", pod));
        family.scalables.iter().for_each(|it| say!("Would scale {} to zero.", it.name));
        say!("Nothing was changed.");
        return Ok(());
    }

    // The second annotation keeps wakegate from writing zero before the pods are gone.
    let pause = json!({PAUSED_ANNOTATION: "true", FORCING_ANNOTATION: "true"});
    session.annotate(&activation, pause).await?;
    say!("Paused {name}.");
    let stopped = stop(session, &activation, &mut lineage, family).await;
    let released = session.annotate(&activation, json!({FORCING_ANNOTATION: null})).await;
    say!("{}", paused_notice(name));
    stopped.and(released)
}

async fn stop(
    session: &Session,
    activation: &Stored,
    lineage: &mut Lineage<'_>,
    family: Family,
) -> Result<()> {
    let mut deleted = HashSet::new();
    delete(session, &family.pods, &mut deleted).await?;
    if let Some(count) = lineage.replicas().filter(|count| *count > 1) {
        // Without the right to write status, only the running wakegate remembers the count.
        let api = session.cluster.activations(Some(&session.namespace));
        let record =
            json!({"metadata": {"uid": activation.uid}, "status": {"restoreReplicas": count}});
        _ = call(api.patch_status(&activation.id.name, &patching(), &Patch::Merge(record))).await;
    }
    for scalable in &family.scalables {
        write_zero(scalable).await?;
    }
    let mut last_seen = clock::now();
    let settled = poll(SETTLING, async || {
        let family = lineage.family().await?;
        if delete(session, &family.pods, &mut deleted).await? > 0 || family.is_growing {
            last_seen = clock::now();
        }
        Ok((clock::now() - last_seen >= QUIET).then_some(()))
    });
    let name = &activation.id.name;
    settled.await?.ok_or_else(|| {
        unable!("its pods keep being replaced; `wakegate explain {name}` may tell by what")
    })
}

/// Deletes those that are not among the `deleted`, and returns how many that was.
async fn delete(session: &Session, pods: &[Member], deleted: &mut HashSet<Name>) -> Result<usize> {
    let api = session.api::<Pod>();
    let delete_one = async |pod: &Member| {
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
    let outcomes = stream::iter(new).map(delete_one).buffer_unordered(DELETES_AT_ONCE);
    let outcomes: Vec<_> = outcomes.collect().await;
    deleted.extend(outcomes.iter().flatten().cloned());
    outcomes.into_iter().try_fold(0, |count, outcome| outcome.map(|_| count + 1))
}

fn report(action: &str, pod: &Member) {
    let Member { name, node, was_terminating, .. } = pod;
    match node.as_ref().filter(|_| *was_terminating) {
        Some(node) => say!(
            "{action} pod {name}. It was already terminating, so its process may live on until its grace period ends, on node {node}."
        ),
        None => say!("{action} pod {name}."),
    }
}

async fn write_zero(scalable: &Scalable) -> Result<()> {
    let Scalable { api, name, uid } = scalable;
    let zero = Patch::Merge(json!({"metadata": {"uid": uid}, "spec": {"replicas": 0}}));
    let written = super::found(call(api.patch_scale(&name.name, &patching(), &zero)).await);
    if written.map_err(cannot(format!("scale {name} to zero")))?.is_some() {
        say!("Scaled {name} to zero.");
    }
    Ok(())
}

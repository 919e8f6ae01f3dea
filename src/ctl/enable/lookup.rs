//! Finds the Service that the user names, and the workload behind it.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use crate::ctl::error::{Result, cannot, unable};
use crate::ctl::flags::EnableFlags;
use crate::ctl::session::{Session, list};
use crate::kubernetes::{Selector, call, check_scale_down, found, read_scale, template_labels};
use crate::model::{Name, WorkloadRef};

pub async fn find_service(session: &Session, name: &Name) -> Result<Option<Service>> {
    let service = found(call(session.api::<Service>().get(name)).await);
    service.map_err(session.failed(format!("read Service {name}")))
}

pub async fn read_service(session: &Session, name: &Name) -> Result<Service> {
    let service = find_service(session, name).await?;
    service.ok_or_else(|| unable!("namespace {} has no Service {name}", session.namespace))
}

/// The workload that the flags name or else the selector matches, if it may be put to sleep.
pub async fn scalable_workload(
    session: &Session,
    flags: &EnableFlags,
    selector: &Selector,
) -> Result<WorkloadRef> {
    let Session { cluster, namespace, .. } = session;
    let workload = match &flags.workload {
        Some(named) => {
            let scale = read_scale(cluster, namespace, named).await;
            scale.map(|_| named.clone()).map_err(cannot("use that workload"))?
        }
        None => find_workload(session, selector).await?,
    };
    check_scale_down(cluster, namespace, &workload).await.map_err(cannot("use that workload"))?;
    Ok(workload)
}

pub async fn find_workload(session: &Session, selector: &Selector) -> Result<WorkloadRef> {
    let mut matching = Vec::new();
    for kind in [ApiResource::erase::<Deployment>(&()), ApiResource::erase::<StatefulSet>(&())] {
        let client = session.cluster.client.clone();
        let api = Api::<DynamicObject>::namespaced_with(client, &session.namespace, &kind);
        let all = list(&api, ListParams::default()).await;
        let all = all.map_err(session.failed(format!("list {}", kind.plural)))?;
        matching.extend(all.iter().filter_map(|object| {
            template_labels(&object.data).filter(|labels| selector.matches(labels))?;
            let (api_version, kind) = (kind.api_version.as_str().into(), kind.kind.as_str().into());
            Some(WorkloadRef { api_version, kind, name: object.name_any().parse().ok()? })
        }));
    }
    let which = match &matching[..] {
        [only] => return Ok(only.clone()),
        [] => "no Deployment or StatefulSet".to_owned(),
        several => several.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "),
    };
    Err(unable!("the selector {selector} matches {which}; name one with --workload KIND/NAME"))
}

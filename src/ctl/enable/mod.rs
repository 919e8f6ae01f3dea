//! `wakegate enable`: from a Service to the objects that let it scale to zero.

mod announce;
mod apply;
mod plan;
mod protocols;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Api;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ListParams};

pub use self::announce::announce;
use self::plan::Plan;
use super::error::{Result, cannot, unable};
use super::flags::EnableFlags;
use super::session::{Session, list};
use super::terminal::{self, say};
use crate::kubernetes::{
    FRONT_FOR, Selector, TARGET_PORT, call, check_scale_down, found, read_scale, template_labels,
};
use crate::model::{Name, WorkloadRef};

pub async fn enable(session: &Session, flags: &EnableFlags) -> Result<()> {
    let (name, namespace) = (&flags.service, &session.namespace);
    let service = read_service(session, name).await?;
    let Some(selector) = Selector::of(&service) else {
        return match service.annotations().get(FRONT_FOR) {
            Some(activation) if flags.apply => {
                say!("Service {name} is already the front of Activation {activation}.");
                Ok(())
            }
            Some(activation) => {
                Err(unable!("Service {name} is already the front of Activation {activation}"))
            }
            None => Err(unable!("Service {name} has no selector, so its workload cannot be found")),
        };
    };
    let workload = match &flags.workload {
        Some(named) => {
            let scale = read_scale(&session.cluster, namespace, named).await;
            scale.map(|_| named.clone()).map_err(cannot("use that workload"))?
        }
        None => find_workload(session, &selector).await?,
    };
    check_scale_down(&session.cluster, namespace, &workload)
        .await
        .map_err(cannot("use that workload"))?;
    let pod = protocols::pod_template(session, &workload).await.unwrap_or_else(|error| {
        terminal::eprint(format!("Note: the pods' probes were not looked at: {error}"));
        None
    });
    if service_has_placeholder(&service) {
        return Err(unable!(
            "Service {name} has a selector, but also the targetPort {TARGET_PORT} of a front; give it the pods' ports"
        ));
    }
    let ports = protocols::find(&service, pod.as_ref(), !flags.hosts.is_empty());
    let plan = Plan::new(flags, namespace, service, selector, &workload, &ports)?;
    warn_of_policies(session).await;
    if flags.apply {
        return apply::apply(session, &plan).await;
    }
    ports.iter().for_each(|it| terminal::eprint(protocols::describe(&it.port)));
    Ok(plan.yaml()?.lines().try_for_each(terminal::print)?)
}

async fn read_service(session: &Session, name: &Name) -> Result<Service> {
    let service = found(call(session.api::<Service>().get(name)).await);
    let service = service.map_err(session.failed(format!("read Service {name}")))?;
    service.ok_or_else(|| unable!("namespace {} has no Service {name}", session.namespace))
}

fn service_has_placeholder(service: &Service) -> bool {
    let mut ports = plan::ports(service).iter();
    ports.any(|it| matches!(&it.target_port, Some(IntOrString::String(it)) if it == TARGET_PORT))
}

async fn find_workload(session: &Session, selector: &Selector) -> Result<WorkloadRef> {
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

/// Warns of NetworkPolicies, which may block the requests that now come from wakegate's pods.
async fn warn_of_policies(session: &Session) {
    let policies = list(&session.api::<NetworkPolicy>(), ListParams::default()).await;
    let names: Vec<_> = policies.iter().flatten().map(ResourceExt::name_any).collect();
    if !names.is_empty() {
        let names = names.join(", ");
        terminal::eprint(format!(
            "Note: NetworkPolicies ({names}) must let wakegate's pods reach these pods."
        ));
    }
}

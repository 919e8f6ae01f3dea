//! The view of a Service: its ports, its selector and wakegate's marks on it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ListParams;

use super::blocker::FrontBlocker;
use super::family::Family;
use super::leave_record::{LEAVE_ANNOTATION, LeaveRecord};
use super::selector::{DIVERTED, Selector};
use super::view::{MANAGER, SERVICE_MANAGER_LABEL, View, is_tcp};
use crate::model::{Name, PortName};

/// Our name in `managedFields`.
const MANAGER_NAME: &str = "wakegate";

/// Names the Activation that a Service is the front of. It is also the owner's consent.
pub const FRONT_FOR: &str = "wakegate.dev/front-for";

#[derive(Debug, PartialEq)]
pub struct ServiceView {
    pub uid: Option<String>,
    /// Kept only in place, so that any other Service's view stays equal when its status changes.
    pub version: Option<String>,
    pub ports: Vec<ServicePort>,
    pub families: Box<[Family]>,
    pub blocker: Option<FrontBlocker>,
    /// Some port's `targetPort` is a number.
    pub has_numeric_target: bool,
    pub selector: Option<Selector>,
    pub is_diverted: bool,
    /// `managedFields` has wakegate as the selector's manager.
    pub has_our_selector: bool,
    /// It has `publishNotReadyAddresses`.
    pub publishes_all_pods: bool,
    /// It has `sessionAffinity: ClientIP`.
    pub has_affinity: bool,
    /// Where its TCP ports lead in the pods that it selects.
    pub targets: Box<[(PortName, IntOrString)]>,
    /// wakegate created it.
    pub is_ours: bool,
    pub front_for: Option<String>,
    pub leave: Option<Arc<LeaveRecord>>,
}

impl ServiceView {
    pub fn is_in_place(&self) -> bool {
        self.leave.as_ref().is_some_and(|it| it.in_place)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: PortName,
    pub number: i32,
    pub is_tcp: bool,
    pub app_protocol: Option<String>,
}

impl View for ServiceView {
    type Object = Service;
    const KIND: &'static str = "Service";

    fn service<'a>(name: Option<&'a str>, _: Option<&'a str>) -> Option<&'a str> {
        name
    }

    fn selector(service: &Name) -> ListParams {
        ListParams::default().fields(&format!("metadata.name={service}"))
    }

    fn of(service: Service) -> Self {
        let front_for = service.annotations().get(FRONT_FOR).map(|name| name.trim().to_owned());
        let leave = service.annotations().get(LEAVE_ANNOTATION);
        let leave: Option<Arc<LeaveRecord>> = leave.and_then(|it| serde_json::from_str(it).ok());
        let is_ours = service.labels().get(SERVICE_MANAGER_LABEL).is_some_and(|it| it == MANAGER);
        let selector = Selector::of(&service);
        let ours = service.managed_fields().iter();
        let mut ours = ours.filter(|it| it.manager.as_deref() == Some(MANAGER_NAME));
        let has_our_selector = ours.any(|it| {
            it.fields_v1.as_ref().is_some_and(|it| !it.0["f:spec"]["f:selector"].is_null())
        });
        let spec = service.spec.unwrap_or_default();
        let families = spec.ip_families.iter().flatten().map(|it| Family::named(it));
        let all = spec.ports.as_deref().unwrap_or_default();
        let name = |port: &v1::ServicePort| port.name.as_deref().unwrap_or_default().into();
        let target =
            |it: &v1::ServicePort| it.target_port.clone().unwrap_or(IntOrString::Int(it.port));
        let targeted = all.iter().filter(|it| selector.is_some() && is_tcp(it.protocol.as_ref()));
        let ports = all.iter().map(|port| ServicePort {
            name: name(port),
            number: port.port,
            is_tcp: is_tcp(port.protocol.as_ref()),
            app_protocol: port.app_protocol.clone(),
        });
        Self {
            uid: service.metadata.uid,
            version: service
                .metadata
                .resource_version
                .filter(|_| leave.as_ref().is_some_and(|it| it.in_place)),
            ports: ports.collect(),
            families: families.collect(),
            blocker: FrontBlocker::of(&spec),
            has_numeric_target: all.iter().any(|it| matches!(target(it), IntOrString::Int(_))),
            targets: targeted.map(|port| (name(port), target(port))).collect(),
            selector,
            is_diverted: spec.selector.as_ref().is_some_and(|it| it.contains_key(DIVERTED)),
            has_our_selector,
            publishes_all_pods: spec.publish_not_ready_addresses == Some(true),
            has_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
            is_ours,
            front_for,
            leave,
        }
    }
}

//! Views: Services and EndpointSlices, cut down to the fields that wakegate needs.

use std::fmt;

use kube::api::ListParams;
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::model::Name;

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const SERVICE_MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const SLICE_MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
/// Our value for those two labels.
pub const MANAGER: &str = "wakegate.dev";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceName {
    pub namespace: Name,
    pub name: Name,
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What is kept of a kind of object that belongs to a Service.
pub trait View: Sized + PartialEq + Send + 'static {
    type Object: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + fmt::Debug
        + Send;
    const KIND: &'static str;

    /// The Service that an object is or belongs to, given its name and its [`SERVICE_LABEL`].
    fn service<'a>(name: Option<&'a str>, label: Option<&'a str>) -> Option<&'a str>;
    fn selector(service: &Name) -> ListParams;
    fn of(object: Self::Object) -> Self;
}

/// A view, with the names of its object and of the Service that it belongs to.
pub struct Record<T> {
    pub namespace: Name,
    pub name: Box<str>,
    pub service: Option<Name>,
    /// The view, or why the object could not be decoded.
    pub view: Result<T, String>,
}

impl<T> Record<T> {
    pub fn service_name(&self) -> Option<ServiceName> {
        Some(ServiceName { namespace: self.namespace.clone(), name: self.service.clone()? })
    }
}

impl<T: View> Record<T> {
    pub fn of(object: DeserializeGuard<T::Object>) -> Option<Self> {
        let metadata = object.meta();
        let (namespace, name) =
            (metadata.namespace.as_ref()?.parse().ok()?, metadata.name.clone()?);
        let label = object.labels().get(SERVICE_LABEL).map(String::as_str);
        let service = T::service(Some(&name), label).and_then(|name| name.parse().ok());
        let view = object.0.map(T::of);
        let view = view.map_err(|bad| format!("cannot decode {} {name}: {}", T::KIND, bad.error));
        Some(Self { namespace, name: name.into(), service, view })
    }
}

pub(super) fn is_tcp(protocol: Option<&String>) -> bool {
    protocol.is_none_or(|protocol| protocol == "TCP")
}

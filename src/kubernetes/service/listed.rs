//! A Service or an EndpointSlice from a list, which is decoded only if it is needed.
//!
//! Most of a cluster's are not, and skipping one costs a fraction of decoding it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::core::DeserializeGuard;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::leave_record::LEAVE_ANNOTATION;
use super::view::{Record, SERVICE_LABEL, ServiceName, View};

/// One item of a list.
pub struct Listed {
    /// The Service that it is or belongs to.
    pub service: Option<ServiceName>,
    pub has_leave_record: bool,
    json: Box<[u8]>,
}

/// The part of an object that says whether the rest is needed.
#[derive(Deserialize)]
pub struct PartialObject<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    labels: Option<BTreeMap<Text<'a>, Option<Text<'a>>>>,
    annotations: Option<BTreeMap<Text<'a>, IgnoredAny>>,
}

/// A string that is copied only if it has escapes. serde would copy every `Cow` inside a map.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Metadata<'_> {
    fn service<T: View>(&self) -> Option<ServiceName> {
        let label = self.labels.iter().flatten().find(|(key, _)| key.0 == SERVICE_LABEL);
        let label = label.and_then(|(_, value)| Some(&*value.as_ref()?.0));
        let name = T::service(self.name.as_ref().map(|it| &*it.0), label)?.parse().ok()?;
        Some(ServiceName { namespace: self.namespace.as_ref()?.0.parse().ok()?, name })
    }
}

impl Listed {
    pub fn new<T: View>(PartialObject { metadata }: &PartialObject<'_>, json: &[u8]) -> Self {
        let mut annotations = metadata.annotations.iter().flatten();
        Self {
            service: metadata.service::<T>(),
            has_leave_record: annotations.any(|(key, _)| key.0 == LEAVE_ANNOTATION),
            json: json.into(),
        }
    }

    pub fn decode<T: View>(&self) -> Option<Record<T>> {
        // The guard copies an object twice, so only a bad one goes through it.
        let sound = serde_json::from_slice(&self.json).map(|it| DeserializeGuard(Ok(it)));
        Record::of(sound.or_else(|_| serde_json::from_slice(&self.json)).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::service::{ServiceView, SliceView};

    fn listed<T: View>(object: &Value) -> Listed {
        let json = object.to_string();
        Listed::new::<T>(&serde_json::from_str(&json).unwrap(), json.as_bytes())
    }

    #[test]
    fn an_object_is_named_though_the_rest_of_it_cannot_be_decoded() {
        let metadata = json!({
            "namespace": "team", "name": "shop-x",
            "labels": {SERVICE_LABEL: "shop", "\"": "\n"}, "annotations": {LEAVE_ANNOTATION: "{}"},
        });
        let object = json!({"metadata": metadata, "spec": 1, "endpoints": 1});
        let (service, slice) = (listed::<ServiceView>(&object), listed::<SliceView>(&object));
        assert!(service.has_leave_record);
        assert!(slice.decode::<SliceView>().unwrap().view.is_err());
        assert_eq!(service.service.unwrap().to_string(), "team/shop-x");
        assert_eq!(slice.service.unwrap().to_string(), "team/shop");
        let bare = json!({"metadata": {"annotations": null}});
        assert!(!listed::<ServiceView>(&bare).has_leave_record);
    }
}

//! Label selectors that cannot be empty, because an empty one means everything.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;

pub type Labels = BTreeMap<String, String>;

/// The key that wakegate adds to a selector, so that it selects no pod.
pub const DIVERTED: &str = "wakegate.dev/diverted";

/// A selector of pods. A Service's is as its owner wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(Labels);

impl Selector {
    pub fn new(labels: Labels) -> Option<Self> {
        (!labels.is_empty()).then_some(Self(labels))
    }

    pub fn of(service: &Service) -> Option<Self> {
        let mut labels = service.spec.as_ref()?.selector.clone()?;
        labels.remove(DIVERTED);
        Self::new(labels)
    }

    pub fn labels(&self) -> &Labels {
        &self.0
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn params(&self) -> ListParams {
        ListParams::default().labels(&self.to_string())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_labels(&self.0))
    }
}

/// Formats labels as kubectl takes them: `app=shop,tier=web`.
pub fn format_labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The labels that a workload gives its pods, if it has a template in the usual place.
pub fn template_labels(workload: &serde_json::Value) -> Option<Labels> {
    serde::Deserialize::deserialize(&workload["spec"]["template"]["metadata"]["labels"]).ok()
}

//! What it takes to turn a front back into a Service that selects its own pods.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;
use kube::api::Patch;
use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::Draft;
use crate::ctl::error::{Result, cannot, unable};
use crate::ctl::session::Session;
use crate::kubernetes::crd::{StatedPort, ValidSpec};
use crate::kubernetes::{
    FRONT_FOR, SERVICE_MANAGER_LABEL, Selector, ServicePort, ServiceView, View, backend_port, call,
    merge_patch, patching, selector_patch,
};
use crate::model::Protocol;

pub struct Handover {
    front: Service,
    /// The front with its backend's selector and target ports, and no mark of a front.
    pub restored: Service,
}

impl Handover {
    pub fn new(front: &Service, backend: &Service) -> Result<Self> {
        let mut restored = front.clone();
        if let Some(patch) = selector_patch(front, backend) {
            let given =
                ServiceSpec::deserialize(&patch["spec"]).map_err(cannot("read the ports"))?;
            let spec = restored.spec.get_or_insert_default();
            spec.ports = given.ports;
            spec.selector = given.selector.or(spec.selector.take());
        } else if Selector::of(front).is_none() {
            let (front, backend) = (front.name_any(), backend.name_any());
            return Err(unable!(
                "Service {front} must stay a front: {backend} has no selector to give it"
            ));
        }
        restored.annotations_mut().remove(FRONT_FOR);
        if ServiceView::of(front.clone()).is_ours {
            restored.labels_mut().remove(SERVICE_MANAGER_LABEL);
        }
        Ok(Self { front: front.clone(), restored })
    }

    /// False if a deploy has put the selector back already.
    pub fn adds_selector(&self) -> bool {
        Selector::of(&self.front).is_none()
    }

    /// The patch for the front. It is a single one, so that the selector, the target ports and the
    /// annotation never disagree.
    pub fn patch(&self) -> Value {
        merge_patch(&editable(&self.front), &editable(&self.restored))
    }

    pub async fn write(&self, session: &Session) -> Result<()> {
        self.send(session, self.patch()).await
    }

    pub async fn undo(&self, session: &Session) -> Result<()> {
        self.send(session, merge_patch(&editable(&self.restored), &editable(&self.front))).await
    }

    async fn send(&self, session: &Session, mut patch: Value) -> Result<()> {
        let name = self.front.name_any();
        patch["metadata"]["uid"] = json!(self.front.uid());
        let api = session.api::<Service>();
        let patched = call(api.patch(&name, &patching(), &Patch::Merge(patch))).await;
        patched.map(drop).map_err(session.failed(format!("change Service {name}")))
    }
}

/// Has both maps even if they are empty, so that no patch removes a whole one.
fn editable(service: &Service) -> Value {
    let metadata = json!({"labels": service.labels(), "annotations": service.annotations()});
    json!({"metadata": metadata, "spec": service.spec})
}

/// Makes `port` and `ports`, which name the backend's ports, name the front's.
///
/// A front that was written by hand may have fewer ports, or other names for them.
pub fn rename_ports(draft: &mut Draft, declared: &ValidSpec, front: &Service, backend: &Service) {
    let [front, backend] = [front, backend].map(|it| ServiceView::of(it.clone()).ports);
    let pairs = || front.iter().filter_map(|it| Some((it, backend_port(it, &front, &backend)?)));
    let protocol = |(own, behind): (&ServicePort, &ServicePort)| {
        let stated = declared.ports.iter().find(|it| behind.answers_to(&it.name));
        let guess = behind.guess(false);
        let is_known = behind.stated_protocol().is_some() || guess != Protocol::Tcp;
        let differs = (is_known && guess != own.guess(false)).then_some(guess);
        let protocol = stated.map(|it| it.protocol).or(differs)?;
        let (wake_on, tls) = stated.map(|it| (it.wake_on, it.tls.clone())).unwrap_or_default();
        Some(StatedPort { name: own.label(), protocol, wake_on, tls })
    };
    let ports: Vec<_> = pairs().filter_map(protocol).collect();
    let wanted = declared.port.as_ref().map(|it| json!(it).to_string().replace('"', ""));
    let served = backend.iter().find(|port| wanted.as_ref().is_none_or(|it| port.answers_to(it)));
    let served = pairs().find(|(_, behind)| Some(*behind) == served).map(|(own, _)| own);

    draft.remove("ports");
    if !ports.is_empty() {
        draft.spec["ports"] = json!(ports);
    }
    match served {
        Some(own) if wanted.is_some_and(|it| own.answers_to(&it)) => {}
        Some(own) if Some(own) != front.first() => draft.spec["port"] = json!(own.label()),
        _ => draft.remove("port"),
    }
}

//! `enable --in-place`: one Activation for a Service that keeps its selector.
//!
//! A front moves in two writes. The Activation goes first: wakegate refuses it while the Service has
//! no selector, and serves the front meanwhile. That shows that the install knows what is asked of
//! it. Then the Service gets its selector. The next run finishes an interrupted move.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::draft::{Draft, check_crd};
use super::from_front::{Handover, rename_ports};
use super::lookup::{find_service, read_service, scalable_workload};
use super::plan::{backend_name, document};
use super::protocols::DetectedPort;
use super::wait::await_status;
use super::{notes, protocols};
use crate::ctl::error::{Result, unable};
use crate::ctl::flags::EnableFlags;
use crate::ctl::session::{self, REACTION_TIMEOUT, Session, list};
use crate::ctl::terminal::{self, say};
use crate::kubernetes::crd::ValidSpec;
use crate::kubernetes::{
    Selector, ServiceView, StartError, StoredActivation, View, check_in_place, found,
    pod_service_name,
};
use crate::model::{Name, Reason};

struct Plan {
    service: Name,
    activation: Draft,
    /// Present while the Service is a front.
    handover: Option<Handover>,
    /// The Service that listed the pods for the front.
    leftover: Option<String>,
}

pub async fn in_place(session: &Session, flags: &EnableFlags) -> Result<()> {
    check_crd(session).await?;
    let plan = Plan::new(session, flags).await?;
    if flags.apply { plan.apply(session).await } else { plan.print(&session.namespace) }
}

impl Plan {
    async fn new(session: &Session, flags: &EnableFlags) -> Result<Self> {
        let name = &flags.service;
        let service = read_service(session, name).await?;
        let view = ServiceView::of(service.clone());
        let stored = find_activation(session, name, &view).await?;
        let declared = stored.as_ref().and_then(|it| it.declared.as_deref().ok());
        let fronted = declared.filter(|it| it.front.is_some());

        // After an interrupted move, only the Service's record still names the backend.
        let recorded = view.leave.as_ref().and_then(|it| it.backend.as_ref());
        let recorded = recorded.filter(|_| declared.is_some() && view.front_for.is_some());
        let backend = match fronted.map(|it| &it.service).or(recorded) {
            Some(backend) => Some(read_service(session, backend).await?),
            None => None,
        };
        let handover = backend.as_ref().map(|it| Handover::new(&service, it)).transpose()?;
        let restored = handover.as_ref().map_or(&service, |it| &it.restored);
        let selector = check(session, stored.as_ref(), (name, restored)).await?;

        let target = declared.and_then(ValidSpec::target);
        let is_proxy_only = stored.is_some() && target.is_none() && flags.idle_after.is_none();
        let workload = match (&flags.workload, target) {
            (None, Some(target)) => Some(target.clone()),
            (None, None) if is_proxy_only => None,
            _ => Some(scalable_workload(session, flags, &selector).await?),
        };
        let mut activation = Draft::new(flags, stored.as_ref(), workload.as_ref())?;
        activation.remove("front");
        if let Some((declared, backend)) = fronted.zip(backend.as_ref()) {
            rename_ports(&mut activation, declared, &service, backend);
        }
        let pods = protocols::pods(session, workload.as_ref()).await;
        let mut ports = protocols::find(restored, &pods, &activation.stated_protocols(), flags);
        if activation.is_new() {
            activation.state_protocols(&ports);
            notes::older_connections(&pods, &ports);
            notes::policies(session).await;
        } else {
            ports.iter_mut().for_each(DetectedPort::leave_unstated);
        }
        if !flags.apply {
            ports.iter().for_each(|it| terminal::eprint(protocols::describe(&it.port)));
        }
        notes::numeric_targets(&ServiceView::of(restored.clone()));
        notes::always_proxied(&activation, &ports);
        let leftover = match backend {
            Some(backend) => Some(backend.name_any()),
            None if activation.is_new() => None,
            None => former_backend(session, name, &selector).await,
        };
        Ok(Self { service: name.clone(), activation, handover, leftover })
    }

    fn print(&self, namespace: &Name) -> Result<()> {
        let (Self { service, activation, .. }, mut lines) = (self, Vec::new());
        let patch = |object: String, patch: Value| {
            let patch = patch.to_string().replace('\'', r"'\''");
            format!("  kubectl patch {object} -n {namespace} --type merge -p '{patch}'")
        };
        if let Some(handover) = &self.handover {
            lines.push(format!(
                "Service {service} is a front. --apply moves it in place with these steps:"
            ));
            let object = format!("activation {}", activation.name);
            lines.extend(activation.patch().map(|it| patch(object.clone(), json!({"spec": it}))));
            lines.extend(handover.adds_selector().then(|| format!(
                "  kubectl wait {object} -n {namespace} --for 'jsonpath={{.status.conditions[0].reason}}={:?}'",
                Reason::CannotServeInPlace
            )));
            lines.push(patch(format!("service {service}"), handover.patch()));
            lines.push(format!("  kubectl wait {object} -n {namespace} --for condition=Ready"));
        }
        lines.extend(self.what_is_left(namespace));
        lines.push(format!("Lets Service {service} scale to zero."));
        let yaml = document(&lines.join("\n# "), &activation.manifest(namespace))?;
        Ok(yaml.lines().try_for_each(terminal::print)?)
    }

    async fn apply(&self, session: &Session) -> Result<()> {
        let Self { service, activation, .. } = self;
        activation.write(session).await?;
        let ready = match &self.handover {
            Some(handover) => self.hand_over(session, handover).await?,
            None => await_status(session, &activation.name, None, &[Reason::FrontPending]).await?,
        };
        protocols::say_served(&ready);
        say!("Service {service} is served in place.");
        session::path(&ready).iter().for_each(|it| say!("{}", session::describe_path(it)));
        self.what_is_left(&session.namespace).iter().for_each(|line| say!("{line}"));
        Ok(())
    }

    async fn hand_over(&self, session: &Session, handover: &Handover) -> Result<StoredActivation> {
        let Self { service, activation, .. } = self;
        let (name, refused) = (&activation.name, Reason::CannotServeInPlace);
        let before = match await_status(session, name, Some(refused), &[Reason::FrontPending]).await
        {
            Ok(stored) => stored,
            Err(error) => {
                let error = unable!("{error}; Service {service} was not changed");
                return Err(activation.undo(session, error).await);
            }
        };
        // If this fails it may still have landed, so nothing is taken back.
        let written = handover.write(session).await;
        written.map_err(|error| unable!("{error}; run this command again to finish the move"))?;
        say!("Gave Service {service} the pods' selector and ports; waiting for wakegate.");
        // The Service changes no generation, so only a new verdict shows that it has been seen.
        let stale = session::fault(&before);
        let is_seen = |now: &StoredActivation| stale.is_none() || session::fault(now) != stale;
        session.until(name, REACTION_TIMEOUT, is_seen).await?;
        let error = match await_status(session, name, None, &[Reason::FrontPending]).await {
            Ok(ready) => return Ok(ready),
            Err(error) => error,
        };
        if !session::has_fault(&session.activation(name).await?.object, &[refused]) {
            return Err(unable!("Service {service} has moved, but {error}"));
        }
        let error = activation.undo(session, error).await;
        Err(match handover.undo(session).await {
            Ok(()) => unable!("{error}; Service {service} is a front again"),
            Err(also) => unable!("{error}; and {also}"),
        })
    }

    /// What the user has to do after a move.
    fn what_is_left(&self, namespace: &Name) -> Vec<String> {
        let service = &self.service;
        let manifests = self.handover.as_ref().map(|_| {
            format!("Keep Service {service} and the Activation in your manifests as they are after the move, or the next deploy undoes it.")
        });
        let delete = self.leftover.as_ref().map(|backend| {
            format!("In place, wakegate does not use Service {backend}. If nothing else does: kubectl delete service {backend} -n {namespace}")
        });
        manifests.into_iter().chain(delete).collect()
    }
}

/// The Activation that serves the Service already, in place or as its front.
async fn find_activation(
    session: &Session,
    name: &Name,
    service: &ServiceView,
) -> Result<Option<StoredActivation>> {
    let all = found(list(&session.activations(), ListParams::default()).await);
    let all = all.map_err(session.failed("list Activations"))?.ok_or(StartError::NoCrd)?;
    let is_owner = |it: &StoredActivation| service.front_for.as_deref() == Some(&it.id.name);
    let names_it = |it: &StoredActivation| {
        it.declared.as_ref().is_ok_and(|it| it.service == *name || it.front.as_ref() == Some(name))
    };
    let all = all.into_iter().filter_map(StoredActivation::of);
    let related = all.filter(|it| is_owner(it) || names_it(it) || it.id.name == *name);
    let best = related.max_by_key(|it| (is_owner(it), names_it(it), it.id.name == *name));
    let Some(stored) = best else { return Ok(None) };
    let (activation, namespace) = (&stored.id.name, &session.namespace);
    let declared = session::declared(&stored)?;
    match &declared.front {
        Some(front) if front != name && is_owner(&stored) => Err(unable!(
            "Service {name} is a former front of Activation {activation}, whose front is now {front}; name that one"
        )),
        _ if !names_it(&stored) => {
            Err(unable!("Activation {activation} already exists, and names other Services"))
        }
        Some(front) if front != name => Err(unable!(
            "Service {name} lists the pods for {front}, the front of Activation {activation}; to move that, run {}",
            session.suggest(format_args!("enable {front} --in-place"))
        )),
        _ if !declared.hosts.is_empty() => Err(unable!(
            r#"Activation {activation} has hosts, which it cannot keep in place; route them to Service {name}, run `kubectl patch activation {activation} -n {namespace} --type merge -p '{{"spec":{{"hosts":null}}}}'`, and try again"#
        )),
        _ => Ok(Some(stored)),
    }
}

/// Refuses what the replicas would refuse. Returns the Service's selector.
async fn check(
    session: &Session,
    stored: Option<&StoredActivation>,
    (name, service): (&Name, &Service),
) -> Result<Selector> {
    let own = find_service(session, &pod_service_name(name)).await?.map(ServiceView::of);
    let view = ServiceView::of(service.clone());
    check_in_place(stored.map_or(name, |it| &it.id.name), (name, &view), own.as_ref())
        .map_err(|fault| unable!("{:?}: {}", fault.reason, fault.message))?;
    view.selector.ok_or_else(|| unable!("Service {name} has no selector"))
}

/// The backend that `enable` made for the Service while that was a front, if it is still there.
async fn former_backend(session: &Session, name: &Name, selector: &Selector) -> Option<String> {
    let backend = find_service(session, &backend_name(name).parse().ok()?).await.ok()??;
    (Selector::of(&backend).as_ref() == Some(selector)).then(|| backend.name_any())
}

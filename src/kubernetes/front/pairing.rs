//! Decides whether a Service may be a front, and which of its ports leads where.

use crate::kubernetes::service::{FRONT_FOR, ServicePort, ServiceView};
use crate::model::{Fault, Name, Reason};

/// Checks that a Service may be the front of `backend`. The front is absent if it is yet to be
/// created.
pub fn check_front(
    activation: &Name,
    (front_name, front): (&Name, Option<&ServiceView>),
    (backend_name, backend): (&Name, &ServiceView),
) -> Result<(), Fault> {
    if backend.front_for.is_some() {
        return Err(Reason::InvalidSpec.because(format_args!(
            "spec.service: Service {backend_name} is itself a front; name the one that selects the pods"
        )));
    }
    let shown = front.filter(|front| !front.is_ours).unwrap_or(backend);
    if let Some(port) = shown.ports.iter().find(|port| !port.is_tcp) {
        let label = port.label();
        return Err(Reason::UnsupportedProtocol
            .because(format_args!("port {label} is UDP or SCTP, which a front cannot carry")));
    }
    let Some(front) = front else { return Ok(()) };
    let refuse =
        |what| Err(Reason::FrontNotAdoptable.because(format_args!("Service {front_name} {what}")));
    let annotate = format!("annotate it {FRONT_FOR}={activation}");
    match (&front.obstacle, &front.front_for, front.selector.is_some()) {
        (Some(obstacle), ..) => refuse(obstacle.to_string()),
        (_, Some(other), _) if **other != **activation => refuse(format!("is the front of Activation {other}")),
        (_, None, true) => refuse(format!("already exists; to let wakegate adopt it, {annotate} and remove its selector")),
        (_, None, false) => refuse(format!("already exists; to let wakegate adopt it, {annotate}")),
        (_, Some(_), true) => refuse("has a selector; to let wakegate adopt it, remove that".into()),
        (_, Some(_), false) if front.is_ours => Ok(()),
        (_, Some(_), false) => front.ports.iter().try_for_each(|port| {
            backend_port(port, &front.ports, &backend.ports).map(drop).ok_or_else(|| {
                Reason::PortNotFound.because(format_args!(
                    "port {} of Service {front_name} matches none of Service {backend_name} by name or number",
                    port.label()
                ))
            })
        }),
    }
}

/// The backend's port that one of the front's stands for.
pub fn backend_port<'a>(
    port: &ServicePort,
    front: &[ServicePort],
    backend: &'a [ServicePort],
) -> Option<&'a ServicePort> {
    let tcp = || backend.iter().filter(|it| it.is_tcp);
    let by_name = tcp().find(|it| !it.name.is_empty() && it.name == port.name);
    let only = || tcp().next().filter(|_| front.len() == 1 && backend.len() == 1);
    by_name.or_else(|| tcp().find(|it| it.number == port.number)).or_else(only)
}

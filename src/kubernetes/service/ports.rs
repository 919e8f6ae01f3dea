//! Decides which of a Service's ports the hosts lead to, and what each port speaks.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::renames::Renames;
use super::service_view::{ServicePort, ServiceView};
use crate::kubernetes::crd::{PortTlsSpec, ValidFallback, ValidSpec};
use crate::model::{Fault, Name, Port, PortName, Protocol, Reason};

pub struct ChosenPorts {
    pub served: Port,
    /// Every TCP port, by its label.
    pub all: Box<[(String, Port)]>,
    pub tls: Box<[(PortName, PortTlsSpec)]>,
    /// Set if the spec names a port that has been renamed, or one that it can do without.
    pub fault: Option<Fault>,
}

/// Chooses the ports and their protocols. `is_probed_over_http` is asked about a target port that
/// nothing else decides, in place.
pub fn choose(
    declared: &ValidSpec,
    service: &ServiceView,
    renames: &Renames,
    has_tls_port: bool,
    is_probed_over_http: impl Fn(&IntOrString) -> bool,
) -> Result<ChosenPorts, Fault> {
    let name = &declared.service;
    let find = |wanted: &str| find(name, service, Some(wanted));
    let follow = |wanted: &str| find(wanted).or_else(|_| find(&renames.current(wanted)));
    let wanted = declared.port.as_ref().map(as_text);
    let mut named = declared.ports.iter().map(|stated| &stated.name).chain(&wanted);
    let fault = named.find_map(|it| find(it).err());
    let served = match &wanted {
        Some(wanted) => follow(wanted)?,
        None => self::find(name, service, None)?,
    };
    let looks_like_http = |port: &ServicePort| match declared.is_in_place() {
        true => {
            let mut targets = service.targets.iter().filter(|(name, _)| *name == port.name);
            port.name.ends_with("metrics") || targets.any(|(_, it)| is_probed_over_http(it))
        }
        false => port == served && !declared.hosts.is_empty(),
    };
    let stated = |port: &_| declared.ports.iter().find(|stated| follow(&stated.name) == Ok(port));
    let protocol_of = |port: &ServicePort| {
        stated(port).map_or_else(|| port.guess(looks_like_http(port)), |stated| stated.protocol)
    };
    let unsupported = |why| {
        let label = served.label();
        Err(Reason::UnsupportedProtocol
            .because(format_args!("port {label} of Service {name} {why}")))
    };
    if !served.is_tcp {
        return unsupported("is UDP or SCTP, which wakegate does not carry");
    }
    let tls = declared.ports.iter().filter_map(|it| Some((&it.name, it.tls.clone()?)));
    // A port that is not found must not be served without its TLS.
    let tls: Box<[_]> = tls
        .map(|(port, tls)| Ok((follow(port)?.name.clone(), tls)))
        .collect::<Result<_, Fault>>()?;
    if protocol_of(served) == Protocol::Tcp && !declared.hosts.is_empty() {
        if !has_tls_port {
            return unsupported(
                "is plain TCP, but hosts need http or h2c; set spec.port or spec.ports, or give wakegate a TLS port to pass it through",
            );
        }
        if declared.hosts.iter().any(|it| it.only.is_some())
            || tls.iter().any(|it| it.0 == served.name)
        {
            return unsupported(
                "is tcp, so its TLS is passed through unopened; match and tls need http or h2c",
            );
        }
    }
    let all = service.ports.iter().filter(|port| port.is_tcp);
    let resolve = |port: &ServicePort| Port {
        name: port.name.clone(),
        protocol: protocol_of(port),
        wake_on: stated(port).and_then(|it| it.wake_on).unwrap_or_default(),
    };
    Ok(ChosenPorts {
        served: resolve(served),
        all: all.map(|port| (port.label(), resolve(port))).collect(),
        tls,
        fault,
    })
}

/// The fallback's port, which has to suit the one that is `served`.
pub fn of_fallback(
    spec: &ValidFallback,
    service: Option<&ServiceView>,
    served: &Port,
) -> Result<Port, Fault> {
    let name = &spec.service;
    let missing = || {
        Reason::ServiceNotFound
            .because(format_args!("the fallback, Service {name}, does not exist"))
    };
    let port =
        find(name, service.ok_or_else(missing)?, spec.port.as_ref().map(as_text).as_deref())?;
    if let Some(backend) = service.and_then(|it| it.leave.as_ref()?.backend.as_ref()) {
        return Err(Reason::InvalidSpec.because(format_args!(
            "spec.fallback.service: {name} is a front; name {backend}, which lists its pods"
        )));
    }
    let protocol = if served.protocol == Protocol::Tcp { Protocol::Tcp } else { port.guess(true) };
    if !port.is_tcp || (protocol == Protocol::Tcp) != (served.protocol == Protocol::Tcp) {
        return Err(Reason::UnsupportedProtocol.because(format_args!(
            "port {} of the fallback, Service {name}, speaks another protocol; set fallback.port, or its appProtocol",
            port.label()
        )));
    }
    Ok(Port::new(port.name.clone(), protocol))
}

/// The port of that name or number, or else the first.
fn find<'a>(
    name: &Name,
    service: &'a ServiceView,
    wanted: Option<&str>,
) -> Result<&'a ServicePort, Fault> {
    let found = service.ports.iter().find(|port| wanted.is_none_or(|it| port.answers_to(it)));
    found.ok_or_else(|| {
        let known = Vec::from_iter(service.ports.iter().map(ServicePort::label)).join(", ");
        Reason::PortNotFound.because(match wanted {
            Some(wanted) => format!("Service {name} has no port {wanted}; it has: {known}"),
            None => format!("Service {name} has no ports"),
        })
    })
}

fn as_text(port: &IntOrString) -> String {
    match port {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(name) => name.clone(),
    }
}

impl ServicePort {
    pub fn label(&self) -> String {
        if self.name.is_empty() { self.number.to_string() } else { self.name.to_string() }
    }

    pub fn answers_to(&self, text: &str) -> bool {
        *self.name == *text || (self.is_tcp && text.parse() == Ok(self.number))
    }

    /// The protocol that its `appProtocol` or its name gives, if either does.
    pub fn stated_protocol(&self) -> Option<Protocol> {
        let declared = self.app_protocol.as_deref().map(str::to_ascii_lowercase);
        let declared = declared.and_then(|it| match it.trim_start_matches("kubernetes.io/") {
            "ws" => Some(Protocol::Http),
            "wss" | "tcp" | "tls" => Some(Protocol::Tcp),
            other => by_name(other),
        });
        declared.or_else(|| by_name(&self.name))
    }

    pub fn guess(&self, looks_like_http: bool) -> Protocol {
        let looks_like_http = looks_like_http || matches!(self.number, 80 | 8080);
        let fallback = if looks_like_http { Protocol::Http } else { Protocol::Tcp };
        self.stated_protocol().unwrap_or(fallback)
    }
}

fn by_name(name: &str) -> Option<Protocol> {
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if starts_with(&["https"]) {
        Some(Protocol::Tcp)
    } else if starts_with(&["grpc", "http2", "h2c"]) {
        Some(Protocol::H2c)
    } else {
        (starts_with(&["http"]) || name == "web").then_some(Protocol::Http)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn app_protocol_comes_before_the_name_and_the_name_before_the_number() {
        for (app_protocol, name, number, expected) in [
            (Some("kubernetes.io/h2c"), "http", 80, Protocol::H2c),
            (Some("HTTP"), "grpc", 1, Protocol::Http),
            (Some("example.com/other"), "grpc-api", 80, Protocol::H2c),
            (None, "http2", 1, Protocol::H2c),
            (None, "http-admin", 1, Protocol::Http),
            (None, "web", 1, Protocol::Http),
            (None, "https", 8080, Protocol::Tcp),
            (None, "api", 8080, Protocol::Http),
            (None, "db", 5432, Protocol::Tcp),
        ] {
            let app_protocol = app_protocol.map(str::to_owned);
            let port = ServicePort { name: name.into(), number, is_tcp: true, app_protocol };
            assert_eq!(port.guess(false), expected, "{port:?}");
        }
    }
}

//! The configuration, all of it from the environment. An empty variable counts as unset.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::graveyard::TombstoneName;
use crate::model::{TOKEN_DIRECTORY, TOKEN_FILE, Timeout};

const NAME: Variable = Variable("KUBEXIT_NAME");
const GRAVEYARD: Variable = Variable("KUBEXIT_GRAVEYARD");
const BIRTH_DEPS: Variable = Variable("KUBEXIT_BIRTH_DEPS");
const DEATH_DEPS: Variable = Variable("KUBEXIT_DEATH_DEPS");
const BIRTH_TIMEOUT: Variable = Variable("KUBEXIT_BIRTH_TIMEOUT");
const GRACE_PERIOD: Variable = Variable("KUBEXIT_GRACE_PERIOD");
const POD_NAME: Variable = Variable("KUBEXIT_POD_NAME");
const NAMESPACE: Variable = Variable("KUBEXIT_NAMESPACE");
const SERVICE_ACCOUNT: Variable = Variable("WAKEGATE_SERVICE_ACCOUNT");
const ANNOUNCE: Variable = Variable("WAKEGATE_ANNOUNCE");
const ANNOUNCE_TOKEN: Variable = Variable("WAKEGATE_ANNOUNCE_TOKEN");

/// kubexit's variables. A prefix would also match those that Kubernetes makes for Services.
const KUBEXIT: [Variable; 8] =
    [NAME, GRAVEYARD, BIRTH_DEPS, DEATH_DEPS, BIRTH_TIMEOUT, GRACE_PERIOD, POD_NAME, NAMESPACE];

const DEFAULT_TIMEOUT: Timeout = Timeout::After(Duration::from_secs(30));
const DEFAULT_ANNOUNCE_PORT: u16 = 9092;

#[derive(Debug, thiserror::Error)]
pub enum BadConfig {
    #[error("{0}; see --help")]
    Usage(String),
    #[error("{0} must be set")]
    Missing(&'static str),
    #[error("{0}: {1}")]
    Invalid(&'static str, String),
}

pub struct Config {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Absent when the supervisor only announces.
    pub dependencies: Option<Dependencies>,
    pub announces: bool,
}

/// The container's name and dependencies, from kubexit's variables.
pub struct Dependencies {
    pub name: TombstoneName,
    pub graveyard: PathBuf,
    pub birth: Option<BirthDeps>,
    pub death_deps: Vec<TombstoneName>,
    pub grace_period: Timeout,
}

pub struct BirthDeps {
    pub containers: Vec<String>,
    pub timeout: Timeout,
    pub pod: String,
    pub namespace: String,
    pub service_account: PathBuf,
}

pub struct Announcement {
    pub host: String,
    pub port: u16,
    pub token: PathBuf,
}

impl Config {
    pub fn read(command: &[OsString]) -> Result<Self, BadConfig> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| BadConfig::Usage("no command is given".into()))?;
        let announces = Announcement::read()?.is_some();
        let is_ordered = !announces || KUBEXIT.iter().any(|variable| variable.raw().is_some());
        let dependencies = is_ordered.then(Dependencies::read).transpose()?;
        Ok(Self {
            program: program.clone(),
            arguments: arguments.to_vec(),
            dependencies,
            announces,
        })
    }
}

impl Dependencies {
    fn read() -> Result<Self, BadConfig> {
        Ok(Self {
            name: NAME.required(str::parse)?,
            graveyard: GRAVEYARD.path_or("/graveyard"),
            birth: BirthDeps::read()?,
            death_deps: DEATH_DEPS.names()?,
            grace_period: GRACE_PERIOD.timeout()?,
        })
    }
}

impl BirthDeps {
    fn read() -> Result<Option<Self>, BadConfig> {
        let (containers, timeout) = (BIRTH_DEPS.names()?, BIRTH_TIMEOUT.timeout()?);
        if containers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            containers: containers.iter().map(TombstoneName::to_string).collect(),
            timeout,
            pod: POD_NAME.required(object_name)?,
            namespace: NAMESPACE.required(object_name)?,
            service_account: SERVICE_ACCOUNT
                .path_or("/var/run/secrets/kubernetes.io/serviceaccount"),
        }))
    }
}

impl Announcement {
    pub fn required() -> Result<Self, BadConfig> {
        Self::read()?.ok_or(BadConfig::Missing(ANNOUNCE.0))
    }

    fn read() -> Result<Option<Self>, BadConfig> {
        let token = ANNOUNCE_TOKEN.path_or(&format!("{TOKEN_DIRECTORY}/{TOKEN_FILE}"));
        let address = |text: &str| {
            host_and_port(text).ok_or_else(|| format!("{text:?} is not HOST or HOST:PORT"))
        };
        Ok(ANNOUNCE.parsed(address)?.map(|(host, port)| Self { host, port, token }))
    }
}

#[derive(Clone, Copy)]
struct Variable(&'static str);

impl Variable {
    fn raw(self) -> Option<OsString> {
        std::env::var_os(self.0).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
    }

    fn path_or(self, default: &str) -> PathBuf {
        self.raw().map_or_else(|| default.into(), PathBuf::from)
    }

    fn parsed<T, E: Display>(
        self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, BadConfig> {
        let Some(value) = self.raw() else { return Ok(None) };
        let invalid = |cause| BadConfig::Invalid(self.0, cause);
        let text = value.to_str().ok_or_else(|| invalid(format!("{value:?} is not UTF-8")))?;
        parse(text.trim()).map(Some).map_err(|cause| invalid(cause.to_string()))
    }

    fn required<T, E: Display>(
        self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, BadConfig> {
        self.parsed(parse)?.ok_or(BadConfig::Missing(self.0))
    }

    fn names(self) -> Result<Vec<TombstoneName>, BadConfig> {
        let names = self.parsed(|list| {
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::parse).collect()
        });
        names.map(Option::unwrap_or_default)
    }

    fn timeout(self) -> Result<Timeout, BadConfig> {
        let timeout = self.parsed(|text| text.strip_prefix('+').unwrap_or(text).parse())?;
        Ok(timeout.unwrap_or(DEFAULT_TIMEOUT))
    }
}

fn object_name(text: &str) -> Result<String, String> {
    is_dns_name(text).then(|| text.into()).ok_or_else(|| format!("{text:?} is not a valid name"))
}

fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

pub fn host_and_port(text: &str) -> Option<(String, u16)> {
    let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let (host, port) = if let Ok(address) = text.parse::<SocketAddr>() {
        (address.ip().to_string(), address.port())
    } else if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
        (ip.to_string(), DEFAULT_ANNOUNCE_PORT)
    } else {
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, DEFAULT_ANNOUNCE_PORT),
        };
        // The resolver would read a bare number, such as a port, as an IPv4 address.
        let is_name = is_dns_name(host.strip_suffix('.').unwrap_or(host))
            && host.contains(|c: char| c.is_ascii_alphabetic());
        (is_name.then(|| host.to_owned())?, port)
    };
    (port != 0).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_names_and_literals_with_and_without_a_port() {
        for (text, host, port) in [
            ("gate", "gate", 9092),
            ("gate.system.svc.cluster.local.:80", "gate.system.svc.cluster.local.", 80),
            ("10.0.0.1", "10.0.0.1", 9092),
            ("10.0.0.1:80", "10.0.0.1", 80),
            ("fd00::1", "fd00::1", 9092),
            ("[fd00::1]", "fd00::1", 9092),
            ("[fd00::1]:80", "fd00::1", 80),
        ] {
            assert_eq!(host_and_port(text), Some((host.into(), port)), "{text}");
        }
    }

    #[test]
    fn refuses_other_addresses() {
        let texts =
            "http://gate gate/x gate: :80 gate:0 gate:65536 a..b 9092 10.0.0.256 [gate] a@b";
        for text in texts.split(' ') {
            assert_eq!(host_and_port(text), None, "{text}");
        }
    }
}

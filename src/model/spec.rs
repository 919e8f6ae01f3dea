//! A service's validated spec, with defaults filled in.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Balance, GroupMembers, InPlace, Membership, Name, NoWake, PodTls, PortName, ScalePolicy,
    Scheme, Timeout,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceSpec {
    /// The port that the service's hosts lead to.
    pub port: Port,
    /// The ports on which its pods speak TLS.
    pub tls: BTreeMap<PortName, Arc<PodTls>>,
    pub policy: Policy,
    pub balance: Balance,
    pub probe: ProbePolicy,
    /// How to scale. With `None`, wakegate only proxies.
    pub scale: Option<ScalePolicy>,
    pub paused: bool,
    pub no_wake: Arc<[NoWake]>,
    /// Services in its namespace that wake and stay awake with it.
    pub wake_with: Vec<Name>,
    /// Wake and sleep requests that are still pending.
    pub commands: Commands,
    pub in_place: Option<InPlace>,
    /// Callers reach a plain TCP port through a Service, which they may have used before.
    pub has_tcp_port: bool,
    /// Set if a group decides when it sleeps.
    pub membership: Option<Membership>,
    /// Set for a group, and for its entries.
    pub group: Option<Arc<GroupMembers>>,
}

impl ServiceSpec {
    /// A spec that only proxies, with every default.
    pub fn of(port: Port) -> Self {
        Self {
            port,
            tls: BTreeMap::new(),
            policy: Policy::default(),
            balance: Balance::default(),
            probe: ProbePolicy::default(),
            scale: None,
            paused: false,
            no_wake: Arc::default(),
            wake_with: Vec::new(),
            commands: Commands::default(),
            in_place: None,
            has_tcp_port: false,
            membership: None,
            group: None,
        }
    }

    /// How `probe.path` is asked for.
    pub fn probe_scheme(&self) -> Scheme {
        match self.port.protocol {
            _ if self.tls.contains_key(&self.port.name) => Scheme::Https,
            Protocol::H2c => Scheme::H2c,
            Protocol::Http | Protocol::Tcp => Scheme::Http,
        }
    }

    /// The port on which a pod has to pass `probe.path` before it serves, if it has to.
    pub fn probed_port(&self) -> Option<PortName> {
        let is_required = self.probe.path.is_some() && self.probe.mode != ProbeMode::Never;
        is_required.then(|| self.port.name.clone())
    }
}

/// Requests from `wakegate wake` and `sleep`. Each is a token that differs from the one before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commands {
    pub wake: Option<String>,
    pub sleep: Option<String>,
    /// Pods are being deleted by force, so zero is not written yet.
    pub is_forcing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: PortName,
    pub protocol: Protocol,
    pub wake_on: WakeOn,
}

impl Port {
    pub fn new(name: PortName, protocol: Protocol) -> Self {
        Self { name, protocol, wake_on: WakeOn::default() }
    }
}

/// From when a connection to a tcp port is activity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WakeOn {
    #[default]
    Connect,
    Data,
}

/// Whether a WebSocket, event stream or TCP connection is activity for as long as it is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OpenConnections {
    #[default]
    KeepAwake,
    Ignore,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    H2c,
    Tcp,
}

/// The limits that each request meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub concurrency: Option<NonZeroU32>,
    pub queue_size: u32,
    pub queue_timeout: Timeout,
    pub response_start: Timeout,
    pub idle: Timeout,
    /// From a request's arrival to the start of its response, whatever it waits for.
    pub answer_within: Timeout,
    /// From its arrival to its last byte.
    pub end_within: Timeout,
    /// How long a browser waits for a start before it is shown a page.
    pub waiting_page: Option<Duration>,
    pub open_connections: OpenConnections,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            concurrency: None,
            queue_size: 2000,
            queue_timeout: Timeout::minutes(5),
            response_start: Timeout::minutes(5),
            idle: Timeout::Never,
            answer_within: Timeout::Never,
            end_within: Timeout::Never,
            waiting_page: None,
            open_connections: OpenConnections::KeepAwake,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbePolicy {
    pub mode: ProbeMode,
    /// Replaces the pod's own probes, and has to pass even if the platform calls the pod ready first.
    pub path: Option<PathAndQuery>,
}

/// When pods that have never been ready are probed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProbeMode {
    #[default]
    Auto,
    Eager,
    Never,
}

//! wakegate from the outside: its binary, a process of our own, and its `/state`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use http::{Uri, Version};
use serde::Deserialize;

use crate::generator::Replicas;
use crate::process::{self, START_LIMIT, Server};
use crate::{fetch, wait};

const FREE_PORTS: [&str; 2] = ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"];

#[derive(clap::Args)]
pub struct Binary {
    /// The wakegate binary [default: the one beside this program, else on PATH]
    #[arg(long, value_name = "FILE")]
    wakegate: Option<PathBuf>,
}

impl Binary {
    pub fn find(&self) -> Result<PathBuf> {
        if let Some(path) = &self.wakegate {
            ensure!(path.is_file(), "--wakegate: {} is not a file", path.display());
            return Ok(std::path::absolute(path)?);
        }
        Some(std::env::current_exe()?.with_file_name("wakegate"))
            .filter(|sibling| sibling.is_file())
            .or_else(|| process::find("wakegate"))
            .context("no wakegate beside this program or on PATH; name it with --wakegate")
    }
}

/// A wakegate that runs on this machine.
pub struct LocalWakegate {
    pub server: Server,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub state_url: Uri,
}

impl LocalWakegate {
    /// Starts `wakegate local FLAGS -- APP` on free ports. `wakegate` is the command's beginning.
    pub async fn start(mut wakegate: Command, flags: &[&str], app: &Command) -> Result<Self> {
        wakegate.arg("local").args(FREE_PORTS).arg("--shutdown-grace=1s").args(flags);
        wakegate.arg("--").arg(app.get_program()).args(app.get_args());
        Self::launch(wakegate).await
    }

    /// Starts `wakegate serve FLAGS` on free ports.
    pub async fn serve(mut wakegate: Command, flags: &[String]) -> Result<Self> {
        wakegate.arg("serve").args(FREE_PORTS).args(flags);
        Self::launch(wakegate).await
    }

    async fn launch(mut wakegate: Command) -> Result<Self> {
        // The caller's settings would change what is measured, or hide the line read below.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"WAKEGATE_") {
                wakegate.env_remove(name);
            }
        }
        let mut server = Server::start("wakegate", &mut wakegate)?;
        let (address, admin) = wait::until("wakegate to listen", START_LIMIT, async || {
            server.ensure_running()?;
            Ok(bound_addresses(&server.log()?))
        })
        .await?;
        Ok(Self { server, address, admin, state_url: format!("http://{admin}/state").parse()? })
    }
}

fn bound_addresses(log: &str) -> Option<(SocketAddr, SocketAddr)> {
    let address_after = |words: &str| {
        let (_, rest) = log.split_once(words)?;
        let (address, _) = rest.split_once(|c: char| !matches!(c, '0'..='9' | '.' | ':'))?;
        address.parse().ok()
    };
    address_after("listening on ").zip(address_after("admin on "))
}

/// What the admin port says at `/state`.
#[derive(Deserialize)]
pub struct State {
    pub services: Vec<Service>,
}

#[derive(Deserialize)]
pub struct Service {
    namespace: String,
    name: String,
    pub waiting: u64,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    state: EndpointState,
}

#[derive(Deserialize)]
enum EndpointState {
    Early,
    Ready,
    Draining,
    #[serde(other)]
    NotReady,
}

impl State {
    pub async fn fetch(url: &Uri) -> Result<Self> {
        let body = fetch::get(url, Version::HTTP_11).await?;
        serde_json::from_slice(&body).with_context(|| format!("{url} is not wakegate's state"))
    }

    /// The endpoints of the activation `NAMESPACE/NAME`, or of all.
    pub fn replicas(&self, activation: Option<&str>) -> Result<Replicas> {
        let is_chosen = |service: &&Service| {
            activation.is_none_or(|chosen| {
                chosen.split_once('/') == Some((&service.namespace, &service.name))
            })
        };
        let chosen = self.services.iter().filter(is_chosen);
        if let Some(activation) = activation {
            ensure!(chosen.clone().next().is_some(), "wakegate serves no activation {activation}");
        }
        let mut replicas = Replicas::default();
        for endpoint in chosen.flat_map(|service| &service.endpoints) {
            match endpoint.state {
                EndpointState::Early | EndpointState::Ready => replicas.ready += 1,
                EndpointState::NotReady => replicas.not_ready += 1,
                EndpointState::Draining => replicas.leaving += 1,
            }
        }
        Ok(replicas)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn addresses_are_read_from_a_whole_line_only() {
        let line = "INFO listening on 127.0.0.1:4000, admin on 127.0.0.1:4001\n";
        let (proxy, admin) = bound_addresses(line).unwrap();
        assert_eq!((proxy.port(), admin.port()), (4000, 4001));
        assert_eq!(bound_addresses(&line[..line.len() - 2]), None);
    }

    #[test]
    fn replicas_are_those_of_the_chosen_activation() {
        let service = |name, states: &[&str]| {
            let endpoints: Vec<_> = states.iter().map(|state| json!({"state": state})).collect();
            json!({"namespace": "team", "name": name, "waiting": 0, "endpoints": endpoints})
        };
        let services = [service("a", &["Early", "Starting", "Draining"]), service("b", &["Ready"])];
        let state: State = serde_json::from_value(json!({"services": services})).unwrap();
        let of_a = Replicas { ready: 1, not_ready: 1, leaving: 1 };
        assert_eq!(state.replicas(Some("team/a")).unwrap(), of_a);
        assert_eq!(state.replicas(None).unwrap().ready, 2);
        assert!(state.replicas(Some("other/a")).is_err());
    }
}

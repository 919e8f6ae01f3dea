//! Sets up one workload: each proxy in front of an nginx backend of its own, all configured alike.

use std::ffi::OsString;
use std::iter::Sum;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use http::{Uri, Version};
use rustix::process::Pid;
use rustls::ClientConfig;
use tempfile::TempDir;

use super::machine::{self, Cores};
use super::workload::Workload;
use crate::peer::{self, Proxy, Tool, Values, free_address, listening};
use crate::process::{START_LIMIT, Server};
use crate::wakegate::{Binary, LocalWakegate};
use crate::{fetch, wait};

/// Starts nginx on `$PORT`, which wakegate chooses and nginx cannot take as a flag.
const BACKEND_SCRIPT: &str = r#"sed "s/@PORT@/$PORT/" "$2" >"$2.$PORT" &&
exec "$0" -e stderr -p "$1" -c "$2.$PORT""#;

/// The longest string that nginx takes in its configuration. Larger bodies come from a file.
const MAX_INLINE_BODY: usize = 1024;

/// A server that has been seen to give the workload's answer.
pub struct Target {
    pub url: Uri,
    /// Several for an nginx with several workers.
    pub processes: Vec<Server>,
    /// Absent where the server is the backend, or runs its own.
    _backend: Option<Server>,
}

impl Target {
    pub fn pids(&self) -> Vec<String> {
        self.processes.iter().map(|process| process.pid().as_raw_nonzero().to_string()).collect()
    }

    /// Adds up a figure of its processes.
    pub fn total<T: Sum>(&self, figure: fn(Pid) -> Result<T>) -> Result<T> {
        self.processes.iter().map(|process| figure(process.pid())).sum()
    }
}

pub struct Testbed {
    workload: Workload,
    cores: Cores,
    directory: TempDir,
    pub tls: ClientConfig,
}

impl Testbed {
    pub fn new(workload: Workload, cores: Cores) -> Result<Self> {
        let directory = TempDir::with_prefix("wakegate-compare-")?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let tls = fetch::tls_config(Some(identity.cert.der()))?;
        let testbed = Self { workload, cores, directory, tls };
        let (chain, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        // HAProxy finds the key by the certificate's name.
        for (name, text) in [("tls.crt", &chain), ("tls.key", &key), ("tls.crt.key", &key)] {
            testbed.write(name, text, &[])?;
        }
        Ok(testbed)
    }

    /// The backend with no proxy before it: the baseline of added latency.
    pub async fn direct(&self) -> Result<Target> {
        let (server, address) = self.backend(self.workload.version()).await?;
        self.verified("http", address, vec![server], None).await
    }

    /// `wrapper` is the start of a command line that runs the proxy, or empty.
    pub async fn proxy(
        &self,
        proxy: Proxy,
        wakegate: &Binary,
        wrapper: &[OsString],
    ) -> Result<Target> {
        let program = match proxy {
            Proxy::Wakegate => wakegate.find()?,
            Proxy::Nginx => Tool::Nginx.find()?,
            Proxy::Haproxy => Tool::Haproxy.find()?,
        };
        let workers = self.workload.workers();
        let command = || -> Result<Command> {
            let words = [wrapper, &[program.clone().into()]].concat();
            let mut command = machine::pinned(&self.cores.of_workers(workers), &words[0])?;
            command.args(&words[1..]);
            Ok(command)
        };
        match proxy {
            Proxy::Wakegate => self.wakegate(command()?).await,
            Proxy::Nginx => self.peer(proxy, workers, |it| self.nginx(command()?, it)).await,
            Proxy::Haproxy => self.peer(proxy, 1, |it| self.haproxy(command()?, it)).await,
        }
    }

    async fn wakegate(&self, command: Command) -> Result<Target> {
        let backend = self.backend_command(Version::HTTP_11)?;
        let tls_address = self.workload.has_tls().then(free_address).transpose()?;
        let directory = self.directory.path().display();
        let tls =
            tls_address.map(|it| [format!("--tls-listen={it}"), format!("--tls-dir={directory}")]);
        let workers = format!("--workers={}", self.workload.workers());
        let mut flags = vec![&workers, "--idle-after=24h"];
        flags.extend(tls.iter().flatten().map(String::as_str));
        let gate = LocalWakegate::start(command, &flags, &backend).await?;
        self.verified(self.scheme(), tls_address.unwrap_or(gate.address), vec![gate.server], None)
            .await
    }

    fn scheme(&self) -> &'static str {
        if self.workload.has_tls() { "https" } else { "http" }
    }

    async fn peer(
        &self,
        proxy: Proxy,
        process_count: usize,
        command: impl Fn(&Values) -> Result<Command>,
    ) -> Result<Target> {
        let (backend, backend_address) = self.backend(Version::HTTP_11).await?;
        let address = free_address()?;
        let values = [
            ("@ADDRESS@", &*address.to_string()),
            ("@BACKEND@", &backend_address.to_string()),
            ("@BUFFER@", &self.workload.peer_buffer_bytes().to_string()),
            ("@WORKERS@", &self.workload.workers().to_string()),
        ];
        let commands: Vec<_> = (0..process_count).map(|_| command(&values)).collect();
        let mut processes = Vec::new();
        for command in commands {
            let mut process = listening(proxy.name(), command?, address).await?;
            if process_count > 1 {
                self.until_own_listener(&mut process).await?;
            }
            processes.push(process);
        }
        self.verified(self.scheme(), address, processes, Some(backend)).await
    }

    /// Another nginx may have answered on the port. Each writes its id once it listens itself.
    async fn until_own_listener(&self, nginx: &mut Server) -> Result<()> {
        let (file, id) = (self.directory.path().join("proxy.pid"), nginx.pid().as_raw_nonzero());
        wait::until("nginx to write its id", START_LIMIT, async || {
            nginx.ensure_running()?;
            Ok(std::fs::read_to_string(&file)
                .ok()
                .filter(|it| it.trim().parse() == Ok(id))
                .map(drop))
        })
        .await
    }

    fn nginx(&self, mut command: Command, values: &Values) -> Result<Command> {
        // Buffering saves a write on small responses, and only costs on large ones.
        let buffering =
            [("@BUFFERING@", if self.workload == Workload::Large { "off" } else { "on" })];
        let ssl = [("@SSL@", if self.workload.has_tls() { "ssl" } else { "" })];
        let values = [values, &buffering, &ssl, &nginx_values(self.workload.version())].concat();
        let config = self.write("nginx.conf", include_str!("nginx.conf"), &values)?;
        command.args(["-e", "stderr", "-p"]).arg(self.directory.path()).arg("-c").arg(config);
        Ok(command)
    }

    fn haproxy(&self, mut command: Command, values: &Values) -> Result<Command> {
        let ssl = format!("ssl crt {}", self.directory.path().join("tls.crt").display());
        let bind = match self.workload {
            Workload::H2c => "proto h2",
            Workload::Tls | Workload::Handshake => &ssl,
            _ => "",
        };
        let splice = if self.workload == Workload::Large { "option splice-response" } else { "" };
        let values = [values, &[("@BIND@", bind), ("@SPLICE@", splice)]].concat();
        let config = self.write("haproxy.cfg", include_str!("haproxy.cfg"), &values)?;
        command.args(["-db", "-f"]).arg(config);
        Ok(command)
    }

    async fn backend(&self, version: Version) -> Result<(Server, SocketAddr)> {
        let address = free_address()?;
        let mut command = self.backend_command(version)?;
        command.env("PORT", address.port().to_string());
        Ok((listening("the nginx backend", command, address).await?, address))
    }

    /// Serves the workload's body on `$PORT`.
    fn backend_command(&self, version: Version) -> Result<Command> {
        let body = "x".repeat(self.workload.body_bytes());
        let answer = if body.len() <= MAX_INLINE_BODY {
            format!("return 200 {body};")
        } else {
            self.write("body", &body, &[])?;
            "root .;".to_owned()
        };
        let values = [&[("@ANSWER@", &*answer)][..], &nginx_values(version)].concat();
        let name = if version == Version::HTTP_2 { "backend-h2c.conf" } else { "backend.conf" };
        let config = self.write(name, include_str!("backend.conf"), &values)?;
        let mut command = self.cores.backend.command("sh")?;
        command.args(["-c", BACKEND_SCRIPT]).arg(Tool::Nginx.find()?);
        command.arg(self.directory.path()).arg(config);
        Ok(command)
    }

    fn write(&self, name: &str, template: &str, values: &Values) -> Result<PathBuf> {
        peer::write(self.directory.path().join(name), template, values)
    }

    /// Checks the body once. wrk and h2load do not, so a fast wrong answer would pass.
    async fn verified(
        &self,
        scheme: &str,
        address: SocketAddr,
        processes: Vec<Server>,
        backend: Option<Server>,
    ) -> Result<Target> {
        let url: Uri = format!("{scheme}://{address}/body").parse()?;
        let body = fetch::get_with(&url, self.workload.version(), self.tls.clone()).await;
        let logs = || processes.iter().flat_map(Server::log).collect::<String>();
        let received = body.with_context(logs)?.len();
        let expected = self.workload.body_bytes();
        ensure!(received == expected, "{url} gave {received} bytes in place of {expected}");
        Ok(Target { url, processes, _backend: backend })
    }
}

fn nginx_values(version: Version) -> [(&'static str, &'static str); 2] {
    let listen = if version == Version::HTTP_2 { "http2" } else { "" };
    [("@COMMON@", peer::NGINX_COMMON), ("@LISTEN@", listen)]
}

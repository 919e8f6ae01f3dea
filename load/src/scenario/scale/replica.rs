//! One replica of the wakegate under test: a process on this machine, set up as the chart does it.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use http::header::HOST;
use http::{Method, Uri, Version};

use super::objects::App;
use super::testbed::Testbed;
use crate::generator::{Protocol, Request, Route};
use crate::wakegate::LocalWakegate;
use crate::{fetch, process, wait};

pub struct Replica {
    gate: LocalWakegate,
    pub route: Route,
    pub started: Instant,
    pub ready_after: Duration,
}

impl Replica {
    /// Returns once it is ready. Replicas that run at the same time need different numbers.
    pub async fn start(testbed: &Testbed<'_>, number: u32) -> Result<Self> {
        let (options, namespace) = (testbed.options, testbed.namespace.name());
        let flags = [
            format!("--kubeconfig={}", testbed.api_proxy.kubeconfig().display()),
            format!("--namespace={namespace}"),
            format!("--class={}", testbed.class),
            format!("--install={namespace}/wakegate"),
            format!("--pod-name=wakegate-{:08x}", fastrand::u32(..)),
            format!("--pod-ip={}", options.address(options.endpoints + number)),
            "--peer-port=0".to_owned(),
            "--shutdown-grace=1h".to_owned(),
            format!("--front-ports-per-namespace={}", options.fronts.max(1)),
        ];
        let started = Instant::now();
        let mut gate = LocalWakegate::serve(Command::new(options.wakegate.find()?), &flags).await?;
        let readyz: Uri = format!("http://{}/readyz", gate.admin).parse()?;
        let ready_after = wait::until("wakegate to be ready", options.timeout, async || {
            gate.server.ensure_running()?;
            Ok(fetch::get(&readyz, Version::HTTP_11).await.ok().map(|_| started.elapsed()))
        })
        .await?;
        let url = format!("http://{}/", gate.address).parse()?;
        Ok(Self { gate, route: Route { url, protocol: Protocol::Http }, started, ready_after })
    }

    /// A GET for the app, through the shared port.
    pub fn request(&self, app: App) -> Result<Request> {
        self.route.request(Method::GET, &[(HOST, app.host().try_into()?)], Bytes::new())
    }

    /// Scrapes `/metrics`, and returns how long that took and the size.
    pub async fn scrape(&self) -> Result<(Duration, u64)> {
        let (url, began) = (format!("http://{}/metrics", self.gate.admin).parse()?, Instant::now());
        let metrics = fetch::get(&url, Version::HTTP_11).await?;
        Ok((began.elapsed(), metrics.len() as u64))
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        process::cpu_time(self.gate.server.pid())
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        process::resident_bytes(self.gate.server.pid())
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        process::peak_resident_bytes(self.gate.server.pid())
    }

    /// Sends SIGTERM at once. The future ends when it has exited, and fails unless that was clean.
    pub fn stop(self, limit: Duration) -> impl Future<Output = Result<()>> {
        self.gate.server.stop(limit)
    }
}

//! What each scenario does, step by step, on any platform.

use std::future::pending;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method};
use tokio::time::{sleep, timeout};

use super::Findings;
use super::audit::{Evidence, method_of};
use super::options::{Scenario, Settings, Steady};
use super::platform::{Change, Platform};
use super::run_id::RunId;
use crate::generator::{Generator, Load, Profile, Replicas, Request, Route, Sender};
use crate::journal::ID_HEADER;
use crate::report::Report;
use crate::{output, wait};

/// The most requests of a scenario, since each is kept for the audit. The waits for a request at
/// each replica can add half as many.
const MAX_REQUESTS: u32 = 2_000_000;
/// How long the last records may take to come in.
const RECORDS_LIMIT: Duration = Duration::from_secs(15);
/// Pauses between waves, as shares of the idle period: they end around the moment of sleep.
const PAUSES: [f64; 3] = [0.98, 1.02, 1.1];

struct Script<'a, P> {
    platform: &'a P,
    settings: &'a Settings,
    generator: Generator,
}

pub async fn play(scenario: &Scenario, run: &RunId, platform: &impl Platform) -> Result<Report> {
    let settings = scenario.settings();
    let progress = output::spinner().with_prefix(scenario.title());
    let generator = prepare(scenario, run, platform).await?;
    let script = Script { platform, settings, generator: generator.clone() };
    let playing = async {
        let kill = script.perform(scenario).await?;
        // The last count of the plot would otherwise be from before the end.
        if let Ok(replicas) = platform.replicas().await {
            generator.record_replicas(replicas);
        }
        let title = format!("{}, run {run}", scenario.title());
        let mut report = Report::new(title, describe(scenario), &generator);
        let findings = script.findings(scenario, run, kill).await?;
        report.checks = findings.audit.checks();
        report.findings = Some(findings);
        Ok(report)
    };
    tokio::select! {
        report = playing => report,
        error = platform.fatal_error() => Err(error),
        never = generator.show_progress(&progress) => match never {},
        never = generator.count_replicas(async || platform.replicas().await.ok()) => match never {},
    }
}

fn describe(scenario: &Scenario) -> String {
    let load = match scenario {
        Scenario::ColdStart { starts, .. } => format!("{starts} single requests at zero"),
        &Scenario::Burst { requests, .. } => Load::Burst(requests).to_string(),
        Scenario::Rollout(steady) | Scenario::ScaleDown(steady) | Scenario::PodKill(steady) => {
            format!("{} requests a second", steady.rate)
        }
    };
    let settings = scenario.settings();
    let place = if settings.cluster.is_named() { "on a cluster" } else { "local" };
    format!("{load}, GET and POST in turn, over {}, {place}", settings.protocol)
}

/// Brings the workload to where the scenario begins, and then starts the clock.
async fn prepare(scenario: &Scenario, run: &RunId, platform: &impl Platform) -> Result<Generator> {
    let (settings, target) = (scenario.settings(), platform.target()?);
    let route = Route { url: target.url, protocol: settings.protocol };
    let plain = route.request(Method::GET, &[(HOST, target.host)], Bytes::new())?;
    let connections = settings.protocol.usual_connections(crate::generator::MAX_IN_FLIGHT);
    let sender = Sender::new(&route, connections);
    if scenario.replicas() > 0 {
        let answer = timeout(settings.timeout, sender.send(plain.clone())).await;
        let failed = || format!("the first request to {} failed", route.url);
        answer.with_context(failed)?.map_err(|cause| anyhow!(cause)).with_context(failed)?;
        settle(platform, scenario.replicas(), settings.timeout).await?;
    }
    let run = run.clone();
    let request = move |number| identified(plain.clone(), &run, number);
    Ok(Generator::new(sender, settings.timeout, request).keeping_samples())
}

fn identified(mut request: Request, run: &RunId, number: u64) -> Request {
    let id = HeaderValue::try_from(run.request_id(number)).expect("ids are plain ASCII");
    request.headers_mut().insert(ID_HEADER, id);
    *request.method_mut() = method_of(number);
    if request.method() == Method::POST {
        *request.body_mut() = "an order".into();
    }
    request
}

async fn settle(platform: &impl Platform, ready: u32, limit: Duration) -> Result<()> {
    let wanted = Replicas { ready, ..Replicas::default() };
    let settled = async || Ok((platform.replicas().await? == wanted).then_some(()));
    wait::until(&format!("the workload to have {ready} replicas"), limit, settled).await
}

impl<P: Platform> Script<'_, P> {
    /// Returns the span of the kill, if there was one.
    async fn perform(&self, scenario: &Scenario) -> Result<Option<Range<Duration>>> {
        match scenario {
            &Scenario::ColdStart { starts, .. } => {
                for _ in 0..starts {
                    self.wake_with(&Load::Burst(1)).await?;
                }
            }
            &Scenario::Burst { requests, .. } => self.wake_with(&Load::Burst(requests)).await?,
            Scenario::ScaleDown(steady) if scenario.replicas() == 1 => self.waves(steady).await?,
            Scenario::ScaleDown(steady) => {
                self.under_load(steady, Change::ScaleToOne, "scale-down").await?;
            }
            Scenario::Rollout(steady) => {
                self.under_load(steady, Change::Rollout, "rollout").await?;
            }
            Scenario::PodKill(steady) => {
                return self.under_load(steady, Change::Kill, "kill").await.map(Some);
            }
        }
        Ok(None)
    }

    async fn wake_with(&self, load: &Load) -> Result<()> {
        settle(self.platform, 0, self.settings.idle_after + self.settings.timeout).await?;
        self.generator.mark("at zero");
        self.generator.drive(load, pending()).await
    }

    /// Lets requests race the sleep, and at last lets the sleep complete before they come.
    async fn waves(&self, steady: &Steady) -> Result<()> {
        check_size(steady.rate, steady.margin * (PAUSES.len() as u32 + 2))?;
        let wave = Load::Rate(Profile::level(steady.rate, steady.margin));
        self.generator.drive(&wave, pending()).await?;
        for share in PAUSES {
            sleep(self.settings.idle_after.mul_f64(share)).await;
            self.generator.drive(&wave, pending()).await?;
        }
        self.wake_with(&wave).await
    }

    /// Keeps the load up for as long as the change takes. Returns when it began and ended.
    async fn under_load(
        &self,
        steady: &Steady,
        change: Change,
        label: &'static str,
    ) -> Result<Range<Duration>> {
        let longest = 2 * steady.margin + self.settings.timeout;
        check_size(steady.rate, longest)?;
        let load = Load::Rate(Profile::level(steady.rate, longest + 2 * self.reach_limit()));
        let mut outcome = Err(anyhow!("the {label} did not settle within --timeout"));
        let changing = async {
            self.until_all_reached().await;
            sleep(steady.margin).await;
            let began = self.generator.elapsed();
            self.generator.mark(label);
            let changed = self.platform.change(change).await;
            self.generator.mark("settled");
            if changed.is_ok() {
                self.until_all_reached().await;
            }
            outcome = changed.map(|()| began..self.generator.elapsed());
            sleep(steady.margin).await;
        };
        self.generator.drive(&load, changing).await?;
        outcome
    }

    /// Waits until each replica has had a request, since wakegate may hear of one later than we do.
    async fn until_all_reached(&self) {
        let reached = async || Ok(self.platform.all_reached().await?.then_some(()));
        // At a low rate some pod may get none. The report counts those that were reached.
        let _ = wait::until("a request at each replica", self.reach_limit(), reached).await;
    }

    fn reach_limit(&self) -> Duration {
        self.settings.timeout / 4
    }

    async fn findings(
        &self,
        scenario: &Scenario,
        run: &RunId,
        kill: Option<Range<Duration>>,
    ) -> Result<Findings> {
        let samples = self.generator.samples();
        let examine = || {
            let arrivals = self.platform.arrivals()?;
            let evidence = Evidence::new(run, &samples, &arrivals);
            let cold_starts = matches!(scenario, Scenario::ColdStart { .. })
                .then(|| evidence.cold_starts(self.settings.work));
            let audit = evidence.audit(self.settings.limit, kill.as_ref());
            anyhow::Ok(Findings { run_id: run.clone(), audit, cold_starts })
        };
        let complete = async || Ok(Some(examine()?).filter(|found| found.audit.unrecorded == 0));
        // Records that never come are a finding, not a reason to withhold the report.
        wait::until("the records", RECORDS_LIMIT, complete).await.or_else(|_| examine())
    }
}

fn check_size(rate: u32, duration: Duration) -> Result<()> {
    ensure!(
        duration.as_secs_f64() * f64::from(rate) <= f64::from(MAX_REQUESTS),
        "that could be over {MAX_REQUESTS} requests; lower --rate, --margin or --timeout"
    );
    Ok(())
}

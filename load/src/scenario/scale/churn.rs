//! Slices that keep changing: how soon a change is routed, and what warm requests feel of it.
//!
//! The first two services are timed, and the third takes the warm load.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONNECTION;
use http::{HeaderValue, Method};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::fake_pods::TIMED_HEADER;
use super::figures::{Figure, Unit};
use super::objects::{App, Pods, Role};
use super::replica::Replica;
use super::testbed::{MAX_CONCURRENT_WRITES, Testbed};
use crate::generator::{
    Generator, Latencies, Load, Profile, Protocol, Request, Route, Sender, Summary,
};
use crate::scenario::cluster::{Kind, call};
use crate::wait;

const TIMED: [App; 2] = [awake(0), awake(1)];
const WARM: App = awake(2);
const TIME_EVERY: Duration = Duration::from_millis(40);
const CONNECTIONS: u32 = 1024;

const ROUTED_WITHIN_MS: f64 = 5.0;
const MAX_SLOWDOWN: f64 = 1.2;
/// The share of changes that the API server must take for the other figures to count.
const MIN_CHURN: f64 = 0.95;

const fn awake(number: u32) -> App {
    App { role: Role::Awake, number }
}

pub struct Churn<'a> {
    testbed: &'a Testbed<'a>,
    /// How many of each service's pods have been replaced.
    replaced: Vec<u32>,
}

impl<'a> Churn<'a> {
    pub fn new(testbed: &'a Testbed<'a>) -> Self {
        Self { testbed, replaced: Vec::new() }
    }

    pub async fn measure(&mut self, replica: &Replica, size: u32) -> Result<Vec<Figure>> {
        let testbed = self.testbed;
        withdraw_first(testbed).await?;
        let (quiet, direct_quiet) = warm_load(testbed, replica).await?;
        let (began, cpu) = (Instant::now(), replica.cpu_time()?);
        let (rate, routed, (churned, direct_churned)) = tokio::try_join!(
            self.replace_pods(size),
            time_changes(testbed, replica),
            warm_load(testbed, replica)
        )?;
        let busy = (replica.cpu_time()? - cpu).div_duration_f64(began.elapsed());
        let at = |latencies: &Latencies, percent| {
            latencies.percentile(percent).map_or(f64::NAN, |millis| millis.0)
        };
        let p99 = |summary: &Summary| at(&summary.latencies, 99.0);
        let direct_slowdown = p99(&direct_churned) / p99(&direct_quiet);
        Ok(vec![
            Figure::new("churn: slice changes", rate, Unit::PerSecond)
                .at_least(f64::from(testbed.options.changes) * MIN_CHURN),
            Figure::new("churn: CPU, with the warm load", busy * 100.0, Unit::PercentOfCore),
            Figure::new("from watch event to pod, p50", at(&routed, 50.0), Unit::Millis),
            Figure::new("from watch event to pod, p99", at(&routed, 99.0), Unit::Millis)
                .at_most(ROUTED_WITHIN_MS),
            Figure::new("warm p99, quiet", p99(&quiet), Unit::Millis),
            Figure::new("warm p99, churn", p99(&churned), Unit::Millis),
            Figure::new("warm p99, churn over quiet", p99(&churned) / p99(&quiet), Unit::Times)
                .at_most(MAX_SLOWDOWN),
            Figure::new("the same without wakegate", direct_slowdown, Unit::Times),
            Figure::count("failed warm requests", quiet.failed + churned.failed).at_most(0.0),
        ])
    }

    /// Replaces the oldest pod of each service in turn. Returns the changes a second that it made.
    async fn replace_pods(&mut self, size: u32) -> Result<f64> {
        let (testbed, options, began) = (self.testbed, self.testbed.options, Instant::now());
        self.replaced.resize(size as usize, 0);
        let ticks = stream::unfold(
            interval(Duration::from_secs(1) / options.changes),
            async |mut ticks| Some((ticks.tick().await, ticks)),
        );
        let changes = ticks
            .take_until(sleep(options.window))
            .zip(stream::iter(Role::Awake.apps(WARM.number..size).cycle()))
            .map(|(_, app)| {
                let first = &mut self.replaced[app.number as usize];
                *first += 1;
                testbed.write_slice(app, testbed.pods(*first..*first + options.endpoints))
            })
            .buffer_unordered(MAX_CONCURRENT_WRITES)
            .try_fold(0, async |count: u32, ()| Ok(count + 1));
        Ok(f64::from(changes.await?) / began.elapsed().as_secs_f64())
    }
}

/// The same load through wakegate and, to show what the machine itself does to it, past wakegate.
async fn warm_load(testbed: &Testbed<'_>, replica: &Replica) -> Result<(Summary, Summary)> {
    let options = testbed.options;
    let load = Load::Rate(Profile::level(options.rate, options.window));
    let drive = async |route: &Route, request: Request| {
        let sender = Sender::new(route, CONNECTIONS);
        let generator = Generator::new(sender, options.timeout, move |_| request.clone());
        generator.drive(&load, pending()).await.map(|()| generator.summary())
    };
    let url = format!("http://{}/", testbed.fake_pods.addresses[0]).parse()?;
    let direct = Route { url, protocol: Protocol::Http };
    tokio::try_join!(
        drive(&replica.route, replica.request(WARM)?),
        drive(&direct, direct.request(Method::GET, &[], Bytes::new())?)
    )
}

/// Makes sure that the first timed request will have to wait.
async fn withdraw_first(testbed: &Testbed<'_>) -> Result<()> {
    let (api, name) = (testbed.namespace.objects(Kind::Activation), TIMED[0].to_string());
    set_ready(testbed, TIMED[0], false).await?;
    wait::until("wakegate to see unready pods", testbed.options.timeout, async || {
        let activation = call("read an Activation", api.get(&name)).await?;
        Ok((activation.data["status"]["activity"]["pods"] == 0).then_some(()))
    })
    .await
}

async fn set_ready(testbed: &Testbed<'_>, app: App, are_ready: bool) -> Result<()> {
    testbed.write_slice(app, Pods { are_ready, ..testbed.pods(0..testbed.options.endpoints) }).await
}

/// Over and over: a request waits for a service whose pods are unready, and then they turn ready.
///
/// One service's pods are withdrawn before the other's return. Events come in order, so a request
/// that is answered proves that the next one will have to wait.
async fn time_changes(testbed: &Testbed<'_>, replica: &Replica) -> Result<Latencies> {
    let (options, began) = (testbed.options, Instant::now());
    let (sender, mut latencies) = (Sender::new(&replica.route, 1), Latencies::default());
    let mut ticks = interval(TIME_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let [mut app, mut other] = TIMED;
    while began.elapsed() < options.window {
        ticks.tick().await;
        set_ready(testbed, other, false).await?;
        let mut request = replica.request(app)?;
        request.headers_mut().insert(TIMED_HEADER, HeaderValue::from_static("1"));
        testbed.api_proxy.expect_event(&app.to_string());
        let asking = async {
            let answer = timeout(options.timeout, sender.send(request)).await;
            let answer = answer.context("a change was never routed")?;
            answer.map_err(|cause| anyhow!("a request that waited for a change failed: {cause}"))
        };
        tokio::try_join!(asking, set_ready(testbed, app, true))?;
        let times = testbed.fake_pods.take_timed_arrival().zip(testbed.api_proxy.event_time());
        let latency = times.and_then(|(arrival, event)| arrival.checked_duration_since(event));
        latencies.record(latency.context("a request went to a pod that was not ready")?);
        (app, other) = (other, app);
    }
    set_ready(testbed, app, true).await?;
    Ok(latencies)
}

/// Shows that the figures are those of a wakegate that serves every Activation.
pub async fn call_each(testbed: &Testbed<'_>, replica: &Replica, size: u32) -> Result<Figure> {
    let requests = Role::Awake.apps(0..size).map(|app| replica.request(app));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let sender = Sender::new(&replica.route, CONNECTIONS);
    let calling = stream::iter(requests)
        .map(|mut request| {
            // Or the client would keep a connection for each host, and their cost would be counted.
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            sender.send(request)
        })
        .buffer_unordered(MAX_CONCURRENT_WRITES)
        .fold(0, async |count, answer| count + u64::from(answer.is_ok()));
    let answered =
        timeout(testbed.options.timeout, calling).await.context("a service is silent")?;
    Ok(Figure::count("services that answer", answered).at_least(size.into()))
}

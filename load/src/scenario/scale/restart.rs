//! A rolling restart of two replicas, while every front is called through the cluster's own proxy.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use http::header::CONNECTION;
use http_body_util::Full;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::figures::{Figure, Part, Unit};
use super::objects::Role;
use super::replica::Replica;
use super::testbed::{MAX_CONCURRENT_WRITES, Testbed};
use crate::generator::{Generator, Load, Profile, Request, Sender};
use crate::scenario::cluster::Kind;
use crate::{units, wait};

/// How long the load runs before the restart, and after it.
const MARGIN: Duration = Duration::from_secs(1);
/// A node that has yet to learn of a front may leave a connection to it unanswered.
const FIRST_CALL_LIMIT: Duration = Duration::from_secs(2);
const CONNECTIONS: u32 = 10_000;

pub async fn measure(testbed: &Testbed<'_>) -> Result<Part> {
    let (options, count) = (testbed.options, testbed.options.fronts);
    testbed.create_apps(Role::Fronted, 0..count, options.endpoints).await?;
    let old = tokio::try_join!(Replica::start(testbed, 0), Replica::start(testbed, 1))?;
    let published_after = testbed.settled(Role::Fronted, options.endpoints).await? - old.0.started;
    let requests = requests(testbed).await?;
    until_all_answer(&requests, options.timeout).await?;

    let request = move |number| requests[number as usize % requests.len()].clone();
    let generator = Generator::new(Sender::by_url(CONNECTIONS), options.timeout, request);
    let load = Load::Rate(Profile::level(options.rate, units::MAX_DURATION));
    let (rolling, rolled) = oneshot::channel::<()>();
    let roll = async {
        sleep(MARGIN).await;
        let began = Instant::now();
        // As a Deployment does it: the next pod starts while the last one is still leaving.
        let first = Replica::start(testbed, 2).await?;
        let ((), second) = tokio::try_join!(old.0.stop(options.timeout), async {
            let second = Replica::start(testbed, 3).await?;
            old.1.stop(options.timeout).await.map(|()| second)
        })?;
        let took = began.elapsed();
        sleep(MARGIN).await;
        drop(rolling);
        anyhow::Ok((took, first, second))
    };
    let ((took, first, second), ()) =
        tokio::try_join!(roll, generator.drive(&load, async { _ = rolled.await }))?;

    let summary = generator.summary();
    let peak = first.peak_resident_bytes()?.max(second.peak_resident_bytes()?);
    let mut figures = vec![
        Figure::time("first start: all are published after", published_after),
        Figure::time("the restart took", took),
        Figure::memory("peak RSS", peak),
        Figure::count("requests", summary.requests),
        Figure::count("failed requests", summary.failed).at_most(0.0),
    ];
    figures.extend(summary.errors.iter().map(|(why, n)| Figure::count(format!("  {why}"), *n)));
    figures.extend(summary.latency_ms.map(|it| Figure::new("p99", it.p99.0, Unit::Millis)));
    Ok(Part { title: format!("A rolling restart with {count} fronts"), figures })
}

/// A POST for each front, which nobody may repeat. Every other one takes a new connection.
async fn requests(testbed: &Testbed<'_>) -> Result<Vec<Request>> {
    let fronts = testbed.list(Kind::Service, "app.kubernetes.io/managed-by=wakegate.dev").await?;
    ensure!(fronts.len() == testbed.options.fronts as usize, "there are {} fronts", fronts.len());
    let requests = fronts.iter().zip(["close", "keep-alive"].iter().cycle());
    requests
        .map(|(front, connection)| {
            let address = front.data["spec"]["clusterIP"].as_str();
            let address: IpAddr = address.context("a front has no address")?.parse()?;
            let request = http::Request::post(format!("http://{address}/"));
            Ok(request.header(CONNECTION, *connection).body(Full::default())?)
        })
        .collect()
}

async fn until_all_answer(requests: &[Request], limit: Duration) -> Result<()> {
    let (sender, mut silent) = (Sender::by_url(CONNECTIONS), requests.to_vec());
    let is_silent = async |request: Request| {
        let answer = timeout(FIRST_CALL_LIMIT, sender.send(request.clone())).await;
        (answer != Ok(Ok(()))).then_some(request)
    };
    wait::until("every front to answer at its cluster IP", limit, async || {
        let asked = stream::iter(std::mem::take(&mut silent)).map(&is_silent);
        silent =
            asked.buffer_unordered(MAX_CONCURRENT_WRITES).flat_map(stream::iter).collect().await;
        Ok(silent.is_empty().then_some(()))
    })
    .await
}

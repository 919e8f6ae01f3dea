//! Many sleeping services, each called at the same moment.
//!
//! This process plays the controllers: a Deployment that is scaled up gets a ready endpoint at once.

use std::collections::HashMap;
use std::future::pending;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use kube::api::{ListParams, WatchEvent, WatchParams};

use super::figures::{Figure, Part, Unit};
use super::objects::{App, Role};
use super::replica::Replica;
use super::testbed::{MAX_CONCURRENT_WRITES, Testbed};
use crate::generator::{Generator, Load, Sender};
use crate::scenario::cluster::{Kind, call};

pub async fn measure(testbed: &Testbed<'_>, replica: &Replica) -> Result<Part> {
    let (count, timeout) = (testbed.options.wakes, testbed.options.timeout);
    testbed.create_apps(Role::Asleep, 0..count, 0).await?;
    testbed.settled(Role::Asleep, 0).await?;
    let (api, one) = (testbed.namespace.objects(Kind::Deployment), ListParams::default().limit(1));
    let version = call("list the Deployments", api.list(&one)).await?.metadata.resource_version;
    let version = version.unwrap_or_default();

    let apps = Role::Asleep.apps(0..count);
    let requests = apps.clone().map(|app| replica.request(app)).collect::<Result<Vec<_>>>()?;
    let sender = Sender::new(&replica.route, count);
    let generator = Generator::new(sender, timeout, move |it| requests[it as usize].clone());
    let (burst, mut asleep) = (Load::Burst(count), apps.map(|it| (it.to_string(), it)).collect());
    tokio::select! {
        biased;
        Err(error) = start_pods(testbed, &version, &mut asleep) => return Err(error),
        driven = generator.drive(&burst, pending()) => driven?,
    }
    let summary = generator.summary();
    let mut figures = vec![
        Figure::count("workloads scaled up", u64::from(count) - asleep.len() as u64)
            .at_least(count.into()),
        Figure::count("services that answer", summary.succeeded).at_least(count.into()),
    ];
    figures.extend(summary.latency_ms.iter().flat_map(|it| {
        [("the median answer after", it.p50), ("the last answer after", it.max)]
            .map(|(name, millis)| Figure::new(name, millis.0, Unit::Millis))
    }));
    Ok(Part { title: format!("{count} services woken at once"), figures })
}

async fn start_pods(
    testbed: &Testbed<'_>,
    version: &str,
    asleep: &mut HashMap<String, App>,
) -> Result<()> {
    let api = testbed.namespace.objects(Kind::Deployment);
    let params = WatchParams::default().labels(&Role::Asleep.selector());
    let events = call("watch the Deployments", api.watch(&params, version)).await?;
    let woken = events.try_filter_map(|event| {
        std::future::ready(Ok(match event {
            WatchEvent::Error(status) => return std::future::ready(Err(kube::Error::Api(status))),
            WatchEvent::Added(it) | WatchEvent::Modified(it)
                if it.data["spec"]["replicas"] != 0 =>
            {
                asleep.remove(&it.name_any())
            }
            _ => None,
        }))
    });
    woken
        .map(async |app| testbed.write_slice(app?, testbed.pods(0..1)).await)
        .buffer_unordered(MAX_CONCURRENT_WRITES)
        .try_collect::<()>()
        .await?;
    bail!("the watch of Deployments ended before every service had answered")
}

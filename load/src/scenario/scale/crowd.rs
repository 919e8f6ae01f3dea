//! A growing crowd of Activations behind one replica, and what it costs at each size.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::churn::{self, Churn};
use super::figures::{Figure, Part, Sheet, Unit};
use super::objects::Role;
use super::replica::Replica;
use super::site::Site;

const MAX_MEGABYTES: f64 = 100.0;
const READY_WITHIN_MS: f64 = 10_000.0;
const MAX_IDLE_PERCENT: f64 = 2.0;
/// What "next to nothing" is taken to mean.
const MAX_UNRELATED_GROWTH: f64 = 1.1;

pub struct Crowd<'a> {
    site: &'a Site<'a>,
    churn: Churn<'a>,
    replica: Option<Replica>,
    /// What the present size costs.
    cost: Option<Cost>,
}

#[derive(Clone, Copy)]
struct Cost {
    size: u32,
    ready_after: Duration,
    idle_bytes: u64,
}

impl<'a> Crowd<'a> {
    pub fn new(site: &'a Site<'a>) -> Self {
        Self { site, churn: Churn::new(site), replica: None, cost: None }
    }

    pub fn replica(&self) -> Result<&Replica> {
        self.replica.as_ref().context("no wakegate is running")
    }

    pub async fn stop(&mut self) -> Result<()> {
        match self.replica.take() {
            Some(replica) => replica.stop(self.site.options.timeout).await,
            None => Ok(()),
        }
    }

    /// Returns how long the new process had calls to make.
    async fn restart(&mut self) -> Result<Duration> {
        self.stop().await?;
        let replica = self.replica.insert(Replica::start(self.site, 0).await?);
        Ok(self.site.settled(Role::Awake, self.site.options.endpoints).await? - replica.started)
    }

    pub async fn grow_to(&mut self, size: u32, sheet: &mut Sheet<'_>) -> Result<()> {
        let (site, former) = (self.site, self.cost);
        self.stop().await?;
        let numbers = former.map_or(0, |cost| cost.size)..size;
        site.create_apps(Role::Awake, numbers, site.options.endpoints).await?;
        let mut figures = vec![
            Figure::time("first start: all is written after", self.restart().await?),
            Figure::memory("first start: peak RSS", self.replica()?.peak_resident_bytes()?)
                .at_most(MAX_MEGABYTES),
        ];
        let cost = self.restart_and_idle(size, &mut figures).await?;
        let replica = self.replica.as_ref().context("no wakegate is running")?;
        figures.extend(self.churn.measure(replica, size).await?);
        figures.push(
            Figure::memory("peak RSS, churn included", replica.peak_resident_bytes()?)
                .at_most(MAX_MEGABYTES),
        );
        figures.push(churn::call_each(site, replica, size).await?);
        let (took, bytes) = replica.scrape().await?;
        figures.extend([
            Figure::time("a scrape of /metrics takes", took),
            Figure::memory("a scrape of /metrics brings", bytes),
            Figure::memory(
                "peak RSS, after those calls and a scrape",
                replica.peak_resident_bytes()?,
            ),
        ]);
        if let Some(former) = former {
            let input = f64::from(size) / f64::from(former.size);
            figures.extend(cost.growth_from(former).map(|figure| figure.at_most(input)));
        }
        self.cost = Some(cost);
        let title = format!("{size} Activations of {} endpoints", site.options.endpoints);
        sheet.add(Part { title, figures })
    }

    pub async fn add_unrelated(&mut self, sheet: &mut Sheet<'_>) -> Result<()> {
        let (site, count) = (self.site, self.site.options.unrelated);
        let former = self.cost.context("there are no Activations")?;
        let apps = Role::Unrelated.apps(0..count);
        site.namespace.admits_pods().await?;
        let cpu_before = self.replica()?.cpu_time()?;
        // Pods first: for each new one, the cluster's controllers go through all Services.
        site.create(&format!("{count} Pods"), apps.clone().map(|app| app.pod())).await?;
        let services = apps.flat_map(|app| [app.service(), app.slice(&site.pods(0..1))]);
        site.create(&format!("{count} Services and their slices"), services).await?;
        let cpu = self.replica()?.cpu_time()? - cpu_before;

        let mut figures = vec![Figure::time("CPU time while they were created", cpu)];
        let cost = self.restart_and_idle(former.size, &mut figures).await?;
        let [ready, memory] = cost.growth_from(former);
        figures.extend([ready, memory.at_most(MAX_UNRELATED_GROWTH)]);
        sheet.add(Part { title: format!("With {count} unrelated Pods and Services"), figures })
    }

    async fn restart_and_idle(&mut self, size: u32, figures: &mut Vec<Figure>) -> Result<Cost> {
        self.restart().await?;
        let (replica, relay) = (self.replica()?, &self.site.relay);
        let (began, cpu, calls) = (Instant::now(), replica.cpu_time()?, relay.calls());
        tokio::time::sleep(self.site.options.window).await;
        let busy = (replica.cpu_time()? - cpu).div_duration_f64(began.elapsed());
        let cost =
            Cost { size, ready_after: replica.ready_after, idle_bytes: replica.resident_bytes()? };
        figures.extend([
            Figure::time("ready after", cost.ready_after).at_most(READY_WITHIN_MS),
            Figure::memory("idle: RSS", cost.idle_bytes).at_most(MAX_MEGABYTES),
            Figure::new("idle: CPU, of one core", busy * 100.0, Unit::PercentOfCore)
                .at_most(MAX_IDLE_PERCENT),
            Figure::count("idle: API writes but Leases", relay.calls().writes - calls.writes)
                .at_most(0.0),
            Figure::count("idle: API reads", relay.calls().reads - calls.reads),
        ]);
        Ok(cost)
    }
}

impl Cost {
    fn growth_from(self, former: Self) -> [Figure; 2] {
        let ready = self.ready_after.div_duration_f64(former.ready_after);
        let memory = self.idle_bytes as f64 / former.idle_bytes as f64;
        [
            Figure::new("growth of the time to ready", ready, Unit::Times),
            Figure::new("growth of idle RSS", memory, Unit::Times),
        ]
    }
}

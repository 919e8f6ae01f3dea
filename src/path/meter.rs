//! Judges from their network counters whether pods are used on connections that go past wakegate.
//!
//! A pod is busy if any span holds more than its allowance with the burst, and quiet if both the whole
//! span and its end are within the rate. In between, more samples settle it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Allowance, CountedPod, Moment, PodRef, TrafficSample};

/// The allowance for a metrics scrape every 15 s.
const SCRAPE: Allowance = Allowance { rate: 80, burst: 2_500 };
/// How long before a decision the counters are read without a pause.
const LEAD: Duration = Duration::from_secs(45);
/// How long a node may take to have a sample from after a given time.
const SAMPLE_DELAY: Duration = Duration::from_secs(20);
/// The end of a span. It is long enough for probes and scrapes to even out.
const RECENT: Duration = Duration::from_secs(25);
/// How many samples of a pod are kept: the first, and the latest others.
const MAX_SAMPLES: usize = 8;

/// Why a pod may have connections that go past wakegate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    /// The Service has led to it. Its counters are used if they can be read.
    pub was_exposed: bool,
    /// wakegate left the path while it ran, so it may sleep only if its counters are quiet.
    pub was_direct: bool,
    /// The path is Direct now. A wrong verdict of quiet then only brings wakegate back into it.
    pub is_direct: bool,
    /// With one, a pod that is older than its service needs quiet counters too, at a lower rate.
    pub has_tcp_port: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BusyPod {
    pub pod: Arc<PodRef>,
    /// When the sample was taken that showed it.
    pub at: Moment,
    /// Both in bytes a second.
    pub rate: u64,
    pub quiet_below: u32,
    /// It was judged as a pod with a tcp port that is older than its service.
    pub is_old: bool,
}

#[derive(Debug, Default)]
pub struct Meter {
    pods: BTreeMap<Arc<PodRef>, PodMeter>,
    pub last_busy: Option<Box<BusyPod>>,
    /// The start of the latest busy span. The use may have ended anywhere in it.
    pub in_use_at: Moment,
}

#[derive(Debug)]
struct PodMeter {
    /// `None` for a pod that is gone.
    counted: Option<CountedPod>,
    samples: Vec<TrafficSample>,
    is_quiet: bool,
}

impl Meter {
    /// Forgets the pods that are not among these, which are sorted.
    pub fn retain(&mut self, pods: &[(Arc<PodRef>, Exposure)]) {
        self.pods.retain(|known, _| pods.binary_search_by_key(&known, |(pod, _)| pod).is_ok());
        self.last_busy.take_if(|busy| !self.pods.contains_key(&busy.pod));
    }

    pub fn is_described(&self, pod: &Arc<PodRef>) -> bool {
        self.pods.contains_key(pod)
    }

    pub fn describe(&mut self, pod: Arc<PodRef>, counted: Option<CountedPod>) {
        self.pods.insert(pod, PodMeter { counted, samples: Vec::new(), is_quiet: false });
    }

    /// The description of a pod whose counters are to be read.
    pub fn to_read(&self, pod: &Arc<PodRef>, exposure: Exposure) -> Option<&CountedPod> {
        let counted = self.pods.get(pod)?.counted.as_ref()?;
        (exposure.was_exposed || is_old(counted, exposure)).then_some(counted)
    }

    /// Whether a pod has a tcp port and is older than its service.
    pub fn is_old(&self, pod: &Arc<PodRef>, exposure: Exposure) -> bool {
        self.to_read(pod, exposure).is_some_and(|it| is_old(it, exposure))
    }

    /// Takes a sample. Those from before `last_used` are dropped, as they show requests that
    /// wakegate knows of.
    pub fn add(
        &mut self,
        (pod, exposure): &(Arc<PodRef>, Exposure),
        sample: TrafficSample,
        quiet_below: Option<NonZeroU32>,
        last_used: Moment,
    ) {
        let Some(PodMeter { counted: Some(counted), samples, is_quiet }) = self.pods.get_mut(pod)
        else {
            return;
        };
        let is_old = is_old(counted, *exposure);
        let default = if is_old { counted.probes } else { counted.probes.plus(SCRAPE) };
        let allowance = Allowance { rate: quiet_below.map_or(default.rate, u32::from), ..default };
        // A count that went back is that of a new sandbox.
        samples
            .retain(|it| last_used <= it.at && it.at < sample.at && it.received <= sample.received);
        let span = |from: &TrafficSample| (sample.received - from.received, sample.at - from.at);
        let excess = |from: &TrafficSample| {
            let (bytes, time) = span(from);
            bytes as f64 - f64::from(allowance.rate) * time.as_secs_f64()
        };
        if exposure.is_direct && samples.last().is_some_and(|it| excess(it) <= 0.0) {
            // The span begins where use has ended, or the end of that would count against it.
            samples.drain(..samples.len() - 1);
        }
        let recent = samples.iter().rfind(|it| it.at + RECENT <= sample.at);
        *is_quiet = !samples.is_empty()
            && samples.first().into_iter().chain(recent).all(|it| excess(it) <= 0.0);
        if let Some(from) = samples.iter().rfind(|it| excess(it) > f64::from(allowance.burst)) {
            let (bytes, time) = span(from);
            self.in_use_at = self.in_use_at.max(from.at);
            let rate = (bytes as f64 / time.as_secs_f64()) as u64;
            let (pod, quiet_below) = (pod.clone(), allowance.rate);
            let busy = BusyPod { pod, at: sample.at, rate, quiet_below, is_old };
            self.last_busy =
                self.last_busy.take().filter(|it| it.at > busy.at).or(Some(busy.into()));
            *is_quiet = false;
            samples.clear();
        }
        if samples.len() >= MAX_SAMPLES {
            samples.remove(1);
        }
        samples.push(sample);
    }

    pub fn busy_at(&self) -> Moment {
        self.last_busy.as_ref().map_or(Moment::START, |it| it.at)
    }

    /// Up to when all these pods are known to be quiet. `None` if none of them has to be.
    pub fn quiet_at(
        &self,
        pods: &[(Arc<PodRef>, Exposure)],
        is_unreadable: bool,
    ) -> Option<Moment> {
        let quiet_at = |(pod, exposure): &(Arc<PodRef>, Exposure)| {
            let is_exempt = is_unreadable && !exposure.was_direct;
            let Some(meter) = self.pods.get(pod) else {
                return (exposure.has_tcp_port || !is_exempt).then_some(Moment::START);
            };
            self.to_read(pod, *exposure).filter(|it| is_old(it, *exposure) || !is_exempt)?;
            let last = meter.samples.last().filter(|_| meter.is_quiet);
            Some(last.map_or(Moment::START, |it| it.at))
        };
        pods.iter().filter_map(quiet_at).min()
    }

    /// When to read next: once as an idle period begins, and then as its end comes near.
    pub fn read_at(&self, pods: &[(Arc<PodRef>, Exposure)], period: IdlePeriod) -> Moment {
        let near = period.due.before(LEAD);
        let read_at = |(pod, exposure): &(Arc<PodRef>, Exposure)| {
            let meter = self.pods.get(pod);
            if meter.is_some() {
                self.to_read(pod, *exposure)?;
            }
            let first = meter.and_then(|it| it.samples.first());
            let start = period.since.filter(|_| first.is_none_or(|it| it.at < period.last_used));
            Some(start.map_or(near, |since| near.min(since + SAMPLE_DELAY)))
        };
        let soonest = pods.iter().filter_map(read_at).min();
        soonest.filter(|_| period.due < Moment::NEVER).unwrap_or(Moment::NEVER)
    }
}

/// The time that a decision is about.
#[derive(Clone, Copy, Debug)]
pub struct IdlePeriod {
    /// Its start, if the counters have to be quiet over all of it and not only at its end.
    pub since: Option<Moment>,
    pub due: Moment,
    /// When a request through wakegate last ended.
    pub last_used: Moment,
}

fn is_old(pod: &CountedPod, exposure: Exposure) -> bool {
    exposure.has_tcp_port && pod.predates_service
}

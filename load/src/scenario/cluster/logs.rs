//! Collects the backends' records from their pods' logs.
//!
//! A log goes with its pod, so each is followed from the moment that its container is seen.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::manifests::CONTAINER;
use super::namespace::call;
use crate::journal::{Arrival, Entry};

#[derive(Default)]
pub struct Logs {
    collected: Arc<Mutex<Collected>>,
    followers: Mutex<JoinSet<()>>,
}

#[derive(Default)]
struct Collected {
    containers: HashSet<String>,
    arrivals: Vec<Arrival>,
    /// The names of the pods that have an arrival.
    reached: HashSet<String>,
}

impl Logs {
    /// Begins to follow the pod's container, if it has started and is not followed yet.
    pub fn follow(&self, api: Api<Pod>, pod: &Pod) {
        let Some(container) = container_id(pod) else { return };
        if !self.collected.lock().containers.insert(container.clone()) {
            return;
        }
        let (name, collected) = (pod.name_any(), self.collected.clone());
        let mut followers = self.followers.lock();
        while followers.try_join_next().is_some() {}
        followers.spawn(async move {
            let follow = LogParams {
                follow: true,
                container: Some(CONTAINER.to_owned()),
                ..LogParams::default()
            };
            let Ok(log) = call("follow a log", api.log_stream(&name, &follow)).await else {
                // The next look at the pods tries again; the audit counts what stays missing.
                collected.lock().containers.remove(&container);
                return;
            };
            let mut lines = log.lines();
            while let Some(Ok(line)) = lines.next().await {
                let Some(Entry::Request(arrival)) = Entry::parse(&line) else { continue };
                let mut collected = collected.lock();
                collected.arrivals.push(arrival);
                collected.reached.insert(name.clone());
            }
        });
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.collected.lock().arrivals.clone()
    }

    pub fn has_arrival_at(&self, pod: &Pod) -> bool {
        self.collected.lock().reached.contains(&pod.name_any())
    }
}

fn container_id(pod: &Pod) -> Option<String> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| status.name == CONTAINER)?.container_id.clone()
}

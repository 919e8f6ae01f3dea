//! Tells of one Activation's wakes, sleeps and failures as Kubernetes Events.
//!
//! They are a courtesy: when they come faster than they may be written, or fail, they are dropped.

use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::api::{Cluster, call, creating};
use super::crd::Activation;
use crate::control::Happening;
use crate::model::ServiceId;

const MAX_WAITING: usize = 8;
const SPACING: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 1024;

struct Told {
    is_warning: bool,
    reason: String,
    message: String,
    at: Timestamp,
}

#[derive(Default)]
pub struct Events {
    waiting: Mutex<VecDeque<Told>>,
    added: Notify,
}

impl Events {
    pub fn add(&self, what: Happening, message: &str) {
        self.push(what.is_failure(), format!("{what:?}"), message);
    }

    pub fn warn(&self, reason: &str, message: &str) {
        self.push(true, reason.to_owned(), message);
    }

    fn push(&self, is_warning: bool, reason: String, message: &str) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
            waiting.push_back(Told { is_warning, reason, message, at: Timestamp::now() });
            self.added.notify_one();
        }
    }

    fn next(&self) -> Option<Told> {
        self.waiting.lock().pop_front()
    }

    pub async fn write(&self, cluster: &Cluster, id: &ServiceId, uid: Option<&str>) {
        loop {
            self.added.notified().await;
            // Boxed, so that an Activation with nothing to tell stays small.
            while let Some(creating) =
                self.next().map(|it| Box::pin(create(cluster, id, event(id, uid, it))))
            {
                creating.await;
            }
        }
    }
}

async fn create(cluster: &Cluster, id: &ServiceId, event: Event) {
    let turn = cluster.background_calls.acquire().await;
    if let Err(error) =
        call(cluster.api::<Event>(Some(&id.namespace)).create(&creating(), &event)).await
    {
        tracing::debug!(service = %id, "cannot write an Event: {error}");
    }
    drop(turn);
    tokio::time::sleep(SPACING).await;
}

fn event(id: &ServiceId, uid: Option<&str>, told: Told) -> Event {
    let Told { is_warning, reason, message, at } = told;
    let namespace = Some(id.namespace.to_string());
    let stem = id.name[..id.name.len().min(200)].trim_end_matches(['.', '-']);
    Event {
        metadata: ObjectMeta {
            namespace: namespace.clone(),
            name: Some(format!("{stem}.{:x}", at.as_nanosecond())),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(Activation::api_version(&()).into()),
            kind: Some(Activation::kind(&()).into()),
            namespace,
            name: Some(id.name.to_string()),
            uid: uid.map(str::to_owned),
            ..ObjectReference::default()
        },
        type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
        reason: Some(reason),
        message: Some(message),
        source: Some(EventSource { component: Some("wakegate".to_owned()), host: None }),
        first_timestamp: Some(Time(at)),
        last_timestamp: Some(Time(at)),
        count: Some(1),
        ..Event::default()
    }
}

//! What replicas say to each other: one JSON object a line.
//!
//! Two releases talk during an upgrade, so an unknown message or field is skipped. Times travel as
//! ages, since replicas share no clock.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LinesCodec};

use crate::control::{Demand, PodKey, PodShare, Share, Usage};
use crate::model::{Moment, Rate, RequestSamples, ServiceId};

/// The longest message. It has room for a service with tens of thousands of pods.
const MAX_LINE_BYTES: usize = 4 << 20;
/// A peer that leaves this much unread is dropped. A report on every service at once fits.
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// A send buffer that has grown past this is freed once it is empty.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ToLeader {
    /// `sent` is on the sender's clock, and comes back in the pong.
    Ping {
        sent: u64,
        /// The `stamp` of the latest pong.
        #[serde(default)]
        echo: u64,
    },
    Report(Box<Report>),
    /// Every service has been reported once.
    Synced,
    /// Asks for a demand.
    Ask {
        service: ServiceId,
        /// How long a request makes the asker answer "active".
        #[serde(default)]
        latch: Duration,
    },
    /// To be passed to the other replicas, one of which KEDA listens to.
    #[serde(rename = "call")]
    WakeSignal {
        service: ServiceId,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ToMember {
    /// Extends the quotas, if the sender is entitled to.
    Pong {
        sent: u64,
        extends: bool,
        /// On the leader's clock.
        stamp: u64,
    },
    Grant {
        service: ServiceId,
        number: u64,
        quotas: BTreeMap<PodKey, u32>,
    },
    Suspend {
        service: ServiceId,
        round: u64,
    },
    /// Asks for a report with samples.
    Show {
        service: ServiceId,
        round: u64,
    },
    Resume {
        service: ServiceId,
        slept: bool,
    },
    Demand {
        service: ServiceId,
        demand: Option<Demand>,
    },
    #[serde(rename = "call")]
    WakeSignal {
        service: ServiceId,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub service: ServiceId,
    active: u32,
    waiting: u32,
    #[serde(default, skip_serializing_if = "Rate::is_zero")]
    rate: Rate,
    idle_for: Option<Duration>,
    waited_for: Option<Duration>,
    limit: Option<NonZeroU32>,
    pods: BTreeMap<PodKey, PodShare>,
    #[serde(rename = "doors")]
    pub listeners: Vec<u16>,
    /// The latest grant that these figures take into account.
    pub grant: u64,
    /// The question that it answers. For a sleep, dispatch stopped before these figures were taken.
    pub round: Option<u64>,
    #[serde(rename = "glimpses")]
    pub samples: Option<RequestSamples>,
}

impl Report {
    pub fn new(service: ServiceId, share: Share, now: Moment) -> Self {
        let Share { usage, first_waiter, limit, pods } = share;
        Self {
            service,
            active: usage.active,
            waiting: usage.waiting,
            rate: usage.rate,
            idle_for: (usage.last_used > Moment::START).then(|| now - usage.last_used),
            waited_for: first_waiter.map(|since| now - since),
            limit,
            pods,
            listeners: Vec::new(),
            grant: 0,
            round: None,
            samples: None,
        }
    }

    pub fn into_share(self, now: Moment) -> Share {
        let last_used = self.idle_for.map_or(Moment::START, |age| now.before(age));
        Share {
            usage: Usage { active: self.active, waiting: self.waiting, rate: self.rate, last_used },
            first_waiter: self.waited_for.map(|age| now.before(age)),
            limit: self.limit,
            pods: self.pods,
        }
    }
}

/// One end of a connection between replicas.
///
/// It writes while it waits to read. If it waited for a write alone, two ends with full buffers
/// would wait for each other.
pub struct Wire<S>(Framed<S, LinesCodec>);

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self(Framed::new(stream, LinesCodec::new_with_max_length(MAX_LINE_BYTES)))
    }

    /// Queues messages, which [`Self::receive`] then writes.
    pub fn queue(&mut self, messages: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        let unsent = self.0.write_buffer_mut();
        for message in messages {
            if unsent.len() > MAX_UNSENT_BYTES {
                return Err(io::Error::other("it does not read what it is sent"));
            }
            serde_json::to_writer(unsent.writer(), &message)?;
            unsent.put_u8(b'\n');
        }
        Ok(())
    }

    /// Reads the next message, and writes what is queued meanwhile. It is cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = std::future::poll_fn(|context| {
            let is_flushed = SinkExt::<&str>::poll_flush_unpin(&mut self.0, context)?.is_ready();
            if is_flushed && self.0.write_buffer_mut().try_reclaim(KEPT_BYTES) {
                *self.0.write_buffer_mut() = BytesMut::new();
            }
            self.0.poll_next_unpin(context)
        });
        let line = line.await.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(serde_json::from_str(&line.map_err(io::Error::other)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_can_add_messages_and_fields() {
        let read = |line| serde_json::from_str::<ToLeader>(line).unwrap();
        assert!(matches!(read(r#"{"type":"somethingNew","a":1}"#), ToLeader::Unknown));
        assert!(matches!(
            read(r#"{"type":"ping","sent":7,"a":1}"#),
            ToLeader::Ping { sent: 7, .. }
        ));
    }

    #[test]
    fn a_question_from_an_earlier_release_is_understood() {
        let line = r#"{"type":"ask","service":{"namespace":"team","name":"shop"}}"#;
        assert!(matches!(serde_json::from_str(line).unwrap(), ToLeader::Ask { .. }));
    }
}

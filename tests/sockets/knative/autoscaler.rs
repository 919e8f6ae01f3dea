//! A fake of Knative's autoscaler. It reads reports byte by byte, with no code of wakegate's.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_tungstenite::accept_async;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[derive(Clone, Debug)]
pub struct Stat {
    /// As `NAMESPACE/NAME`.
    pub revision: String,
    pub pod: String,
    pub concurrency: f64,
    pub requests: f64,
}

#[derive(Default)]
struct Record {
    stats: Vec<Stat>,
    pings: usize,
    /// The fate of the connections that are open now.
    restarting: CancellationToken,
    frozen: CancellationToken,
}

pub struct Autoscaler {
    pub host: Host,
    record: Arc<Mutex<Record>>,
}

impl Autoscaler {
    pub fn start() -> Self {
        let autoscaler = Self { host: Host::new(), record: Arc::default() };
        autoscaler.come_up();
        autoscaler
    }

    pub fn come_up(&self) {
        let record = self.record.clone();
        self.host.serve(16, move |stream| listen(stream, record.clone()));
    }

    /// Sends close 1012, and leaves it to the other side to hang up.
    pub fn announce_restart(&self) {
        std::mem::take(&mut self.record.lock().restarting).cancel();
    }

    pub fn freeze(&self) {
        std::mem::take(&mut self.record.lock().frozen).cancel();
    }

    pub fn pings(&self) -> usize {
        self.record.lock().pings
    }

    pub fn stats(&self) -> Vec<Stat> {
        self.record.lock().stats.clone()
    }

    /// Waits for a stat that fits, and returns it and those before it, which are then forgotten.
    pub async fn hears(&self, what: &str, fits: impl Fn(&Stat) -> bool) -> Vec<Stat> {
        eventually(&format!("the autoscaler hears {what}"), async || {
            self.stats().iter().any(&fits)
        })
        .await;
        let stats = &mut self.record.lock().stats;
        let last = stats.iter().position(fits).unwrap();
        stats.drain(..=last).collect()
    }

    pub async fn hears_a_wake(&self) -> Vec<Stat> {
        self.hears("a wake", |it| (it.concurrency, it.requests) == (1.0, 1.0)).await
    }
}

async fn listen(stream: TcpStream, record: Arc<Mutex<Record>>) {
    let (restarting, frozen) = {
        let record = record.lock();
        (record.restarting.clone(), record.frozen.clone())
    };
    let Ok(mut socket) = accept_async(stream).await else { return };
    loop {
        tokio::select! {
            biased;
            () = frozen.cancelled() => break,
            () = restarting.cancelled() => {
                let frame = CloseFrame { code: CloseCode::Restart, reason: "Restarting".into() };
                socket.close(Some(frame)).await.unwrap();
                break;
            }
            message = socket.next() => match message {
                Some(Ok(Message::Binary(batch))) => record.lock().stats.extend(decode(&batch)),
                Some(Ok(Message::Ping(_))) => record.lock().pings += 1,
                _ => return,
            },
        }
    }
    std::future::pending().await
}

fn decode(batch: &[u8]) -> Vec<Stat> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let entries = fields(batch).into_iter().map(|(number, entry)| {
        assert_eq!(number, 1);
        let entry = BTreeMap::from_iter(fields(entry));
        let stat = BTreeMap::from_iter(fields(entry[&3]));
        assert!(stat.keys().all(|number| [1, 2, 4].contains(number)), "{stat:?}");
        let double =
            |number| stat.get(&number).map(|it| f64::from_le_bytes((*it).try_into().unwrap()));
        Stat {
            revision: format!("{}/{}", text(entry[&1]), text(entry[&2])),
            pod: text(stat[&1]),
            concurrency: double(2).unwrap_or(0.0),
            requests: double(4).unwrap_or(0.0),
        }
    });
    entries.collect()
}

/// The fields of a message in which every number and length fits in one byte.
fn fields(mut rest: &[u8]) -> Vec<(u8, &[u8])> {
    let mut fields = Vec::new();
    while let Some(key) = rest.split_off_first() {
        let length = match key & 7 {
            1 => 8,
            2 => usize::from(*rest.split_off_first().unwrap()),
            other => panic!("wire type {other} is neither a double nor bytes"),
        };
        fields.push((key >> 3, rest.split_off(..length).unwrap()));
    }
    fields
}

//! The WebSocket that carries load reports to Knative's autoscaler.
//!
//! No report is kept for later: an old one would be counted into the second in which it arrived.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use prost::Message as _;
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use super::concurrency::{ConcurrencyReporter, FirstRequests, Load};
use crate::clock;
use crate::metrics::PROCESS;
use crate::model::{Backoff, Name};
use crate::tasks::BoxError;

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Without a pong for this long, the connection is opened anew.
const SILENCE: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_millis(3_300);
/// Covers the look-up of the name and the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
/// The backoff for reconnecting. Its ceiling is the most that a held request waits after the
/// autoscaler's return.
const RECONNECT: Backoff = Backoff::millis(20, 500);
/// The limit on incoming messages. It is small, since the autoscaler sends only control frames.
const MAX_BYTES_IN: usize = 4096;

type Socket = WebSocketStream<TcpStream>;

#[derive(prost::Message)]
struct Batch {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(prost::Message)]
struct Entry {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    revision: String,
    #[prost(message, optional, tag = "3")]
    stat: Option<Stat>,
}

#[derive(prost::Message)]
struct Stat {
    #[prost(string, tag = "1")]
    pod: String,
    #[prost(double, tag = "2")]
    concurrency: f64,
    #[prost(double, tag = "4")]
    requests: f64,
}

struct Client<'a> {
    pod: &'a Name,
    first_requests: &'a FirstRequests,
    reporter: ConcurrencyReporter,
    reports: Interval,
}

pub async fn report(address: &str, pod: &Name, first_requests: &FirstRequests) -> Infallible {
    let mut client =
        Client { pod, first_requests, reporter: Default::default(), reports: every(REPORT_EVERY) };
    let (mut failures, mut pause) = (0u32, Duration::ZERO);
    loop {
        let connecting = async {
            sleep(pause).await;
            timeout(CONNECT_TIMEOUT, connect(address)).await.or(Err("no answer in time"))?
        };
        let cause = match client.discard_until(connecting).await {
            Ok(socket) => {
                tracing::info!("reporting to the autoscaler at {address}");
                PROCESS.autoscaler.set(true);
                let began = clock::now();
                let Err(cause) = client.send_reports(socket).await;
                failures = if clock::now() - began > REPORT_EVERY { 0 } else { failures };
                cause
            }
            Err(cause) => cause,
        };
        if PROCESS.autoscaler.read().is_none_or(|(was_up, _)| was_up) {
            tracing::warn!(
                "cannot report to the autoscaler at {address}, so no revision wakes for now: {cause}"
            );
        }
        PROCESS.autoscaler.set(false);
        failures = failures.saturating_add(1);
        pause = RECONNECT.jittered(failures);
    }
}

fn every(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn connect(address: &str) -> Result<Socket, BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let config = WebSocketConfig::default()
        .read_buffer_size(MAX_BYTES_IN)
        .max_frame_size(Some(MAX_BYTES_IN))
        .max_message_size(Some(MAX_BYTES_IN));
    Ok(client_async_with_config(format!("ws://{address}/"), stream, Some(config)).await?.0)
}

impl Client<'_> {
    async fn next_loads(&mut self) -> Vec<Load> {
        tokio::select! {
            first = self.first_requests.next() => {
                first.into_iter().map(|(service, at)| self.reporter.open(service, at)).collect()
            }
            _ = self.reports.tick() => self.reporter.report(clock::now()),
        }
    }

    /// Goes on counting, and drops the reports, while there is no connection.
    async fn discard_until<T>(&mut self, end: impl Future<Output = T>) -> T {
        let mut end = pin!(end);
        loop {
            tokio::select! {
                outcome = &mut end => return outcome,
                _ = self.next_loads() => {}
            }
        }
    }

    async fn send_reports(&mut self, mut socket: Socket) -> Result<Infallible, BoxError> {
        let (mut pings, mut heard) = (every(PING_EVERY), clock::now());
        self.reports.reset();
        let wakes = self.reporter.reopen(heard);
        let mut to_send = self.encode(wakes);
        loop {
            if let Some(message) = to_send {
                timeout(SILENCE, socket.send(message))
                    .await
                    .or(Err("it has stopped reading"))??;
            }
            to_send = tokio::select! {
                biased;
                message = socket.next() => match message.transpose()? {
                    None | Some(Message::Close(_)) => return Err("it closed the connection".into()),
                    Some(_) => {
                        heard = clock::now();
                        None
                    }
                },
                () = clock::sleep_until(heard + SILENCE) => return Err("it has gone silent".into()),
                _ = pings.tick() => Some(Message::Ping(Default::default())),
                loads = self.next_loads() => self.encode(loads),
            };
        }
    }

    fn encode(&self, loads: Vec<Load>) -> Option<Message> {
        let entry = |Load { revision, concurrency, requests }| Entry {
            namespace: revision.namespace.to_string(),
            revision: revision.name.to_string(),
            stat: Some(Stat { pod: self.pod.to_string(), concurrency, requests }),
        };
        let batch = Batch { entries: loads.into_iter().map(entry).collect() };
        (!batch.entries.is_empty()).then(|| Message::binary(batch.encode_to_vec()))
    }
}

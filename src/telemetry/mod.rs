//! The access log and traces. Both are off unless asked for, and then cost a request nothing.
//!
//! A request's record goes into a bounded queue when the request ends. If the output cannot keep
//! up, records are dropped and counted: a request never waits for its log.

mod otlp;
mod trace;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::HOST;
use http::request::Parts;
use http::{Response, Uri};
use jiff::Timestamp;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::trace::Span;
use crate::clock;
use crate::metrics::{ErrorKind, PROCESS};
use crate::model::{Moment, RequestSample, ServiceId, printable};
use crate::tasks::{BoxError, Tasks};

const QUEUE: usize = 16_384;
const BATCH: usize = 1024;
/// How long the last records get at shutdown.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// The convention for a caller that left before its response.
const CALLER_LEFT: u16 = 499;

pub struct Settings {
    pub access_log: bool,
    pub otlp_endpoint: Option<Uri>,
    /// The share of requests without a `traceparent` that start a trace.
    pub trace_sample: f64,
}

#[derive(Default)]
pub struct Telemetry {
    log: Option<mpsc::Sender<Arc<Record>>>,
    spans: Option<mpsc::Sender<Arc<Record>>>,
    trace_sample: f64,
    closing: CancellationToken,
    writers: TaskTracker,
}

/// One request, from its arrival to its last byte.
struct Record {
    request: RequestSample,
    host: String,
    caller: IpAddr,
    service: Option<ServiceId>,
    span: Option<Span>,
    status: u16,
    error: Option<String>,
    held: Duration,
    took: Duration,
}

/// Sends its record when dropped.
pub struct Recording {
    record: Option<Record>,
    arrived: Moment,
    telemetry: Arc<Telemetry>,
}

impl Telemetry {
    /// `None` if nothing is asked for.
    pub fn start(settings: Settings, tasks: &Tasks) -> Option<Arc<Self>> {
        let mut telemetry = Self { trace_sample: settings.trace_sample, ..Self::default() };
        if settings.access_log {
            telemetry.log = Some(telemetry.spawn_writer(tasks, write_log));
        }
        if let Some(endpoint) = settings.otlp_endpoint {
            let exporter = Arc::new(otlp::Exporter::new(&endpoint));
            telemetry.spans =
                Some(telemetry.spawn_writer(tasks, move |batch| exporter.clone().export(batch)));
        }
        (telemetry.log.is_some() || telemetry.spans.is_some()).then(|| Arc::new(telemetry))
    }

    fn spawn_writer<F>(
        &self,
        tasks: &Tasks,
        write: impl Fn(Vec<Arc<Record>>) -> F + Send + 'static,
    ) -> mpsc::Sender<Arc<Record>>
    where
        F: Future<Output = Result<(), BoxError>> + Send,
    {
        let (sender, mut records) = mpsc::channel(QUEUE);
        let closing = self.closing.clone();
        tasks.spawn(
            "telemetry",
            self.writers.track_future(async move {
                let mut was_failing = false;
                loop {
                    let mut batch = Vec::new();
                    tokio::select! {
                        biased;
                        _ = records.recv_many(&mut batch, BATCH) => {}
                        () = closing.cancelled() => {}
                    }
                    let count = batch.len() as u64;
                    if count == 0 {
                        return Ok::<(), BoxError>(());
                    }
                    let failure = write(batch).await.err();
                    failure.iter().for_each(|_| PROCESS.telemetry_dropped.add(count));
                    if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                        tracing::warn!("dropping records of requests: {error}");
                    }
                    was_failing = failure.is_some();
                    // Lets records gather, so that a quiet proxy does not write each by itself.
                    if count < BATCH as u64 {
                        closing
                            .run_until_cancelled(tokio::time::sleep(Duration::from_millis(50)))
                            .await;
                    }
                }
            }),
        );
        sender
    }

    /// Writes what is still queued.
    pub async fn flush(&self) {
        self.closing.cancel();
        self.writers.close();
        // What an output that hangs has not taken by then is lost.
        let _ = tokio::time::timeout(LAST_WORDS, self.writers.wait()).await;
    }

    /// Makes our span the parent in the request's `traceparent`, if it is traced.
    pub fn record(
        self: &Arc<Self>,
        head: &mut Parts,
        caller: IpAddr,
        service: Option<&ServiceId>,
        arrived: Moment,
    ) -> Option<Box<Recording>> {
        let span =
            self.spans.as_ref().and_then(|_| Span::join(&mut head.headers, self.trace_sample));
        if span.is_none() && self.log.is_none() {
            return None;
        }
        let host =
            head.uri.host().map(str::as_bytes).or(head.headers.get(HOST).map(|it| it.as_bytes()));
        let host =
            host.map(|host| String::from_utf8_lossy(&host[..host.len().min(260)]).into_owned());
        let record = Record {
            request: RequestSample::of(head, SystemTime::now()),
            host: host.unwrap_or_default(),
            caller,
            service: service.cloned(),
            span,
            status: CALLER_LEFT,
            error: None,
            held: Duration::ZERO,
            took: Duration::ZERO,
        };
        Some(Box::new(Recording { record: Some(record), arrived, telemetry: self.clone() }))
    }
}

impl Recording {
    pub fn held(&mut self, held: Duration) {
        self.record.iter_mut().for_each(|record| record.held += held);
    }

    /// The response had begun, so its status does not show this.
    pub fn broke_off(&mut self) {
        self.record
            .iter_mut()
            .for_each(|it| it.error = Some(ErrorKind::ResponseCut.name().to_owned()));
    }

    pub fn answered<B>(&mut self, response: &Response<B>) {
        if let Some(record) = &mut self.record {
            record.status = response.status().as_u16();
            let error = response.headers().get("wakegate-error").and_then(|it| it.to_str().ok());
            record.error = error.map(str::to_owned);
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let Some(record) = self.record.take() else { return };
        let record = Arc::new(Record { took: clock::now() - self.arrived, ..record });
        let spans = self.telemetry.spans.iter().filter(|_| record.span.is_some());
        for queue in self.telemetry.log.iter().chain(spans) {
            if queue.try_send(record.clone()).is_err() {
                PROCESS.telemetry_dropped.add_one();
            }
        }
    }
}

async fn write_log(batch: Vec<Arc<Record>>) -> Result<(), BoxError> {
    let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
    let mut lines = Vec::new();
    for record in batch {
        let line = json!({
            "time": Timestamp::try_from(record.request.since)?.to_string(),
            "namespace": record.service.as_ref().map(|id| &id.namespace),
            "activation": record.service.as_ref().map(|id| &id.name),
            "caller": record.caller,
            "method": record.request.method,
            "host": record.host,
            "path": record.request.path,
            "userAgent": record.request.user_agent,
            "status": record.status,
            "error": record.error,
            "heldMs": millis(record.held),
            "durationMs": millis(record.took),
            "traceId": record.span.as_ref().map(Span::trace_id),
        });
        lines.extend(printable(&line.to_string()).bytes());
        lines.push(b'\n');
    }
    let mut out = tokio::io::stdout();
    out.write_all(&lines).await?;
    Ok(out.flush().await?)
}

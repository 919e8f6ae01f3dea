//! The record of one request, and the access log that is written from it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::trace::Span;
use crate::model::{RequestSample, ServiceId, printable};
use crate::tasks::BoxError;

/// One request, from its arrival to its last byte.
pub struct Record {
    pub request: RequestSample,
    pub host: String,
    pub caller: IpAddr,
    pub service: Option<ServiceId>,
    pub span: Option<Span>,
    pub status: u16,
    pub error: Option<String>,
    pub held: Duration,
    pub took: Duration,
}

pub async fn write_log(batch: Vec<Arc<Record>>) -> Result<(), BoxError> {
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

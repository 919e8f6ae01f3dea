//! Sends spans to a collector as OTLP over HTTP, in its JSON encoding.
//!
//! One kind of span and one call do not justify the OpenTelemetry SDK.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::record::Record;
use crate::tasks::BoxError;

const TIMEOUT: Duration = Duration::from_secs(5);
const PATH: &str = "/v1/traces";
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

pub struct Exporter {
    client: Client<HttpConnector, String>,
    url: String,
}

impl Exporter {
    pub fn new(endpoint: &Uri) -> Self {
        let url =
            endpoint.to_string().trim_end_matches('/').trim_end_matches(PATH).to_owned() + PATH;
        Self { client: Client::builder(TokioExecutor::new()).build_http(), url }
    }

    pub async fn export(self: Arc<Self>, batch: Vec<Arc<Record>>) -> Result<(), BoxError> {
        let spans: Vec<_> = batch.iter().filter_map(|record| span(record)).collect();
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": [text("service.name", "wakegate")]},
            "scopeSpans": [{"scope": {"name": "wakegate", "version": env!("CARGO_PKG_VERSION")}, "spans": spans}],
        }]});
        let request = Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string())?;
        let failed = |cause: &dyn std::fmt::Display| {
            format!("the collector at {} failed: {cause}", self.url)
        };
        let answer = tokio::time::timeout(TIMEOUT, self.client.request(request)).await;
        let status =
            answer.map_err(|late| failed(&late))?.map_err(|error| failed(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(failed(&status).into()) }
    }
}

fn text(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

/// An integer attribute. 64-bit numbers are strings in this encoding.
fn number(key: &str, value: u128) -> Value {
    json!({"key": key, "value": {"intValue": value.to_string()}})
}

fn span(record: &Record) -> Option<Value> {
    let (span, request) = (record.span.as_ref()?, &record.request);
    let start = request.since.duration_since(UNIX_EPOCH).ok()?;
    let mut attributes = vec![
        text("http.request.method", &request.method),
        text("url.path", &request.path),
        text("server.address", &record.host),
        text("client.address", &record.caller.to_string()),
        number("http.response.status_code", record.status.into()),
        number("wakegate.held_ms", record.held.as_millis()),
    ];
    attributes.extend(record.service.iter().map(|id| text("wakegate.activation", &id.to_string())));
    attributes.extend(record.error.iter().map(|error| text("error.type", error)));
    Some(json!({
        "traceId": span.trace_id(),
        "spanId": format!("{:016x}", span.id),
        "parentSpanId": span.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
        "name": request.method,
        "kind": KIND_SERVER,
        "startTimeUnixNano": start.as_nanos().to_string(),
        "endTimeUnixNano": (start + record.took).as_nanos().to_string(),
        "attributes": attributes,
        "status": {"code": if record.status >= 500 { STATUS_ERROR } else { 0 }},
    }))
}

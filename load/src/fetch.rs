//! Single requests outside the measured load, such as a look at wakegate's state.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The largest body, with room for the state of tens of thousands of services.
const BODY_LIMIT: usize = 64 << 20;

/// The body of a successful GET, over a connection of its own.
pub async fn get(url: &Uri, version: http::Version) -> Result<Bytes> {
    let client = Client::builder(TokioExecutor::new())
        .http2_only(version == http::Version::HTTP_2)
        .build_http::<Empty<Bytes>>();
    let exchange = async {
        let response = client.get(url.clone()).await?;
        ensure!(response.status().is_success(), "status {}", response.status());
        let body = Limited::new(response.into_body(), BODY_LIMIT).collect().await;
        Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
    };
    let result = tokio::time::timeout(TIMEOUT, exchange).await;
    result.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("cannot get {url}"))
}

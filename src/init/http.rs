//! One HTTP/1.1 request on a connection of its own.

use std::path::Path;

use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::files;
use crate::tasks::BoxError;

const MAX_REASON_CHARS: usize = 300;

/// The `Authorization` header for the token in a file.
pub fn bearer(token_file: &Path) -> Result<HeaderValue, BoxError> {
    let token = files::read(token_file)?;
    let header = format!("Bearer {token}").try_into().ok().filter(|_| !token.is_empty());
    header.ok_or_else(|| format!("{} holds no token", token_file.display()).into())
}

pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// A request without a body.
pub struct Call {
    pub method: Method,
    pub authority: String,
    pub target: String,
    pub authorization: HeaderValue,
}

impl Call {
    /// The connection closes when the response is dropped.
    pub async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Response<Incoming>, BoxError> {
        let request = Request::builder()
            .method(&self.method)
            .uri(&self.target)
            .header(HOST, &self.authority)
            .header(USER_AGENT, concat!("wakegate-init/", env!("CARGO_PKG_VERSION")))
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_LENGTH, 0)
            .body(String::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

/// The status of a response and the reason in its body: a Kubernetes `Status`, or a line of text.
pub async fn error_message(mut response: Response<Incoming>) -> String {
    #[derive(serde::Deserialize)]
    struct Status {
        message: String,
    }
    let frame = response.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
    let body = String::from_utf8_lossy(frame.as_deref().unwrap_or_default());
    let text = serde_json::from_str(&body).map_or(body, |it: Status| it.message.into());
    match text.lines().next() {
        Some(line) => format!("{}: {line:.MAX_REASON_CHARS$}", response.status()),
        None => response.status().to_string(),
    }
}

//! One try of a probe, judged as the kubelet would judge it.

use std::net::{IpAddr, SocketAddr};

use bytes::{BufMut, Bytes};
use http::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{redirect, tls};
use crate::connect::connect;
use crate::model::{Check, HttpCheck, Probe, Scheme};
use crate::tasks::{BoxError, OwnedTask};

const AGENT: HeaderValue = HeaderValue::from_static("wakegate-probe");
/// The kubelet's limits.
const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 * 1024;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Passed,
    /// Nothing listens.
    Closed,
    Failed(String),
}

pub async fn run(probe: &Probe, addresses: &[IpAddr]) -> Outcome {
    for address in addresses {
        let address = SocketAddr::new(*address, probe.check.port());
        match tokio::time::timeout(probe.timeout, run_at(&probe.check, address)).await {
            Ok(Outcome::Closed) => {}
            Ok(outcome) => return outcome,
            Err(_) => return Outcome::Failed("no answer in time".to_owned()),
        }
    }
    Outcome::Closed
}

async fn run_at(check: &Check, address: SocketAddr) -> Outcome {
    let Ok(stream) = connect(address).await else { return Outcome::Closed };
    let answer = match check {
        Check::Tcp { .. } => Ok(()),
        Check::Http(check) => http(check, address.ip(), stream).await,
        Check::HttpWithBody(check, words) => http_says(check, words, address, stream).await,
        Check::Grpc { service, .. } => grpc(service, address, stream).await,
    };
    answer.map_or_else(|cause| Outcome::Failed(cause.to_string()), |()| Outcome::Passed)
}

async fn http(check: &HttpCheck, address: IpAddr, mut stream: TcpStream) -> Result<(), BoxError> {
    let mut check = check.clone();
    for _ in 0..MAX_REDIRECTS {
        let host = check.headers.get(HOST).and_then(|host| host.to_str().ok());
        let own_name = || SocketAddr::new(address, check.port).to_string();
        let request = get(&check, &host.map_or_else(own_name, str::to_owned))?;
        let (response, _connection) = match check.scheme {
            Scheme::Https => send(tls::connect(address, stream).await?, request).await?,
            Scheme::Http | Scheme::H2c => send(stream, request).await?,
        };
        let status = response.status();
        match redirect::follow(&check, address, status, response.headers())? {
            Some(next) => (stream, check) = (connect((address, next.port).into()).await?, next),
            None if status.is_success() || status.is_redirection() => return Ok(()),
            None => return Err(format!("status {status}").into()),
        }
    }
    Err("too many redirects".into())
}

async fn http_says(
    check: &HttpCheck,
    words: &str,
    address: SocketAddr,
    stream: TcpStream,
) -> Result<(), BoxError> {
    let request = get(check, &address.to_string())?;
    let (response, _connection) = send(stream, request).await?;
    if response.status() != StatusCode::OK {
        return Err(format!("status {}", response.status()).into());
    }
    let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes();
    if body == words { Ok(()) } else { Err(format!("the answer is not {words:?}").into()) }
}

fn get(check: &HttpCheck, host: &str) -> Result<Request<Full<Bytes>>, BoxError> {
    let path = check.path.clone();
    let mut request = Request::new(Full::default());
    let headers = request.headers_mut();
    headers.clone_from(&check.headers);
    headers.entry(USER_AGENT).or_insert(AGENT);
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    if check.scheme == Scheme::H2c {
        headers.remove(HOST);
        *request.version_mut() = Version::HTTP_2;
        *request.uri_mut() =
            Uri::builder().scheme("http").authority(host).path_and_query(path).build()?;
    } else {
        headers.insert(HOST, host.try_into()?);
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        *request.uri_mut() = path.into();
    }
    Ok(request)
}

#[derive(Message)]
struct HealthRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

async fn grpc(service: &str, address: SocketAddr, stream: TcpStream) -> Result<(), BoxError> {
    const SERVING: i32 = 1;
    /// A compression flag and a length come before each message.
    const PREFIX_BYTES: usize = 5;
    let message = HealthRequest { service: service.to_owned() };
    let mut body = vec![0];
    body.put_u32(message.encoded_len().try_into()?);
    message.encode(&mut body)?;
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .version(Version::HTTP_2)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, AGENT)
        .body(body.into())?;
    let (response, _connection) = send(stream, request).await?;
    let answer = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await?;
    if answer.trailers().and_then(|it| it.get("grpc-status")).is_none_or(|status| status != "0") {
        return Err("the health call failed".into());
    }
    match HealthResponse::decode(answer.to_bytes().get(PREFIX_BYTES..).unwrap_or_default())?.status
    {
        SERVING => Ok(()),
        status => Err(format!("health status {status}").into()),
    }
}

/// The connection lives as long as the second value.
async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<(Response<Incoming>, OwnedTask), BoxError> {
    let io = TokioIo::new(stream);
    if request.version() == Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
        let connection = OwnedTask::new(tokio::spawn(async { drop(connection.await) }));
        Ok((sender.send_request(request).await?, connection))
    } else {
        let (mut sender, connection) = http1::handshake(io).await?;
        let connection = OwnedTask::new(tokio::spawn(async { drop(connection.await) }));
        Ok((sender.send_request(request).await?, connection))
    }
}

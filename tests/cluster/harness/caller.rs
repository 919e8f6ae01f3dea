//! An HTTP client that never retries or reconnects, so that it hides no failure.

use std::net::SocketAddr;

use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::body::Body;

use super::{in_time, workload::Protocol};
use crate::wire;

/// The host that leads to the app.
pub const HOST: &str = "app.test";

/// TCP, or TLS over it.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Transport for T {}

pub enum Connection {
    Http1(http1::SendRequest<Body>),
    H2c(http2::SendRequest<Body>),
}

impl Connection {
    pub async fn open(address: SocketAddr, protocol: Protocol) -> Self {
        let stream = in_time("a connection", TcpStream::connect(address)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream, protocol).await.unwrap()
    }

    pub async fn over(stream: impl Transport, protocol: Protocol) -> hyper::Result<Self> {
        let stream = TokioIo::new(stream);
        Ok(match protocol {
            Protocol::Http1 => {
                let (sender, connection) = http1::handshake(stream).await?;
                tokio::spawn(connection);
                Self::Http1(sender)
            }
            Protocol::H2c => {
                let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
                tokio::spawn(connection);
                Self::H2c(sender)
            }
        })
    }

    /// Returns at the head of the response.
    pub async fn send(&mut self, mut request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        in_time("a response", async {
            match self {
                Self::Http1(sender) => {
                    request.headers_mut().insert(header::HOST, HOST.parse().unwrap());
                    sender.ready().await?;
                    sender.send_request(request).await
                }
                Self::H2c(sender) => {
                    *request.uri_mut() = format!("http://{HOST}{}", request.uri()).parse().unwrap();
                    sender.ready().await?;
                    sender.send_request(request).await
                }
            }
        })
        .await
    }
}

pub fn request(method: Method, path: &str, body: Body) -> Request<Body> {
    Request::builder().method(method).uri(path).body(body).unwrap()
}

/// Sends a GET on a connection of its own, and returns at the head of the response.
pub async fn begin(address: SocketAddr, path: &str) -> Response<Incoming> {
    let mut connection = Connection::open(address, Protocol::Http1).await;
    connection.send(request(Method::GET, path, Body::empty())).await.unwrap()
}

pub async fn finish(response: Response<Incoming>) -> hyper::Result<Response<String>> {
    let (head, body) = response.into_parts();
    let body = in_time("the end of a response", body.collect()).await?.to_bytes();
    Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
}

pub async fn get(address: SocketAddr, path: &str) -> Response<String> {
    finish(begin(address, path).await).await.unwrap()
}

/// The name of the pod that gave this response, which must be a 200.
#[track_caller]
pub fn served_by<B>(response: &Response<B>) -> &str {
    assert_eq!(response.status(), 200, "{:?}", response.headers());
    response.headers()[wire::SERVED_BY].to_str().unwrap()
}

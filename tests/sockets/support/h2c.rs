//! Pods and callers that speak HTTP/2 frame by frame, for what hyper would not do or show.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::net::TcpStream;

use super::app::HOST;
use super::pod::Pod;
use super::wait::within;
use super::wire::Wire;

pub type Responder = SendResponse<Bytes>;

/// A pod that runs `answer` for each stream.
pub fn pod<F>(
    settings: h2::server::Builder,
    answer: impl Fn(Request<RecvStream>, Responder) -> F + Clone + Send + 'static,
) -> Pod
where
    F: Future<Output = ()> + Send + 'static,
{
    Pod::scripted(move |wire| {
        let (handshake, answer) = (settings.handshake(wire.stream), answer.clone());
        async move {
            let Ok(mut connection) = handshake.await else { return };
            while let Some(Ok((request, responder))) = connection.accept().await {
                tokio::spawn(answer(request, responder));
            }
        }
    })
}

/// Sends the head of a 200 whose body follows.
pub fn begin(mut responder: Responder) -> SendStream<Bytes> {
    responder.send_response(Response::new(()), false).unwrap()
}

pub fn one_field(name: &'static str, bytes: usize) -> HeaderMap {
    HeaderMap::from_iter([(name.parse().unwrap(), "X".repeat(bytes).parse().unwrap())])
}

#[derive(Clone)]
pub struct Caller(SendRequest<Bytes>);

impl Caller {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::over(Wire::connect(address).await.stream).await.unwrap()
    }

    /// Each stream has the default window, so that one which is not read soon stalls.
    pub async fn over(stream: TcpStream) -> Result<Self, h2::Error> {
        let mut settings = h2::client::Builder::new();
        settings.initial_connection_window_size(1 << 30).initial_max_send_streams(256);
        let (sender, connection) = settings.handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn request(method: &str, path: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("http://{HOST}{path}"))
    }

    pub fn try_send(
        &self,
        head: http::request::Builder,
        is_end: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        self.0.clone().send_request(head.body(()).unwrap(), is_end)
    }

    pub fn send(&self, head: http::request::Builder) -> (ResponseFuture, SendStream<Bytes>) {
        self.try_send(head, false).unwrap()
    }

    pub async fn fetch(&self, head: http::request::Builder) -> Response<RecvStream> {
        within("a response", self.try_send(head, true).unwrap().0).await.unwrap()
    }

    pub fn offers_websockets(&self) -> bool {
        self.0.is_extended_connect_protocol_enabled()
    }
}

/// Reads a body to its end.
pub async fn finish(mut body: RecvStream) -> Result<(Vec<u8>, Option<HeaderMap>), h2::Error> {
    within("the end of a stream", async {
        let mut data = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len()).ok();
            data.extend(chunk);
        }
        Ok((data, body.trailers().await?))
    })
    .await
}

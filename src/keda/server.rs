//! The gRPC port: connections, and the dispatch of methods.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tokio::net::TcpStream;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::Scaler;
use crate::accept_loop;

const MAX_CONNECTIONS: usize = 64;
/// KEDA keeps a stream open for each ScaledObject, all on one connection.
const MAX_STREAMS: u32 = 20_000;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const PING_EVERY: Duration = Duration::from_secs(20);
/// How long a caller may take to say something, and to finish its question.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

impl Scaler {
    pub async fn serve(self, listener: std::net::TcpListener) -> io::Result<()> {
        let scaler = Arc::new(self);
        accept_loop::serve(listener, MAX_CONNECTIONS, |stream, _| {
            scaler.clone().serve_stream(stream)
        })
        .await
    }

    async fn serve_stream(self: Arc<Self>, stream: TcpStream) {
        if tokio::time::timeout(CALL_TIMEOUT, stream.readable()).await.is_err() {
            return;
        }
        let answer = hyper::service::service_fn(|request| {
            let answer = tokio::time::timeout(CALL_TIMEOUT, self.clone().answer(request));
            let late = |_| Status::deadline_exceeded("the request is incomplete").into_http();
            async move { Ok::<_, Infallible>(answer.await.unwrap_or_else(late)) }
        });
        let mut connection = std::pin::pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_EVERY)
                .max_concurrent_streams(MAX_STREAMS)
                .serve_connection(TokioIo::new(stream), answer)
        );
        if self.leaving.run_until_cancelled(connection.as_mut()).await.is_none() {
            // So that KEDA reopens its streams at another replica.
            connection.as_mut().graceful_shutdown();
            let _ = tokio::time::timeout(CALL_TIMEOUT, connection).await;
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let scaler = &*self;
        match request.uri().path().strip_prefix("/externalscaler.ExternalScaler/") {
            Some("IsActive") => unary(request, |it| scaler.is_active(it)).await,
            Some("GetMetrics") => unary(request, |it| scaler.metrics(it)).await,
            Some("GetMetricSpec") => unary(request, |it| async { super::metric_spec(it) }).await,
            Some("StreamIsActive") => {
                let open = service_fn(|request: tonic::Request<_>| async {
                    scaler.wakes(request.into_inner()).map(tonic::Response::new)
                });
                grpc().server_streaming(open, request).await
            }
            _ => Status::unimplemented("no such method").into_http(),
        }
    }
}

async fn unary<Question, Answer, F>(
    request: Request<Incoming>,
    answer: impl Fn(Question) -> F,
) -> Response<Body>
where
    Question: Message + Default + 'static,
    Answer: Message + 'static,
    F: Future<Output = Result<Answer, Status>>,
{
    let method = service_fn(|request: tonic::Request<Question>| {
        let answer = answer(request.into_inner());
        async { answer.await.map(tonic::Response::new) }
    });
    grpc().unary(method, request).await
}

fn grpc<Answer, Question>() -> Grpc<ProstCodec<Answer, Question>>
where
    Question: Message + Default + 'static,
    Answer: Message + 'static,
{
    Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

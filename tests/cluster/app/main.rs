//! The app in the cluster tier's pods: HTTP/1, h2c, gRPC and WebSocket, on each of two ports.
//!
//! It reports what happens to it to its test's journal, which outlives the pod.

mod backend;
mod grpc;
mod routes;
mod wire;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, SystemTime};

use clap::Parser;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::{conn::auto, graceful::GracefulShutdown};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use backend::Backend;
use wire::{Ends, Event};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// These end a connection whose peer has vanished without a word, which would hold up the pod's exit.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
const MAX_SILENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Options {
    #[arg(long, env = "POD_NAME")]
    name: String,
    #[arg(long, env = "POD_IP")]
    ip: IpAddr,
    /// Where the test's journal listens.
    #[arg(long)]
    journal: SocketAddr,
    #[arg(long, default_value_t = 0)]
    listen_after_ms: u64,
    /// Fail the kubelet's probes, and only those, from the start.
    #[arg(long)]
    unready: bool,
    /// Go on serving after SIGTERM, until the test ends.
    #[arg(long)]
    linger: bool,
    /// Pass `/visits` on to this copy of the app.
    #[arg(long)]
    api: Option<SocketAddr>,
    /// Count `/visits` in this Redis, and exit at the start if it does not answer.
    #[arg(long)]
    redis: Option<SocketAddr>,
    /// Do not wait for open WebSockets after SIGTERM.
    #[arg(long)]
    cut_websockets: bool,
}

struct App {
    name: String,
    journal: std::net::TcpStream,
    /// What the kubelet is told. Any other prober always finds the app ready.
    ready: AtomicBool,
    /// Once true, the responses of `/hold` end.
    released: watch::Sender<bool>,
    /// Cloned by each request for `/slow`, so that its count tells how many are in progress.
    slow: Arc<()>,
    most_slow_at_once: AtomicUsize,
    websockets: TaskTracker,
    backend: Option<Backend>,
}

impl App {
    /// Blocks, so that an event has left the process before it has any effect.
    fn report(&self, event: &Event) -> Result<(), Error> {
        let line = serde_json::to_string(event)? + "\n";
        Ok((&self.journal).write_all(line.as_bytes())?)
    }

    /// Ends when the test sends a byte or hangs up.
    async fn hear_from_test(&self) -> Result<(), Error> {
        let mut one_byte = io::Read::take(self.journal.try_clone()?, 1);
        tokio::task::spawn_blocking(move || io::copy(&mut one_byte, &mut io::sink())).await??;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let options = Options::parse();
    let mut terminate = signal(SignalKind::terminate())?;
    let journal = std::net::TcpStream::connect(options.journal)?;
    journal.set_nodelay(true)?;
    let backend = match options.redis {
        Some(redis) => Some(Backend::redis(redis).await?),
        None => options.api.map(Backend::App),
    };
    let app = Arc::new(App {
        backend,
        name: options.name,
        journal,
        ready: AtomicBool::new(!options.unready),
        released: watch::Sender::new(false),
        slow: Arc::new(()),
        most_slow_at_once: AtomicUsize::new(0),
        websockets: TaskTracker::new(),
    });

    let address = SocketAddr::new(options.ip, wire::PORT);
    app.report(&Event::Started { name: app.name.clone(), address })?;
    app.hear_from_test().await?;
    tokio::time::sleep(Duration::from_millis(options.listen_after_ms)).await;
    let at = SystemTime::now();
    // Both families, and the loopback address that `kubectl port-forward` calls.
    let listen = |port| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port));
    let (listener, second) = (listen(wire::PORT).await?, listen(wire::SECOND_PORT).await?);
    app.report(&Event::Listening { at })?;

    let connections = GracefulShutdown::new();
    tokio::select! {
        failed = accept(listener, &app, &connections) => failed?,
        failed = accept(second, &app, &connections) => failed?,
        stopped = async {
            terminate.recv().await;
            app.report(&Event::Sigterm { at: SystemTime::now() })?;
            if options.linger { app.hear_from_test().await } else { Ok(()) }
        } => stopped?,
    }
    // As most servers do: close idle connections at once, and the others after their response.
    connections.shutdown().await;
    app.websockets.close();
    if !options.cut_websockets {
        app.websockets.wait().await;
    }
    Ok(())
}

async fn accept(
    listener: TcpListener,
    app: &Arc<App>,
    connections: &GracefulShutdown,
) -> io::Result<()> {
    let server = auto::Builder::new(TokioExecutor::new());
    loop {
        let (stream, caller) = listener.accept().await?;
        let ends = Ends { caller: caller.ip().to_canonical(), port: listener.local_addr()?.port() };
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        SockRef::from(&stream).set_tcp_user_timeout(Some(MAX_SILENCE))?;
        let app = app.clone();
        let service = service_fn(move |request| routes::answer(app.clone(), ends, request));
        let connection = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
        tokio::spawn(connections.watch(connection.into_owned()));
    }
}

//! `wakegate-load backend`: a sample app that records each request that carries an id.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::{conn::auto, graceful::GracefulShutdown};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::journal::{Arrival, Entry, ID_HEADER};
use crate::{units, wait};

/// The path that is answered at once, whatever `--work` says.
pub const HEALTH_PATH: &str = "/healthz";
/// How long connections get to end by themselves once the listener has closed.
const LINGER: Duration = Duration::from_secs(1);
const FINISH_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "PORT", default_value = "8000")]
    port: u16,
    /// How long it takes to begin listening
    #[arg(long, value_name = "D", default_value = "0s", value_parser = units::duration_or_zero)]
    start_delay: Duration,
    /// How long each request takes
    #[arg(long, value_name = "D", default_value = "0s", value_parser = units::duration_or_zero)]
    work: Duration,
    /// How long it goes on accepting after SIGTERM; with 0s it exits at once, as in a crash
    #[arg(long, value_name = "D", default_value = "0s", value_parser = units::duration_or_zero)]
    drain: Duration,
    /// Append the records to this file [default: print them]
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
}

struct Backend {
    replica: String,
    work: Duration,
    started: Instant,
    listened_at: Duration,
    journal: Mutex<Box<dyn Write + Send>>,
    in_flight: AtomicU32,
    draining: AtomicBool,
}

pub async fn serve(options: Options) -> Result<()> {
    let started = Instant::now();
    let mut terminated = pin!(wait::interrupt()?);
    let journal: Box<dyn Write + Send> = match &options.journal {
        Some(path) => {
            let file = File::options().create(true).append(true).open(path);
            Box::new(file.with_context(|| format!("cannot open {}", path.display()))?)
        }
        None => Box::new(io::stdout()),
    };
    if timeout(options.start_delay, &mut terminated).await.is_ok() {
        return Ok(());
    }
    let address = SocketAddr::new(options.bind, options.port);
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let pid = rustix::process::getpid().as_raw_nonzero().get();
    let backend = Arc::new(Backend {
        replica: format!("{}/{pid}", std::env::var("HOSTNAME").unwrap_or_default()),
        work: options.work,
        started,
        listened_at: started.elapsed(),
        journal: Mutex::new(journal),
        in_flight: AtomicU32::new(0),
        draining: AtomicBool::new(false),
    });
    backend.record(&Entry::Listening { pid, port: listener.local_addr()?.port() })?;

    let connections = GracefulShutdown::new();
    backend.accept(&listener, &connections, terminated).await?;
    if !options.drain.is_zero() {
        backend.drain(listener, connections, options.drain).await?;
    }
    Ok(())
}

impl Backend {
    async fn accept(
        self: &Arc<Self>,
        listener: &TcpListener,
        connections: &GracefulShutdown,
        until: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut until = pin!(until);
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    self.serve_connection(accepted.context("cannot accept")?.0, connections);
                }
                () = &mut until => return Ok(()),
            }
        }
    }

    /// Stops as a well-behaved app does: it never closes a connection that may carry a request.
    async fn drain(
        self: &Arc<Self>,
        listener: TcpListener,
        connections: GracefulShutdown,
        period: Duration,
    ) -> Result<()> {
        self.draining.store(true, Relaxed);
        self.accept(&listener, &connections, sleep(period)).await?;
        // Closing a listener resets the connections in its backlog, so that is emptied first.
        let listener = listener.into_std()?;
        let backlog: Vec<_> = listener.incoming().map_while(Result::ok).collect();
        drop(listener);
        for stream in backlog {
            stream.set_nonblocking(true)?;
            self.serve_connection(TcpStream::from_std(stream)?, &connections);
        }
        let ended = async || Ok((connections.count() == 0).then_some(()));
        if wait::until("connections to end", LINGER, ended).await.is_err() {
            timeout(FINISH_LIMIT, connections.shutdown()).await.context("requests still run")?;
        }
        Ok(())
    }

    fn serve_connection(self: &Arc<Self>, stream: TcpStream, connections: &GracefulShutdown) {
        // This fails only on a connection that is already dead.
        let _ = stream.set_nodelay(true);
        let backend = self.clone();
        let service = service_fn(move |request| backend.clone().answer(request));
        let builder = auto::Builder::new(TokioExecutor::new());
        let connection = builder.serve_connection(TokioIo::new(stream), service).into_owned();
        tokio::spawn(connections.watch(connection));
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, mut body) = request.into_parts();
        if head.uri.path() != HEALTH_PATH {
            let serving = InFlight::begin(&self.in_flight);
            if let Some(id) = head.headers.get(ID_HEADER) {
                self.record(&Entry::Request(Arrival {
                    id: String::from_utf8_lossy(id.as_bytes()).into_owned(),
                    replica: self.replica.clone(),
                    in_flight: serving.position,
                    listened_at_micros: self.listened_at.as_micros() as u64,
                    arrived_at_micros: self.started.elapsed().as_micros() as u64,
                }))?;
            }
            while body.frame().await.transpose()?.is_some() {}
            // Even a sleep of zero waits for the timer's next millisecond.
            if !self.work.is_zero() {
                sleep(self.work).await;
            }
        }
        let mut response = Response::new(Full::from("ok\n"));
        if self.draining.load(Relaxed) && head.version != Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// Appends a line in one write, so that replicas can share a file.
    fn record(&self, entry: &Entry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        self.journal.lock().write_all(line.as_bytes()).context("cannot write the journal")
    }
}

/// Counts a request until just before its answer, so the count never exceeds the proxy's own.
struct InFlight<'a> {
    count: &'a AtomicU32,
    position: u32,
}

impl<'a> InFlight<'a> {
    fn begin(count: &'a AtomicU32) -> Self {
        Self { count, position: count.fetch_add(1, Relaxed) + 1 }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

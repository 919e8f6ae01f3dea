//! Accepts connections and gives each to the worker that has the fewest.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};

use super::door::{Entrance, Opened};
use super::worker::{Handoff, Worker};
use super::{Shared, Stage, limits};
use crate::clock;
use crate::model::Moment;

/// The pause after a failed accept. With no file descriptor left, trying at once would spin.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
pub struct BindError {
    address: SocketAddr,
    flag: &'static str,
    cause: io::Error,
}

/// Listens on the address that `flag` gave. Returns it with its port, which may have been 0.
pub fn bind_for(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(std::net::TcpListener, SocketAddr), BindError> {
    let bound = bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|cause| BindError { address, flag, cause })?;
    Ok((listener, address))
}

pub fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these, which saves system calls on every connection.
    socket.set_tcp_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
    socket.set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(10)))?;
    socket.bind(&address.into())?;
    socket.listen(limits::ACCEPT_BACKLOG)?;
    Ok(socket.into())
}

/// Counts a connection for as long as it is open.
pub struct Seat {
    shared: Arc<Shared>,
    worker: usize,
    pub peer: IpAddr,
    /// The door that it came through, unless it came to the shared port.
    pub entrance: Option<Arc<Entrance>>,
    /// Past the limit of connections: it is kept only to be told so.
    pub is_surplus: bool,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.connections[self.worker].fetch_sub(1, SeqCst);
    }
}

/// Runs on the first worker.
pub struct Acceptor {
    pub listeners: Vec<std::net::TcpListener>,
    pub doors: mpsc::Receiver<Opened>,
    pub handoffs: Vec<mpsc::Sender<Handoff>>,
    pub synced: watch::Receiver<bool>,
}

/// Tells a drain that more connections may come, until dropped.
struct Accepting<'a>(&'a Shared);

impl Drop for Accepting<'_> {
    fn drop(&mut self) {
        self.0.accepting.store(false, SeqCst);
    }
}

impl Acceptor {
    pub async fn run(
        mut self,
        worker: &Rc<Worker>,
        stage: watch::Receiver<Stage>,
    ) -> io::Result<()> {
        tokio::select! {
            Ok(_) = self.synced.wait_for(|synced| *synced) => {}
            () = closing(stage.clone()) => return Ok(()),
        }
        worker.shared.accepting.store(true, SeqCst);
        let _accepting = Accepting(&worker.shared);
        let listen =
            |listener, entrance| listen(worker, &self.handoffs, listener, entrance, stage.clone());
        let mut listeners: FuturesUnordered<_> =
            self.listeners.into_iter().map(|listener| listen(listener, None)).collect();
        loop {
            tokio::select! {
                biased;
                Some(ended) = listeners.next() => ended?,
                Some((listener, entrance)) = self.doors.recv() => listeners.push(listen(listener, Some(entrance))),
                () = closing(stage.clone()), if listeners.is_empty() => return Ok(()),
            }
        }
    }
}

async fn closing(mut stage: watch::Receiver<Stage>) {
    // With the sender gone, the proxy has stopped.
    let _ = stage.wait_for(|stage| *stage >= Stage::Closing).await;
}

async fn listen(
    worker: &Rc<Worker>,
    handoffs: &[mpsc::Sender<Handoff>],
    listener: std::net::TcpListener,
    entrance: Option<Arc<Entrance>>,
    stage: watch::Receiver<Stage>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let place = |stream, peer| place(worker, handoffs, stream, peer, entrance.clone());
    let door_closed = OptionFuture::from(entrance.as_ref().map(|it| it.closed.notified()));
    tokio::select! {
        biased;
        () = accept_forever(&listener, place) => {}
        () = closing(stage) => {}
        Some(()) = door_closed => {}
    }
    // Closing the listener would reset the callers that the kernel has already accepted.
    let listener = listener.into_std()?;
    let backlog = std::iter::from_fn(|| listener.accept().ok());
    for (stream, peer) in backlog.take(limits::ACCEPT_BACKLOG as usize) {
        stream.set_nonblocking(true)?;
        place(TcpStream::from_std(stream)?, peer);
    }
    Ok(())
}

async fn accept_forever(listener: &TcpListener, place: impl Fn(TcpStream, SocketAddr)) {
    let mut next_warning = Moment::START;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => place(stream, peer),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if next_warning <= clock::now() {
                    next_warning = clock::now() + Duration::from_secs(10);
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

fn place(
    worker: &Rc<Worker>,
    handoffs: &[mpsc::Sender<Handoff>],
    stream: TcpStream,
    peer: SocketAddr,
    entrance: Option<Arc<Entrance>>,
) {
    let shared = &worker.shared;
    let (open, limit) = (shared.open_connections(), shared.settings.max_connections);
    // Even refusals need a socket each; past this many, the refusal is a close.
    if open >= limit.saturating_add((limit / 16).max(64)) {
        return;
    }
    let counts = shared.connections.iter().map(|count| count.load(SeqCst));
    let idlest = counts.enumerate().min_by_key(|(_, count)| *count).map_or(0, |(index, _)| index);
    let seat = |worker: usize| {
        shared.connections[worker].fetch_add(1, SeqCst);
        let peer = peer.ip().to_canonical();
        Seat { shared: shared.clone(), worker, peer, entrance, is_surplus: open >= limit }
    };
    match (idlest > 0).then(|| handoffs[idlest].try_reserve().ok()).flatten() {
        None => worker.serve(stream, seat(0)),
        Some(handoff) => match stream.into_std() {
            Ok(stream) => handoff.send((stream, seat(idlest))),
            Err(error) => tracing::warn!("cannot hand over a connection: {error}"),
        },
    }
}

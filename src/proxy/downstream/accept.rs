//! Accepts connections and gives each to the worker that has the fewest.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use rustix::event::PollFlags;
use rustix::net::{SocketFlags, acceptfrom_with};
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::protocol::spawn;
use crate::budget::Pressure;
use crate::clock;
use crate::model::Moment;
use crate::proxy::connection::Permit;
use crate::proxy::limits;
use crate::proxy::listener::{Opened, Origin};
use crate::proxy::shared::{Shared, Stage};
use crate::proxy::socket::is_ready;
use crate::proxy::worker::Worker;
use crate::tasks::BoxError;

/// The pause after a failed accept. With no file descriptor left, trying at once would spin.
const PAUSE: Duration = Duration::from_millis(20);

/// A connection that another worker accepted.
pub type Handoff = (TcpStream, Permit);

/// Runs on the first worker.
pub struct Acceptor {
    pub listeners: Vec<(TcpListener, Origin)>,
    pub opened: mpsc::Receiver<Opened>,
    pub handoffs: Vec<mpsc::Sender<Handoff>>,
    pub synced: watch::Receiver<bool>,
}

/// Tells a drain that more connections may come, until dropped.
struct Accepting<'a>(&'a Shared);

impl Drop for Accepting<'_> {
    fn drop(&mut self) {
        self.0.set_accepting(false);
    }
}

impl Acceptor {
    pub async fn run(
        mut self,
        worker: &Rc<Worker>,
        stage: watch::Receiver<Stage>,
    ) -> Result<(), BoxError> {
        tokio::select! {
            Ok(_) = self.synced.wait_for(|synced| *synced) => {}
            () = closing(stage.clone()) => return Ok(()),
        }
        worker.shared.set_accepting(true);
        let _accepting = Accepting(&worker.shared);
        let handoffs: Rc<[_]> = self.handoffs.into();
        let listen = |listener, origin| {
            listen(worker.clone(), handoffs.clone(), listener, origin, stage.clone())
        };
        let mut listeners = JoinSet::new();
        for (listener, origin) in self.listeners {
            listeners.spawn_local(listen(listener, origin));
        }
        loop {
            tokio::select! {
                biased;
                Some(ended) = listeners.join_next() => ended??,
                Some((listener, state)) = self.opened.recv() => {
                    listeners.spawn_local(listen(listener, Origin::Dedicated(state)));
                }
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
    worker: Rc<Worker>,
    handoffs: Rc<[mpsc::Sender<Handoff>]>,
    listener: TcpListener,
    origin: Origin,
    stage: watch::Receiver<Stage>,
) -> io::Result<()> {
    #[expect(deprecated, reason = "it is unsound only for a descriptor that it does not own")]
    let listener = AsyncFd::new(listener)?;
    let place = |stream, peer| place(&worker, &handoffs, stream, peer, origin.clone());
    let listener_closed = OptionFuture::from(origin.listener().map(|it| it.closed()));
    tokio::select! {
        biased;
        () = accept_forever(&worker.shared, &listener, place) => {}
        () = closing(stage) => {}
        Some(()) = listener_closed => {}
    }
    // Closing the listener would reset the callers that the kernel has already accepted.
    let backlog = std::iter::from_fn(|| accept(listener.get_ref()).ok());
    backlog.take(limits::ACCEPT_BACKLOG as usize).for_each(|(stream, peer)| place(stream, peer));
    Ok(())
}

/// Accepts one connection. The stream is left unregistered, for the worker that gets it.
fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (stream, peer) = acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    Ok((stream.into(), peer.ok_or(io::ErrorKind::ConnectionAborted)?.try_into()?))
}

async fn next_connection(listener: &AsyncFd<TcpListener>) -> io::Result<(TcpStream, SocketAddr)> {
    loop {
        let mut ready = poll_fn(|cx| listener.poll_read_ready(cx)).await?;
        let Ok(accepted) = ready.try_io(|it| accept(it.get_ref())) else { continue };
        // Asking is cheaper than an accept in vain, for which the kernel makes a socket first.
        if is_ready(listener, PollFlags::IN).is_ok_and(|has_more| !has_more) {
            ready.clear_ready();
        }
        return accepted;
    }
}

async fn accept_forever(
    shared: &Shared,
    listener: &AsyncFd<TcpListener>,
    place: impl Fn(TcpStream, SocketAddr),
) {
    let mut next_warning = Moment::START;
    loop {
        match next_connection(listener).await {
            Ok((stream, peer)) => {
                place(stream, peer);
                // Callers wait in the backlog until those before them have spoken or are dropped.
                while shared.unrouted.highest_pressure() >= Pressure::Refuse {
                    tokio::time::sleep(PAUSE).await;
                }
            }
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
    origin: Origin,
) {
    let shared = &worker.shared;
    let (open, limit) = (shared.open_connections(), shared.settings.max_connections);
    // Even refusals need a socket each; past this many, the refusal is a close.
    if open >= limit.saturating_add((limit / 16).max(64)) {
        return;
    }
    let idlest =
        (0..handoffs.len()).min_by_key(|worker| shared.connections_of(*worker)).unwrap_or(0);
    let permit = |worker| Permit::new(shared, worker, peer.ip().to_canonical(), origin);
    match (idlest > 0).then(|| handoffs[idlest].try_reserve().ok()).flatten() {
        None => spawn(worker, stream, permit(0)),
        Some(handoff) => handoff.send((stream, permit(idlest))),
    }
}

//! The accept loop of the admin, announce and KEDA ports.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The wait after a failed accept, which would otherwise spin when no descriptor is left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Serves up to `limit` connections at once, for ever. Others wait in the backlog.
pub async fn serve<F: Future<Output: Send> + Send + 'static>(
    listener: std::net::TcpListener,
    limit: usize,
    mut connection: impl FnMut(TcpStream, IpAddr) -> F,
) -> io::Result<()> {
    let (listener, mut connections) = (TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= limit {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, peer)) => {
                connections.spawn(connection(stream, peer.ip().to_canonical()));
            }
            Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
        }
    }
}

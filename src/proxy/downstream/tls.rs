//! Takes a connection to the TLS port: ends TLS here, or passes it through by the name it asks for.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rustls::ServerConfig;
use rustls::server::{Accepted, AcceptedAlert, Acceptor};

use crate::metrics::PROCESS;
use crate::model::Protocol;
use crate::pool::Route;
use crate::proxy::connection::Downstream;
use crate::proxy::timer::Timer;
use crate::proxy::tls::TlsSession;

/// The state of a handshake, apart from what the caller has sent.
const HANDSHAKE_BYTES: usize = 24 * 1024;

pub enum Opened {
    Terminated,
    /// With all that has been read from the caller.
    Passthrough(Arc<Route>, Bytes),
}

/// Terminates TLS or passes it through. `None` if the handshake fails or takes too long.
pub async fn accept(
    downstream: &Downstream,
    config: Arc<ServerConfig>,
    timer: &mut Timer,
) -> Option<Opened> {
    let expiry = poll_fn(|cx| timer.poll(cx, downstream.idle_deadline()));
    let opened = tokio::select! {
        biased;
        opened = open(downstream, config) => opened,
        () = expiry => Err(io::ErrorKind::TimedOut.into()),
    };
    match &opened {
        Ok(Opened::Terminated) => PROCESS.handshakes_completed.add_one(),
        Ok(Opened::Passthrough(..)) => PROCESS.handshakes_passed_through.add_one(),
        // Such as a load balancer's check of the port.
        Err(_) if !downstream.socket.has_read() => {}
        Err(error) => {
            PROCESS.handshakes_failed.add_one();
            tracing::debug!("the TLS handshake with {} failed: {error}", downstream.peer());
        }
    }
    downstream.set_buffered(0);
    opened.ok()
}

async fn open(downstream: &Downstream, config: Arc<ServerConfig>) -> io::Result<Opened> {
    let (accepted, read) = read_hello(downstream).await?;
    let route = downstream
        .worker
        .shared
        .table
        .find(accepted.client_hello().server_name().unwrap_or_default().as_bytes());
    if let Some(route) = route.filter(|it| it.port.protocol == Protocol::Tcp) {
        return Ok(Opened::Passthrough(route, read.into()));
    }
    let connection = accepted.into_connection(config).map_err(|it| refuse(downstream, it))?;
    downstream.socket.start_tls(TlsSession::new(connection)).await?;
    Ok(Opened::Terminated)
}

/// Reads the ClientHello, whose size rustls bounds.
async fn read_hello(downstream: &Downstream) -> io::Result<(Accepted, Vec<u8>)> {
    const READ_BYTES: usize = 4096;
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    loop {
        let count = poll_fn(|cx| downstream.socket.poll_append(cx, &mut bytes, READ_BYTES)).await?;
        downstream.set_buffered(HANDSHAKE_BYTES + 2 * bytes.len());
        let mut new = &bytes[bytes.len() - count..];
        if new.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while !new.is_empty() {
            acceptor.read_tls(&mut new)?;
        }
        if let Some(accepted) = acceptor.accept().map_err(|it| refuse(downstream, it))? {
            return Ok((accepted, bytes));
        }
    }
}

fn refuse(
    downstream: &Downstream,
    (error, mut alert): (rustls::Error, AcceptedAlert),
) -> io::Error {
    // The connection closes next, whether or not the caller can be told why.
    let _ = downstream.socket.with(|socket| alert.write_all(&mut &*socket));
    io::Error::other(error)
}

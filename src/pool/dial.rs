//! Opens a connection to the pod of a slot.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use tokio::net::TcpStream;

use super::slot::Slot;
use crate::connect::connect;

/// The timeout for connecting. It allows one lost SYN, which is sent again after a second.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The slot has told its pool.
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    /// No fault of the pod's.
    #[error("cannot open a socket: {0}")]
    OutOfSockets(io::Error),
}

/// Tries each of the pod's addresses, beginning with the one that worked last.
pub async fn dial(slot: &mut Slot) -> Result<TcpStream, DialError> {
    let endpoint = slot.endpoint();
    if endpoint.limit().is_some() {
        endpoint.close_excess_idle();
    }
    let dialing = slot.dialing();
    let mut last_error = io::Error::other("the endpoint has no address");
    for address in endpoint.addresses() {
        let connecting = connect(SocketAddr::new(address, slot.port()));
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        match connected.map_err(io::Error::from).flatten() {
            Ok(stream) => {
                endpoint.prefer_address(address);
                // It fails only on a connection that is broken already.
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    return Err(DialError::OutOfSockets(error));
                }
                _ => last_error = error,
            },
        }
    }
    drop(dialing);
    slot.report_unreachable(None);
    Err(DialError::Unreachable(last_error))
}

//! Opens connections to pods, with the timeouts that make a silent node a bounded failure.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::failure::Failure;
use crate::budget::{Account, Charge, Pressure, Resource};
use crate::model::Moment;
use crate::pool::Slot;
use crate::proxy::limits::{CONNECT_TIMEOUT, DEAD_PEER, UNSENT_BYTES};
use crate::proxy::socket::Socket;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a service that is short of memory or descriptors.
pub const SHORT_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// Returns the connection, with the charge for its descriptor.
pub async fn dial(slot: &Slot, account: &Arc<Account>) -> Result<(TcpStream, Charge), Failure> {
    if slot.endpoint().limit().is_some() {
        slot.endpoint().close_excess_idle();
    }
    if account.pressure(Resource::Descriptors) == Pressure::Shed {
        return Err(Failure::OutOfSockets(io::ErrorKind::QuotaExceeded.into()));
    }
    let descriptor = account.charge(Resource::Descriptors, 1);
    let _dialing = slot.dialing();
    let mut last_error = io::Error::other("the endpoint has no address");
    for (tried, address) in slot.endpoint().addresses().into_iter().enumerate() {
        match connect(SocketAddr::new(address, slot.port())).await {
            Ok(stream) => {
                if tried > 0 {
                    slot.endpoint().prefer_address(address);
                }
                return Ok((stream, descriptor));
            }
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    return Err(Failure::OutOfSockets(error));
                }
                _ => last_error = error,
            },
        }
    }
    Err(Failure::Unreachable(last_error.into()))
}

/// For a plain TCP port. Being accepted is the only answer that such a pod is sure to give.
pub async fn dial_raw(slot: &mut Slot, account: &Arc<Account>) -> Result<Socket, Failure> {
    let (stream, descriptor) = dial(slot, account).await?;
    limit_unacknowledged(&SockRef::from(&stream), None);
    slot.reached();
    slot.answered();
    Ok(Socket::new(stream, Some(descriptor)))
}

/// Whether the idle connection that `descriptor` pays for should stay open.
pub fn is_worth_keeping(descriptor: &Charge, last_used: Moment, now: Moment) -> bool {
    let is_tight = descriptor.account().highest_pressure() >= Pressure::Trim;
    now < last_used + if is_tight { SHORT_IDLE_TIMEOUT } else { IDLE_TIMEOUT }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, crate::connect::connect(address)).await??;
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&stream);
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let keepalive = TcpKeepalive::new().with_time(DEAD_PEER / 2);
    socket.set_tcp_keepalive(&keepalive.with_interval(DEAD_PEER / 10).with_retries(5))?;
    limit_unacknowledged(&socket, Some(DEAD_PEER));
    Ok(stream)
}

/// Limits how long sent data may go unacknowledged. The kernel counts a receiver that has merely
/// stopped reading against this limit too, so it has to be lifted where a pod may push back.
pub fn limit_unacknowledged(socket: &SockRef<'_>, limit: Option<Duration>) {
    // Without it, keep-alives and the kernel's own limit on retransmissions still apply.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(limit);
    #[cfg(not(target_os = "linux"))]
    let _ = (socket, limit);
}

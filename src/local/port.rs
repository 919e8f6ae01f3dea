//! The ports on which the command's processes listen.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::Either;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Mutex, MutexGuard};

/// An app that is told to listen on `localhost` may take either.
pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Below the kernel's ephemeral ports. A port stays free until the command listens, and a program
/// that was given it meanwhile would get the command's requests.
const CHOICES: Range<u16> = 12_000..16_000;
const MAX_TRIES: usize = 100;

/// Gives each process its port.
pub enum Ports {
    Chosen,
    /// The command's own port, which one process has at a time.
    Fixed(Mutex<NonZeroU16>),
}

/// A port that is one process's until this is dropped.
pub struct PortLease<'a> {
    pub port: u16,
    _lock: Either<UdpSocket, MutexGuard<'a, NonZeroU16>>,
}

impl Ports {
    pub fn new(fixed: Option<NonZeroU16>) -> Self {
        fixed.map_or(Self::Chosen, |port| Self::Fixed(port.into()))
    }

    /// For a fixed port, waits until the previous process has ended, and fails if another program
    /// listens there: that one would get the command's requests.
    pub async fn lease(&self) -> io::Result<PortLease<'_>> {
        let Self::Fixed(fixed) = self else { return choose() };
        let exclusive = fixed.lock().await;
        let port = exclusive.get();
        if is_listening(port).await {
            let cause = format!("another program listens on port {port}, its --upstream-port");
            return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
        }
        Ok(PortLease { port, _lock: Either::Right(exclusive) })
    }
}

/// A port that is not in use, and that no wakegate on this machine has leased.
fn choose<'a>() -> io::Result<PortLease<'a>> {
    for _ in 0..MAX_TRIES {
        let port = fastrand::u16(CHOICES);
        // The command must be able to bind the port itself, so the lock is its twin in the next range.
        match UdpSocket::bind((Ipv4Addr::LOCALHOST, CHOICES.end + (port - CHOICES.start))) {
            Ok(lock) if !is_in_use(port) => {
                return Ok(PortLease { port, _lock: Either::Left(lock) });
            }
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error),
            _ => {}
        }
    }
    let cause = format!("found no free port from {} to {}", CHOICES.start, CHOICES.end - 1);
    Err(io::Error::new(io::ErrorKind::AddrInUse, cause))
}

fn is_in_use(port: u16) -> bool {
    let v4 = TcpSocket::new_v4().and_then(|it| it.bind((Ipv4Addr::UNSPECIFIED, port).into()));
    let v6 = TcpSocket::new_v6().and_then(|it| it.bind((Ipv6Addr::UNSPECIFIED, port).into()));
    [v4, v6].iter().any(|it| it.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse))
}

pub async fn is_listening(port: u16) -> bool {
    let addresses = LOOPBACK.map(|address| (address, port).into());
    // On loopback only a listener with a full backlog leaves a connect unanswered.
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await;
    !matches!(outcome, Ok(Err(_)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn no_port_is_chosen_that_is_leased_or_bound() {
        let bind = |port| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind((Ipv4Addr::LOCALHOST, port).into()).map(|()| (port, socket))
        };
        let bound: BTreeMap<_, _> = CHOICES.take(200).flat_map(bind).collect();

        let mut leases = BTreeMap::new();
        for _ in 0..400 {
            let lease = choose().unwrap();
            assert!(!bound.contains_key(&lease.port));
            assert!(leases.insert(lease.port, lease).is_none());
        }
    }
}

//! The ports on which the command's processes listen.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::Either;
use tokio::net::TcpStream;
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
        let Self::Fixed(fixed) = self else { return choose().await };
        let exclusive = fixed.lock().await;
        let port = exclusive.get();
        if is_listening(port).await {
            let cause = format!("another program listens on port {port}, its --upstream-port");
            return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
        }
        Ok(PortLease { port, _lock: Either::Right(exclusive) })
    }
}

/// A port that nothing listens on, and that no wakegate on this machine has leased.
async fn choose<'a>() -> io::Result<PortLease<'a>> {
    for _ in 0..MAX_TRIES {
        let port = fastrand::u16(CHOICES);
        // The command must be able to bind the port itself, so the lock is its twin in the next range.
        match UdpSocket::bind((Ipv4Addr::LOCALHOST, CHOICES.end + (port - CHOICES.start))) {
            Ok(lock) if !is_listening(port).await => {
                return Ok(PortLease { port, _lock: Either::Left(lock) });
            }
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error),
            _ => {}
        }
    }
    let cause = format!("found no free port from {} to {}", CHOICES.start, CHOICES.end - 1);
    Err(io::Error::new(io::ErrorKind::AddrInUse, cause))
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

    #[tokio::test]
    async fn a_port_that_nothing_listens_on_yet_is_not_chosen_again() {
        let mut leases = BTreeMap::new();
        for _ in 0..400 {
            let lease = choose().await.unwrap();
            assert!(leases.insert(lease.port, lease).is_none());
        }
    }

    #[tokio::test]
    async fn a_port_that_another_program_listens_on_is_passed_over() {
        fastrand::seed(1);
        let first = choose().await.unwrap().port;
        let _other = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, first)).unwrap();

        fastrand::seed(1);
        assert_ne!(choose().await.unwrap().port, first);
    }
}

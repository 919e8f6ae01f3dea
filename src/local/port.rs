//! The ports on which the command's processes listen.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::num::NonZeroU16;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, MutexGuard};

/// An app that is told to listen on `localhost` may take either.
pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Gives each process its port.
pub enum Ports {
    Ephemeral,
    /// The command's own port, which one process has at a time.
    Fixed(Mutex<NonZeroU16>),
}

/// A port that is one process's until this is dropped.
pub struct PortLease<'a> {
    pub port: u16,
    _exclusive: Option<MutexGuard<'a, NonZeroU16>>,
}

impl Ports {
    pub fn new(fixed: Option<NonZeroU16>) -> Self {
        fixed.map_or(Self::Ephemeral, |port| Self::Fixed(port.into()))
    }

    /// For a fixed port, waits until the previous process has ended, and fails if another program
    /// listens there: that one would get the command's requests.
    pub async fn lease(&self) -> io::Result<PortLease<'_>> {
        let Self::Fixed(fixed) = self else {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            return Ok(PortLease { port, _exclusive: None });
        };
        let exclusive = fixed.lock().await;
        let port = exclusive.get();
        if is_listening(port).await {
            let cause = format!("another program listens on port {port}, its --upstream-port");
            return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
        }
        Ok(PortLease { port, _exclusive: Some(exclusive) })
    }
}

pub async fn is_listening(port: u16) -> bool {
    let addresses = LOOPBACK.map(|address| (address, port).into());
    // On loopback only a listener with a full backlog leaves a connect unanswered.
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await;
    !matches!(outcome, Ok(Err(_)))
}

//! Opens connections to pods, with the timeouts that make a silent node a bounded failure.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConnection;
use socket2::{SockRef, TcpKeepalive};

use super::failure::Failure;
use crate::budget::{Account, Pressure, Resource};
use crate::model::{Moment, PodTls, Protocol, printable};
use crate::pool::{self, CONNECT_TIMEOUT, DialError, IDLE_TIMEOUT, Outcome, Slot};
use crate::proxy::limits::DEAD_PEER;
use crate::proxy::socket::Socket;
use crate::proxy::tls::TlsSession;

/// The idle timeout for a service that is short of memory or descriptors.
pub const SHORT_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// Returns a connection for this protocol, to a pod that is verified if its port speaks TLS.
pub async fn dial(
    slot: &mut Slot,
    account: &Arc<Account>,
    protocol: Protocol,
) -> Result<Socket, Failure> {
    if account.pressure(Resource::Descriptors) == Pressure::Shed {
        return Err(DialError::OutOfSockets(io::ErrorKind::QuotaExceeded.into()).into());
    }
    let descriptor = account.charge(Resource::Descriptors, 1);
    let stream = pool::dial(slot).await?;
    let socket = SockRef::from(&stream);
    let keepalive = TcpKeepalive::new().with_time(DEAD_PEER / 2);
    // It fails only on a connection that is broken already, which its first use will show.
    let _ = socket.set_tcp_keepalive(&keepalive.with_interval(DEAD_PEER / 10).with_retries(5));
    limit_unacknowledged(&socket, Some(DEAD_PEER));
    let socket = Socket::new(stream, Some(descriptor));
    if let Some(tls) = slot.target().tls.clone() {
        let dialing = slot.dialing();
        let verified = Box::pin(handshake(&socket, &tls, protocol)).await;
        drop(dialing);
        verified.map_err(|error| {
            slot.report_unreachable(Some(&printable(&error.to_string())));
            DialError::Unreachable(error)
        })?;
    }
    Ok(socket)
}

async fn handshake(socket: &Socket, tls: &PodTls, protocol: Protocol) -> io::Result<()> {
    let trusted = tls.trusted.as_ref().ok_or(io::Error::other("caConfigMap has not been read"))?;
    let name = tls.server_name.to_string().try_into().map_err(io::Error::other)?;
    let offered = match protocol {
        Protocol::Http => vec![b"http/1.1".to_vec()],
        Protocol::H2c => vec![b"h2".to_vec()],
        Protocol::Tcp => Vec::new(),
    };
    let connection = ClientConnection::new_with_alpn(trusted.config.clone(), name, offered);
    let started = socket.start_tls(TlsSession::new(connection.map_err(io::Error::other)?));
    let started = tokio::time::timeout(CONNECT_TIMEOUT, started).await;
    started.map_err(|_| io::Error::other("it did not answer in time"))?.map_err(in_plain_words)
}

/// Rewords the errors that rustls gives only a code.
fn in_plain_words(error: io::Error) -> io::Error {
    use rustls::AlertDescription::NoApplicationProtocol;
    use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    io::Error::other(match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            "its certificate is not signed by an authority in caConfigMap"
        }
        Some(InvalidCertificate(Other(cause)))
            if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
        {
            "its certificate is that of an authority (CA:TRUE); it needs one that such an authority has signed"
        }
        Some(AlertReceived(NoApplicationProtocol)) => {
            "it does not speak the HTTP version of the port's protocol"
        }
        Some(InvalidMessage(_)) => "it does not speak TLS on this port",
        None if error.kind() == io::ErrorKind::UnexpectedEof => "it closed the connection",
        _ => return error,
    })
}

/// Connects to a plain TCP port. Being accepted is the only answer that such a pod is sure to give.
pub async fn dial_raw(slot: &mut Slot, account: &Arc<Account>) -> Result<Socket, Failure> {
    let socket = dial(slot, account, Protocol::Tcp).await?;
    socket.with(|socket| limit_unacknowledged(&socket, None));
    slot.report(Outcome::Connected);
    slot.report(Outcome::Answered(None));
    Ok(socket)
}

/// Whether the idle connection that `account` pays for should stay open.
pub fn is_worth_keeping(account: &Account, last_used: Moment, now: Moment) -> bool {
    let is_tight = account.highest_pressure() >= Pressure::Trim;
    now < last_used + if is_tight { SHORT_IDLE_TIMEOUT } else { IDLE_TIMEOUT }
}

/// Limits how long sent data may go unacknowledged. The kernel counts a receiver that has merely
/// stopped reading against this limit too, so it has to be lifted where a pod may push back.
pub fn limit_unacknowledged(socket: &SockRef<'_>, limit: Option<Duration>) {
    // Without it, keep-alives and the kernel's own limit on retransmissions still apply.
    let _ = socket.set_tcp_user_timeout(limit);
}

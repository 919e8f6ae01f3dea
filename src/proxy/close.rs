//! Closes a socket so that its peer gets all that was written to it.
//!
//! The kernel answers data that arrives at a closed socket with a reset, and a reset discards what
//! has yet to be sent. So what arrives is read and dropped until everything has gone out.

use std::time::Duration;

use tokio::time::timeout;

use super::socket::Socket;

/// How long a peer has to take what is left.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to linger for a peer that may still be sending: it may not look for an answer once a
/// write has failed.
pub const LINGER: Duration = Duration::from_secs(2);

/// Returns when the socket can be dropped: `linger` after all is sent, or when the peer closes.
pub async fn gracefully(socket: &Socket, linger: Duration) {
    let close = async {
        // However these end, the socket closes next.
        let _ = timeout(SEND_TIMEOUT, socket.all_sent()).await;
        socket.close_write();
        tokio::time::sleep(linger).await;
    };
    tokio::select! {
        () = close => {}
        () = socket.discard_input() => socket.end_tls(),
    }
}

/// Makes the close a reset, which follows the data instead of destroying it.
pub async fn with_reset(socket: &Socket) {
    let discard = async {
        socket.discard_input().await;
        std::future::pending().await
    };
    socket.reset_on_close();
    tokio::select! {
        _ = timeout(SEND_TIMEOUT, socket.all_sent()) => {}
        () = discard => {}
    }
}

/// Resets a socket whose task is dropped, as at the end of a shutdown's grace. To a tunnel or an
/// HTTP/1.0 caller, a close would look like the end of the data.
pub struct ResetOnDrop<'a>(Option<&'a Socket>);

impl<'a> ResetOnDrop<'a> {
    pub fn new(socket: &'a Socket) -> Self {
        Self(Some(socket))
    }

    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|socket| socket.reset_on_close());
    }
}

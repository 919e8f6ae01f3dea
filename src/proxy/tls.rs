//! TLS over a transport that fails with `WouldBlock` where it would wait.
//!
//! As with plain TCP, bytes count as written only once the kernel has them, so nobody has to flush.
//! In return, a write that had to wait must be repeated with the same bytes first.

use std::io::{self, BufRead, IoSlice, Read, Write};

use rustls::Connection;
use tokio::io::ReadBuf;

/// The keys, state and read buffer of one session.
const SESSION_BYTES: usize = 12 * 1024;

pub struct TlsSession {
    connection: Connection,
    /// Bytes of a write that had to wait, which are encrypted already.
    encrypted: usize,
}

impl TlsSession {
    pub fn new(connection: impl Into<Connection>) -> Box<Self> {
        Box::new(Self { connection: connection.into(), encrypted: 0 })
    }

    pub fn handshake(&mut self, transport: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            self.flush(transport)?;
            if !self.connection.is_handshaking() {
                return Ok(());
            }
            if self.receive(transport)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Reads plain text. Many peers close without `close_notify`, so that is an end like any other.
    pub fn read(
        &mut self,
        transport: &mut (impl Read + Write),
        buf: &mut ReadBuf<'_>,
    ) -> io::Result<()> {
        loop {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok(plain) => {
                    let count = plain.len().min(buf.remaining());
                    buf.put_slice(&plain[..count]);
                    reader.consume(count);
                    return Ok(());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.receive(transport)?
                }
                Err(_) => return Ok(()),
            };
        }
    }

    pub fn write(
        &mut self,
        transport: &mut impl Write,
        parts: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        if self.encrypted == 0 {
            self.flush(transport)?;
            self.encrypted = self.connection.writer().write_vectored(parts)?;
        }
        self.flush(transport)?;
        let written = self.encrypted.min(parts.iter().map(|part| part.len()).sum());
        self.encrypted -= written;
        Ok(written)
    }

    /// Gives up a write that had to wait. Returns whether its bytes go out all the same, before
    /// those of the next.
    pub fn abandon_write(&mut self) -> bool {
        std::mem::take(&mut self.encrypted) > 0
    }

    pub fn close(&mut self, transport: &mut impl Write) {
        self.connection.send_close_notify();
        // The close of the socket follows in any case.
        let _ = self.flush(transport);
    }

    /// Whether nothing that has been received is unread, not even a close.
    pub fn is_drained(&self) -> bool {
        self.connection.wants_read()
    }

    pub fn memory(&self) -> usize {
        SESSION_BYTES + self.encrypted
    }

    fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(transport)? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    fn receive(&mut self, transport: &mut (impl Read + Write)) -> io::Result<usize> {
        let count = self.connection.read_tls(transport)?;
        let Err(error) = self.connection.process_new_packets() else { return Ok(count) };
        // The alert tells the peer why, if it can be sent.
        let _ = self.flush(transport);
        Err(io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

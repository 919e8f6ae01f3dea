//! Bodies that grow with the number of services. Each is written on another thread while it is
//! sent, so that it neither holds up the watches nor has to fit in memory.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;

const CHUNK: usize = 64 << 10;

pub type Body = BoxBody<Bytes, Infallible>;

/// A body that `write` produces. Once the body is dropped, further writes fail at once.
pub fn body(write: impl FnOnce(&mut dyn Write) + Send + 'static) -> Body {
    let (sender, mut chunks) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        write(&mut BufWriter::with_capacity(CHUNK, Chunks(sender)))
    });
    let frames = futures_util::stream::poll_fn(move |cx| {
        chunks.poll_recv(cx).map(|chunk| chunk.map(Frame::data).map(Ok))
    });
    StreamBody::new(frames).boxed()
}

struct Chunks(mpsc::Sender<Bytes>);

impl Write for Chunks {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        if self.0.is_closed() || self.0.blocking_send(Bytes::copy_from_slice(chunk)).is_err() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

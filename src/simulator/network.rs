//! Connections between replicas. Like TCP, each keeps its bytes in order until it breaks.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::oneshot;

use super::faults::Fault;
use super::random;
use super::replica::Replica;
use crate::fleet::{self, Dial, Peer};
use crate::tasks::BoxError;

const BUFFER: usize = 16 << 10;

impl Dial for Arc<Replica> {
    type Stream = DuplexStream;

    async fn connect(&self, peer: &Peer) -> Result<DuplexStream, BoxError> {
        let world = &self.api.world;
        let (from, to) =
            (self.clone(), world.replica(&str::from_utf8(&peer.certificate)?.parse()?));
        cross(&from, &to).await?;
        if !to.is_alive() {
            return Err("refused".into());
        }
        let ((ours, near), (far, theirs)) = (duplex(BUFFER), duplex(BUFFER));
        let (greet, greeted) = oneshot::channel();
        let (name, listener) = (from.name.clone(), to.clone());
        to.spawn(async move {
            let is_known = listener.seen.lock().roster.peers.contains_key(&name);
            if is_known && greet.send(()).is_ok() {
                drop(fleet::serve(&listener.api.fleet, name, theirs).await);
            }
        });
        greeted.await?;
        world.spawn(async move {
            let ((near_out, near_in), (far_out, far_in)) = (split(near), split(far));
            tokio::select! {
                biased;
                _ = carry(&from, &to, near_out, far_in) => {}
                _ = carry(&to, &from, far_out, near_in) => {}
            }
        });
        Ok(ours)
    }
}

async fn carry(
    from: &Replica,
    to: &Replica,
    mut source: ReadHalf<DuplexStream>,
    mut sink: WriteHalf<DuplexStream>,
) -> io::Result<()> {
    let mut bytes = vec![0; BUFFER];
    loop {
        let count = source.read(&mut bytes).await?;
        // The end of the stream has to travel too.
        cross(from, to).await?;
        if count == 0 {
            return Ok(());
        }
        sink.write_all(&bytes[..count]).await?;
        from.api.world.checker.lock().delivered(&from.name, &to.name);
    }
}

async fn cross(from: &Replica, to: &Replica) -> io::Result<()> {
    if from.name == to.name {
        return Ok(());
    }
    let ends = [&from.api.faults, &to.api.faults];
    let is_flaky = ends.iter().any(|it| it.has(Fault::FlakyPeers));
    random::pause(if is_flaky && random::one_in(3) { 1..1_500 } else { 1..8 }).await;
    while let Some(cut) = ends.iter().find(|it| it.has(Fault::CutFromPeers)) {
        cut.wait_out(Fault::CutFromPeers).await;
    }
    if is_flaky && random::one_in(12) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
}

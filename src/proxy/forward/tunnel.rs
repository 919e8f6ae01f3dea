//! Pipes bytes both ways on a plain TCP port, or after an upgrade such as to WebSocket.
//!
//! Each side gets all that the other wrote, and then the same end: a close or a reset.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use tokio::io::AsyncWriteExt;

use super::in_flight::{InFlight, activate_connection};
use crate::clock;
use crate::model::Moment;
use crate::proxy::close::{self, ResetOnDrop};
use crate::proxy::socket::{Raw, Socket};

const BUFFER_BYTES: usize = 16 * 1024;
/// How long a tunnel may be idle once the pod has closed. A client's idle pool may never notice the
/// close, and would keep the service awake for ever.
const AFTER_POD_CLOSED: Duration = Duration::from_secs(5);
const ERROR_POLL: Duration = Duration::from_secs(1);

pub struct Tunnel {
    pod: Raw,
    in_flight: InFlight,
    /// It is not activity before the caller's first byte.
    pub(super) awaits_data: bool,
}

/// How one direction ended.
#[derive(Clone, Copy)]
enum End {
    /// The source closed, and the sink has been told.
    Closed,
    SourceBroke,
    /// The sink takes no more: it had closed, or else it broke.
    SinkGone {
        had_closed: bool,
    },
}

/// What is left to do once nothing more will be piped.
enum Closing<'a> {
    Done,
    Gracefully(&'a Socket),
    WithReset(&'a Socket),
    /// Nobody is waited for.
    Abort,
}

impl Tunnel {
    pub(super) fn new(pod: Raw, in_flight: InFlight) -> Self {
        Self { pod, in_flight, awaits_data: false }
    }

    /// Pipes bytes until the tunnel ends. `unread` is what has been read from the caller already.
    pub async fn run(self, unread: Bytes) {
        let Self { pod: Raw { socket: pod, unread: from_pod }, in_flight, awaits_data } = self;
        let (caller, limits) = (in_flight.open.socket.clone(), in_flight.limits());
        let resets = [ResetOnDrop::new(&caller), ResetOnDrop::new(&pod)];
        let (last_active, mut timer) =
            (Cell::new(clock::now()), in_flight.open.worker.timers.timer());
        in_flight.open.set_buffered(BUFFER_BYTES);
        let expiry = poll_fn(|cx| match in_flight.open.must_be_shed() {
            true => std::task::Poll::Ready(()),
            false => timer.poll_movable(cx, in_flight.deadline(limits, last_active.get())),
        });
        let both_ways = async {
            let up = pin!(async {
                if awaits_data && caller.has_data().await {
                    activate_connection(&in_flight.active, &in_flight.open);
                    in_flight.active.stays_open();
                }
                pipe(unread, &caller, &pod, &last_active).await
            });
            let down = pin!(pipe(from_pod, &pod, &caller, &last_active));
            match select(up, down).await {
                Either::Left((end, down)) => {
                    finish(end, [&caller, &pod], down, until_broken(&caller)).await
                }
                Either::Right((end, up)) => {
                    finish(end, [&pod, &caller], up, until_silent(&last_active)).await
                }
            }
        };
        let closing = tokio::select! {
            closing = both_ways => closing,
            () = expiry => Closing::Abort,
        };
        drop(in_flight);
        match closing {
            Closing::Done => {}
            Closing::Gracefully(socket) => close::gracefully(socket, close::LINGER).await,
            Closing::WithReset(socket) => close::with_reset(socket).await,
            Closing::Abort => return,
        }
        resets.into_iter().for_each(ResetOnDrop::disarm);
    }
}

/// The direction from `source` to `sink` has ended. Sees the one `back` to its end, or to when the
/// wait for that `gives_up`.
async fn finish<'a>(
    end: End,
    [source, sink]: [&'a Socket; 2],
    back: impl Future<Output = End>,
    gives_up: impl Future<Output = Closing<'a>>,
) -> Closing<'a> {
    match end {
        End::SourceBroke => Closing::WithReset(sink),
        End::Closed => tokio::select! {
            end = back => match end {
                End::Closed => Closing::Done,
                End::SourceBroke => Closing::WithReset(source),
                End::SinkGone { had_closed: true } => Closing::Gracefully(sink),
                End::SinkGone { had_closed: false } => Closing::WithReset(sink),
            },
            closing = gives_up => closing,
        },
        // What the sink wrote before it went is still to be passed on.
        End::SinkGone { had_closed } => {
            let discard = async {
                source.discard_input().await;
                std::future::pending().await
            };
            let end = tokio::select! { end = back => end, end = discard => end };
            match (end, had_closed) {
                (End::Closed, true) => Closing::Gracefully(source),
                _ => Closing::WithReset(source),
            }
        }
    }
}

async fn pipe(unread: Bytes, source: &Socket, sink: &Socket, last_active: &Cell<Moment>) -> End {
    let (mut bytes, mut writer) = (Vec::from(unread), sink.clone());
    loop {
        if let Err(error) = writer.write_all(&std::mem::take(&mut bytes)).await {
            return End::SinkGone { had_closed: error.kind() == io::ErrorKind::BrokenPipe };
        }
        last_active.set(clock::now());
        match poll_fn(|cx| source.poll_append(cx, &mut bytes, BUFFER_BYTES)).await {
            Ok(1..) => {}
            // A socket reports its error once. After that a reset reads like a close.
            Ok(0) if !source.was_reset() => break,
            _ => return End::SourceBroke,
        }
    }
    sink.all_sent().await;
    sink.close_write();
    last_active.set(clock::now());
    End::Closed
}

/// A caller that has closed its side may be waiting for a long answer, or may be gone. Nothing
/// reads its socket any more, so a reset or a failed keep-alive has to be asked for.
async fn until_broken<'a>(socket: &Socket) -> Closing<'a> {
    loop {
        tokio::time::sleep(ERROR_POLL).await;
        if !matches!(socket.with(|socket| socket.take_error()), Ok(None)) {
            return Closing::Abort;
        }
    }
}

async fn until_silent<'a>(last_active: &Cell<Moment>) -> Closing<'a> {
    while clock::now() < last_active.get() + AFTER_POD_CLOSED {
        clock::sleep_until(last_active.get() + AFTER_POD_CLOSED).await;
    }
    Closing::Done
}

//! The fixed limits of the request path. `docs/proxy.md` states them.

use std::time::Duration;

/// The largest head: several times what browsers send with large cookies.
pub const HEAD_BYTES: usize = 64 * 1024;
pub const HEADERS: usize = 256;
/// How much of a request's body is kept so that the request can be sent again.
pub const REPLAY_BYTES: usize = 64 * 1024;
/// The most that is read ahead of a slow receiver, in each direction of an HTTP/1 exchange.
pub const BUFFER_BYTES: usize = 256 * 1024;

pub const STREAMS: u32 = 256;
/// What an HTTP/2 caller may send ahead on one stream, and so what a held stream can cost.
pub const STREAM_WINDOW: u32 = 128 * 1024;
/// What may wait to be written on one stream.
pub const STREAM_SEND_BYTES: usize = 64 * 1024;
/// An HTTP/2 connection's window. It covers every stream's, so that stalled streams cannot stall
/// their neighbours.
pub const CONNECTION_WINDOW: u32 = STREAMS * STREAM_WINDOW;

/// How long a caller's connection may be idle. It is longer than load balancers keep theirs, so
/// that it is they who close them.
pub const IDLE_CONNECTION: Duration = Duration::from_secs(15 * 60);
/// The listeners' backlog. The kernel caps it at `net.core.somaxconn`.
pub const ACCEPT_BACKLOG: i32 = 8192;

/// How long a pod's node may stay silent before its connections count as dead.
pub const DEAD_PEER: Duration = Duration::from_secs(10);
/// A request that is still open after this is listed among the reasons why its service is awake.
pub const LONG_REQUEST: Duration = Duration::from_secs(1);
/// Tries of an idempotent request that a pod may have executed.
pub const TRIES: u32 = 3;

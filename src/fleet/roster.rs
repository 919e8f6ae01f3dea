//! Who the replicas are, how to reach them, and the time limits that all of them rely on.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::model::{Moment, Name};
use crate::tasks::BoxError;

/// How long a replica may be silent before the others go on without it.
pub const FAILOVER: Duration = Duration::from_secs(10);
/// How long a replica acts on what it was last told. The rest of [`FAILOVER`] is the margin.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(7);
/// A connection between replicas that is silent for this long is opened anew.
pub const SILENCE: Duration = Duration::from_secs(4);
pub const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub peers: BTreeMap<Name, Peer>,
    /// The latest leader. It goes on handing out slots until there is a next.
    pub coordinator: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub certificate: CertificateDer<'static>,
    pub is_leaving: bool,
    /// When the platform last saw it renew its Lease.
    pub renewed: Moment,
}

/// Opens connections to other replicas.
pub trait Dial: Sync {
    type Stream: AsyncRead + AsyncWrite + Send + Unpin;

    fn connect(&self, peer: &Peer) -> impl Future<Output = Result<Self::Stream, BoxError>> + Send;
}

//! Several replicas acting as one. Each keeps a connection to the leader, which adds up their
//! load, collects their agreement to a sleep and hands out the slots of limited pods.
//!
//! Requests never travel between replicas. The platform knows who the replicas and the leader
//! are, and passes that in as a [`Roster`].

mod coordinator;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod leader;
mod member;
mod quota;
mod roster;
mod state;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use std::sync::Arc;

use tokio::net::TcpListener;

#[cfg(test)]
pub use leader::serve;
pub use roster::{Dial, FAILOVER, Peer, RENEW_DEADLINE, Roster};
pub use state::Fleet;
pub use tls::Identity;

use crate::control::Control;
use crate::model::Name;
use crate::tasks::BoxError;

impl Fleet {
    /// Accepts other replicas on `listener`, and takes part in the fleet until the process stops.
    pub fn start(
        me: Name,
        identity: Identity,
        listener: TcpListener,
        control: Arc<Control>,
    ) -> Arc<Self> {
        let fleet = Self::new(me, control);
        let running = fleet.clone();
        fleet.control.tasks().spawn("fleet", async move {
            tokio::join!(
                leader::accept(&running, &identity, listener),
                take_part(&running, &identity)
            );
            Ok::<(), BoxError>(())
        });
        fleet
    }
}

/// Follows the leader, and coordinates while this replica is the leader.
pub async fn take_part(fleet: &Fleet, dialler: &impl Dial) {
    tokio::join!(leader::coordinate(fleet), member::run(fleet, dialler));
}

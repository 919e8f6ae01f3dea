//! Takes, renews and gives up the leader's Lease. Every write is conditional on the version seen.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DeleteParams;
use tokio_util::sync::CancellationToken;

use super::membership::{LEASE_TIMEOUT, Leases, RENEW_INTERVAL};
use super::object;
use crate::clock;
use crate::fleet::RENEW_DEADLINE;
use crate::kubernetes::client::{ApiError, call_within, creating};
use crate::kubernetes::watch::Event;
use crate::model::{Moment, Name};

/// How often expiry is looked for, and the pause after a failed write.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

enum Action {
    Hold,
    Resign,
    Wait,
}

impl Leases {
    /// Takes part in the election until `exiting`, then gives up this replica's Leases.
    pub async fn run(&self, exiting: &CancellationToken) {
        exiting.run_until_cancelled(async { tokio::join!(self.maintain(), self.campaign()) }).await;
        self.unlist().await;
        // If these fail, the others go on after the failover time.
        let (name, params) = (self.member.lease_name(), DeleteParams::default());
        let _ = tokio::join!(
            self.resign(),
            call_within(LEASE_TIMEOUT, self.api.delete(&name, &params))
        );
    }

    async fn campaign(&self) {
        let mut renew_at = Moment::START;
        loop {
            let now = clock::now();
            let outcome = match self.next_action(now) {
                Action::Hold if renew_at <= now || !self.fleet.leads() => {
                    self.hold(now).await.inspect(|()| renew_at = now + RENEW_INTERVAL)
                }
                Action::Resign => self.resign().await,
                Action::Hold | Action::Wait => Ok(()),
            };
            match outcome {
                Ok(()) => _ = tokio::time::timeout(POLL_INTERVAL, self.changed.notified()).await,
                Err(error) => {
                    tracing::debug!("cannot write the leader's Lease: {error}");
                    self.refresh().await;
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    fn next_action(&self, now: Moment) -> Action {
        let seen = self.seen.lock();
        let holder = seen.leader.as_ref().and_then(|it| object::holder(&it.lease));
        let is_ours = holder.as_ref() == Some(&self.member.pod);
        let is_free =
            holder.is_none() || seen.leader.as_ref().is_some_and(|it| it.has_expired(now));
        let has_successor = seen.replicas.iter().any(|(name, it)| {
            *name != self.member.pod && !it.has_expired(now) && !object::is_leaving(&it.lease)
        });
        // The last to leave keeps leading: its own requests still need slots, and its fronts a
        // writer.
        let steps_down = self.leaving.is_cancelled() && has_successor;
        match (is_ours, steps_down) {
            _ if !seen.has_listed || self.install.is_retired.load(SeqCst) => Action::Wait,
            (true, true) => Action::Resign,
            (_, false) if is_ours || is_free => Action::Hold,
            _ => Action::Wait,
        }
    }

    async fn hold(&self, asked: Moment) -> Result<(), ApiError> {
        let led = self.fleet.leads();
        self.write(Some(&self.member.pod)).await?;
        // Counted from before the write, so it ends before anyone else can see it as expired.
        if self.seen.lock().coordinator.as_ref() == Some(&self.member.pod) {
            self.fleet.lead_until(asked + RENEW_DEADLINE);
        }
        if !led {
            tracing::info!("this replica is now the leader");
        }
        Ok(())
    }

    async fn resign(&self) -> Result<(), ApiError> {
        self.fleet.lead_until(Moment::START);
        let holder = self.seen.lock().leader.as_ref().and_then(|it| object::holder(&it.lease));
        if holder.as_ref() == Some(&self.member.pod) { self.write(None).await } else { Ok(()) }
    }

    async fn write(&self, holder: Option<&Name>) -> Result<(), ApiError> {
        let former: Option<Lease> = self.seen.lock().leader.as_ref().map(|it| it.lease.clone());
        let (name, params) = (object::leader_name(&self.member.install), creating());
        let lease = object::leader(&self.member.install, holder, former.as_ref());
        let written = match former {
            Some(_) => call_within(LEASE_TIMEOUT, self.api.replace(&name, &params, &lease)).await,
            None => call_within(LEASE_TIMEOUT, self.api.create(&params, &lease)).await,
        };
        written.map(|lease| self.handle(Event::Applied(lease)))
    }

    /// Reads the leader's Lease directly. If the watch has stalled, every write would conflict.
    async fn refresh(&self) {
        let name = object::leader_name(&self.member.install);
        match call_within(LEASE_TIMEOUT, self.api.get_opt(&name)).await {
            Ok(Some(lease)) => self.handle(Event::Applied(lease)),
            Ok(None) => self.seen.lock().leader = None,
            Err(_) => {}
        }
    }
}

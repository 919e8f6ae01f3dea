//! Tests of when a leader may extend quotas, and of a connection whose buffers are full.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;

use super::coordinator::Coordinator;
use super::roster::TICK;
use super::wire::{Report, ToLeader, ToMember};
use super::{Dial, FAILOVER, Fleet, Peer, RENEW_DEADLINE, Roster, serve, take_part};
use crate::clock;
use crate::control::{Control, PodShare, Share};
use crate::model::{Moment, Name, ServiceId};
use crate::pool::Limits;
use crate::tasks::{BoxError, Tasks};

/// The coordinator of the replica `me`, on a clock of the test's own.
struct Leader {
    fleet: Arc<Fleet>,
    coordinator: Coordinator,
    now: Moment,
}

struct Link {
    name: Name,
    session: u64,
    inbox: mpsc::Receiver<ToMember>,
}

impl Leader {
    fn until(lease_ends: Moment) -> Self {
        let me = Name::literal("me");
        let control = Control::new(Limits::none(), None, Tasks::default());
        let fleet = Fleet::new(me, control);
        fleet.lead_until(lease_ends);
        Self { coordinator: fleet.new_coordinator(None), fleet, now: clock::now() + FAILOVER }
    }

    fn connect(&mut self, name: &'static str) -> Link {
        let (name, (outbox, inbox)) = (Name::literal(name), mpsc::channel(8));
        let link = Link { session: self.coordinator.connect(&name, outbox, self.now), name, inbox };
        self.hear(&link, ToLeader::Synced);
        link
    }

    fn hear(&mut self, link: &Link, message: ToLeader) {
        self.coordinator.receive(&link.name, link.session, message, self.now);
    }

    /// Returns until when the pong extends the replica's quotas.
    fn ping(&mut self, link: &mut Link, echo: Moment) -> Option<Moment> {
        self.hear(link, ToLeader::Ping { sent: self.now.as_nanos(), echo: echo.as_nanos() });
        let Ok(ToMember::Pong { sent, extends, .. }) = link.inbox.try_recv() else { panic!() };
        extends.then(|| Moment::from_nanos(sent) + RENEW_DEADLINE)
    }

    fn tick_after(&mut self, pause: Duration) {
        let (address, certificate) = (([127, 0, 0, 1], 1).into(), vec![].into());
        let peer = Peer { address, certificate, is_leaving: false, renewed: self.now };
        let peers = ["me", "other"].map(|name| (Name::literal(name), peer.clone())).into();
        self.now = self.now + pause;
        self.coordinator.tick(&Roster { peers, coordinator: None }, self.now);
    }
}

#[test]
fn pings_that_waited_out_a_freeze_do_not_show_that_it_still_leads() {
    let mut leader = Leader::until(Moment::START);
    let (mut me, mut other, before) = (leader.connect("me"), leader.connect("other"), leader.now);
    leader.ping(&mut me, before);
    leader.ping(&mut other, before);
    assert_eq!(leader.ping(&mut me, before), Some(before + RENEW_DEADLINE));

    leader.now = before + FAILOVER;
    leader.ping(&mut me, leader.now);
    leader.ping(&mut other, before);
    assert_eq!(leader.ping(&mut me, leader.now), None);
}

#[test]
fn a_leader_that_is_cut_off_has_its_share_no_longer_than_its_lease() {
    let lease_ends = clock::now() + Duration::from_secs(3_600);
    let mut leader = Leader::until(lease_ends);
    leader.now = lease_ends.before(TICK);
    let (mut me, _silent) = (leader.connect("me"), leader.connect("other"));
    assert_eq!(leader.ping(&mut me, leader.now), Some(lease_ends));
}

#[test]
fn its_own_freeze_is_not_held_against_a_silent_replica() {
    let mut leader = Leader::until(Moment::NEVER);
    let mut me = leader.connect("me");
    leader.tick_after(TICK);
    let service = ServiceId { namespace: Name::literal("team"), name: Name::literal("shop") };
    let pods = [("pod".to_owned(), PodShare { in_service: true, ..PodShare::default() })].into();
    let share = Share { limit: Some(NonZeroU32::MIN), pods, ..Share::default() };
    leader.hear(&me, ToLeader::Report(Report::new(service, share, leader.now).into()));

    leader.tick_after(FAILOVER);
    let thawed = leader.now;
    while me.inbox.is_empty() && leader.now < thawed + FAILOVER * 2 {
        leader.tick_after(TICK);
    }
    assert!(matches!(me.inbox.try_recv(), Ok(ToMember::Grant { .. })));
    assert_eq!(leader.now, thawed + FAILOVER);
}

/// Gives out its one connection.
struct Pipe(Mutex<Option<DuplexStream>>);

impl Dial for Pipe {
    type Stream = DuplexStream;

    async fn connect(&self, _: &Peer) -> Result<DuplexStream, BoxError> {
        Ok(self.0.lock().take().ok_or("it has dialled again")?)
    }
}

/// Sends far more than the link holds, each line calling for an answer, and reads none of those.
async fn flood(mut stream: DuplexStream, line: &str) {
    stream.write_all(format!("{line}\n").repeat(2_000).as_bytes()).await.unwrap();
}

#[tokio::test]
async fn each_end_of_a_link_reads_on_while_its_own_writes_are_stuck() {
    let Leader { fleet, coordinator, now } = Leader::until(Moment::NEVER);
    *fleet.coordinator.lock() = Some(coordinator);
    let (near, far) = duplex(256);
    tokio::select! {
        biased;
        ended = serve(&fleet, Name::literal("other"), near) => panic!("{ended:?}"),
        () = flood(far, r#"{"type":"ping","sent":1}"#) => {}
    }

    let (address, certificate) = (([127, 0, 0, 1], 1).into(), vec![].into());
    let leader = Peer { address, certificate, is_leaving: false, renewed: now };
    let name = Name::literal("other");
    fleet.set_roster(Roster { peers: [(name.clone(), leader)].into(), coordinator: Some(name) });
    fleet.control.mark_synced();
    let (near, far) = duplex(256);
    let pipe = Pipe(Mutex::new(Some(near)));
    tokio::select! {
        biased;
        () = take_part(&fleet, &pipe) => unreachable!(),
        () = flood(far, r#"{"type":"show","service":{"namespace":"a","name":"b"},"round":1}"#) => {}
    }
}

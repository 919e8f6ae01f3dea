//! The fuzz target for what replicas say to each other, and for what a leader makes of it.

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::Fleet;
use super::wire::{ToMember, Wire};
use crate::control::Control;
use crate::model::{Moment, Name};
use crate::pool::Limits;
use crate::tasks::Tasks;

/// The lines come from two replicas in turn.
pub fn messages(input: &[u8]) {
    let wire = || Wire::new(tokio::io::join(input, tokio::io::sink()));
    let mut commands = wire();
    while let Some(Ok(order)) = commands.receive::<ToMember>().now_or_never() {
        serde_json::to_string(&order).expect("what was read can be written");
    }

    let (names, now) = (["a", "b"].map(Name::literal), Moment::from_nanos(1 << 40));
    let control = Control::new(Limits::none(), None, Tasks::default());
    let fleet = Fleet::new(names[0].clone(), control);
    let mut coordinator = fleet.new_coordinator(None);
    let (outbox, _sent) = mpsc::channel(64);
    let sessions = names.each_ref().map(|it| (it, coordinator.connect(it, outbox.clone(), now)));
    let mut reports = wire();
    for (name, session) in sessions.into_iter().cycle() {
        let Some(Ok(message)) = reports.receive().now_or_never() else { break };
        coordinator.receive(name, session, message, now);
    }
}

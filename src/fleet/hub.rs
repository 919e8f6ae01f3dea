//! The leader's side of the connections between replicas, and the clock of its coordinator.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::coordinator::Coordinator;
use super::wire::{ToLeader, ToMember, Wire};
use super::{Fleet, Identity, OPEN_QUESTIONS, Roster, SILENCE, TICK};
use crate::clock;
use crate::metrics::PROCESS;
use crate::model::{Moment, Name, ServiceId};
use crate::tasks::BoxError;

/// Connections that have yet to prove who they are. More are closed at once.
const MAX_STRANGERS: usize = 64;
/// A grant for every service at once fits; a replica that lets more pile up is dropped.
const OUTBOX: usize = 65_536;

pub async fn accept(fleet: &Fleet, identity: &Identity, listener: TcpListener) {
    let strangers = Semaphore::new(MAX_STRANGERS);
    let mut sessions = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = sessions.next() => {
                if let Err(error) = ended {
                    tracing::debug!("a connection from a replica ended: {error}");
                }
            }
            accepted = listener.accept() => match (accepted, strangers.try_acquire()) {
                (Ok((stream, _)), Ok(turn)) => sessions.push(greet(fleet, identity, stream, turn)),
                (Ok(_), Err(_)) => {}
                // Most likely no file descriptor is left, and trying at once would spin.
                (Err(_), _) => tokio::time::sleep(TICK).await,
            },
        }
    }
}

async fn greet(
    fleet: &Fleet,
    identity: &Identity,
    stream: TcpStream,
    turn: SemaphorePermit<'_>,
) -> Result<(), BoxError> {
    let roster = fleet.roster.borrow().clone();
    let (name, stream) = tokio::time::timeout(SILENCE, identity.accept(stream, &roster)).await??;
    drop(turn);
    fleet.serve(name, stream).await
}

impl Fleet {
    /// Talks with a replica that has proved who it is.
    pub async fn serve(
        &self,
        name: Name,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<(), BoxError> {
        const NOT_LEADING: &str = "this replica is not the leader";
        let mut wire = Wire::new(stream);
        let (outbox, mut to_send) = mpsc::channel(OUTBOX);
        let session = self.coordinator.lock().as_mut().ok_or(NOT_LEADING)?.connect(
            &name,
            outbox,
            clock::now(),
        );
        let (mut batch, mut heard) = (Vec::new(), clock::now());
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                count = to_send.recv_many(&mut batch, 256) => match count {
                    0 => return Ok(()),
                    _ => wire.queue(batch.drain(..))?,
                },
                Some(answer) = answers.next() => wire.queue([answer])?,
                message = wire.receive() => {
                    heard = clock::now();
                    let mut coordinator = self.coordinator.lock();
                    let coordinator = coordinator.as_mut().ok_or(NOT_LEADING)?;
                    match message? {
                        ToLeader::Ask { service, latch } if answers.len() < OPEN_QUESTIONS => {
                            answers.push(self.answer(service, latch));
                        }
                        message => coordinator.hear(&name, session, message, self, heard),
                    }
                }
                () = clock::sleep_until(heard + SILENCE) => return Err(format!("{name} has gone silent").into()),
            }
        }
    }

    /// It may need word from the asker, so it runs beside the connection's reads.
    async fn answer(&self, service: ServiceId, latch: Duration) -> ToMember {
        let demand = match self.control.controller(&service) {
            Some(controller) => controller.answer_keda(latch).await,
            None => None,
        };
        ToMember::Demand { service, demand }
    }
}

/// Starts and ends the coordinator as the roster says, and lets it see time pass.
pub async fn keep_order(fleet: &Fleet) {
    let mut rosters = fleet.roster.subscribe();
    let (mut standing, mut predecessor) = ((false, None), None);
    loop {
        let roster = rosters.borrow_and_update().clone();
        let has_news = {
            let mut coordinator = fleet.coordinator.lock();
            if roster.coordinator.as_ref() == Some(&fleet.me) {
                let start = || {
                    Coordinator::new(
                        fleet.me.clone(),
                        last_sign_of(predecessor.take(), &roster, fleet),
                    )
                };
                let coordinator = coordinator.get_or_insert_with(start);
                coordinator.tick(&roster, fleet, clock::now())
            } else {
                predecessor = roster.coordinator;
                coordinator.take().inspect(|former| former.dissolve(fleet)).is_some()
            }
        };
        let former = std::mem::replace(&mut standing, (fleet.leads(), fleet.authority()));
        PROCESS.set_leads(standing.0);
        if former != standing {
            fleet.control.controllers().iter().for_each(|controller| controller.nudge());
        }
        if has_news || former != standing {
            fleet.changed.send_replace(());
        }
        // Over either way: the roster has changed, or a tick has passed.
        let _ = tokio::time::timeout(TICK, rosters.changed()).await;
    }
}

fn last_sign_of(name: Option<Name>, roster: &Roster, fleet: &Fleet) -> Option<(Name, Moment)> {
    let name = name?;
    let renewed = roster.peers.get(&name)?.renewed;
    Some((name, renewed.max(fleet.last_heard.get())))
}

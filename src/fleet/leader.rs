//! The leader's side of the connections between replicas, and the loop that runs its coordinator.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::roster::{SILENCE, TICK};
use super::state::{Fleet, MAX_QUESTIONS};
use super::tls::Identity;
use super::wire::{ToLeader, ToMember, Wire};
use crate::clock;
use crate::metrics::PROCESS;
use crate::model::{Name, ServiceId};
use crate::tasks::BoxError;

/// The most connections that may be in their handshake. More are closed at once.
const MAX_HANDSHAKES: usize = 64;
/// The most messages that wait for one replica before it is dropped. A grant for every service
/// fits.
const OUTBOX: usize = 65_536;

pub async fn accept(fleet: &Fleet, identity: &Identity, listener: TcpListener) {
    let handshakes = Semaphore::new(MAX_HANDSHAKES);
    let mut sessions = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = sessions.next() => {
                if let Err(error) = ended {
                    tracing::debug!("a connection from a replica ended: {error}");
                }
            }
            accepted = listener.accept() => match (accepted, handshakes.try_acquire()) {
                (Ok((stream, _)), Ok(permit)) => sessions.push(handshake(fleet, identity, stream, permit)),
                (Ok(_), Err(_)) => {}
                // Most likely no file descriptor is left, and trying at once would spin.
                (Err(_), _) => tokio::time::sleep(TICK).await,
            },
        }
    }
}

async fn handshake(
    fleet: &Fleet,
    identity: &Identity,
    stream: TcpStream,
    permit: SemaphorePermit<'_>,
) -> Result<(), BoxError> {
    let roster = fleet.roster.borrow().clone();
    let (name, stream) = tokio::time::timeout(SILENCE, identity.accept(stream, &roster)).await??;
    drop(permit);
    serve(fleet, name, stream).await
}

/// Serves the connection of a replica that has proved who it is.
pub async fn serve(
    fleet: &Fleet,
    name: Name,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<(), BoxError> {
    const NOT_LEADING: &str = "this replica is not the leader";
    let mut wire = Wire::new(stream);
    let (outbox, mut to_send) = mpsc::channel(OUTBOX);
    let session =
        fleet.coordinator.lock().as_mut().ok_or(NOT_LEADING)?.connect(&name, outbox, clock::now());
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
                let mut coordinator = fleet.coordinator.lock();
                let coordinator = coordinator.as_mut().ok_or(NOT_LEADING)?;
                match message? {
                    ToLeader::Ask { service, latch } if answers.len() < MAX_QUESTIONS => {
                        answers.push(answer_keda(fleet, service, latch));
                    }
                    message => coordinator.receive(&name, session, message, heard),
                }
            }
            () = clock::sleep_until(heard + SILENCE) => return Err(format!("{name} has gone silent").into()),
        }
    }
}

/// Answers a question from KEDA. It may need a report from the asker, so it runs beside the reads.
async fn answer_keda(fleet: &Fleet, service: ServiceId, latch: Duration) -> ToMember {
    let demand = match fleet.control.controller(&service) {
        Some(controller) => controller.answer_keda(latch).await,
        None => None,
    };
    ToMember::Demand { service, demand }
}

/// Starts, ticks and ends the coordinator, as the roster says.
pub async fn coordinate(fleet: &Fleet) {
    let mut rosters = fleet.roster.subscribe();
    let (mut role, mut predecessor) = ((false, None), None);
    loop {
        let roster = rosters.borrow_and_update().clone();
        let last_alive = |name| {
            let renewed = roster.peers.get(&name)?.renewed;
            Some((name, renewed.max(fleet.last_heard.get())))
        };
        let fronts_may_change = if roster.coordinator.as_ref() == Some(&fleet.me) {
            let start = || fleet.new_coordinator(predecessor.take().and_then(last_alive));
            fleet.coordinator.lock().get_or_insert_with(start).tick(&roster, clock::now())
        } else {
            predecessor = roster.coordinator;
            fleet.coordinator.lock().take().inspect(|former| former.step_down()).is_some()
        };
        let former = std::mem::replace(&mut role, (fleet.leads(), fleet.authority()));
        PROCESS.set_leads(role.0);
        if former != role {
            let (services, groups) = (fleet.control.controllers(), fleet.control.groups());
            services.iter().chain(&groups).for_each(|controller| controller.notify_scaler());
        }
        if fronts_may_change || former != role {
            fleet.changed.send_replace(());
        }
        let _ = tokio::time::timeout(TICK, rosters.changed()).await;
    }
}

//! Runs one worker's thread: its runtime, its connections and its background tasks.

use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::LocalOptions;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

use super::downstream::{self, Acceptor, Handoff};
use super::overload;
use super::shared::{Shared, Stage};
use super::worker::Worker;
use crate::tasks::BoxError;

/// Serves until the proxy stops. Dropping the runtime then closes every socket.
pub fn run(
    number: usize,
    shared: Arc<Shared>,
    stage: watch::Receiver<Stage>,
    inbox: mpsc::Receiver<Handoff>,
    acceptor: Option<Acceptor>,
) -> Result<(), BoxError> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_io().enable_time().build_local(LocalOptions::default())?;
    let worker = Worker::new(number, shared);
    let accept = {
        let (worker, stage) = (worker.clone(), stage.clone());
        async move {
            match acceptor {
                Some(acceptor) => acceptor.run(&worker, stage).await,
                None => Ok(()),
            }
        }
    };
    runtime.block_on(async {
        // A task of its own, so that a new connection wakes nothing else.
        let accept = async { Ok::<(), BoxError>(spawn_local(accept).await??) };
        let background = async {
            tokio::join!(
                receive(&worker, inbox),
                worker.timers.run(),
                worker.pool.sweep(),
                overload::monitor(&worker),
            )
        };
        tokio::select! {
            Err(error) = accept => Err(error),
            () = follow(&worker, stage) => Ok(()),
            _ = background => Ok(()),
        }
    })
}

async fn receive(worker: &Rc<Worker>, mut inbox: mpsc::Receiver<Handoff>) {
    while let Some((stream, permit)) = inbox.recv().await {
        match TcpStream::from_std(stream) {
            Ok(stream) => downstream::spawn(worker, stream, permit),
            Err(error) => tracing::warn!("cannot take over a connection: {error}"),
        }
    }
}

async fn follow(worker: &Worker, mut stage: watch::Receiver<Stage>) {
    loop {
        worker.enter(*stage.borrow_and_update());
        if worker.stage() == Stage::Stopped || stage.changed().await.is_err() {
            return;
        }
    }
}

//! A worker: one thread, its runtime, and the state that its connections share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::net::TcpStream;
use tokio::runtime::LocalOptions;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;

use super::accept::{Acceptor, Seat};
use super::alarm::Alarms;
use super::upstream::Pool;
use super::{Shared, Stage, batching, connection};
use crate::clock;
use crate::tasks::BoxError;

pub struct Worker {
    pub shared: Arc<Shared>,
    pub alarms: Rc<Alarms>,
    pub pool: Rc<Pool>,
    pub got_caller: Notify,
    number: usize,
    stage: Cell<Stage>,
}

/// A connection that another worker accepted.
pub type Handoff = (std::net::TcpStream, Seat);

impl Worker {
    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    pub fn has_callers(&self) -> bool {
        self.shared.connections[self.number].load(SeqCst) > 0
    }

    pub fn note_arrival(&self) {
        if self.stage() == Stage::Leaving {
            self.shared.last_arrival.set(clock::now());
        }
    }

    pub fn serve(self: &Rc<Self>, stream: TcpStream, seat: Seat) {
        self.note_arrival();
        self.got_caller.notify_one();
        spawn_local(connection::serve(self.clone(), stream, seat));
    }

    async fn receive(self: Rc<Self>, mut inbox: mpsc::Receiver<Handoff>) {
        while let Some((stream, seat)) = inbox.recv().await {
            match TcpStream::from_std(stream) {
                Ok(stream) => self.serve(stream, seat),
                Err(error) => tracing::warn!("cannot take over a connection: {error}"),
            }
        }
    }

    async fn follow(&self, mut stage: watch::Receiver<Stage>) {
        loop {
            self.stage.set(*stage.borrow_and_update());
            self.alarms.wake_all();
            if self.stage() == Stage::Stopped || stage.changed().await.is_err() {
                return;
            }
        }
    }
}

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
    let worker = Rc::new(Worker {
        shared,
        alarms: Rc::default(),
        pool: Rc::default(),
        got_caller: Notify::new(),
        number,
        stage: Cell::new(Stage::Serving),
    });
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
        let chores = async {
            tokio::join!(
                worker.clone().receive(inbox),
                worker.alarms.run(),
                worker.pool.sweep(),
                batching::run(&worker)
            )
        };
        tokio::select! {
            Err(error) = accept => Err(error),
            () = worker.follow(stage) => Ok(()),
            _ = chores => Ok(()),
        }
    })
}

//! The supervisor of every long-lived task.
//!
//! No failure or panic is lost, and after [`Tasks::stop`] no task is left.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum TaskFailure {
    /// The error says what went wrong in the user's terms, so the task's name would be noise.
    #[error("{0}")]
    Failed(BoxError),
    #[error("the {task} task panicked: {message}")]
    Panicked { task: &'static str, message: String },
}

/// A handle that stops its task when dropped.
pub type OwnedTask = AbortOnDropHandle<()>;

#[derive(Clone, Default)]
pub struct Tasks(Arc<Shared>);

#[derive(Default)]
struct Shared {
    running: TaskTracker,
    stopping: CancellationToken,
    failed: CancellationToken,
    failures: Mutex<Vec<TaskFailure>>,
    #[cfg(test)]
    gate: Option<simulated::Gate>,
}

impl Tasks {
    /// Runs a task until it ends or the process stops.
    pub fn spawn<E: Into<BoxError>>(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        self.supervise(name, task);
    }

    /// Runs a task that belongs to something which may go away first.
    pub fn spawn_owned(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> OwnedTask {
        OwnedTask::new(self.supervise(name, task.map(Ok::<(), BoxError>)))
    }

    /// Runs a function on a thread of its own. It has to end by itself before [`Self::stop`] can.
    pub fn spawn_thread(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<(), BoxError> + Send + 'static,
    ) -> std::io::Result<()> {
        let (shared, token) = (self.0.clone(), self.0.running.token());
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            shared.record(name, std::panic::catch_unwind(AssertUnwindSafe(body)));
            drop(token);
        })?;
        Ok(())
    }

    fn supervise<E: Into<BoxError>>(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) -> JoinHandle<()> {
        let shared = self.0.clone();
        #[cfg(test)]
        let task = simulated::behind(shared.gate.clone(), task);
        // Boxed, or each layer below would hold a copy of the task's state.
        let task = AssertUnwindSafe(Box::pin(task)).catch_unwind();
        self.0.running.spawn(async move {
            tokio::select! {
                // A failure that coincides with the stop is still reported.
                biased;
                outcome = task => shared.record(name, outcome.map(|end| end.map_err(Into::into))),
                () = shared.stopping.cancelled() => {}
            }
        })
    }

    /// Resolves once any task has failed.
    pub async fn failed(&self) {
        self.0.failed.cancelled().await;
    }

    /// Ends every task, waits until they are gone and returns all that went wrong.
    pub async fn stop(&self) -> Vec<TaskFailure> {
        self.0.stopping.cancel();
        self.0.running.close();
        self.0.running.wait().await;
        std::mem::take(&mut self.0.failures.lock())
    }
}

impl Shared {
    fn record(
        &self,
        task: &'static str,
        outcome: Result<Result<(), BoxError>, Box<dyn Any + Send>>,
    ) {
        let failure = match outcome {
            Ok(Ok(())) => return,
            Ok(Err(error)) => TaskFailure::Failed(error),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let message = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                TaskFailure::Panicked { task, message: message.to_owned() }
            }
        };
        self.failures.lock().push(failure);
        self.failed.cancel();
    }
}

/// Lets the simulator freeze all the tasks of one replica.
#[cfg(test)]
mod simulated {
    use std::task::{Poll, Waker};

    use super::{Arc, Shared, Tasks};

    /// Is asked before each poll whether the task may run.
    pub type Gate = Arc<dyn Fn(&Waker) -> bool + Send + Sync>;

    impl From<Gate> for Tasks {
        fn from(gate: Gate) -> Self {
            Self(Arc::new(Shared { gate: Some(gate), ..Shared::default() }))
        }
    }

    pub fn behind<F: Future>(gate: Option<Gate>, task: F) -> impl Future<Output = F::Output> {
        let mut task = Box::pin(task);
        std::future::poll_fn(move |cx| match &gate {
            Some(is_open) if !is_open(cx.waker()) => Poll::Pending,
            _ => task.as_mut().poll(cx),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn simultaneous_failures_are_all_reported_and_no_task_is_left() {
        let tasks = Tasks::default();
        let alive = Arc::new(());
        let held = alive.clone();
        tasks.spawn("endless", async move {
            let _held = held;
            std::future::pending::<Result<(), BoxError>>().await
        });
        tasks.spawn("first", async { Err("first broke") });
        let _owned = tasks.spawn_owned("second", async { panic!("second broke") });
        tasks.spawn_thread("third", || panic!("{} broke", String::from("third"))).unwrap();

        tasks.failed().await;
        let mut failures: Vec<_> = tasks.stop().await.iter().map(ToString::to_string).collect();
        failures.sort();
        assert_eq!(
            failures,
            [
                "first broke",
                "the second task panicked: second broke",
                "the third task panicked: third broke"
            ]
        );
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

//! What the tests stand on: a namespace, the app in it, a wakegate in front, and ways to wait.

pub mod api;
pub mod caller;
pub mod command;
pub mod gate;
pub mod journal;
pub mod load;
pub mod namespace;
pub mod node;
#[expect(dead_code, reason = "the other tier uses the rest")]
#[path = "../../sockets/support/pki.rs"]
pub mod pki;
pub mod process;
pub mod relay;
pub mod workload;

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use gate::Wakegate;
use journal::Journal;
use namespace::Namespace;
use workload::Workload;

/// The bound on every wait. Only a failing test reaches it, so it allows for a very busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// The usual fixture: the app and its Activation in a new namespace, behind a wakegate that is ready.
pub struct Fixture {
    pub gate: Wakegate,
    pub journal: Journal,
    pub namespace: Namespace,
}

impl Fixture {
    /// Returns once wakegate knows the workload's initial pods to be ready.
    pub async fn new(workload: Workload) -> Self {
        let namespace = Namespace::create().await;
        let journal = workload.deploy(&namespace).await;
        let gate = Wakegate::serve(&namespace).await;
        gate.until_ready_pods(workload.replicas).await;
        Self { gate, journal, namespace }
    }

    pub async fn restart_gate(&mut self) {
        self.gate.stop().await;
        self.gate = Wakegate::serve(&self.namespace).await;
    }
}

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(TIMEOUT, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {TIMEOUT:?} for {what}"))
}

/// Polls `look` until it finds something.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(what, async {
        loop {
            let began = Instant::now();
            if let Some(found) = look().await {
                return found;
            }
            // A look at the cluster is costly, and a few such waits would take all the processors.
            tokio::time::sleep((began.elapsed() * 10).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        }
    })
    .await
}

/// Prints a figure even when the test passes: the test runner captures only the print macros.
pub fn measured(figure: impl Display) {
    std::io::stderr().write_all(format!("measured: {figure}\n").as_bytes()).unwrap();
}

pub fn from_run_script(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is unset: use tests/cluster/run"))
}

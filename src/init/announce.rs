//! Tells every wakegate replica that this pod is starting.
//!
//! It runs in a process of its own. A static C library resolves some names by loading modules from
//! the app's image, which can crash it, and nothing here may harm the app.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, StatusCode};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout_at};

use super::child::Child;
use super::config::Announcement;
use super::files;
use super::http::{Call, authority, bearer, error_message};
use super::log::{fail, log};
use crate::model::Backoff;
use crate::tasks::BoxError;

pub const FLAG: &str = "--announce";

/// How long to keep trying. By then Kubernetes has long published the pod's address.
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::millis(10, 500);
const MAX_REPLICAS: usize = 64;

enum Failure {
    Transient(BoxError),
    Permanent(BoxError),
}

/// Starts the process that announces.
pub fn start() -> Option<Child> {
    // By default, one lost DNS packet would use up all the time that there is.
    let resolver_options = std::env::var("RES_OPTIONS").unwrap_or_default() + " timeout:1";
    let started = files::own_program().and_then(|program| {
        let mut command = Command::new(program);
        command.arg0("wakegate-init").arg(FLAG).env("RES_OPTIONS", resolver_options);
        Child::start(command.stdin(Stdio::null()).stdout(Stdio::null()))
    });
    started.inspect_err(|error| log(format_args!("cannot announce: {error}"))).ok()
}

pub async fn run(announcement: Announcement) -> ExitCode {
    let authority = authority(&announcement.host, announcement.port);
    match announce(&announcement, &authority).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(format_args!("cannot announce to {authority}: {error}")),
    }
}

async fn announce(announcement: &Announcement, authority: &str) -> Result<(), BoxError> {
    let deadline = Instant::now() + TIMEOUT;
    let call = &Call {
        method: Method::POST,
        authority: authority.into(),
        target: "/announce".into(),
        authorization: bearer(&announcement.token)?,
    };
    let replicas = retry(deadline, async || resolve(announcement).await).await?;
    let posts = replicas.iter().map(|&replica| async move {
        let outcome = retry(deadline, async || post(replica, call).await).await;
        outcome.err().map(|error| (replica, error))
    });
    let failures: Vec<_> = join_all(posts).await.into_iter().flatten().collect();
    let Some((replica, error)) = failures.first() else { return Ok(()) };
    let (failed, all) = (failures.len(), replicas.len());
    Err(format!("{error} (at {}; {failed} of {all} failed)", replica.ip()).into())
}

async fn resolve(announcement: &Announcement) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host((&*announcement.host, announcement.port)).await;
    let mut replicas: Vec<_> = found.map_err(Failure::transient)?.collect();
    replicas.sort_unstable();
    replicas.dedup();
    replicas.truncate(MAX_REPLICAS);
    Ok(replicas)
}

async fn post(replica: SocketAddr, call: &Call) -> Result<(), Failure> {
    let stream = TcpStream::connect(replica).await.map_err(Failure::transient)?;
    let response = call.send(stream).await.map_err(Failure::Transient)?;
    match response.status() {
        status if status.is_success() => Ok(()),
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(Failure::transient(error_message(response).await))
        }
        _ => Err(Failure::Permanent(error_message(response).await.into())),
    }
}

/// Repeats `attempt` while it fails transiently. At the deadline it returns the last failure.
async fn retry<T>(
    deadline: Instant,
    attempt: impl AsyncFn() -> Result<T, Failure>,
) -> Result<T, BoxError> {
    let (mut last, mut failures) = ("no answer".into(), 0);
    let attempts = async {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(Failure::Permanent(error)) => return Err(error),
                Err(Failure::Transient(error)) => (last, failures) = (error, failures + 1),
            }
            sleep(RETRY.jittered(failures)).await;
        }
    };
    timeout_at(deadline, attempts).await.unwrap_or(Err(last))
}

impl Failure {
    fn transient(cause: impl Into<BoxError>) -> Self {
        Self::Transient(cause.into())
    }
}

//! Waits until the birth dependencies are ready, by watching the supervisor's own Pod.
//!
//! A watch that names no version begins with the Pod as it is, so after any failure it simply
//! watches again. The client is this small one, not kube's, to keep the process small.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::config::BirthDeps;
use super::files;
use super::http::{Call, authority, bearer, error_message};
use super::log::log;
use crate::model::Backoff;
use crate::tasks::BoxError;

const RETRY: Backoff = Backoff::millis(50, 1000);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// When a quiet watch is renewed, so that a dead one cannot use up the birth timeout.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// The largest watch event: more than the API server stores for one object.
const MAX_EVENT_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(Pod),
    Modified(Pod),
    Deleted(serde::de::IgnoredAny),
    Error { message: String },
}

#[derive(Deserialize)]
struct Pod {
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    container_statuses: Vec<ContainerStatus>,
    /// Native sidecars are among these.
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
struct ContainerStatus {
    name: String,
    #[serde(default)]
    ready: bool,
}

struct Wait<'a> {
    birth: &'a BirthDeps,
    /// Why the wait is not over, as of the last event or failure.
    blocker: String,
}

/// Waits until every dependency is ready. At the timeout, the error says what is not.
pub async fn dependencies_ready(birth: &BirthDeps) -> Result<(), String> {
    let blocker = format!("the pod {}/{} was not seen", birth.namespace, birth.pod);
    let mut wait = Wait { birth, blocker };
    let names = birth.containers.join(", ");
    log(format_args!("waiting for {names} to be ready"));
    let limit = birth.timeout.duration().unwrap_or(Duration::MAX);
    timeout(limit, wait.until_ready()).await.map_err(|_| {
        format!("timed out after {} waiting for {names}: {}", birth.timeout, wait.blocker)
    })
}

impl Wait<'_> {
    async fn until_ready(&mut self) {
        let mut watches = 0u32;
        loop {
            match self.watch().await.map_err(|error| format!("cannot watch the pod: {error}")) {
                Ok(true) => return,
                Err(blocker) if blocker != self.blocker => {
                    log(&blocker);
                    self.blocker = blocker;
                }
                _ => {}
            }
            watches = watches.saturating_add(1);
            sleep(RETRY.jittered(watches)).await;
        }
    }

    /// Whether the dependencies became ready before this watch ended.
    async fn watch(&mut self) -> Result<bool, BoxError> {
        let opened = timeout(ANSWER_TIMEOUT, open_watch(self.birth)).await;
        let mut events = opened.map_err(|_| "no answer")??;
        let mut line = Vec::new();
        while let Ok(Some(frame)) = timeout(MAX_SILENCE, events.frame()).await {
            let data = frame?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.len() > MAX_EVENT_BYTES {
                    return Err("an event is too large".into());
                }
                if line.ends_with(b"\n") && self.is_ready_after(&std::mem::take(&mut line))? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn is_ready_after(&mut self, event: &[u8]) -> Result<bool, BoxError> {
        let status = match serde_json::from_slice(event)? {
            Event::Added(pod) | Event::Modified(pod) => pod.status,
            Event::Deleted(_) => return Err("it was deleted".into()),
            Event::Error { message } => return Err(message.into()),
        };
        let all = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let blocker = |name: &String| match all().find(|container| container.name == *name) {
            Some(container) => (!container.ready).then(|| format!("{name} is not ready")),
            None => Some(format!("the pod's status has no container {name}")),
        };
        let blockers: Vec<_> = self.birth.containers.iter().filter_map(blocker).collect();
        self.blocker = blockers.join("; ");
        Ok(blockers.is_empty())
    }
}

/// Opens the watch. It rereads the credentials, because the kubelet rotates them.
async fn open_watch(birth: &BirthDeps) -> Result<Response<Incoming>, BoxError> {
    let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set"));
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?.parse();
    let port = port.map_err(|_| "KUBERNETES_SERVICE_PORT is not a port")?;
    let BirthDeps { pod, namespace, service_account, .. } = birth;
    let call = Call {
        method: Method::GET,
        authority: authority(&host, port),
        target: format!(
            "/api/v1/namespaces/{namespace}/pods?watch=true&fieldSelector=metadata.name%3D{pod}"
        ),
        authorization: bearer(&service_account.join("token"))?,
    };
    let tls = tls_connector(&files::read(&service_account.join("ca.crt"))?)?;
    let stream = TcpStream::connect((&*host, port)).await?;
    stream.set_nodelay(true)?;
    let response = call.send(tls.connect(ServerName::try_from(host)?, stream).await?).await?;
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(error_message(response).await.into())
    }
}

fn tls_connector(authorities: &str) -> Result<TlsConnector, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten(),
    );
    let config = ClientConfig::builder_with_provider(crate::crypto::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

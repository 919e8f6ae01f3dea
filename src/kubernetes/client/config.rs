//! Finds the API server and the credentials for it, in a kubeconfig or in the pod.

use std::path::PathBuf;

use kube::Config;
use kube::config::{AuthInfo, ExecAuthCluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy;
use crate::model::Name;
use crate::tasks::BoxError;

/// Which cluster to connect to, and the one namespace to serve, if any.
#[derive(Clone)]
pub struct Access {
    pub namespace: Option<Name>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub fn load(access: &Access) -> Result<Config, BoxError> {
    let file = access.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let is_named = access.kubeconfig.is_some()
        || access.context.is_some()
        || std::env::var_os("KUBECONFIG").is_some();
    let mut config = match file.map_err(Into::into).and_then(|file| resolve(file, access)) {
        // A kubeconfig that was asked for must not give way to the pod's own cluster.
        Err(error) if !is_named => Config::incluster().map_err(|_| error)?,
        resolved => resolved?,
    };
    trim_token_file(&mut config.auth_info)?;
    Ok(config)
}

/// Turns one context of a kubeconfig into the client's settings.
///
/// kube's own loader also reads the proxy variables, and fails on values that kubectl takes, such
/// as a `NO_PROXY` with a stray comma.
fn resolve(file: Kubeconfig, access: &Access) -> Result<Config, BoxError> {
    let name = access.context.clone().or(file.current_context);
    let name = name.ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = file.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or(KubeconfigError::LoadContext(name))?;
    let cluster = file.clusters.into_iter().find(|it| it.name == context.cluster);
    let cluster = cluster.and_then(|it| it.cluster);
    let cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = file.auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());

    let server = cluster.server.as_ref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    // This form of the cluster has its certificate authority read in.
    let loaded = ExecAuthCluster::try_from(&cluster)?;
    config.root_cert =
        loaded.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.auth_info = user.and_then(|it| it.auth_info).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|it| it.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok(config)
}

fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let read: Result<_, _> =
        CertificateDer::pem_slice_iter(pem).map(|it| Ok(it?.to_vec())).collect();
    read.map_err(|error: BoxError| format!("cannot read the certificate authority: {error}"))
}

/// The client sends a token file's bytes as they are, and rereads it as it rotates. One that was
/// saved by hand has a line end or a byte-order mark, so it is trimmed here and read only once.
fn trim_token_file(user: &mut AuthInfo) -> Result<(), String> {
    let Some(path) = user.token_file.as_ref().filter(|_| user.token.is_none()) else {
        return Ok(());
    };
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read the token file {path}: {error}"))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || token.contains(char::is_control) {
        return Err(format!("the token file {path} must hold one token on one line"));
    }
    user.token = (token != text).then(|| token.into());
    Ok(())
}

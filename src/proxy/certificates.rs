//! The certificates that callers are shown, from folders that are laid out as mounted Secrets.
//!
//! The folders are read again and again. One that goes bad keeps its last good certificate.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, X25519};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use webpki::{EndEntityCert, KeyUsage};

use crate::crypto;
use crate::metrics::PROCESS;
use crate::tasks::BoxError;

const READ_EVERY: Duration = Duration::from_secs(1);
/// The most that a Secret can hold.
const MAX_FILE_BYTES: u64 = 1 << 20;
const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";

/// Chooses a certificate by the name that a caller asks for.
#[derive(Debug, Default)]
pub struct Certificates(ArcSwap<Index>);

#[derive(Debug, Default)]
struct Index {
    /// By names in lower case, wildcards as they are written. Each list is in the folders' order.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
    first: Option<Arc<CertifiedKey>>,
}

/// Keeps [`Certificates`] in step with a directory.
pub struct Directory {
    path: PathBuf,
    folders: BTreeMap<PathBuf, Folder>,
    certificates: Arc<Certificates>,
}

#[derive(Default)]
struct Folder {
    /// What its files held when they last made a certificate.
    files: [Vec<u8>; 2],
    good: Option<Arc<CertifiedKey>>,
    fault: Option<String>,
}

impl Certificates {
    pub fn server_config(self: &Arc<Self>) -> Result<Arc<ServerConfig>, rustls::Error> {
        // Given P-384, rustls insists on it, which costs callers a round trip and us most of a
        // handshake's time.
        let kx_groups = vec![X25519, SECP256R1];
        let provider = CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(crypto::provider()) };
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = [&b"h2"[..], b"http/1.1", b"http/1.0"].map(Vec::from).into();
        config.ticketer = rustls::crypto::ring::Ticketer::new()?;
        Ok(config.into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let index = self.0.load();
        let named = |name: &str| {
            let is_usable =
                |it: &&Arc<CertifiedKey>| it.key.choose_scheme(hello.signature_schemes()).is_some();
            index.by_name.get(name)?.iter().find(is_usable)
        };
        let wildcard = |name: &str| named(&format!("*.{}", name.split_once('.')?.1));
        let found = hello.server_name().and_then(|name| named(name).or_else(|| wildcard(name)));
        found.or(index.first.as_ref()).cloned()
    }
}

impl Directory {
    /// Reads it for the first time. Only a directory that cannot be listed is an error.
    pub fn open(path: PathBuf, certificates: Arc<Certificates>) -> io::Result<Self> {
        let mut directory = Self { path, folders: BTreeMap::new(), certificates };
        directory.read()?;
        if directory.folders.is_empty() {
            tracing::warn!(
                "no certificate yet: {} has no folder with {CHAIN} and {KEY}",
                directory.path.display()
            );
        }
        Ok(directory)
    }

    pub async fn follow(mut self) -> Result<(), BoxError> {
        let mut was_listed = true;
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let outcome;
            (outcome, self) = tokio::task::spawn_blocking(move || (self.read(), self)).await?;
            if let (true, Err(error)) =
                (std::mem::replace(&mut was_listed, outcome.is_ok()), outcome)
            {
                tracing::warn!("{error}; the certificates stay as they are");
            }
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let paths = self.list().map_err(|error| {
            io::Error::other(format!("cannot read --tls-dir {}: {error}", self.path.display()))
        })?;
        let mut has_changed = self.folders.extract_if(.., |it, _| !paths.contains(it)).count() > 0;
        for path in paths {
            has_changed |= self.folders.entry(path.clone()).or_default().update(&path);
        }
        PROCESS.set_bad_certificates(self.folders.values().filter(|it| it.fault.is_some()).count());
        if has_changed {
            let good = self.folders.values().filter_map(|it| it.good.as_ref());
            let mut index = Index { first: good.clone().next().cloned(), ..Index::default() };
            for (name, key) in good.flat_map(|key| names(key).into_iter().map(move |it| (it, key)))
            {
                index.by_name.entry(name).or_default().push(key.clone());
            }
            self.certificates.0.store(index.into());
        }
        Ok(())
    }

    /// Lists the folders. The directory itself is one if it has the files, and hidden ones are the
    /// kubelet's own.
    fn list(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_dir() {
                paths.push(entry.path());
            }
        }
        let is_folder = self.folders.contains_key(&self.path) || self.path.join(CHAIN).exists();
        paths.extend(is_folder.then(|| self.path.clone()));
        Ok(paths)
    }
}

impl Folder {
    /// Returns whether it has a new certificate.
    fn update(&mut self, path: &Path) -> bool {
        let outcome = self.load(path);
        let (path, fault) = (path.display(), outcome.as_ref().err().cloned());
        match (&outcome, &self.good) {
            (Ok(true), Some(key)) => {
                tracing::info!(
                    "loaded the certificate in {path}, for the DNS names {:?}",
                    names(key)
                )
            }
            (Err(_), _) if fault == self.fault => {}
            (Err(fault), Some(_)) => tracing::warn!(
                "bad certificate in {path}: {fault}; the last good one goes on serving"
            ),
            (Err(fault), None) => tracing::warn!("bad certificate in {path}: {fault}"),
            (Ok(_), _) => {}
        }
        self.fault = fault;
        outcome == Ok(true)
    }

    fn load(&mut self, path: &Path) -> Result<bool, String> {
        let files = [read(path, CHAIN)?, read(path, KEY)?];
        if let Some(key) = self.good.as_ref().filter(|_| files == self.files) {
            return check_dates(key).map(|()| false);
        }
        let key = parse(&files)?;
        check_dates(&key)?;
        (self.files, self.good) = (files, Some(key.into()));
        Ok(true)
    }
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let file = File::open(folder.join(name));
    let read = file.and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| format!("cannot read {name}: {error}"))
}

fn parse([chain, key]: &[Vec<u8>; 2]) -> Result<CertifiedKey, String> {
    let chain = crypto::certificates(chain).map_err(|bad| format!("{CHAIN} {bad}"))?;
    let key = PrivateKeyDer::from_pem_slice(crypto::without_bom(key));
    let key =
        key.map_err(|_| format!("{KEY} has no whole, unencrypted private key in PEM form"))?;
    CertifiedKey::from_der(chain, key, &crypto::provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            format!("{KEY} is not the key of the first certificate in {CHAIN}")
        }
        rustls::Error::InvalidCertificate(cause) => {
            format!("{CHAIN} is not a valid X.509 v3 certificate: {cause}")
        }
        _ => format!("{KEY} must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"),
    })
}

fn leaf(key: &CertifiedKey) -> Option<EndEntityCert<'_>> {
    key.cert.first()?.try_into().ok()
}

fn names(key: &CertifiedKey) -> Vec<String> {
    leaf(key).iter().flat_map(|it| it.valid_dns_names()).map(str::to_ascii_lowercase).collect()
}

/// Checks a certificate's dates. Dates are checked before the issuer, so no trusted one is needed
/// to learn of them.
fn check_dates(key: &CertifiedKey) -> Result<(), String> {
    let verify = |it: EndEntityCert<'_>| {
        it.verify_for_usage(&[], &[], &[], UnixTime::now(), KeyUsage::server_auth(), None, None)
            .err()
    };
    match leaf(key).and_then(verify) {
        Some(webpki::Error::CertExpired { .. }) => Err(format!("{CHAIN} has expired")),
        Some(webpki::Error::CertNotValidYet { .. }) => Err(format!("{CHAIN} is not valid yet")),
        _ => Ok(()),
    }
}

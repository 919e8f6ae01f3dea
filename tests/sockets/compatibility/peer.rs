//! A fake of a released replica: it holds that release's Leases, and replays its messages.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::*;
use json_patch::merge;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::objects::stored;
use super::released;
use crate::support::*;

const SERVER_NAME: &str = "replica.wakegate.invalid";
const ADDRESS: &str = "wakegate.dev/peer-address";
const CERTIFICATE: &str = "wakegate.dev/certificate";
const HEARTBEAT: Duration = millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    Member,
}

pub struct Peer {
    pub address: SocketAddr,
    api: Api,
    listener: TcpListener,
    identity: rcgen::CertifiedKey<rcgen::KeyPair>,
    _renewals: AbortOnDropHandle<()>,
}

/// Its connection to the replica under test. Pings and pongs go on in the background.
pub struct Link {
    outbox: mpsc::UnboundedSender<Value>,
    inbox: mpsc::UnboundedReceiver<Value>,
    _task: AbortOnDropHandle<()>,
}

impl Peer {
    pub fn start(api: &Api, role: Role) -> Self {
        let host = Host::new();
        let identity = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap();
        let mut leases = vec![stored("replica-lease")];
        let annotations = &mut leases[0]["metadata"]["annotations"];
        annotations[ADDRESS] = json!(host.address);
        annotations[CERTIFICATE] = json!(BASE64_STANDARD.encode(identity.cert.der()));
        leases.extend((role == Role::Leader).then(|| stored("leader-lease")));
        let api = api.clone();
        let renew = {
            let api = api.clone();
            move || {
                for mut lease in leases.clone() {
                    lease["spec"]["renewTime"] = json!(format!("{:.6}", jiff::Timestamp::now()));
                    api.put(lease);
                }
            }
        };
        renew();
        let _renewals = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(secs(1)).await;
                renew();
            }
        }));
        Self { address: host.address, api, listener: host.bind(16), identity, _renewals }
    }

    /// Takes the connection of the replica called `current`.
    pub async fn accept(&self) -> Link {
        let (_, roots) = self.current_replica();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap());
        let config = config.with_single_cert(self.chain(), self.key()).unwrap();
        let stream = Wire::accept(&self.listener).await.stream;
        let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await.unwrap();
        Link::over(stream.into(), Role::Leader)
    }

    /// Connects to the replica called `current`, once that knows our Lease.
    pub async fn connect(&self) -> Link {
        let (address, roots) = self.current_replica();
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .with_root_certificates(roots);
        let config = config.with_client_auth_cert(self.chain(), self.key()).unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let attempt = async || {
            let stream = TcpStream::connect(address).await.ok()?;
            let stream = connector.connect(SERVER_NAME.try_into().unwrap(), stream).await.ok()?;
            let mut link = Link::over(stream.into(), Role::Member);
            link.inbox.recv().await.map(|_| link)
        };
        let mut link = None;
        eventually("the leader answers", async || {
            link = within("an answer or a close", attempt()).await;
            link.is_some()
        })
        .await;
        link.unwrap()
    }

    /// Reads its Lease as the release does.
    fn current_replica(&self) -> (SocketAddr, Arc<RootCertStore>) {
        let lease = self.api.get("leases", "system", "gate-replica-current");
        let annotation = |key| lease["metadata"]["annotations"][key].as_str().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(BASE64_STANDARD.decode(annotation(CERTIFICATE)).unwrap().into()).unwrap();
        (annotation(ADDRESS).parse().unwrap(), roots.into())
    }

    fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.identity.cert.der().clone()]
    }

    fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Pkcs8(self.identity.signing_key.serialize_der().into())
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and the release uses ring")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Link {
    fn over(stream: TlsStream<TcpStream>, role: Role) -> Self {
        let (outbox, mut to_send) = mpsc::unbounded_channel();
        let (heard, inbox) = mpsc::unbounded_channel();
        let (reader, mut writer) = tokio::io::split(stream);
        let _task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut lines, mut stamp) = (BufReader::new(reader).lines(), json!(0));
            let mut ticks = tokio::time::interval(HEARTBEAT);
            loop {
                let next = tokio::select! {
                    Some(message) = to_send.recv() => message,
                    _ = ticks.tick(), if role == Role::Member => {
                        message("ping", json!({"echo": stamp}))
                    }
                    line = lines.next_line() => {
                        let Ok(Some(line)) = line else { return };
                        let line: Value = serde_json::from_str(&line).unwrap();
                        heard.send(line.clone()).ok();
                        stamp = line.get("stamp").cloned().unwrap_or(stamp);
                        if line["type"] != "ping" {
                            continue;
                        }
                        message("pong", json!({"sent": line["sent"]}))
                    }
                };
                // A link that has ended shows in what is read next.
                writer.write_all(format!("{next}\n").as_bytes()).await.ok();
                writer.flush().await.ok();
            }
        }));
        Self { outbox, inbox, _task }
    }

    /// Sends a sample, with the numbers that tie it to this conversation.
    pub fn send(&self, sample: &str, changes: Value) {
        self.outbox.send(message(sample, changes)).expect("the link has ended");
    }

    /// Waits for a message with these fields, and checks that it has all that the sample has.
    pub async fn expect(&mut self, sample: &str, fields: Value) -> Value {
        let wanted = async {
            loop {
                let message = self.inbox.recv().await.expect("the link has ended");
                let mut merged = message.clone();
                merge(&mut merged, &fields);
                if merged == message {
                    return message;
                }
            }
        };
        let message = within(&format!("a message with {fields}"), wanted).await;
        released(&format!("link/{sample}")).assert_kept_in(&message);
        message
    }
}

fn message(sample: &str, changes: Value) -> Value {
    let mut message = released(&format!("link/{sample}")).read();
    merge(&mut message, &changes);
    message
}

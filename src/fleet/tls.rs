//! Mutual TLS between replicas, with no shared secret and no authority.
//!
//! Each replica makes a key when it starts and publishes the certificate through the platform. A
//! peer is trusted only if it proves that it holds the key of a published certificate.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::roster::{Dial, Peer, Roster};
use crate::model::Name;
use crate::tasks::BoxError;

/// The same in every certificate: it is the key that tells replicas apart.
const SERVER_NAME: &str = "replica.wakegate.invalid";

pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    provider: Arc<CryptoProvider>,
}

impl Identity {
    pub fn generate(name: &Name) -> Result<Self, rcgen::Error> {
        let key = rcgen::KeyPair::generate()?;
        let mut params = rcgen::CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.distinguished_name.push(rcgen::DnType::CommonName, &**name);
        Ok(Self {
            certificate: params.self_signed(&key)?.into(),
            key: PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            provider: crate::crypto::provider(),
        })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    /// Returns the connection with the name of the replica that opened it.
    pub(super) async fn accept(
        &self,
        stream: TcpStream,
        roster: &Roster,
    ) -> Result<(Name, server::TlsStream<TcpStream>), BoxError> {
        let roots = trusting(roster.peers.values()).into();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots, self.provider.clone()).build()?;
        let config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        stream.set_nodelay(true)?;
        let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let known = roster.peers.iter().find(|(_, peer)| Some(&peer.certificate) == shown);
        Ok((known.ok_or("the certificate is no replica's")?.0.clone(), stream))
    }
}

impl Dial for Identity {
    type Stream = client::TlsStream<TcpStream>;

    async fn connect(&self, peer: &Peer) -> Result<Self::Stream, BoxError> {
        let config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(trusting([peer]))
            .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        let stream = TcpStream::connect(peer.address).await?;
        stream.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(SERVER_NAME.try_into()?, stream).await?)
    }
}

fn trusting<'a>(peers: impl IntoIterator<Item = &'a Peer>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(peers.into_iter().map(|peer| peer.certificate.clone()));
    roots
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::model::Moment;

    /// Who the listener takes the dialler for, when the dialler expects to meet `expected`.
    async fn meet(
        dialler: &Identity,
        listener: &Identity,
        expected: &Identity,
        known: &Identity,
    ) -> Option<Name> {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = |identity: &Identity| Peer {
            address: socket.local_addr().unwrap(),
            certificate: identity.certificate.clone(),
            is_leaving: false,
            renewed: Moment::START,
        };
        let roster =
            Roster { peers: [(Name::literal("a"), peer(known))].into(), coordinator: None };
        let accept = async { listener.accept(socket.accept().await.unwrap().0, &roster).await };
        let expected = peer(expected);
        let (dialled, accepted) = tokio::join!(dialler.connect(&expected), accept);
        dialled.and(accepted).ok().map(|(name, _)| name)
    }

    #[tokio::test]
    async fn only_the_holders_of_published_certificates_get_through() {
        let [a, leader, stranger] =
            ["a", "b", "a"].map(|it| Identity::generate(&Name::literal(it)).unwrap());
        assert_eq!(meet(&a, &leader, &leader, &a).await, Some(Name::literal("a")));
        assert_eq!(meet(&stranger, &leader, &leader, &a).await, None);
        assert_eq!(meet(&a, &stranger, &leader, &a).await, None);
    }
}

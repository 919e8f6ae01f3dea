//! Reaching the API server as kubectl does: directly, or through a proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::support::*;

/// A name that only the proxy can reach.
const NAME: &str = "api.cluster.test";

/// A cluster with the Activation `shop`, whose API server speaks TLS, and a proxy that leads there.
struct Network {
    server: Host,
    proxy: Host,
    authority: String,
    /// What the proxy was asked for.
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Network {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which a test does not need"
    )]
    fn start() -> Self {
        let api = Api::start().app("shop").activated(json!({})).api;
        let plain: SocketAddr = api.url().trim_start_matches("http://").parse().unwrap();
        let (server, proxy, tunnels) = (Host::new(), Host::new(), Arc::<Mutex<Vec<_>>>::default());
        let names = [NAME.to_owned(), server.address.ip().to_string()];
        let identity = rcgen::generate_simple_self_signed(names).unwrap();
        let encoded = BASE64_STANDARD.encode(identity.cert.der());
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let provider = rustls::crypto::ring::default_provider().into();
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.into()], key).unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        server.serve(16, move |stream| {
            let handshake = acceptor.accept(stream);
            async move {
                let mut api = TcpStream::connect(plain).await.unwrap();
                copy_bidirectional(&mut handshake.await.unwrap(), &mut api).await.ok();
            }
        });
        let (address, record) = (server.address, tunnels.clone());
        proxy.serve(16, move |stream| tunnel(stream, address, record.clone()));
        let pem = format!("-----BEGIN CERTIFICATE-----\r\n{encoded}\r\n-----END CERTIFICATE-----");
        Self { server, proxy, authority: BASE64_STANDARD.encode(pem), tunnels }
    }

    fn command(&self, words: &[&str], mut cluster: Value) -> Launch {
        cluster["certificate-authority-data"] = json!(self.authority);
        let kubeconfig = json!({
            "current-context": "c", "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": NAMESPACE}}],
        });
        Launch::new(words).file("config", &kubeconfig.to_string()).env("KUBECONFIG", "config")
    }

    /// Runs `wakegate status`, and returns what it asked of the proxy.
    async fn status(&self, cluster: Value, variables: &[(&str, &str)]) -> Option<String> {
        let launch = self.command(&["status"], cluster);
        let status = variables.iter().fold(launch, |it, (name, value)| it.env(name, value)).spawn();
        status.exits_with(0).await;
        assert!(status.file("stdout").contains("shop"));
        std::mem::take(&mut *self.tunnels.lock()).pop()
    }
}

/// Takes a CONNECT or a SOCKS 5 request, and leads to `server` whatever that names.
async fn tunnel(mut stream: TcpStream, server: SocketAddr, record: Arc<Mutex<Vec<String>>>) {
    let mut request = vec![stream.read_u8().await.unwrap()];
    let answer: &[u8] = if request == [5] {
        stream.read_exact(&mut [0; 2]).await.unwrap();
        stream.write_all(&[5, 0]).await.unwrap();
        request.resize(5 + NAME.len() + 2, 0);
        stream.read_exact(&mut request).await.unwrap();
        &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    } else {
        while !request.ends_with(b"\r\n\r\n") {
            request.push(stream.read_u8().await.unwrap());
        }
        b"HTTP/1.1 200 OK\r\n\r\n"
    };
    record.lock().push(String::from_utf8_lossy(&request).into_owned());
    stream.write_all(answer).await.unwrap();
    copy_bidirectional(&mut stream, &mut TcpStream::connect(server).await.unwrap()).await.ok();
}

fn remote() -> Value {
    json!({"server": format!("https://{NAME}:6443")})
}

#[tokio::test]
async fn https_proxy_is_used_however_it_is_written() {
    let network = Network::start();
    let address = network.proxy.address;
    for (variable, url, expected) in [
        ("HTTPS_PROXY", format!("http://{address}/"), "CONNECT api.cluster.test:6443 "),
        ("https_proxy", format!("{address}"), "CONNECT api.cluster.test:6443 "),
        ("HTTPS_PROXY", format!("http://me:p%40ss@{address}"), "Basic bWU6cEBzcw=="),
        ("HTTPS_PROXY", format!("socks5://{address}"), NAME),
    ] {
        let variables = [(variable, &*url), ("NO_PROXY", ",other.test, 10.0.0.0/8,")];
        let request = network.status(remote(), &variables).await.unwrap();
        assert!(request.contains(expected), "{request}");
    }
    let serve = network.command(&["serve"], remote()).env("HTTPS_PROXY", &address.to_string());
    assert_eq!(serve.ready().await.services().await.len(), 1);
}

#[tokio::test]
async fn proxy_url_overrides_the_variables() {
    let (network, mut cluster) = (Network::start(), remote());
    cluster["proxy-url"] = json!(format!("http://{}", network.proxy.address));
    let closed = Host::new().address.to_string();
    let variables = [("HTTPS_PROXY", &*closed), ("NO_PROXY", NAME)];
    assert!(network.status(cluster, &variables).await.is_some());
}

#[tokio::test]
async fn a_server_on_loopback_is_reached_directly() {
    let network = Network::start();
    let cluster = json!({"server": format!("https://{}", network.server.address)});
    let proxy = format!("http://{}", network.proxy.address);
    assert_eq!(network.status(cluster, &[("HTTPS_PROXY", &proxy)]).await, None);
}

#[tokio::test]
async fn a_bad_proxy_is_named_without_its_password() {
    let network = Network::start();
    let url = format!("ftp://me:secret@{}", network.proxy.address);
    let status = network.command(&["status"], remote()).env("HTTPS_PROXY", &url).spawn();
    status.fails_with(1, "HTTPS_PROXY must be").await;
    assert!(!status.log().contains("secret"));
}

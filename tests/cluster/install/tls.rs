//! The chart's TLS port with real clients, and a real server that speaks TLS itself.

use std::cell::Cell;
use std::net::SocketAddr;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_tungstenite::tungstenite::Message;

use super::support::release::Release;
use super::support::shop::{self, Shop, until_connectable};
use super::support::{cluster_address, redis};
use crate::harness::caller::HOST;
use crate::harness::namespace::Namespace;
use crate::harness::pki::{Authority, Identity};
use crate::harness::{command, eventually, from_run_script, gate, in_time, measured, workload};

pub fn secret(name: &str, Identity { chain, key }: &Identity) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": chain, "tls.key": key},
    })
}

async fn tls_port(release: &Release) -> SocketAddr {
    let address = (cluster_address(&release.namespace, "wakegate").await.ip(), 443).into();
    until_connectable(address).await;
    address
}

#[tokio::test]
async fn real_clients_wake_it_and_a_secret_is_replaced_under_them() {
    let (authority, release) = (Authority::new(), Release::prepare().await);
    release.namespace.apply(&[secret("shop.tls", &authority.issue(&[HOST]))]).await;
    release.upgrade(json!({"tls": {"secrets": ["shop.tls", "not-issued-yet"]}})).await;
    let ports = json!([{"name": "http", "protocol": "h2c"}]);
    let spec = json!({"hosts": [HOST], "ports": ports, "scale": {"idleAfter": "1s"}});
    let (shop, address) = (Shop::open(&release, 0, spec).await, tls_port(&release).await);
    let trusted = NamedTempFile::new().unwrap();
    std::fs::write(&trusted, authority.pem()).unwrap();

    let curl = async |version| {
        let mut curl = Command::new("curl");
        curl.args(
            "--disable --silent --show-error --fail --noproxy * --write-out ,%{http_version}"
                .split(' '),
        );
        curl.args([version, "--connect-to", &format!("::{address}"), "--cacert"])
            .arg(trusted.path());
        command::run(curl.arg(format!("https://{HOST}/")), "").await.unwrap()
    };
    assert_eq!(curl("--http2").await, "hello,2");

    shop.until_replicas(0).await;
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(["-import-path", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/install")]);
    grpcurl
        .args(["-proto", "words.proto", "-authority", HOST, "-d", "@", "-cacert"])
        .arg(trusted.path());
    let call = grpcurl.args([&address.to_string(), "test.Words/Shout"]);
    assert!(command::run(call, r#"{"text": "wake"}"#).await.unwrap().contains("WAKE"));

    shop.until_replicas(0).await;
    let stream = authority.connect(address, HOST, &[]).await.unwrap();
    let opening = tokio_tungstenite::client_async(format!("wss://{HOST}/websocket"), stream);
    let (mut socket, _) = in_time("the WebSocket", opening).await.unwrap();

    let (renewed, calls, is_done) = (authority.issue(&[HOST]), Cell::new(0), Cell::new(false));
    let load = async {
        while !is_done.get() {
            assert_eq!(curl("--http1.1").await, "hello,1.1");
            calls.set(calls.get() + 1);
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let renew = async {
        release.namespace.apply(&[secret("shop.tls", &renewed)]).await;
        for replica in release.replicas().await {
            eventually("the new certificate", async || {
                // The kubelet updates a volume once a minute, or when its pod changes.
                let touch =
                    format!("annotate pod/{} --overwrite touched={}", replica.name, calls.get());
                release.namespace.kubectl(&touch).await;
                let stream = authority.connect((replica.ip, 8443).into(), HOST, &[]).await.unwrap();
                renewed.is_shown_by(&stream).then_some(())
            })
            .await;
        }
        is_done.set(true);
    };
    tokio::join!(load, renew);
    measured(format_args!(
        "{} requests while the Secret was replaced, and none failed",
        calls.get()
    ));
    socket.send(Message::text("still here")).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("still here"));
}

async fn ping(mut redis: impl AsyncRead + AsyncWrite + Unpin) {
    let mut answer = [0; 7];
    redis.write_all(b"PING\r\n").await.unwrap();
    in_time("Redis to answer", redis.read_exact(&mut answer)).await.unwrap();
    assert_eq!(&answer, b"+PONG\r\n");
}

#[tokio::test]
async fn redis_wakes_through_passthrough_and_is_verified_behind_a_front() {
    // One replica, since the status says nothing of what a follower has heard.
    let release = Release::install_with(json!({"replicas": 1, "tls": {"enabled": true}})).await;
    let (authority, namespace) = (Authority::new(), &Namespace::empty().await);
    let (own, mut server) = (authority.issue(&[HOST]), redis::stateful_set(0));
    let pod = &mut server["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "tls", "secret": {"secretName": "redis"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
    let flags = "--port 0 --tls-port 6379 --tls-auth-clients no --tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key";
    pod["containers"][0]["args"] = flags.split(' ').collect();
    let activate = async |mut spec: Value| {
        spec["scale"] = json!({"target": {"kind": "StatefulSet"}});
        namespace.apply(&[shop::activation(&release.class, spec)]).await;
    };
    let service =
        workload::service("app", json!({"name": "redis", "port": 80, "targetPort": redis::PORT}));
    namespace.apply(&[secret("redis", &own), server, service]).await;
    activate(json!({"hosts": [HOST], "ports": [{"name": "redis", "protocol": "tcp"}]})).await;
    namespace.until("activation/shop", ".status.conditions[0].reason", "Valid").await;
    let address = tls_port(&release).await;
    assert_eq!(namespace.get("statefulsets/app").await["spec"]["replicas"], 0);

    let stream = in_time("the handshake", authority.connect(address, HOST, &[])).await.unwrap();
    assert!(own.is_shown_by(&stream));
    ping(stream).await;

    let trusted = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": {"ca.crt": authority.pem()}});
    namespace.apply(&[trusted]).await;
    let verifying = |name: &str| json!({"ports": [{"name": "redis", "protocol": "tcp", "tls": {"caConfigMap": "ca", "serverName": name}}]});
    activate(verifying("other.test")).await;
    namespace.until("activation/shop", ".status.observedGeneration", 2).await;
    let front = cluster_address(namespace, "shop").await;
    until_connectable(front).await;
    let held = TcpStream::connect(front).await.unwrap();
    eventually("explain to name the cause", async || {
        let mut explain = Command::new(gate::binary());
        explain.args([
            "explain",
            "shop",
            "-n",
            &namespace.name,
            "--kubeconfig",
            &from_run_script("CLUSTER_KUBECONFIG"),
        ]);
        let output = command::run(&mut explain, "").await.unwrap();
        output.contains(r#"certificate not valid for name "other.test""#).then_some(())
    })
    .await;
    activate(verifying(HOST)).await;
    ping(held).await;
}

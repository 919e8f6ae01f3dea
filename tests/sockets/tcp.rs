//! Plain TCP ports: held, woken, then piped.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

fn database(mut spec: Value, pods: impl IntoIterator<Item = Listed>) -> App {
    spec["ports"] = json!([{"name": "main", "protocol": "tcp"}]);
    fronted_shop(spec, pods)
}

#[tokio::test]
async fn a_connection_wakes_the_workload_and_a_half_close_passes_through() {
    let shop = database(scaled("1h"), []);
    let [leader] = shop.api.replicas().await;
    let mut caller = TcpStream::connect(shop.is_fronted_by(&[&leader]).await).await.unwrap();
    caller.write_all(b"\x00query").await.unwrap();
    caller.shutdown().await.unwrap();
    shop.is_scaled_to(1).await;

    let (refusing, (pod, listener)) = (Pod::new(), Pod::manual());
    shop.list([refusing.ready(), pod.ready()]);
    let (mut server, _) = within("the pod is dialled", listener.accept()).await.unwrap();
    let (mut query, mut answer) = (Vec::new(), Vec::new());
    within("the query ends", server.read_to_end(&mut query)).await.unwrap();
    server.write_all(b"rows").await.unwrap();
    drop(server);
    within("the answer ends", caller.read_to_end(&mut answer)).await.unwrap();
    assert_eq!((&query[..], &answer[..]), (&b"\x00query"[..], &b"rows"[..]));
}

#[tokio::test]
async fn a_server_may_speak_first_and_an_open_connection_keeps_it_awake() {
    let pod = Pod::scripted(async |mut wire| {
        wire.send("220 hello\n").await;
        wire.try_until("QUIT").await;
    });
    let shop = database(scaled("never"), [pod.ready().newer_than_activation()]);
    let [leader] = shop.api.replicas().await;
    let mut caller = Wire::connect(shop.is_fronted_by(&[&leader]).await).await;
    caller.until("220 hello\n").await;

    shop.patch("activations", json!({"spec": scaled("1s")}));
    throughout(secs(3), "it is awake", async || shop.scale_writes().is_empty()).await;
    drop(caller);
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn a_connection_that_cannot_be_served_is_reset() {
    let shop = database(json!({"queue": {"timeout": "200ms"}}), []);
    let [leader] = shop.api.replicas().await;
    let mut caller = TcpStream::connect(shop.is_fronted_by(&[&leader]).await).await.unwrap();
    let error = within("it ends", caller.read_u8()).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    assert_eq!(leader.metric("hold-timeout").await, 1.0);
}

#[tokio::test]
async fn a_tunnel_that_the_pod_has_closed_does_not_keep_its_slot() {
    let pod = Pod::scripted(async |mut wire| wire.send("bye").await);
    let shop = database(json!({}), [pod.ready()]);
    let [leader] = shop.api.replicas().await;
    let mut pooled = Wire::connect(shop.is_fronted_by(&[&leader]).await).await;
    assert_eq!(pooled.rest().await, "bye");
    leader.frees_every_slot().await;
}

#[tokio::test]
async fn a_caller_that_half_closes_and_then_vanishes_frees_its_slot() {
    let (pod, listener) = Pod::manual();
    let shop = database(json!({}), [pod.ready()]);
    let [leader] = shop.api.replicas().await;
    let mut caller = TcpStream::connect(shop.is_fronted_by(&[&leader]).await).await.unwrap();
    caller.shutdown().await.unwrap();
    let mut silent = Wire::accept(&listener).await;
    assert_eq!(silent.rest().await, "");

    socket2::SockRef::from(&caller).set_linger(Some(Duration::ZERO)).unwrap();
    drop(caller);
    leader.frees_every_slot().await;
}

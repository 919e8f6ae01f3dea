//! Connections that are no reason to be awake: `openConnections`, `wakeOn` and `noWake[].reset`.

use tokio::io::AsyncReadExt;

use crate::support::*;

fn ignoring(idle_after: &str) -> Value {
    let mut spec = scaled(idle_after);
    spec["scale"]["openConnections"] = json!("ignore");
    spec
}

fn database(mut spec: Value, wake_on: &str, pods: impl IntoIterator<Item = Listed>) -> App {
    spec["ports"] = json!([{"name": "main", "protocol": "tcp", "wakeOn": wake_on}]);
    fronted_shop(spec, pods)
}

fn greeter() -> Pod {
    Pod::scripted(async |mut wire| {
        wire.send("220 hello\n").await;
        while wire.try_until("PING").await.is_some() {
            wire.send("PONG").await;
        }
    })
}

#[tokio::test]
async fn websockets_and_event_streams_are_ignored_but_a_request_in_flight_is_not() {
    let pod = Pod::listening();
    let (shop, gate) = serve(ignoring("never"), [pod.ready()]).await;
    let mut tab = WebSocket::open(&gate).await;
    let _events = gate
        .get("/stream")
        .header("reply-content-type", "Text/Event-Stream; charset=utf-8")
        .start()
        .await;
    let download = gate.get("/stream").start().await;
    shop.patch("activations", json!({"spec": ignoring("500ms")}));
    throughout(secs(2), "it is awake", async || shop.scale_writes().is_empty()).await;
    drop(download);
    shop.is_scaled_to(0).await;
    tab.assert_echoes("it lasts as long as its pod").await;

    // One that opens still wakes it.
    let _opening = gate.raw("GET /socket", &["Connection: upgrade", "Upgrade: websocket"]).await;
    shop.is_scaled_to(1).await;
}

#[tokio::test]
async fn a_pool_is_ignored_even_on_pods_that_are_older_than_the_activation() {
    let pod = greeter();
    let shop = database(ignoring("1s"), "connect", [pod.ready()]);
    let [leader] = shop.api.replicas().await;
    let mut pool = Wire::connect(shop.is_fronted_by(&[&leader]).await).await;
    pool.until("220 hello\n").await;
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn with_wake_on_data_only_a_byte_wakes_it() {
    let shop = database(scaled("1h"), "data", []);
    let [leader] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&leader]).await;
    drop(Wire::connect(front).await);
    let mut caller = Wire::connect(front).await;
    leader.holds(1).await;
    throughout(secs(2), "it sleeps on", async || shop.scale_writes().is_empty()).await;
    caller.send("PING").await;
    shop.is_scaled_to(1).await;
    let pod = greeter();
    shop.list([pod.ready()]);
    caller.until("PONG").await;
}

#[tokio::test]
async fn with_wake_on_data_a_server_may_speak_first_and_only_a_byte_keeps_it_awake() {
    let pod = greeter();
    let shop = database(scaled("never"), "data", [pod.ready().newer_than_activation()]);
    let [leader] = shop.api.replicas().await;
    let front = shop.is_fronted_by(&[&leader]).await;
    let (mut check, mut caller) = (Wire::connect(front).await, Wire::connect(front).await);
    check.until("220 hello\n").await;
    caller.until("220 hello\n").await;
    caller.send("PING").await;
    caller.until("PONG").await;

    shop.patch("activations", json!({"spec": scaled("1s")}));
    throughout(secs(8), "it is awake", async || shop.scale_writes().is_empty()).await;
    drop(caller);
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn a_rule_with_reset_gives_no_answer_while_no_pod_serves() {
    let mut spec = scaled("1h");
    spec["noWake"] =
        json!([{"header": {"name": "Accept", "value": "text/x-vite-ping"}, "reset": true}]);
    let (shop, gate) = serve(spec, []).await;
    let mut ping = gate.raw("GET /", &["Accept: text/x-vite-ping"]).await;
    let read = within("the reset", ping.stream.read(&mut [0])).await;
    assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);

    let (client, connection) = h2::client::handshake(gate.wire().await.stream).await.unwrap();
    tokio::spawn(connection);
    let request =
        http::Request::get(format!("http://{HOST}/")).header("accept", "text/x-vite-ping");
    let (response, _) =
        client.ready().await.unwrap().send_request(request.body(()).unwrap(), true).unwrap();
    assert_eq!(within("the reset", response).await.unwrap_err().reason(), Some(h2::Reason::CANCEL));
    throughout(A_WHILE, "it sleeps on", async || shop.scale_writes().is_empty()).await;

    let pod = Pod::listening();
    shop.list([pod.ready()]);
    gate.sees(&pod, "Ready").await;
    gate.get("/").header("accept", "text/x-vite-ping").await.assert_from(&pod);
}

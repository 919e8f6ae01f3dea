//! Going to zero: when, when not, and the requests that race it.

use crate::support::*;

const SCALE: &str = "deployments/scale";

async fn stays_awake(shop: &App, span: Duration) {
    throughout(span, "it is awake", async || shop.scale_writes().is_empty()).await;
}

#[tokio::test]
async fn a_workload_that_nobody_calls_sleeps_an_idle_period_after_wakegate_starts() {
    let (pod, started) = (Pod::listening(), Instant::now());
    let (shop, gate) = serve(scaled("1s"), [pod.ready()]).await;

    shop.is_scaled_to(0).await;
    assert!(started.elapsed() >= secs(1));
    shop.list([]);
    gate.reaches("Asleep").await;
    gate.logs("sleeping").await;
    assert_eq!(shop.scale_writes(), [0]);
}

#[tokio::test]
async fn steady_short_requests_keep_it_awake() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("2s"), [pod.ready()]).await;

    throughout(secs(5), "it is awake", async || {
        gate.get("/").await.is_from(&pod) && shop.replicas() == 1
    })
    .await;
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn idleness_counts_from_the_end_of_a_stream() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1s"), [pod.ready()]).await;
    let stream = gate.get("/stream").start().await;
    stays_awake(&shop, secs(3)).await;
    sleeps_a_second_after_the_end_of(stream, &pod, &shop).await;
}

pub async fn sleeps_a_second_after_the_end_of(stream: Streaming, pod: &Pod, shop: &App) {
    let ended = Instant::now();
    pod.release();
    stream.finish().await.assert_ok();
    shop.is_scaled_to(0).await;
    assert!(ended.elapsed() >= secs(1));
}

#[tokio::test]
async fn an_open_websocket_keeps_it_awake_and_an_idle_connection_does_not() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("1s"), [pod.ready()]).await;
    let mut socket = WebSocket::open(&gate).await;
    let mut idle = Connection::open(gate.address, Protocol::Http1).await;
    idle.send(gate.get("/")).await.assert_ok();

    stays_awake(&shop, secs(3)).await;
    socket.assert_echoes("still here").await;
    drop(socket);
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn a_rollout_starts_the_idle_period_again() {
    let [old, new] = Pod::several();
    let (shop, _gate) = serve(scaled("3s"), [old.ready()]).await;
    stays_awake(&shop, secs(1)).await;

    let rolled_out = Instant::now();
    shop.list([old.terminating(), new.ready()]);
    shop.is_scaled_to(0).await;
    assert!(rolled_out.elapsed() >= secs(3));
}

#[tokio::test]
async fn a_workload_that_someone_else_woke_goes_back_to_sleep() {
    let pod = Pod::listening();
    let (shop, gate) = serve(scaled("300ms"), []).await;
    gate.reaches("Asleep").await;

    shop.running([pod.ready()]).is_scaled_to(0).await;
}

#[tokio::test]
async fn a_failed_write_of_zero_is_repeated_and_the_pod_serves_meanwhile() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(scaled("300ms"));
    shop.api.inject(Verb::Update, SCALE, Fault::Status(500));
    let gate = shop.api.serve().ready().await;
    shop.api.receives(1, Verb::Update, SCALE).await;

    gate.get("/").await.assert_from(&pod);
    shop.api.heal();
    shop.is_scaled_to(0).await;
}

#[tokio::test]
async fn a_request_just_after_the_write_of_zero_avoids_the_pod_that_will_stop() {
    let [doomed, next] = Pod::several();
    let (shop, gate) = serve(scaled("300ms"), [doomed.ready()]).await;
    shop.is_scaled_to(0).await;

    let request = gate.enqueue(gate.post("/")).await;
    shop.is_scaled_to(1).await;
    shop.list([doomed.terminating(), next.starting()]);
    request.reply().await.assert_from(&next);
}

#[tokio::test]
async fn a_request_while_the_write_of_zero_is_on_its_way_wakes_it_again() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(scaled("300ms"));
    shop.api.inject(Verb::Update, SCALE, Fault::Delay(millis(500)));
    let gate = shop.api.serve().ready().await;
    shop.api.receives(1, Verb::Update, SCALE).await;

    // The count is back before any controller acts, so the pod lives on, and must be used again.
    let response = gate.get("/stream").start().await;
    assert_eq!(response.0.status(), 200);
    eventually("it is awake", async || shop.scale_writes() == [0, 1] && shop.replicas() == 1).await;
}

#[tokio::test]
async fn a_write_of_zero_that_hangs_does_not_hold_requests_up_and_is_undone() {
    let pod = Pod::listening();
    let shop = Api::start().app("shop").running([pod.ready()]).activated(scaled("300ms"));
    shop.api.inject(Verb::Update, SCALE, Fault::Hang);
    let gate = shop.api.serve().ready().await;
    shop.api.receives(1, Verb::Update, SCALE).await;

    let mut response = gate.get("/stream").start().await;
    response.expect("first").await;
    shop.api.heal();
    eventually("it is awake", async || shop.scale_writes().ends_with(&[1]) && shop.replicas() == 1)
        .await;
}

/// Plays the cluster at its harshest: any change of the count kills the pod at once.
async fn run_pods(app: &App) {
    let mut generation = Value::Null;
    let mut running: Option<Pod> = None;
    loop {
        let deployment = app.get("deployments");
        if deployment["metadata"]["generation"] != generation {
            generation = deployment["metadata"]["generation"].clone();
            if let Some(pod) = running.take() {
                pod.exit().await;
            }
            running = (deployment["spec"]["replicas"] != 0).then(Pod::listening);
            app.list(running.iter().map(Pod::ready));
        }
        sleep(millis(5)).await;
    }
}

#[tokio::test]
async fn a_hundred_requests_aimed_at_the_moment_of_sleep_all_succeed() {
    const IDLE: Duration = millis(200);
    let api = Api::start();
    let apps = ["a", "b", "c", "d", "e"].map(|name| {
        api.app(name).activated(json!({"scale": {"target": {"kind": "Deployment", "name": name}, "idleAfter": "200ms"}}))
    });
    api.inject(Verb::Update, SCALE, Fault::Delay(millis(10)));
    let gate = api.serve().ready().await;

    let aim = async |app: &App| {
        let order = || gate.post("/").host(&app.host());
        order().await.assert_ok();
        for shot in 0..20 {
            if shot % 2 == 0 {
                sleep(IDLE - millis(10) + millis(shot)).await;
            } else {
                eventually("zero is on its way", async || app.scale_writes().ends_with(&[0])).await;
            }
            order().await.assert_ok();
        }
    };
    tokio::select! {
        _ = join_all(apps.iter().map(aim)) => {}
        _ = join_all(apps.iter().map(run_pods)) => {}
    }
}

#[tokio::test]
async fn paused_sleeps_at_once_refuses_requests_and_stays_asleep() {
    let [old, new] = Pod::several();
    let (shop, gate) = serve(scaled("1h"), [old.ready()]).await;

    shop.set_paused(true);
    shop.is_scaled_to(0).await;
    shop.list([]);
    gate.reaches("Paused").await;
    gate.get("/").await.assert_error(503, "paused");

    shop.set_replicas(1);
    shop.list([new.ready()]);
    shop.is_scaled_to(0).await;
    shop.list([]);
    assert_eq!(shop.scale_writes(), [0, 0]);

    shop.set_paused(false);
    gate.reaches("Asleep").await;
    let _request = gate.get("/").spawn();
    shop.is_scaled_to(1).await;
}

#[tokio::test]
async fn pausing_answers_those_that_wait() {
    let (shop, gate) = serve(scaled("1h"), []).await;
    let request = gate.enqueue(gate.get("/")).await;
    shop.is_scaled_to(1).await;

    shop.set_paused(true);
    request.reply().await.assert_error(503, "paused");
    shop.is_scaled_to(0).await;
}

//! When probes are sent, and what their results do to an endpoint.

use crate::support::*;

#[tokio::test]
async fn a_pod_serves_as_soon_as_it_listens_and_is_not_probed_once_ready() {
    let pod = Pod::new().with_probe(json!({"periodSeconds": 2}));
    let (shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;

    pod.listen();
    request.reply().await.assert_from(&pod);
    assert_eq!(gate.state_of(&pod).await, "Early");

    shop.list([pod.ready()]);
    gate.sees(&pod, "Ready").await;
    // One probe may have been on its way.
    sleep(A_WHILE).await;
    let probes = pod.probes().len();
    throughout(secs(3), "probing has stopped", async || pod.probes().len() == probes).await;
}

#[tokio::test]
async fn the_healthy_pod_serves_while_others_refuse_or_hang() {
    let patient = || json!({"timeoutSeconds": 600});
    let (refusing, silent, healthy) = (Pod::new(), Pod::new().with_probe(patient()), Pod::new());
    let (hanging, listener) = Pod::manual();
    let hanging = hanging.with_probe(patient());
    let _full_backlog = silent.host.go_silent().await;
    let (_shop, gate) =
        serve(json!({}), [&refusing, &silent, &hanging, &healthy].map(Pod::starting)).await;
    let request = gate.enqueue(gate.get("/")).await;
    let _unanswered = Wire::accept(&listener).await;

    healthy.listen();
    request.reply().await.assert_from(&healthy);
    gate.sends_everything_to(&healthy).await;
}

#[tokio::test]
async fn a_probe_that_hangs_times_out_and_is_sent_again() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let _request = gate.enqueue(gate.get("/")).await;

    let mut first = Wire::accept(&listener).await;
    assert!(first.rest().await.starts_with("GET /ready "));
    assert!(Wire::accept(&listener).await.head().await.starts_with("GET /ready "));
}

#[tokio::test]
async fn an_app_that_says_not_yet_is_asked_less_and_less_often() {
    let pod = Pod::listening();
    pod.fail_probes("/ready");
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;

    // At the pace of looking for an open port, this would be 200 probes or more.
    throughout(secs(2), "probes are few", async || pod.probes().len() < 70 && pod.served() == 0)
        .await;
    pod.pass_probes("/ready");
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn auto_honours_the_initial_delay() {
    let created = Instant::now();
    let pod = Pod::listening().with_probe(json!({"initialDelaySeconds": 3}));
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;

    gate.get("/").await.assert_from(&pod);
    // The API rounds the container's start down to the second.
    assert!(pod.probes()[0].at - created >= secs(2));
}

#[tokio::test]
async fn auto_honours_the_success_threshold() {
    let pod = Pod::listening().with_probe(json!({"successThreshold": 3, "periodSeconds": 1}));
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;

    gate.get("/").await.assert_from(&pod);
    assert!(pod.probes().iter().filter(|probe| probe.passed).count() >= 3);
}

#[tokio::test]
async fn an_early_pod_that_fails_a_probe_is_starting_again() {
    let pod = Pod::listening();
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    gate.get("/").await.assert_from(&pod);

    pod.fail_probes("/ready");
    gate.sees(&pod, "Starting").await;
    let request = gate.enqueue(gate.get("/")).await;

    pod.pass_probes("/ready");
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn an_early_pod_that_the_api_never_confirms_turns_unready() {
    let pod = Pod::listening().with_probe(json!({"periodSeconds": 1}));
    let (shop, gate) = serve(json!({}), [pod.starting()]).await;
    gate.get("/").await.assert_from(&pod);

    gate.sees(&pod, "Unready").await;
    assert!(pod.probes()[0].at.elapsed() >= secs(2), "it had three periods");
    let request = gate.enqueue(gate.get("/")).await;
    throughout(A_WHILE, "the request waits", async || !request.is_answered()).await;

    shop.list([pod.ready()]);
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn an_early_pod_is_not_blamed_for_a_watch_that_is_down() {
    let pod = Pod::listening().with_probe(json!({"periodSeconds": 1}));
    let (shop, gate) = serve(json!({}), [pod.starting()]).await;
    gate.get("/").await.assert_from(&pod);

    shop.api.go_down().await;
    throughout(secs(5), "it is not given up", async || gate.state_of(&pod).await != "Unready")
        .await;
    gate.get("/").await.assert_from(&pod);
}

#[tokio::test]
async fn a_probe_that_passes_after_the_pod_began_to_terminate_is_dropped() {
    let (pod, listener) = Pod::manual();
    let pod = pod.with_probe(json!({"timeoutSeconds": 600}));
    let (shop, gate) = serve(json!({}), [pod.starting()]).await;
    let _request = gate.enqueue(gate.get("/")).await;
    let mut probe = Wire::accept(&listener).await;
    probe.head().await;

    shop.list([pod.terminating()]);
    gate.sees_leave(&pod).await;
    probe.send(EMPTY_OK).await;
    throughout(A_WHILE, "it is not admitted", async || gate.state_of(&pod).await != "Early").await;
    gate.holds(1).await;
}

#[tokio::test]
async fn a_failed_read_of_the_pod_is_repeated() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), []).await;
    shop.api.inject(Verb::Get, "pods", Fault::Status(500));
    shop.list([pod.starting()]);
    let request = gate.enqueue(gate.get("/")).await;
    shop.api.receives(1, Verb::Get, "pods").await;

    shop.api.heal();
    request.reply().await.assert_from(&pod);
}

fn with_path() -> Value {
    json!({"probe": {"path": "/started"}})
}

/// It has no readiness probe, and answers 503 at `probe.path`.
fn loading() -> Pod {
    let pod = Pod::listening().with_container(json!({"readinessProbe": null}));
    pod.fail_probes("/started");
    pod
}

#[tokio::test]
async fn a_pod_that_is_called_ready_too_soon_waits_for_probe_path_and_is_then_believed() {
    let pod = loading();
    let (shop, gate) = serve(with_path(), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    for listed in [pod.ready(), pod.unready(), pod.ready()] {
        shop.list([listed]);
        throughout(A_WHILE, "the request waits", async || pod.served() == 0).await;
    }
    pod.pass_probes("/started");
    request.reply().await.assert_from(&pod);
    gate.sees(&pod, "Ready").await;

    pod.fail_probes("/started");
    let probes = pod.probes().len();
    shop.list([pod.unready()]);
    gate.sees(&pod, "Unready").await;
    shop.list([pod.ready()]);
    gate.get("/").await.assert_from(&pod);
    assert_eq!(pod.probes().len(), probes);
}

#[tokio::test]
async fn after_a_restart_only_a_pod_that_has_long_been_ready_is_spared_probe_path() {
    let (new, old) = (loading(), loading());
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": timestamp(3000)});
    let long_ready = old.ready().with_pod(json!({"status": {"conditions": [ready]}}));
    let (_shop, gate) = serve(with_path(), [new.ready(), long_ready]).await;
    gate.sends_everything_to(&old).await;
    assert_eq!(gate.state_of(&new).await, "Starting");

    new.pass_probes("/started");
    gate.sees(&new, "Ready").await;
}

#[tokio::test]
async fn a_pod_that_waits_for_probe_path_serves_once_that_is_no_longer_asked_for() {
    for change in [json!({"path": null}), json!({"mode": "never"})] {
        let pod = loading();
        let (shop, gate) = serve(with_path(), [pod.ready()]).await;
        let request = gate.enqueue(gate.get("/")).await;
        shop.patch("activations", json!({"spec": {"probe": change}}));
        request.reply().await.assert_from(&pod);
    }
}

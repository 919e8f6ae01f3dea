//! Which probe is sent, and which pods are left to the kubelet.

use crate::support::*;

/// Checks that a waiting request is served by `pod` while the API still calls it unready.
async fn assert_admitted_early(spec: Value, pod: &Pod) {
    let (_shop, gate) = serve(spec, [pod.starting()]).await;
    gate.get("/").await.assert_from(pod);
    assert_eq!(gate.state_of(pod).await, "Early");
}

/// Checks that `pod`, which would pass any probe, serves only once the API calls it ready.
async fn assert_left_to_the_api(spec: Value, pod: &Pod) {
    let (shop, gate) = serve(spec, [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    throughout(A_WHILE, "the request waits", async || pod.served() == 0).await;

    shop.list([pod.ready()]);
    request.reply().await.assert_from(pod);
}

fn exec_probe() -> Value {
    json!({"httpGet": null, "exec": {"command": ["true"]}})
}

#[tokio::test]
async fn an_http_probe_keeps_its_path_headers_and_named_port() {
    let headers =
        json!([{"name": "X-Token", "value": "open"}, {"name": "Host", "value": "inner.test"}]);
    let probe =
        json!({"httpGet": {"path": "/ready?deep=1", "port": "web", "httpHeaders": headers}});
    let pod = Pod::listening().with_probe(probe);
    assert_admitted_early(json!({}), &pod).await;

    let seen = &pod.probes()[0].head;
    assert_eq!(seen.uri, "/ready?deep=1");
    assert!(seen.headers["x-token"] == "open" && seen.headers["host"] == "inner.test", "{seen:?}");
}

#[tokio::test]
async fn a_redirect_to_another_host_passes_and_is_not_followed() {
    let elsewhere = Pod::listening();
    let redirect =
        format!("HTTP/1.1 302 Found\r\nLocation: http://{}/\r\n\r\n", elsewhere.host.address);
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;

    let mut probe = Wire::accept(&listener).await;
    probe.head().await;
    probe.send(redirect).await;
    gate.sees(&pod, "Early").await;
    assert_eq!(elsewhere.host.accepted(), 0);
}

#[tokio::test]
async fn a_redirect_within_the_pod_is_followed_as_the_kubelet_does() {
    let (pod, listener) = Pod::manual();
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let mut probe = Wire::accept(&listener).await;
    probe.head().await;
    probe.send("HTTP/1.1 302 Found\r\nLocation: /moved\r\nConnection: close\r\n\r\n").await;
    drop(probe);

    let mut followed = Wire::accept(&listener).await;
    assert!(followed.head().await.starts_with("GET /moved "));
    assert_eq!(gate.state_of(&pod).await, "Starting");
}

#[tokio::test]
async fn a_redirect_to_a_relative_path_or_another_port_is_judged_where_it_leads() {
    let (pod, listener) = Pod::manual();
    let other_port = tokio::net::TcpListener::bind((pod.host.address.ip(), 0)).await.unwrap();
    let pod = pod.with_probe(json!({"timeoutSeconds": 600}));
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let redirect = |to: &str| format!("HTTP/1.1 302 Found\r\nLocation: {to}\r\n\r\n");
    let elsewhere = format!("http://{}/deep", other_port.local_addr().unwrap());
    for last in ["HTTP/1.1 503 Loading\r\n\r\n", EMPTY_OK] {
        for (port, path, answer) in [
            (&listener, "/ready", redirect("login?next=1")),
            (&listener, "/login?next=1", redirect(&elsewhere)),
            (&other_port, "/deep", last.to_owned()),
        ] {
            let mut probe = Wire::accept(port).await;
            assert!(probe.head().await.starts_with(&format!("GET {path} ")));
            assert_eq!(gate.state_of(&pod).await, "Starting");
            probe.send(answer).await;
        }
    }
    gate.sees(&pod, "Early").await;
}

#[tokio::test]
async fn in_a_service_mesh_an_open_port_admits_no_pod_but_an_answer_does() {
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "enabled"}}});
    let tcp = json!({"httpGet": null, "tcpSocket": {"port": "web"}});
    for (mesh, probe) in [
        ("sidecar.istio.io/status", tcp.clone()),
        ("linkerd.io/proxy-version", tcp),
        ("ambient.istio.io/redirection", Value::Null),
    ] {
        let pod = Pod::listening().with(annotated(mesh)).with_probe(probe);
        assert_left_to_the_api(json!({}), &pod).await;
    }
    let pod = Pod::listening().with(annotated("ambient.istio.io/redirection"));
    assert_admitted_early(json!({}), &pod).await;
}

#[tokio::test]
async fn an_https_probe_accepts_any_certificate() {
    let pod = Pod::new().with_probe(json!({"httpGet": {"scheme": "HTTPS"}}));
    pod.listen_tls();
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;

    gate.sees(&pod, "Early").await;
    pod.is_probed(1).await;
}

#[tokio::test]
async fn a_tcp_probe_passes_once_the_port_is_open() {
    let pod = Pod::new().with_probe(json!({"httpGet": null, "tcpSocket": {"port": "web"}}));
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    throughout(A_WHILE, "the pod is starting", async || gate.state_of(&pod).await == "Starting")
        .await;

    pod.listen();
    request.reply().await.assert_from(&pod);
    assert!(pod.probes().is_empty());
}

#[tokio::test]
async fn a_grpc_probe_passes_once_its_service_is_serving() {
    let probe =
        json!({"httpGet": null, "grpc": {"port": Host::port(), "service": grpc::HEALTHY_SERVICE}});
    let pod = Pod::listening().with_probe(probe);
    pod.fail_probes(grpc::HEALTH);
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    pod.is_probed(3).await;
    assert_eq!(pod.served(), 0);

    pod.pass_probes(grpc::HEALTH);
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn the_startup_probe_must_pass_before_the_readiness_probe_is_sent() {
    let startup = json!({"httpGet": {"path": "/started", "port": "web"}, "periodSeconds": 10, "failureThreshold": 30});
    let mut pod = Pod::listening().with_container(json!({"startupProbe": startup}));
    pod.manifest["status"]["containerStatuses"][0]["started"] = false.into();
    pod.fail_probes("/started");
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    pod.is_probed(3).await;
    assert!(pod.probes().iter().all(|probe| probe.head.uri == "/started") && pod.served() == 0);

    pod.pass_probes("/started");
    request.reply().await.assert_from(&pod);
    assert_eq!(pod.probes().pop().unwrap().head.uri, "/ready");
}

#[tokio::test]
async fn a_probe_is_aimed_only_at_the_pods_own_address() {
    let elsewhere = Pod::listening();
    let pod =
        Pod::listening().with_probe(json!({"httpGet": {"host": elsewhere.host.address.ip()}}));
    let (_shop, gate) = serve(json!({}), [pod.starting()]).await;

    let _request = gate.get("/").spawn();
    throughout(secs(1), "the other address is left alone", async || elsewhere.host.accepted() == 0)
        .await;
}

#[tokio::test]
async fn an_exec_probe_is_left_to_the_kubelet() {
    assert_left_to_the_api(json!({}), &Pod::listening().with_probe(exec_probe())).await;
}

#[tokio::test]
async fn an_exec_startup_probe_is_left_to_the_kubelet() {
    let mut pod = Pod::listening().with_container(json!({"startupProbe": exec_probe()}));
    pod.manifest["status"]["containerStatuses"][0]["started"] = false.into();
    assert_left_to_the_api(json!({}), &pod).await;
}

#[tokio::test]
async fn a_readiness_gate_is_left_to_the_kubelet() {
    let pod = Pod::listening()
        .with(json!({"spec": {"readinessGates": [{"conditionType": "example.test/attached"}]}}));
    assert_left_to_the_api(json!({}), &pod).await;
}

#[tokio::test]
async fn an_unready_sidecar_holds_the_pod_back() {
    assert_left_to_the_api(json!({}), &Pod::listening().with_sidecar(false)).await;
}

#[tokio::test]
async fn an_unready_sidecar_among_the_init_containers_holds_the_pod_back() {
    let mut pod = Pod::listening().with_sidecar(false);
    let mut sidecar = pod.manifest["spec"]["containers"].as_array_mut().unwrap().remove(0);
    let status = pod.manifest["status"]["containerStatuses"].as_array_mut().unwrap().pop();
    sidecar["restartPolicy"] = "Always".into();

    let moved = json!({"spec": {"initContainers": [sidecar]}, "status": {"initContainerStatuses": [status]}});
    assert_left_to_the_api(json!({}), &pod.with(moved)).await;
}

#[tokio::test]
async fn a_pod_is_admitted_once_its_sidecar_is_ready() {
    let mut pod = Pod::listening().with_sidecar(false);
    let (shop, gate) = serve(json!({}), [pod.starting()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    shop.api.receives(1, Verb::Get, "pods").await;

    pod.manifest["status"]["containerStatuses"][1]["ready"] = true.into();
    shop.list([pod.starting()]);
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn mode_never_sends_no_probe() {
    let pod = Pod::listening();
    assert_left_to_the_api(json!({"probe": {"mode": "never"}}), &pod).await;
    assert!(pod.probes().is_empty());
}

#[tokio::test]
async fn mode_eager_skips_the_initial_delay() {
    let pod = Pod::listening().with_probe(json!({"initialDelaySeconds": 600}));
    assert_admitted_early(json!({"probe": {"mode": "eager"}}), &pod).await;
}

#[tokio::test]
async fn probe_path_replaces_the_pods_own_probe() {
    for pod in [Pod::listening(), Pod::listening().with_probe(exec_probe())] {
        assert_admitted_early(json!({"probe": {"path": "/started"}}), &pod).await;
        assert!(pod.probes().iter().all(|probe| probe.head.uri == "/started"));
    }
}

#[tokio::test]
async fn an_endpoint_without_a_pod_is_probed_only_with_probe_path() {
    let pod = Pod::listening();
    let (shop, gate) = serve(json!({}), [pod.starting().without_pod()]).await;
    let request = gate.enqueue(gate.get("/")).await;
    throughout(A_WHILE, "it is left alone", async || pod.host.accepted() == 0).await;

    shop.patch("activations", json!({"spec": {"probe": {"path": "/ready"}}}));
    request.reply().await.assert_from(&pod);
}

#[tokio::test]
async fn a_pod_that_cannot_be_read_or_is_another_of_that_name_is_not_probed() {
    let [unreadable, renamed] = Pod::several();
    let shop = Api::start().app("shop").activated(json!({}));
    shop.list([
        unreadable.starting(),
        renamed.starting().with(json!({"targetRef": {"uid": "an-earlier-pod"}})),
    ]);
    shop.api.delete("pods", NAMESPACE, &unreadable.name);
    let gate = shop.api.serve().ready().await;

    let _request = gate.enqueue(gate.get("/")).await;
    shop.api.receives(2, Verb::Get, "pods").await;
    throughout(A_WHILE, "neither is contacted", async || {
        unreadable.host.accepted() + renamed.host.accepted() == 0
    })
    .await;
}

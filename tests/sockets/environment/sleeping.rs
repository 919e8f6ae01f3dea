//! What counts as use of an Environment, and the order in which it stops and starts.

use tokio::net::TcpSocket;

use crate::support::*;

#[tokio::test]
async fn dependencies_stop_last_and_a_request_through_any_replica_brings_every_count_back() {
    let preview = Preview::new().enabled(json!({"idleAfter": "1s"}));
    let Preview { api, web, db, worker, .. } = &preview;
    let [page, data, job] = Pod::several();
    [(web, &page), (db, &data), (worker, &job)].iter().for_each(|(app, pod)| app.runs(pod));
    let [leader, follower] = api.replicas().await;

    preview.reaches(([0, 1, 0], true)).await;
    web.ends(&page);
    throughout(secs(3), "the worker has its database", async || db.replicas() == 1).await;
    assert_eq!(db.destinations(), [data.host.address]);
    worker.ends(&job);
    let is_diverted = async || !db.destinations().contains(&data.host.address);
    eventually("the database's callers go to wakegate", is_diverted).await;
    throughout(secs(2), "the nodes get time to learn that", async || db.replicas() == 1).await;
    preview.reaches(Preview::ASLEEP).await;
    db.ends(&data);
    preview.edit(json!({"idleAfter": "1h"}));
    preview.reports("Valid").await;

    // A caller of the database is held, and wakes nothing.
    let mut query = Wire::connect(db.through(&leader).await).await;
    query.request("GET /", &[]).await;
    throughout(secs(2), "it sleeps on", async || preview.counts() == Preview::ASLEEP).await;

    let address = web.through(&follower).await;
    leader.signal(Signal::STOP);
    let request = Call::new(address, "GET", "/").spawn();
    preview.reaches(Preview::AWAKE).await;
    leader.signal(Signal::CONT);
    let [page, data] = Pod::several();
    web.runs(&page);
    db.runs(&data);
    request.reply().await.assert_from(&page);
    query.expect_status(200).await;
    preview.shows("/state", "Awake").await;
    eventually("the record is gone", async || {
        !preview.wakegates_objects().concat().contains("sleep")
    })
    .await;
}

#[tokio::test]
async fn members_whose_pods_may_yet_become_ready_are_diverted_before_they_stop() {
    let preview = Preview::new().enabled(json!({"idleAfter": "1s", "bypass": {"mode": "auto"}}));
    let Preview { api, web, db, .. } = &preview;
    let [page, data] = [Pod::listening(), Pod::listening()];
    let members = [(web, &page), (db, &data)];
    for (member, pod) in members {
        member.patch("deployments", json!({"spec": {"template": {"spec": pod.manifest["spec"]}}}));
        member.list([pod.starting()]);
    }
    api.inject(Verb::Patch, "services", Fault::Delay(secs(1)));
    let _gate = api.counting_replica().await;
    for (member, pod) in members {
        member.is_scaled_to(0).await;
        assert!(member.is_diverted(), "{}", member.name);
        member.ends(pod);
    }
}

#[tokio::test]
async fn a_dependency_whose_callers_cannot_be_diverted_stops_all_the_same() {
    let preview = Preview::new().enabled(json!({"idleAfter": "1s"}));
    let [data, job] = Pod::several();
    preview.db.runs(&data);
    preview.worker.runs(&job);
    let [gate] = preview.api.replicas().await;
    preview.reaches(([0, 1, 0], true)).await;

    preview.api.inject(Verb::Patch, "services", Fault::Status(500));
    preview.worker.ends(&job);
    preview.reaches(Preview::ASLEEP).await;
    gate.logs("callers still go past wakegate").await;
}

#[tokio::test]
async fn only_requests_from_outside_keep_it_awake() {
    let preview = Preview::new().enabled(json!({"idleAfter": "never"}));
    let Preview { api, web, db, worker, .. } = &preview;
    let [page, data, job] = Pod::several();
    [(web, &page), (db, &data), (worker, &job)].iter().for_each(|(app, pod)| app.runs(pod));
    let [leader, follower] = api.replicas().await;
    preview.reports("Valid").await;
    let address = web.through(&follower).await;
    let mut tab = WebSocket::open_at(address).await;
    tab.assert_echoes("hello").await;
    let from_worker = async |target| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((job.host.address.ip(), 0).into()).unwrap();
        let mut wire = Wire::new(socket.connect(web.through(&leader).await).await.unwrap());
        wire.request(target, &[]).await;
        wire
    };
    let _open = from_worker("GET /hold").await;
    let download = Call::new(address, "GET", "/stream").start().await;

    preview.edit(json!({"idleAfter": "1s"}));
    throughout(secs(12), "it is awake", async || preview.counts() == Preview::AWAKE).await;
    drop(download);
    preview.reaches(([0, 1, 0], true)).await;

    // The worker's call is held, since it may be one that started before the entry.
    let mut held = from_worker("GET /").await;
    assert!(held.stays_silent_for(secs(2)).await);
    assert_eq!(preview.counts(), ([0, 1, 0], true));
}

#[tokio::test]
async fn a_job_holds_back_a_sleep_and_ends_one_unless_it_is_excluded() {
    let preview = Preview::new().enabled(json!({"idleAfter": "1s"}));
    let page = Pod::listening();
    preview.web.list([page.ready()]);
    preview.start_job("migrate", json!({}));
    preview.start_job("excluded", json!({"annotations": {"wakegate.dev/exclude": "true"}}));
    let [_leader] = preview.api.replicas().await;
    preview.reports("Valid").await;
    throughout(secs(10), "it is awake", async || preview.counts() == Preview::AWAKE).await;
    preview.finish_job("migrate");
    preview.reaches(Preview::ASLEEP).await;
    preview.start_job("seed", json!({}));
    preview.reaches(Preview::AWAKE).await;
}

#[tokio::test]
async fn a_pod_that_outlasts_its_grace_period_does_not_keep_the_dependencies_up() {
    let preview = Preview::new().enabled(json!({}));
    let job = Pod::listening();
    preview.worker.runs(&job);
    let [_leader] = preview.api.replicas().await;
    preview.annotate("sleep", Some("now"));
    preview.reaches(([0, 1, 0], true)).await;
    let mut pod = preview.api.get("pods", NAMESPACE, &job.name);
    pod["metadata"]["deletionTimestamp"] = json!(timestamp(27));
    preview.api.put(pod);
    preview.reaches(Preview::ASLEEP).await;
}

#[tokio::test]
async fn an_entry_whose_pods_keep_running_still_wakes_the_rest() {
    let preview = Preview::new().enabled(json!({}));
    preview.web.patch(
        "deployments",
        json!({"metadata": {"annotations": {"wakegate.dev/exclude": "true"}}}),
    );
    let page = Pod::listening();
    preview.web.runs(&page);
    let [leader] = preview.api.replicas().await;
    let sleep = async |token| {
        preview.annotate("sleep", Some(token));
        preview.reaches(([2, 0, 0], true)).await;
    };
    sleep("first").await;
    Call::new(preview.web.through(&leader).await, "GET", "/").await.assert_from(&page);
    preview.reaches(Preview::AWAKE).await;

    // This one serves before it knows of the sleep.
    sleep("second").await;
    preview.api.inject(Verb::List, "environments", Fault::Hang);
    let late = preview.api.replica().await;
    Call::new(preview.web.through(&late).await, "GET", "/").await.assert_from(&page);
    preview.api.heal();
    preview.reaches(Preview::AWAKE).await;
}

#[tokio::test]
async fn a_service_that_was_called_and_becomes_an_entry_during_a_sleep_wakes_nothing() {
    let preview = Preview::new().enabled(json!({"entries": ["web", "db"]}));
    let page = Pod::listening();
    preview.web.list([page.ready()]);
    let [leader] = preview.api.replicas().await;
    Call::new(preview.web.through(&leader).await, "GET", "/").await.assert_from(&page);
    preview.sleep().await;
    for entries in [json!(["db"]), json!(["web", "db"])] {
        preview.edit(json!({"entries": entries}));
        throughout(secs(3), "it sleeps on", async || preview.counts() == Preview::ASLEEP).await;
    }
}

#[tokio::test]
async fn with_bypass_auto_it_leaves_the_path_and_sleeps_once_the_counters_are_quiet() {
    let preview = Preview::new().enabled(json!({"idleAfter": "1s", "bypass": {"mode": "auto"}}));
    let kubelet = Kubelet::start();
    let page = kubelet.runs(Pod::listening());
    kubelet.set_rate(&page, 10_000);
    preview.web.runs(&page);
    let _leader = preview.api.counting_replica().await;
    kubelet.is_asked(3).await;
    assert_eq!(preview.web.destinations(), [page.host.address]);
    assert_eq!(preview.counts(), Preview::AWAKE);
    kubelet.set_rate(&page, 0);
    eventually_within(secs(120), "the entry is stopped", async || preview.web.replicas() == 0)
        .await;
}

#[tokio::test]
async fn the_waiting_page_lists_the_members_and_a_rule_answers_without_a_wake() {
    let spec =
        json!({"waitingPage": {"after": "10ms"}, "noWake": [{"path": "/healthz", "status": 204}]});
    let preview = Preview::new().enabled(spec);
    let [leader] = preview.api.replicas().await;
    preview.sleep().await;
    let address = preview.web.through(&leader).await;
    assert_eq!(Call::new(address, "GET", "/healthz").await.status, 204);
    throughout(A_WHILE, "it sleeps on", async || preview.counts() == Preview::ASLEEP).await;

    let page =
        async || Call::new(address, "GET", "/").header("sec-fetch-mode", "navigate").await.body;
    assert!(page().await.contains(r#"<li class="starting">db</li>"#));
    preview.reaches(Preview::AWAKE).await;
    preview.db.runs(&Pod::listening());
    let members =
        r#"<li class="up">db</li><li class="starting">web</li><li class="starting">worker</li>"#;
    eventually("the page shows the database", async || page().await.contains(members)).await;
}

#[tokio::test]
async fn a_stateful_set_outlasts_the_others_even_if_it_is_an_entry() {
    let preview = Preview::new().enabled(json!({"entries": ["db"]}));
    let Preview { api, web, db, .. } = &preview;
    db.put("apps/v1", "StatefulSet", json!({"spec": db.get("deployments")["spec"]}));
    let page = Pod::listening();
    web.runs(&page);
    let [_leader] = api.replicas().await;
    preview.annotate("sleep", Some("now"));
    preview.reaches(Preview::ASLEEP).await;
    let count = || db.get("statefulsets")["spec"]["replicas"].take();
    throughout(secs(3), "the database is up", async || count() == 1).await;
    web.ends(&page);
    eventually("it is stopped", async || count() == 0).await;
}

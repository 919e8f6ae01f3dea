//! The commands with an Environment, and `explain` with companions.

use tokio::net::TcpSocket;

use super::assert_says;
use crate::support::*;

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Opens a request from a pod's address, and leaves it open.
async fn hold_from(pod: &Pod, address: std::net::SocketAddr, host: &str) -> Wire {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((pod.host.address.ip(), 0).into()).unwrap();
    let mut wire = Wire::new(socket.connect(address).await.unwrap());
    wire.send(format!("GET /hold HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
    wire
}

#[tokio::test]
async fn enable_all_prints_one_object_and_lists_the_members_and_entries() {
    let Preview { web, .. } = Preview::new();
    let enable = web.wakegate("enable --all --idle-after 1h").spawn();
    enable.exits_with(0).await;
    let printed: Value = serde_saphyr::from_str(&enable.file("stdout")).unwrap();
    assert_eq!(
        (&printed["kind"], &printed["spec"]),
        (&json!("Environment"), &json!({"idleAfter": "1h"}))
    );
    let rows = [
        "Entries: web",
        "Deployment db dependency db 0/1",
        "Deployment worker worker - 0/2",
        "CronJob worker cron - scheduled",
    ];
    assert_says(&words(&enable.log()), &rows);
    assert!(web.writes().is_empty());
}

#[tokio::test]
async fn every_command_takes_an_environment() {
    let preview = Preview::new();
    let (web, [_leader]) = (&preview.web, preview.api.replicas().await);
    assert_says(
        &web.output("enable preview --all --apply").await,
        &["Created Environment preview", "Entries: web"],
    );
    assert_says(
        &web.output("enable --all --apply --idle-after 2h").await,
        &["Changed Environment preview"],
    );

    assert_says(&web.output("sleep preview").await, &["preview is asleep"]);
    preview.reaches(Preview::ASLEEP).await;
    preview.shows("/saved/freed/pods", 5.0).await;
    preview
        .environment
        .patch("environments", json!({"status": {"saved": {"since": timestamp(7200)}}}));
    let table = web.output("status").await;
    assert_says(
        &words(&table),
        &["environment/preview Asleep 0/0", "10.0 pod-h, 2.50 CPU-h, 10.0 GiB-h"],
    );
    assert_eq!(table.lines().count(), 2, "its Activations are not listed: {table}");
    assert_says(
        &words(&web.output("status env/preview").await),
        &["Deployment web entry web 0/2", "cron - suspended"],
    );
    let all: Value = serde_json::from_str(&web.output("status -o json").await).unwrap();
    assert_eq!(
        (&all["environments"][0]["entries"], &all["items"][0]["environment"]),
        (&json!(["web"]), &json!("preview"))
    );
    web.refuses("sleep preview --force", "--force is for an Activation").await;

    // An Activation of its own stands for it, and it is awake once every member is up.
    let wake = web.wakegate("wake preview-web").spawn();
    preview.reaches(Preview::AWAKE).await;
    let [page, data, job] = Pod::several();
    web.runs(&page);
    preview.db.runs(&data);
    eventually("it names the last", async || wake.file("stdout").contains("worker is not up"))
        .await;
    preview.worker.runs(&job);
    wake.exits_with(0).await;

    preview.edit(json!({"schedule": [{"paused": true}]}));
    web.refuses("wake preview", "its schedule pauses preview").await;
    preview.edit(json!({"schedule": [{"min": 1}]}));
    web.refuses("sleep preview", "its schedule keeps preview awake").await;
}

#[tokio::test]
async fn explain_names_the_entry_the_calling_pod_and_the_job() {
    let preview = Preview::new().enabled(json!({}));
    let [page, caller] = Pod::several();
    preview.web.runs(&page);
    preview.api.app_in("team-b", "crawler").list([caller.ready()]);
    preview.start_job("migrate", json!({}));
    let [_leader, follower] = preview.api.replicas().await;
    preview.reports("Valid").await;
    let _open = hold_from(&caller, preview.web.through(&follower).await, "web").await;
    let request = format!("GET /hold to web (called by pod team-b/{}), open for", caller.name);
    eventually("the request is shown", async || {
        preview.web.output("explain preview").await.contains(&request)
    })
    .await;
    let phrases =
        ["It cannot sleep while web has requests", "Job migrate is running", "Entries: web"];
    assert_says(&preview.web.output("explain preview").await, &phrases);
}

#[tokio::test]
async fn explain_names_the_companion_and_the_calling_pod_and_promises_no_sleep() {
    let (api, [page, data]) = (Api::start(), Pod::several());
    let spec = |name, other| json!({"scale": {"target": {"kind": "Deployment", "name": name}}, "wakeWith": [other]});
    let shop = api.app("shop").running([page.ready()]).activated(spec("shop", "db"));
    let db = api.app("db").running([data.ready()]).activated(spec("db", "shop"));
    let gate = api.serve().ready().await;
    let pool = hold_from(&page, gate.address, &db.host()).await;
    let request = format!("GET /hold to db (called by pod {}), open for", page.name);
    eventually("the request is shown", async || {
        shop.output("explain shop").await.contains(&request)
    })
    .await;
    let output = shop.output("explain shop").await;
    assert!(
        output.contains("It cannot sleep while db has requests") && !output.contains("will sleep"),
        "{output}"
    );

    drop(pool);
    db.patch("activations", json!({"spec": {"scale": {"min": 1}}}));
    eventually("it names the companion", async || {
        shop.output("explain shop").await.contains("as long as db stays awake")
    })
    .await;
}

#[tokio::test]
async fn enable_all_says_that_it_replaces_the_installs_own_and_spares_kube_system() {
    let preview = Preview::new();
    let (api, web) = (&preview.api, &preview.web);
    let metadata = json!({"name": NAMESPACE, "labels": {"purpose": "preview"}});
    api.put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    let (selector, spec) =
        (json!({"matchLabels": metadata["labels"]}), json!({"schedule": [{"paused": true}]}));
    let templates = json!([{"namespaceSelector": selector, "spec": spec}]).to_string();
    let _leader = api.replica_with(&["--environments", &templates]).await;
    preview.reaches(Preview::ASLEEP).await;

    let enable = web.wakegate("enable --all --apply").spawn();
    enable.exits_with(0).await;
    assert_says(&enable.log(), &["It replaces Environment auto"]);
    preview.reaches(Preview::AWAKE).await;
    let [page, data] = Pod::several();
    web.runs(&page);
    preview.db.runs(&data);
    let status = || api.get("environments", NAMESPACE, "default")["status"].take();
    eventually_within(secs(60), "it has taken over", async || {
        status()["conditions"][0]["reason"] == "Valid" && status()["entries"] == json!(["web"])
    })
    .await;
    api.app_in("kube-system", "dns").refuses("enable --all --apply", "the cluster needs").await;
}

#[tokio::test]
async fn sleep_returns_only_once_the_dependencies_are_at_zero_too() {
    let (preview, job) = (Preview::new().enabled(json!({})), Pod::listening());
    preview.worker.runs(&job);
    let [_leader] = preview.api.replicas().await;
    preview.reports("Valid").await;
    let sleep = preview.web.wakegate("sleep preview").spawn();
    preview.reaches(([0, 1, 0], true)).await;
    throughout(secs(3), "it waits", async || sleep.is_running()).await;
    preview.worker.ends(&job);
    sleep.exits_with(0).await;
    assert_eq!(preview.counts(), Preview::ASLEEP);
    assert_says(&sleep.file("stdout"), &["`wakegate wake environment/preview -n team-a"]);
}

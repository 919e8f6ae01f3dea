//! A whole preview sleeps and wakes through one Environment.

mod preview;

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use self::preview::{COUNTS, ON_LEAP_DAYS, Preview};
use super::support::{callers, install};
use crate::harness::process::Process;
use crate::harness::{command, eventually, workload};
use crate::install::support::each;
use crate::install::support::release::{Release, Replica};

/// Long enough for the CronJob to be due.
const MINUTE: Duration = Duration::from_secs(62);

#[tokio::test]
async fn it_sleeps_with_a_websocket_open_and_the_first_request_brings_everything_back() {
    let preview = Preview::start(&install::shared().await).await;
    preview.schedule_report("* * * * *").await;
    preview.start_job(5).await;
    preview.enable("1h").await;
    let is_proxied = |it: &Value| it["status"]["path"] == "Proxied";
    preview.api.until("activations/preview-web", "Proxied", is_proxied).await;
    let mut tab = eventually("a WebSocket through wakegate", async || {
        let stream = callers::lagging_node().await.connect(preview.web).await.unwrap();
        let (tab, _) = tokio_tungstenite::client_async("ws://web/websocket", stream).await.unwrap();
        (preview.requests_seen().await > 0).then_some(tab)
    })
    .await;
    assert_eq!(preview.visit().await.body(), "1");
    preview.enable("15s").await;

    let chat = async {
        while tab.send(Message::text("still here")).await.is_ok()
            && matches!(tab.next().await, Some(Ok(_)))
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(chat, preview.until_asleep());
    let asleep = preview.api.get("deployments").await;
    tokio::time::sleep(MINUTE).await;
    assert_eq!(preview.api.get("pods").await["items"], json!([]));
    let generations = |list: &Value| {
        Vec::from_iter(each(&list["items"]).map(|it| it["metadata"]["generation"].clone()))
    };
    assert_eq!(generations(&preview.api.get("deployments").await), generations(&asleep));

    preview.schedule_report(ON_LEAP_DAYS).await;
    preview.enable("1h").await;
    let response = preview.visit().await;
    assert_eq!((response.status().as_u16(), &**response.body()), (200, "2"));
    preview.until_awake().await;
    assert_eq!(preview.redis("GET finished").await, "1");

    // Previews are deleted all day, which is no cause for alarm.
    let name = &preview.namespace.name;
    preview.namespace.wakegate("sleep preview").await;
    preview.namespace.kubectl(&format!("delete namespace {name}")).await;
    let logs = "logs --selector app.kubernetes.io/name=wakegate --tail -1";
    let logs = preview.release.namespace.kubectl(logs).await;
    assert!(!logs.contains(&format!("{name} because it is being terminated")), "{logs}");
}

#[tokio::test]
async fn deploys_and_changes_of_members_while_it_sleeps_and_then_a_delete() {
    let preview = Preview::start(&install::shared().await).await;
    let sleep = async || {
        preview.namespace.wakegate("sleep preview").await;
        preview.until_asleep().await;
    };
    preview.enable("1h").await;
    sleep().await;
    preview.deploy().await;
    preview.until_awake().await;

    sleep().await;
    let added = workload::Workload::AWAKE.deployment(&preview.journal);
    preview.namespace.apply(&[added]).await;
    preview.until_awake().await;

    sleep().await;
    preview.namespace.kubectl("delete deployment/worker").await;
    let has_no_worker =
        |it: &Value| !it["status"]["members"].to_string().contains(r#""name":"worker""#);
    let environment = preview.api.until("environments/preview", "no worker", has_no_worker).await;
    assert_eq!(environment["status"]["state"], "Asleep");

    preview.namespace.kubectl("delete environment/preview").await;
    preview.until_ready(&[COUNTS[0], COUNTS[1], COUNTS[2], ("deployments/app", 1)]).await;
    preview.until_handed_back().await;
    assert_eq!(preview.visit().await.body(), "1");
}

#[tokio::test]
async fn a_label_is_enough_and_it_outlives_killed_leaders_and_an_uninstall() {
    let purpose = format!("preview-{:08x}", fastrand::u32(..));
    let template = json!({"namespaceSelector": {"matchLabels": {"purpose": purpose}}, "spec": {"idleAfter": "1h"}});
    let release = install::own(json!({"environments": [template]})).await;
    let preview = Preview::start(&release).await;
    let (namespace, name) = (&preview.namespace, &preview.namespace.name);
    namespace.kubectl(&format!("label namespace {name} purpose={purpose}")).await;
    preview.until_valid("auto").await;
    may_only_suspend_the_cron_job(&preview).await;

    // The worker's job keeps the sleep half done.
    preview.start_job(15).await;
    let leader = release.leader().await;
    let process = Process::in_container(async || Some(leader.container.clone())).await;
    namespace.kubectl("annotate environment/auto wakegate.dev/sleep=now").await;
    preview.until_count("deployments/worker", 0).await;
    process.kill().await;
    assert_eq!(preview.api.get("statefulsets/db").await["spec"]["replicas"], 1);
    preview.until_asleep().await;
    replace(&release, leader).await;

    // Pods that do not listen keep the wake half done.
    preview.journal.stall_new_pods();
    let leader = release.leader().await;
    namespace.kubectl("annotate environment/auto wakegate.dev/wake=now").await;
    preview.until_count("deployments/web", 2).await;
    preview.until_ready(&[COUNTS[0], COUNTS[3]]).await;
    preview.journal.until_running(3).await;
    Process::in_container(async || Some(leader.container.clone())).await.kill().await;
    preview.journal.let_pods_listen();
    replace(&release, leader).await;
    preview.api.until("environments/auto", "Awake", |it| it["status"]["state"] == "Awake").await;
    preview.until_count("deployments/api", 1).await;
    assert_eq!(preview.redis("GET finished").await, "1");

    namespace.wakegate("sleep auto").await;
    preview.until_asleep().await;
    release.uninstall().await;
    preview.until_awake().await;
    preview.until_handed_back().await;
    assert_eq!(preview.api.get("environments/auto").await, Value::Null);
    assert_eq!(preview.visit().await.body(), "1");
}

/// Replaces a killed replica, and waits for another to lead.
async fn replace(release: &Release, killed: Replica) {
    release.namespace.kubectl(&format!("delete pod {}", killed.name)).await;
    release.until_rolled_out().await;
    eventually("a new leader", async || {
        let lease = release.namespace.get("leases/wakegate-leader").await;
        let holder = lease["spec"]["holderIdentity"].as_str()?;
        (!["", &killed.name].contains(&holder)).then_some(())
    })
    .await;
}

async fn may_only_suspend_the_cron_job(preview: &Preview) {
    let patch = async |spec: Value| {
        let (account, patch) = (preview.release.account(), json!({"spec": spec}));
        let line =
            format!("patch cronjob/report --dry-run=server --as {account} --type merge --patch");
        command::run(preview.namespace.command(&line).arg(patch.to_string()), "").await
    };
    let pod = json!({"spec": {"serviceAccountName": "admin"}});
    for spec in [json!({"timeZone": "UTC"}), json!({"jobTemplate": {"spec": {"template": pod}}})] {
        // The API server takes a moment to load a new policy.
        let refusal = eventually("a refusal", async || patch(spec.clone()).await.err()).await;
        assert!(refusal.contains("only suspend and resume"), "{refusal}");
    }
    patch(json!({"suspend": true})).await.unwrap();
}

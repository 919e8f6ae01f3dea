//! What `explain` and the log say of a failure, and what they leave out.

use super::assert_says;
use crate::support::*;

#[tokio::test]
async fn explain_leaves_out_the_old_probe_failure_of_a_pod_that_serves_early() {
    const FAILURE: &str = "is failing its probe: statuscode: 503";
    let pod = Pod::new().with_probe(json!({"periodSeconds": 600}));
    let labels = json!({"metadata": {"labels": {"app": "shop"}}});
    let (shop, gate) = serve(scaled("1h"), [pod.starting().with_pod(labels)]).await;
    let uid = shop.api.get("pods", NAMESPACE, &pod.name)["metadata"]["uid"].take();
    let event = json!({"involvedObject": {"uid": uid}, "type": "Warning", "reason": "Unhealthy", "message": "statuscode: 503"});
    shop.put("v1", "Event", event);
    assert_says(&shop.output("explain shop").await, &[FAILURE]);

    pod.listen();
    gate.get("/").await.assert_from(&pod);
    let output = shop.output("explain shop").await;
    assert!(output.contains("is Early") && !output.contains(FAILURE), "{output}");
}

#[tokio::test]
async fn explain_says_why_the_pod_of_a_member_with_no_service_is_not_up() {
    let preview = Preview::new().enabled(json!({}));
    let [_leader] = preview.api.replicas().await;
    preview.reports("Valid").await;
    let refused = json!({"type": "PodScheduled", "status": "False", "message": "Insufficient gpu"});
    let metadata = json!({"name": "worker-1", "labels": {"app": "worker"}});
    preview.worker.put(
        "v1",
        "Pod",
        json!({"metadata": metadata, "status": {"conditions": [refused]}}),
    );
    let output = preview.web.output("explain preview").await;
    assert_says(&output, &["pod worker-1 is unschedulable: Insufficient gpu"]);
}

/// An uninstall takes the replicas' rights away while they still run.
#[tokio::test]
async fn a_watch_that_stays_refused_is_logged_once_for_each_outage() {
    let (shop, gate) = serve(json!({}), []).await;
    let watches = || shop.api.calls(Verb::Watch, "services").len();
    for outages in 1..=2 {
        shop.api.has_open_watches(1, "services").await;
        shop.api.inject(Verb::Watch, "services", Fault::Status(403));
        let before = watches();
        shop.api.cut_watches();
        eventually_within(secs(60), "it has tried again", async || watches() >= before + 3).await;
        let log = gate.log();
        let is_refusal = |line: &&str| line.contains("is down") && line.contains("forbidden");
        assert_eq!(log.lines().filter(is_refusal).count(), outages, "{log}");
        shop.api.stop_injecting();
    }
}

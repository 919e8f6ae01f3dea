//! `wakegate-load scale` at a small size: what must hold on any machine, however slow.

use serde_json::Value;

use crate::harness::command::Background;
use crate::harness::namespace::Namespace;
use crate::harness::{eventually, from_run_script, gate};
use crate::load_harness::{ACTIVE_NAMESPACES, wakegate_load};

const SMALL: &str = "--activations=20 --endpoints=3 --changes=20 --rate=50 --window=1s \
    --unrelated=10 --wakes=10 --fronts=10 --addresses=10.245.200.1";

/// Runs it to its end, and gives its parts once it has deleted its namespaces.
async fn measure(flags: &str) -> Vec<Value> {
    let namespace = Namespace::empty().await;
    let context = namespace.kubectl("config current-context").await;
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut command = wakegate_load(&format!("scale {flags} --context={}", context.trim()));
    command.args(["--kubeconfig", &from_run_script("CLUSTER_KUBECONFIG")]);
    command.args(["--wakegate", &gate::binary(), "--json"]).arg(report.path());
    let mut run = Background::start(&mut command);
    // Part by part, so that each has the whole of the usual timeout.
    for sign in ["Activations of", "unrelated Pods", "woken at once"] {
        let has_ended = |log: String| log.contains(sign) || log.contains("wakegate-load: ");
        eventually(sign, async || has_ended(run.log()).then_some(())).await;
    }
    // 3 says that a target was missed, as those of speed may be.
    assert!(matches!(run.exit().await.code(), Some(0 | 3)));

    let log = run.log();
    let id = log.strip_prefix("Run ").unwrap().split_once(' ').unwrap().0;
    assert!(!namespace.kubectl(ACTIVE_NAMESPACES).await.contains(id));
    let report: Value = serde_json::from_reader(report).unwrap();
    report["parts"].as_array().unwrap().clone()
}

#[track_caller]
fn figure(part: &Value, name: &str) -> f64 {
    let found = part["figures"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.and_then(|it| it["value"].as_f64()).unwrap_or_else(|| panic!("no {name} in {part:#}"))
}

#[tokio::test]
async fn many_activations_are_served_through_churn_wakes_and_a_restart_and_are_silent_when_idle() {
    let parts = measure(SMALL).await;
    let [crowd, unrelated, wakes, restart] = &parts[..] else { panic!("{parts:#?}") };

    assert_eq!(figure(crowd, "services that answer"), 20.0);
    assert_eq!(figure(crowd, "failed warm requests"), 0.0);
    assert!(figure(crowd, "churn: slice changes") > 0.0);
    assert!(figure(crowd, "from watch event to pod, p99") > 0.0);
    for part in [crowd, unrelated] {
        assert_eq!(figure(part, "idle: API writes but Leases"), 0.0);
    }
    assert_eq!(figure(wakes, "workloads scaled up"), 10.0);
    assert_eq!(figure(wakes, "services that answer"), 10.0);
    assert!(figure(restart, "requests") >= 10.0);
    assert_eq!(figure(restart, "failed requests"), 0.0, "{restart:#}");
}

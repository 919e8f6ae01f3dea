//! `wakegate-load`: its scenarios on a real cluster, and its comparison with the real peers.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::command::{self, Background};
use crate::harness::gate::{self, Wakegate};
use crate::harness::namespace::Namespace;
use crate::harness::relay::Relay;
use crate::harness::{eventually, from_run_script};

const IMAGE: &str = "localhost/wakegate-load:test";
pub const ACTIVE_NAMESPACES: &str =
    "get namespaces --field-selector status.phase=Active --output name";
const BRIEF: &str = "--rate=40 --margin=1s --replicas=2";

pub fn wakegate_load(arguments: &str) -> Command {
    let mut command = Command::new(from_run_script("CLUSTER_WAKEGATE_LOAD"));
    command.args(arguments.split(' '));
    command
}

async fn report(command: &mut Command) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = command::run(command.arg("--json").arg(file.path()), "").await;
    let report = std::fs::read_to_string(file.path()).unwrap();
    assert!(outcome.is_ok(), "{outcome:?}\n{report:.3000}");
    serde_json::from_str(&report).unwrap()
}

struct Fixture {
    gate: Wakegate,
    namespace: Namespace,
    context: String,
}

impl Fixture {
    async fn new() -> Self {
        let namespace = Namespace::create().await;
        Self::behind(Wakegate::serve(&namespace).await, namespace).await
    }

    async fn behind(gate: Wakegate, namespace: Namespace) -> Self {
        let context = namespace.kubectl("config current-context").await.trim().to_owned();
        Self { gate, namespace, context }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = wakegate_load(arguments);
        command.args(["--kubeconfig", &from_run_script("CLUSTER_KUBECONFIG")]);
        command.args(["--context", &self.context, "--namespace", &self.namespace.name]);
        command
    }

    fn scenario(&self, arguments: &str) -> Command {
        self.command(&format!("{arguments} --image={IMAGE} --url=http://{}", self.gate.address))
    }

    async fn objects(&self) -> String {
        self.namespace.kubectl("get activations,deployments,services,pods --output name").await
    }

    /// The report of a scenario that passed its checks and left nothing behind.
    async fn passed(&self, arguments: &str) -> Value {
        let report = report(&mut self.scenario(arguments)).await;
        assert_eq!(self.objects().await, "");
        report
    }

    /// Starts a long scenario, and gives its run id once all its objects exist.
    async fn begin(&self) -> (Background, String) {
        let run =
            Background::start(&mut self.scenario("rollout --rate=1 --margin=5m --replicas=1"));
        let id = eventually("the run's pod and Activation", async || {
            let id = run.log().strip_prefix("Run ")?.split_once(' ')?.0.to_owned();
            let objects = self.objects().await;
            let exists = |kind| objects.contains(&format!("{kind}/load-{id}"));
            (exists("pod") && exists("wakegate.dev")).then_some(id)
        });
        let id = id.await;
        (run, id)
    }
}

async fn passed(arguments: &str) -> Value {
    Fixture::new().await.passed(arguments).await
}

#[tokio::test]
async fn a_cold_start_is_split_into_its_parts() {
    let report = passed("cold-start --starts=1 --start-delay=1s --idle-after=10s").await;
    let part = |name: &str| report["coldStarts"][0][name].as_f64().unwrap();
    assert!(part("schedulingMs") > 0.0 && part("appStartMs") >= 1000.0 && part("wakegateMs") > 0.0);
}

#[tokio::test]
async fn a_burst_at_zero_is_served() {
    assert_eq!(passed("burst --requests=300").await["succeeded"], 300);
}

#[tokio::test]
async fn a_rollout_reaches_old_and_new_pods() {
    assert_eq!(passed(&format!("rollout {BRIEF}")).await["audit"]["replicas"], 4);
}

#[tokio::test]
async fn a_scale_down_ends_at_one_pod() {
    let report = passed(&format!("scale-down {BRIEF}")).await;
    let timeline = report["timeline"].as_array().unwrap();
    let last = timeline.iter().rfind(|point| !point["replicas"].is_null()).unwrap();
    assert_eq!(last["replicas"], json!({"ready": 1, "notReady": 0, "leaving": 0}));
}

#[tokio::test]
async fn a_killed_pods_replacement_is_reached_even_if_wakegate_hears_of_it_late() {
    let namespace = Namespace::create().await;
    let kubeconfig = namespace.kubeconfig().await;
    let _relay = Relay::start(&kubeconfig, Duration::from_secs(2)).await;
    let gate =
        Wakegate::serve_with(&mut Command::new(gate::binary()), &namespace, &kubeconfig).await;
    let fixture = Fixture::behind(gate, namespace).await;
    let report =
        fixture.passed("pod-kill --rate=40 --margin=1ms --replicas=2 --start-delay=0s").await;
    assert_eq!(report["audit"]["replicas"], 3);
}

#[tokio::test]
async fn a_bad_image_is_named_and_cleaned_up() {
    let fixture = Fixture::new().await;
    let mut burst =
        fixture.command(&format!("burst --image=NoImage --url=http://{}", fixture.gate.address));
    let complaint = command::run(burst.arg("--requests=1"), "").await.unwrap_err();
    assert!(complaint.contains("a pod cannot start: InvalidImageName"), "{complaint}");
    assert_eq!(fixture.objects().await, "");
}

#[tokio::test]
async fn clean_up_removes_its_own_run_and_no_other() {
    let fixture = Fixture::new().await;
    let (mut interrupted, interrupted_id) = fixture.begin().await;
    let (killed, killed_id) = fixture.begin().await;
    drop(killed);

    command::terminate(interrupted.id());
    assert_eq!(interrupted.exit().await.code(), Some(1));
    let left = fixture.objects().await;
    assert!(!left.contains(&interrupted_id), "{left}");
    assert!(left.contains(&format!("deployment.apps/load-{killed_id}")), "{left}");

    command::run(&mut fixture.command(&format!("clean {killed_id}")), "").await.unwrap();
    assert_eq!(fixture.objects().await, "");
}

#[tokio::test]
async fn clean_up_takes_nothing_that_lacks_the_label_or_the_name_of_its_run() {
    let (fixture, id) = (Fixture::new().await, format!("{:08x}", fastrand::u32(..)));
    let (name, label) = (format!("load-{id}"), json!({"wakegate.dev/load-run": id}));
    let namespaces = [
        (format!("{name}-hosts"), &label),
        (format!("{name}-fronts"), &json!({})),
        (format!("team-{id}"), &label),
    ];
    let mut objects = vec![json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"clusterIP": "None"},
    })];
    objects.extend(namespaces.iter().map(|(name, labels)| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    }));
    fixture.namespace.apply(&objects).await;
    let [ours, unlabelled, foreign] = namespaces.map(|(name, _)| Namespace { name });

    command::run(&mut fixture.command(&format!("clean {id}")), "").await.unwrap();
    assert_eq!(fixture.objects().await.trim(), format!("service/{name}"));
    let active = fixture.namespace.kubectl(ACTIVE_NAMESPACES).await;
    let is_active = |namespace: &Namespace| active.contains(&namespace.name);
    assert_eq!([&ours, &unlabelled, &foreign].map(is_active), [false, true, true]);
}

#[tokio::test]
async fn a_comparison_gives_ratios_for_every_workload() {
    let compare = |flags| {
        let mut command = wakegate_load(&format!("compare --rounds=1 {flags}"));
        command.args(["--wakegate", &gate::binary()]);
        command
    };
    let help = command::run(&mut compare("--help"), "").await.unwrap();
    assert!(help.contains("small,browser,large,connect,h2c,tls,handshake,two-workers]"), "{help}");
    let brief = "--duration=1s --workloads=small,browser,large,connect,h2c,handshake,two-workers --no-latency --held=500";
    let all = report(&mut compare(brief)).await;
    // On a busy machine, a debug build spends the first second on its 64 handshakes.
    let tls = report(&mut compare("--duration=5s --workloads=tls --no-latency --held=0")).await;
    let workloads = [&all, &tls].map(|it| it["workloads"].as_array().unwrap().clone()).concat();
    assert_eq!(workloads.len(), 8);
    for cpu in workloads.iter().map(|workload| &workload["metrics"][0]) {
        assert_eq!(cpu["metric"], "cpuMicrosPerRequest");
        assert!(cpu["ratio"]["median"].as_f64().unwrap() > 0.0, "{cpu}");
    }
    assert!(all["memory"]["bytesPerHeldRequest"].as_u64().unwrap() > 0);

    let paced = "--duration=1s --workloads=browser,handshake,h2c --proxies=wakegate --held=0";
    let paced = report(&mut compare(paced)).await;
    for workload in paced["workloads"].as_array().unwrap() {
        let capacity = figures(workload, "requestsPerSecond")[0];
        let share = workload["fixedRatePerSecond"].as_f64().unwrap() / capacity;
        assert!((0.6..0.8).contains(&share), "{workload}");
        assert!(figures(workload, "p99Micros") >= figures(workload, "p50Micros"), "{workload}");
        assert_eq!(figures(workload, "addedP99Micros").len(), 1);
        assert!(figures(workload, "rateKeptPercent")[0] > 0.0);
    }
}

#[tokio::test]
async fn a_comparison_counts_instructions_and_system_calls() {
    let flags = "--workloads=two-workers --proxies=wakegate,nginx --count=instructions,syscalls";
    let mut command =
        wakegate_load(&format!("compare {flags} --rounds=1 --duration=1s --no-latency --held=0"));
    let results = report(command.args(["--wakegate", &gate::binary()])).await;
    // No proxy does with less than two reads and two writes, on whichever worker.
    for (metric, least) in [("instructionsPerRequest", 1_000.0), ("syscallsPerRequest", 3.9)] {
        let counts = figures(&results["workloads"][0], metric);
        assert!(counts.len() == 2 && counts.iter().all(|it| *it > least), "{metric}: {counts:?}");
    }
}

/// Each proxy's median.
fn figures(workload: &Value, metric: &str) -> Vec<f64> {
    let row = workload["metrics"].as_array().unwrap().iter().find(|it| it["metric"] == metric);
    let proxies = row.unwrap_or_else(|| panic!("no {metric} in {workload}"))["proxies"].as_array();
    proxies.unwrap().iter().map(|it| it["median"].as_f64().unwrap()).collect()
}

#[tokio::test]
async fn the_peers_play_the_balancing_cases() {
    let flags = "--proxies=nginx,haproxy --cases=limited,slow,sessions --duration=2s";
    let results = report(&mut wakegate_load(&format!("balance {flags}"))).await;
    for peer in 0..2 {
        let of_case = |case: usize| &results["cases"][case]["proxies"][peer];
        assert_eq!(of_case(0)["requests"], 8);
        assert!(of_case(1)["shares"][0].as_f64().unwrap() < 20.0, "{}", of_case(1));
        assert!(of_case(2)["sessions"]["atOwnPod"].as_f64().unwrap() > 60.0, "{}", of_case(2));
    }
}

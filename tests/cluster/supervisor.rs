//! `wakegate-init` in pods: Jobs that end, the duties of PID 1, and announcing through cluster DNS.

use serde_json::{Value, json};

use crate::harness::namespace::Namespace;
use crate::harness::{eventually, measured};
use crate::install::support::each;
use crate::install::support::release::{REPOSITORY, TAG};
use crate::install::support::shell::TOOLS_IMAGE;

const LOAD_JOB: &str = include_str!("../../deploy/load-job.yaml");
const INIT: &str = "/tools/wakegate-init";

/// The Job of `deploy/`, last after the objects that give it its rights.
fn load_job() -> Vec<Value> {
    let version = env!("CARGO_PKG_VERSION");
    let manifests = LOAD_JOB
        .replace(&format!(" wakegate:{version}"), &format!(" {REPOSITORY}:{TAG}"))
        .replace(&format!(" wakegate-load:{version}"), " localhost/wakegate-load:test");
    serde_saphyr::from_multiple(&manifests).unwrap()
}

/// A supervised shell script. Each container has a user of its own.
fn container(name: &str, script: &str, variables: &[(&str, &str)]) -> Value {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let mut env = vec![
        json!({"name": "KUBEXIT_NAME", "value": name}),
        field("KUBEXIT_POD_NAME", "metadata.name"),
        field("KUBEXIT_NAMESPACE", "metadata.namespace"),
    ];
    env.extend(variables.iter().map(|(name, value)| json!({"name": name, "value": value})));
    let mounts =
        ["tools", "graveyard"].map(|it| json!({"name": it, "mountPath": format!("/{it}")}));
    json!({
        "name": name, "image": TOOLS_IMAGE, "command": [INIT, "/busybox", "sh", "-ec", script],
        "env": env, "volumeMounts": mounts,
        "securityContext": {"runAsUser": 1000 + name.bytes().map(u32::from).sum::<u32>()},
    })
}

fn sidecar() -> Value {
    let script = "trap 'exit 0' TERM; echo >/graveyard/up; while :; do /busybox sleep 0.1; done";
    container("sidecar", script, &[("KUBEXIT_DEATH_DEPS", "main")])
}

/// A sidecar that is never ready, and whose supervisor starts only once `main` has died.
fn late_sidecar() -> Value {
    let mut late = sidecar();
    let script = format!(
        "until /busybox grep -qs Died /graveyard/main; do /busybox sleep 0.1; done
         exec {INIT} /busybox sleep 1h"
    );
    late["command"] = json!(["/busybox", "sh", "-c", script]);
    late["readinessProbe"] = json!({"tcpSocket": {"port": 1}});
    late
}

struct Job(Namespace);

impl Job {
    /// Starts the Job of `deploy/` with a changed pod.
    async fn start(change: impl FnOnce(&mut Value)) -> Self {
        let (namespace, mut objects) = (Namespace::empty().await, load_job());
        change(&mut objects.last_mut().unwrap()["spec"]["template"]["spec"]);
        namespace.apply(&objects).await;
        Self(namespace)
    }

    /// Waits for its end, which must be `condition`, and gives the exit statuses by container name.
    async fn ends_as(&self, condition: &str) -> Value {
        let ending = eventually("the Job to end", async || {
            let job = self.0.get("jobs/wakegate-load").await;
            let mut conditions = each(&job["status"]["conditions"]).map(|it| it["type"].clone());
            conditions.find(|kind| kind == "Complete" || kind == "Failed")
        })
        .await;
        let logs = self.0.kubectl("logs job/wakegate-load --all-containers --prefix").await;
        println!("{logs}");
        assert_eq!(ending, condition);
        let pods = self.0.get("pods").await;
        let status = |it: &Value| {
            (it["name"].as_str().unwrap().to_owned(), it["state"]["terminated"]["exitCode"].clone())
        };
        each(&pods["items"][0]["status"]["containerStatuses"]).map(status).collect()
    }

    async fn log(&self, container: &str) -> String {
        self.0.kubectl(&format!("logs job/wakegate-load --container {container}")).await
    }
}

#[tokio::test]
async fn the_load_job_completes() {
    let job = Job::start(|_| {}).await;
    assert_eq!(job.ends_as("Complete").await, json!({"load": 0, "wakegate": 0}));
    assert!(job.log("wakegate").await.contains("load has died; stopping"));
}

#[tokio::test]
async fn a_job_ends_when_main_times_out_before_its_sidecar_starts() {
    let birth = [("KUBEXIT_BIRTH_DEPS", "sidecar"), ("KUBEXIT_BIRTH_TIMEOUT", "1s")];
    let containers = json!([container("main", "true", &birth), late_sidecar()]);
    let job = Job::start(|pod| pod["containers"] = containers).await;
    assert_eq!(job.ends_as("Failed").await, json!({"main": 1, "sidecar": 0}));
    assert!(job.log("main").await.contains("timed out after 1s waiting for sidecar"));
}

#[tokio::test]
async fn a_job_ends_when_main_exits_before_its_sidecar_starts() {
    let containers = json!([container("main", "true", &[]), late_sidecar()]);
    let job = Job::start(|pod| pod["containers"] = containers).await;
    assert_eq!(job.ends_as("Complete").await, json!({"main": 0, "sidecar": 0}));
    assert!(job.log("sidecar").await.contains("main has died; not starting"));
}

#[tokio::test]
async fn a_job_ends_when_mains_supervisor_is_killed() {
    let script = "until [ -e /graveyard/up ]; do /busybox sleep 0.1; done; kill -KILL $PPID";
    let job = Job::start(|pod| {
        pod["containers"] = json!([container("main", script, &[]), sidecar()]);
        // From inside a container, its PID 1 cannot be killed.
        pod["shareProcessNamespace"] = json!(true);
    })
    .await;
    assert_eq!(job.ends_as("Failed").await, json!({"main": 137, "sidecar": 0}));
}

#[tokio::test]
async fn as_pid_1_it_waits_for_a_native_sidecar_reaps_and_forwards() {
    let script = "
        [ $PPID = 1 ] && [ -e /graveyard/ready ] || exit 9
        orphan=$(/busybox sh -c '/busybox sleep 1 >&- & echo $!')
        while [ -e /proc/$orphan ]; do /busybox sleep 0.1; done
        echo peaks: $(for id in 1 $(/busybox pidof exe); do /busybox grep VmHWM /proc/$id/status || :; done)
        trap 'exit 0' TERM; kill -TERM 1
        while :; do /busybox sleep 0.1; done";
    let variables = [
        ("KUBEXIT_BIRTH_DEPS", "mesh"),
        ("KUBEXIT_BIRTH_TIMEOUT", "never"),
        ("KUBEXIT_DEATH_DEPS", "mesh"),
        ("WAKEGATE_ANNOUNCE", "127.0.0.1"),
        ("WAKEGATE_ANNOUNCE_TOKEN", "/var/run/secrets/kubernetes.io/serviceaccount/token"),
    ];
    let ready_once_main_waits = "
        until [ -e /graveyard/.wakegate.main.lock ]; do /busybox sleep 0.1; done
        /busybox sleep 1; echo >/graveyard/ready; exec /busybox sleep 1h";
    let mut mesh = container("mesh", ready_once_main_waits, &[]);
    mesh["restartPolicy"] = json!("Always");
    let probe = json!({"command": ["/busybox", "test", "-e", "/graveyard/ready"]});
    mesh["readinessProbe"] = json!({"exec": probe, "periodSeconds": 1, "timeoutSeconds": 10});
    let job = Job::start(|pod| {
        pod["containers"] = json!([container("main", script, &variables)]);
        pod["initContainers"].as_array_mut().unwrap().push(mesh);
    })
    .await;
    assert_eq!(job.ends_as("Complete").await, json!({"main": 0}));
    let log = job.log("main").await;
    let peaks = log.lines().find_map(|line| line.strip_prefix("peaks: VmHWM: ")).unwrap();
    let peaks = peaks.replace(" VmHWM:", "; of its announcing process:");
    measured(format!("wakegate-init's peak RSS through a birth wait and a run: {peaks}"));
}

#[tokio::test]
async fn a_signal_from_the_terminal_reaches_the_child_once() {
    // The supervisor is stopped meanwhile, so that two signals could not merge into one.
    let script = "
        count=0; trap 'count=$((count + 1))' WINCH; trap 'exit $((count - 1))' PWR
        kill -STOP $PPID; width=80
        until [ $count != 0 ]; do /busybox stty cols $((width += 1)); /busybox sleep 0.1; done
        kill -PWR $PPID; kill -CONT $PPID
        while :; do /busybox sleep 0.1; done";
    let mut main = container("main", script, &[]);
    (main["tty"], main["stdin"]) = (json!(true), json!(true));
    let job = Job::start(|pod| {
        (pod["containers"], pod["shareProcessNamespace"]) = (json!([main]), json!(true));
    })
    .await;
    assert_eq!(job.ends_as("Complete").await, json!({"main": 0}));
}

#[tokio::test]
async fn from_an_empty_image_it_announces_to_every_address_of_a_headless_service() {
    let namespace = Namespace::empty().await;
    let object = |kind, name: &str, spec| {
        let metadata = json!({"name": name, "labels": {"kind": name.split('-').next()}});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let shell =
        |script| json!([{"name": "sh", "image": TOOLS_IMAGE, "args": ["sh", "-c", script]}]);
    // They never answer, so the second is reached only if both are called at once.
    let mute = json!({
        "containers": shell("/busybox sleep 1h | /busybox nc -l -p 9092".to_owned()),
        "terminationGracePeriodSeconds": 1,
    });
    let both_resolve = format!(
        "until [ $(/busybox nslookup -type=a gate.{}.svc.cluster.local | /busybox grep -c ^Name) = 2 ]
         do /busybox sleep 0.2; done",
        namespace.name
    );
    let app = json!({
        "initContainers": shell(both_resolve),
        "containers": [{
            "name": "app", "image": format!("{REPOSITORY}:{TAG}"),
            "command": ["/wakegate-init", "/wakegate", "local"],
            "env": [{"name": "WAKEGATE_ANNOUNCE", "value": "gate"}],
            "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/wakegate.dev"}],
            "securityContext": {"readOnlyRootFilesystem": true},
        }],
        "volumes": [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
    });
    let service = json!({"clusterIP": "None", "selector": {"kind": "gate"}});
    let gates = ["gate-1", "gate-2"];
    namespace.apply(&gates.map(|name| object("Pod", name, mute.clone()))).await;
    namespace.apply(&[object("Service", "gate", service), object("Pod", "app", app)]).await;

    namespace.until("pod/app", ".status.phase", "Running").await;
    for gate in gates {
        eventually(&format!("an announcement at {gate}"), async || {
            let heard = namespace.kubectl(&format!("logs {gate}")).await;
            (heard.starts_with("POST /announce ") && heard.contains("Bearer ey")).then_some(())
        })
        .await;
    }
}

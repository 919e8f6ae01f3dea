//! wakegate among real processes: as the parent of Python, and as PID 1 of a container.

use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::harness::caller::{self, served_by};
use crate::harness::command::{children, status_field, terminate};
use crate::harness::eventually;
use crate::harness::gate::{self, Wakegate};
use crate::harness::namespace::{Namespace, plain_kubeconfig};
use crate::harness::workload::Workload;

#[tokio::test]
async fn local_wakes_serves_and_sleeps_pythons_http_server() {
    let site = tempfile::tempdir().unwrap();
    std::fs::write(site.path().join("page.txt"), "from Python").unwrap();
    let mut local = Command::new(gate::binary());
    local.args("local --idle-after 1s -- python3 -m http.server {port}".split(' '));
    let mut gate = Wakegate::start(local.current_dir(&site)).await;
    let no_child = || children(gate.process.id()).is_empty();
    assert!(no_child());

    for _ in 0..2 {
        assert_eq!(caller::get(gate.address, "/page.txt").await.body(), "from Python");
        gate.until_phase("Asleep").await;
        eventually("Python to exit", async || no_child().then_some(())).await;
    }
    let log = gate.process.log();
    assert_eq!((log.matches("waking").count(), log.matches("sleeping").count()), (2, 2));
    gate.stop().await;
}

#[tokio::test]
async fn as_pid_1_it_finishes_open_requests_on_sigterm() {
    let namespace = Namespace::create().await;
    let journal = Workload::ASLEEP.deploy(&namespace).await;
    let (mut gate, pid) = serve_as_pid_1(&namespace, &namespace.kubeconfig().await).await;
    gate.until_readyz(200).await;

    journal.stall_new_pods();
    let (response, ()) = tokio::join!(caller::begin(gate.address, "/hold"), async {
        gate.until_waiting(1).await;
        terminate(pid);
        gate.until_readyz(503).await;
        journal.let_pods_listen();
    });
    journal.pod(served_by(&response)).call("/release").await;
    assert_eq!(caller::finish(response).await.unwrap().body(), "held, released");
    assert_eq!(gate.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn as_pid_1_it_stops_on_sigterm_before_the_first_sync() {
    let mute_api_server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = plain_kubeconfig(mute_api_server.local_addr().unwrap());
    let (mut gate, pid) = serve_as_pid_1(&Namespace::create().await, &kubeconfig).await;
    gate.until_readyz(503).await;
    terminate(pid);
    assert_eq!(gate.process.exit().await.code(), Some(0));
}

/// The kernel drops a signal to PID 1 unless it has a handler. Also gives wakegate's outer PID.
async fn serve_as_pid_1(namespace: &Namespace, kubeconfig: &NamedTempFile) -> (Wakegate, u32) {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--pid", "--kill-child", &gate::binary()]);
    let gate = Wakegate::serve_with(&mut unshare, namespace, kubeconfig).await;
    let pid = children(gate.process.id())[0];
    assert_eq!(status_field(pid, "NSpid").last().unwrap(), "1");
    (gate, pid)
}

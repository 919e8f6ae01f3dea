//! `wakegate local`: replicas are child processes.

use rustix::process::{Pid, kill_process};

use crate::support::*;

/// Shell commands that note in the file `pids` each process that they start.
const SERVER: &str = r#"echo $$ >> pids; exec "$APP" sample"#;
const SERVER_UNDER_A_SHELL: &str = r#"echo $$ >> pids; "$APP" sample & echo $! >> pids; wait"#;

async fn local(flags: &[&str], script: &str) -> Wakegate {
    Launch::new(&["local"])
        .args(flags)
        .args(&["--", "sh", "-c", script])
        .env("APP", BINARY)
        .ready()
        .await
}

/// The processes that the command started. Any that outlive the test are killed.
struct Children(Vec<Pid>);

impl Children {
    fn of(gate: &Wakegate) -> Self {
        let pids: Vec<_> = gate
            .file("pids")
            .lines()
            .map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap())
            .collect();
        assert!(!pids.is_empty());
        Self(pids)
    }

    fn running(&self) -> impl Iterator<Item = Pid> {
        let stat = |pid: &Pid| std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid()));
        self.0.iter().copied().filter(move |pid| stat(pid).is_ok_and(|stat| !stat.contains(") Z ")))
    }

    async fn all_end(self) {
        eventually("no child is left", async || self.running().next().is_none()).await;
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for pid in self.running() {
            kill_process(pid, Signal::KILL).ok();
        }
    }
}

#[tokio::test]
async fn the_sample_app_wakes_serves_and_sleeps_again_and_again() {
    let gate = Launch::new(&["local", "--idle-after", "300ms"]).ready().await;
    gate.reaches("Asleep").await;

    for (round, host) in [(1, "localhost"), (2, "anything.test")] {
        assert!(gate.get("/").host(host).await.assert_ok().header("server-timing").is_some());
        eventually("it has slept", async || gate.log().matches("sleeping").count() == round).await;
        assert_eq!(gate.log().matches("waking").count(), round);
    }
}

#[tokio::test]
async fn a_burst_starts_one_process_and_not_before_it_is_needed() {
    let gate = local(&[], SERVER).await;
    throughout(A_WHILE, "nothing is started", async || gate.file("pids").is_empty()).await;

    Pending::all_succeed(gate.burst(100, "/")).await;
    assert_eq!(gate.file("pids").lines().count(), 1);
}

#[tokio::test]
async fn the_port_is_put_into_the_command() {
    let gate = local(&[], r#"test "port={port}" = "port=$PORT" && exec "$APP" sample"#).await;
    gate.get("/").await.assert_ok();
}

#[tokio::test]
async fn the_port_is_below_those_that_the_kernel_gives_to_other_programs() {
    let gate = local(&[], r#"printf $PORT > port; exec "$APP" sample"#).await;
    gate.get("/").await.assert_ok();
    assert!((12_000..16_000).contains(&gate.file("port").parse::<u16>().unwrap()));
}

#[tokio::test]
async fn http_1_0_without_a_host_is_served() {
    let gate = local(&[], SERVER).await;
    let mut caller = gate.wire().await;
    caller.send("GET / HTTP/1.0\r\n\r\n").await;
    caller.expect_status(200).await;
}

#[tokio::test]
async fn the_queue_flags_apply_to_a_command_that_never_listens() {
    let small = local(&["--queue-size", "1"], "exec sleep 60").await;
    let _held = small.enqueue(small.get("/")).await;
    small.get("/").await.assert_error(503, "queue-full");

    let brief = local(&["--queue-timeout", "200ms"], "exec sleep 60").await;
    brief.get("/").await.assert_error(504, "hold-timeout");
}

#[tokio::test]
async fn a_command_that_cannot_start_is_reported() {
    let gate = Launch::new(&["local", "--queue-timeout", "500ms", "--", "./no-such-program"])
        .ready()
        .await;

    assert!(gate.get("/").await.header("wakegate-error").is_some());
    gate.logs("cannot start").await;
    gate.logs("no-such-program").await;
}

#[tokio::test]
async fn a_command_that_keeps_crashing_is_restarted_with_a_back_off() {
    let gate = local(&[], "echo >> starts; exit 7").await;
    let starts = || gate.file("starts").lines().count();
    let _request = gate.get("/").spawn();

    eventually("it is tried again", async || starts() >= 2).await;
    throughout(secs(2), "starts are few", async || starts() < 10).await;
    assert!(
        gate.log()
            .lines()
            .any(|line| line.split_once("exited").is_some_and(|(_, how)| how.contains('7')))
    );
}

#[tokio::test]
async fn a_request_outlasts_a_first_start_that_crashes() {
    let gate = local(&[], r#"test -e tried && exec "$APP" sample; : > tried; exit 1"#).await;
    gate.post("/").await.assert_ok();
}

#[tokio::test]
async fn a_replica_that_dies_is_replaced() {
    let gate = local(&[], SERVER).await;
    gate.get("/").await.assert_ok();

    drop(Children::of(&gate));
    gate.logs("exited").await;
    gate.get("/").await.assert_ok();
}

#[tokio::test]
async fn a_sleep_leaves_no_child_behind() {
    let gate = local(&["--idle-after", "300ms"], SERVER_UNDER_A_SHELL).await;
    gate.get("/").await.assert_ok();
    Children::of(&gate).all_end().await;
}

#[tokio::test]
async fn a_child_that_ignores_sigterm_is_killed() {
    let gate = local(
        &["--idle-after", "300ms"],
        r#"trap "" TERM; echo $$ >> pids; "$APP" sample & exec sleep 60"#,
    )
    .await;
    gate.get("/").await.assert_ok();
    Children::of(&gate).all_end().await;
}

async fn no_child_outlives(signal: Signal, script: &str) {
    let gate = local(&[], script).await;
    gate.get("/").await.assert_ok();
    let children = Children::of(&gate);

    gate.signal(signal);
    children.all_end().await;
    if signal != Signal::KILL {
        gate.exits_with(0).await;
    }
}

#[tokio::test]
async fn a_shutdown_leaves_no_child_behind() {
    no_child_outlives(Signal::INT, SERVER_UNDER_A_SHELL).await;
}

#[tokio::test]
async fn sigkill_leaves_no_child_behind() {
    no_child_outlives(Signal::KILL, SERVER).await;
}

#[tokio::test]
async fn sigkill_leaves_no_grandchild_behind() {
    no_child_outlives(Signal::KILL, SERVER_UNDER_A_SHELL).await;
}

#[tokio::test]
async fn callers_of_a_command_that_never_serves_get_an_error_without_a_timeout() {
    for command in [&["./no-such-program"][..], &["/dev/null"], &["sh", "-c", "exit 7"]] {
        let launch = Launch::new(&["local", "--queue-timeout", "never", "--"]);
        let gate = launch.args(command).ready().await;
        for _ in 0..3 {
            gate.get("/").await.assert_error(502, "upstream-failed");
        }
    }
}

#[tokio::test]
async fn a_request_cuts_the_back_off_short_once_the_command_is_fixed() {
    let gate = local(&[], r#"test -e mended && exec "$APP" sample"#).await;
    // Each failure doubles the back-off, so these take it past the timeout of a call.
    for _ in 0..6 {
        gate.get("/").await.assert_error(502, "upstream-failed");
    }
    gate.logs("restarting within 30s").await;
    gate.write("mended", "");
    gate.get("/").await.assert_ok();
}

#[tokio::test]
async fn a_second_local_takes_another_admin_port_and_says_which() {
    let with_default_admin = || Launch::new(&["local"]).without_env("WAKEGATE_ADMIN").ready();
    let (first, second) = tokio::join!(with_default_admin(), with_default_admin());
    assert_ne!(first.admin, second.admin);
    second.get("/").await.assert_ok();
    assert_eq!(second.metric("wakegate_requests_total").await, 1.0);
}

/// A pod that stands in for the command's process: it can listen once that has been started.
async fn started_as_pod(gate: &Wakegate) -> Pod {
    eventually("the command runs", async || gate.file("port").ends_with('\n')).await;
    Pod::on(Host::at(([127, 0, 0, 1], gate.file("port").trim().parse().unwrap()).into()))
}

const TELLS_ITS_PORT: &str = "echo $PORT > port; exec sleep 600";

#[tokio::test]
async fn no_request_is_sent_until_the_probe_path_passes() {
    let gate = local(&["--probe-path", "ready"], TELLS_ITS_PORT).await;
    let request = gate.enqueue(gate.get("/")).await;
    let app = started_as_pod(&gate).await;
    app.fail_probes("/ready");
    app.listen();
    app.is_probed(1).await;
    // Longer than it takes to notice the open port.
    throughout(secs(2), "the request is held", async || app.served() == 0).await;

    app.pass_probes("/ready");
    request.reply().await.assert_from(&app);
}

#[tokio::test]
async fn tcp_is_held_piped_and_put_to_sleep() {
    let gate = local(&["--protocol", "tcp", "--idle-after", "300ms"], TELLS_ITS_PORT).await;
    let mut caller = gate.wire().await;
    started_as_pod(&gate).await.host.serve(16, async |stream| {
        let mut wire = Wire::new(stream);
        wire.send("220 the server speaks first\n").await;
        while let Some(line) = wire.try_until("\n").await {
            wire.send(line).await;
        }
    });
    caller.until("220 the server speaks first\n").await;
    throughout(A_WHILE, "it stays awake", async || !gate.log().contains("sleeping")).await;
    caller.send("not HTTP\n").await;
    caller.until("not HTTP\n").await;

    drop(caller);
    gate.reaches("Asleep").await;
    gate.signal(Signal::TERM);
    gate.exits_with(0).await;
}

/// A port of 127.0.0.1 that the kernel gives to nobody else while the socket is held, but on which
/// a server can still listen.
fn reserved_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port().to_string();
    (socket, port)
}

#[tokio::test]
async fn a_fixed_port_is_used_again_only_once_the_old_process_has_gone() {
    let (_reserved, port) = reserved_port();
    // It ignores SIGTERM, and so keeps its port until it is killed.
    let script = format!(r#"trap "" TERM; echo $$ >> pids; exec "$APP" sample --port {port}"#);
    let gate = local(&["--upstream-port", &port, "--idle-after", "300ms"], &script).await;
    let first = gate.get("/").await;
    gate.reaches("Asleep").await;
    let second = gate.get("/").await;

    let pids = gate.file("pids");
    assert_eq!(pids.lines().count(), 2);
    for (reply, pid) in [first, second].iter().zip(pids.lines()) {
        assert!(reply.assert_ok().body.contains(&format!("process {pid},")), "{reply:?}");
    }
}

#[tokio::test]
async fn another_program_on_the_fixed_port_gets_no_request() {
    let (reserved, port) = reserved_port();
    let stranger = Pod::on(Host::at(reserved.local_addr().unwrap()));
    stranger.listen();
    let gate = local(&["--upstream-port", &port], SERVER).await;
    gate.get("/").await.assert_error(502, "upstream-failed");
    gate.logs(&format!("another program listens on port {port}")).await;
    assert_eq!((stranger.served(), gate.file("pids")), (0, String::new()));

    stranger.exit().await;
    gate.get("/").await.assert_ok();
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused() {
    let (_reserved, port) = reserved_port();
    let own = format!("127.0.0.1:{port}");
    for (flags, cause) in [
        (&["--upstream-port", &port, "--max", "2"][..], "--max must be 1"),
        (&["--upstream-port", &port, "--listen", &own], "choose another with --listen"),
        (&["--upstream-port", &port, "--admin", &own], "choose another with --admin"),
        (&["--upstream-port", "0"], "invalid value '0'"),
        (&["--probe-path", "http://localhost/health"], "write it like /health"),
    ] {
        Launch::new(&["local"]).args(flags).spawn().fails_with(2, cause).await;
    }
}

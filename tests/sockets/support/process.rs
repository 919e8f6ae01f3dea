//! The real binary as a child process, cut off from the ambient kubeconfig and environment.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::client::{Call, Pending};
use super::pod::Pod;
use super::wait::eventually;
use super::wire::Wire;

pub const BINARY: &str = env!("CARGO_BIN_EXE_wakegate");

/// A command line that has yet to run.
pub struct Launch {
    command: Command,
    home: TempDir,
}

impl Launch {
    pub fn new(args: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = Command::new(BINARY);
        let inherited =
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LLVM_PROFILE_FILE");
        command
            .args(args)
            .env_clear()
            .envs(inherited)
            .env("HOME", home.path())
            .current_dir(home.path());
        command.env("WAKEGATE_LISTEN", "127.0.0.1:0").env("WAKEGATE_ADMIN", "127.0.0.1:0");
        command.env("WAKEGATE_WORKERS", "2");
        Self { command, home }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Has a shell run `script`, in which `"$@"` is the command so far.
    pub fn under(self, script: &str) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script, "sh"])
            .arg(self.command.get_program())
            .args(self.command.get_args());
        let variables = self.command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        shell.env_clear().envs(variables).current_dir(self.home.path());
        Self { command: shell, ..self }
    }

    /// Puts a file into the working directory.
    pub fn file(self, name: &str, content: &str) -> Self {
        fs::write(self.home.path().join(name), content).unwrap();
        self
    }

    pub fn spawn(mut self) -> Process {
        let output = |name| File::create(self.home.path().join(name)).unwrap();
        let child = self
            .command
            .stdin(Stdio::null())
            .stdout(output("stdout"))
            .stderr(output("stderr"))
            .spawn();
        Process { child: Mutex::new(child.unwrap()), home: self.home }
    }

    /// Runs the command until its ports are open.
    pub async fn listening(self) -> Wakegate {
        let process = self.spawn();
        process.logs("admin on ").await;
        eventually("the line is complete", async || process.log().ends_with('\n')).await;
        let (address, admin) =
            (process.address_after("listening on "), process.address_after("admin on "));
        Wakegate { address, admin, process }
    }

    /// Runs the command until `/readyz` passes.
    pub async fn ready(self) -> Wakegate {
        let gate = self.listening().await;
        eventually("/readyz passes", async || gate.is_ready().await).await;
        gate
    }
}

/// Killed when dropped; its log is printed if the test is failing.
pub struct Process {
    child: Mutex<Child>,
    home: TempDir,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child.lock())
    }

    /// Its user and system time so far.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid().as_raw_pid())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    }

    /// A file in the working directory, or nothing if it is not there.
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.home.path().join(name), content).unwrap();
    }

    pub fn log(&self) -> String {
        self.file("stderr")
    }

    /// The address that follows these words in the log.
    pub fn address_after(&self, words: &str) -> SocketAddr {
        let log = self.log();
        let mut parts =
            log.split_once(words).unwrap().1.split(|c| !matches!(c, '0'..='9' | '.' | ':'));
        parts.next().unwrap().parse().unwrap()
    }

    pub async fn logs(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), async || self.log().contains(words)).await;
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "wakegate has already exited");
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    pub async fn exits_with(&self, code: i32) {
        eventually("wakegate has exited", async || !self.is_running()).await;
        assert_eq!(self.child.lock().wait().unwrap().code(), Some(code));
    }

    /// Checks that the process ends with `code` and one line of error that mentions `cause`.
    pub async fn fails_with(&self, code: i32, cause: &str) {
        self.exits_with(code).await;
        let log = self.log();
        let last = log.lines().last().unwrap_or_default();
        assert!(
            last.starts_with("wakegate: ") && last.contains(cause),
            "the last line should mention {cause:?}"
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        child.kill().and_then(|()| child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("--- wakegate's log ---\n{}", self.log());
        }
    }
}

/// A running proxy. What is said of "the service" is about the first one in `/state`.
pub struct Wakegate {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    process: Process,
}

impl std::ops::Deref for Wakegate {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Wakegate {
    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(self.address, method, path)
    }

    pub fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub fn post(&self, path: &str) -> Call {
        self.call("POST", path).body("an order")
    }

    /// Sends `count` requests at once, in the background.
    pub fn burst(&self, count: usize, path: &str) -> Vec<Pending> {
        (0..count).map(|_| self.get(path).spawn()).collect()
    }

    /// Sends a request that has to wait, and returns once it does.
    pub async fn enqueue(&self, call: Call) -> Pending {
        let ahead = self.total("waiting").await;
        let pending = call.spawn();
        self.holds(ahead + 1).await;
        pending
    }

    /// Checks that `pod`, and no other, answers a run of requests.
    pub async fn sends_everything_to(&self, pod: &Pod) {
        for _ in 0..20 {
            self.post("/").await.assert_from(pod);
        }
    }

    pub async fn wire(&self) -> Wire {
        Wire::connect(self.address).await
    }

    /// Sends the head of a request on a connection whose bytes the test controls.
    pub async fn raw(&self, method_and_target: &str, headers: &[&str]) -> Wire {
        let mut wire = self.wire().await;
        wire.request(method_and_target, headers).await;
        wire
    }

    pub fn admin(&self, path: &str) -> Call {
        Call::new(self.admin, "GET", path)
    }

    pub async fn is_ready(&self) -> bool {
        self.admin("/readyz").await.status == 200
    }

    /// The sum of the samples whose line contains `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.admin("/metrics").await.body;
        let samples = text.lines().filter(|line| !line.starts_with('#') && line.contains(series));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn services(&self) -> Vec<Value> {
        let state: Value =
            serde_json::from_str(&self.admin("/state").await.assert_ok().body).unwrap();
        state["services"].as_array().unwrap().clone()
    }

    pub async fn endpoints(&self) -> Vec<Value> {
        self.services()
            .await
            .iter()
            .flat_map(|service| service["endpoints"].as_array().unwrap().clone())
            .collect()
    }

    /// The state of the pod's endpoint, or `Gone`.
    pub async fn state_of(&self, pod: &Pod) -> String {
        let endpoints = self.endpoints().await;
        let endpoint = endpoints.iter().find(|endpoint| endpoint["name"] == *pod.name);
        endpoint.map_or("Gone", |endpoint| endpoint["state"].as_str().unwrap()).into()
    }

    pub async fn sees(&self, pod: &Pod, state: &str) {
        eventually(&format!("{} is {state}", pod.name), async || self.state_of(pod).await == state)
            .await;
    }

    /// Waits until the pod is no longer a candidate, whether or not it is still shown.
    pub async fn sees_leave(&self, pod: &Pod) {
        let left = async || matches!(&*self.state_of(pod).await, "Draining" | "Gone");
        eventually(&format!("{} has left", pod.name), left).await;
    }

    pub async fn reaches(&self, phase: &str) {
        let reached =
            async || self.services().await.first().is_some_and(|service| service["phase"] == phase);
        eventually(&format!("the service is {phase}"), reached).await;
    }

    pub async fn holds(&self, count: u64) {
        eventually(&format!("{count} requests wait"), async || {
            self.total("waiting").await == count
        })
        .await;
    }

    pub async fn frees_every_slot(&self) {
        let free = async || self.endpoints().await.iter().all(|endpoint| endpoint["inFlight"] == 0);
        eventually("nothing is in flight", free).await;
    }

    async fn total(&self, field: &str) -> u64 {
        self.services().await.iter().map(|service| service[field].as_u64().unwrap()).sum()
    }
}

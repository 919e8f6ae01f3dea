//! The nodes of a three-node lab: callers on their networks, and faults of their kube-proxies.
//!
//! Tests share the lab, so each node has a role. node1 is never disturbed, node3 always lags, and
//! node2 is for one test at a time to disturb. A pod that calls a Service should name its node.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::sync::{Mutex, MutexGuard};

use super::{command, from_run_script};

/// How late the lagging node's kube-proxy hears of each change.
pub const LAG: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Node {
    pub name: &'static str,
    network: Arc<File>,
}

impl Node {
    /// The node on whose network the tests themselves run.
    pub async fn prompt() -> Self {
        Self::named("node1").await
    }

    /// The node whose kube-proxy lags by [`LAG`].
    pub async fn lagging() -> Self {
        let node = Self::named("node3").await;
        node.set_lag(LAG).await;
        node
    }

    /// All three, for a test that runs while no node is reserved.
    pub async fn all() -> [Self; 3] {
        [Self::prompt().await, Self::named("node2").await, Self::lagging().await]
    }

    /// A node to disturb. Waits until no other test has it.
    pub async fn reserve() -> ReservedNode {
        static RESERVATION: Mutex<()> = Mutex::const_new(());
        let reservation = RESERVATION.lock().await;
        ReservedNode { node: Self::named("node2").await, _reservation: reservation }
    }

    async fn named(name: &'static str) -> Self {
        let path = lab(&format!("netns {name}"), "").await;
        Self { name, network: Arc::new(File::open(path.trim()).unwrap()) }
    }

    async fn set_lag(&self, lag: Duration) {
        lab(&format!("lag {} {}", self.name, lag.as_secs_f64()), "").await;
    }

    /// Whether the address is of one of its pods, as `lab.d/network.sh` gives them out.
    pub fn has(&self, pod: IpAddr) -> bool {
        matches!(pod, IpAddr::V4(pod) if self.name == format!("node{}", pod.octets()[2] / 16 + 1))
    }

    /// Connects from this node, and so by its kube-proxy's rules.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.socket(address)?.connect(address).await
    }

    /// A socket on this node, in the family of `address`.
    pub fn socket(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        // A socket stays in the network of the thread that made it.
        let create = || {
            move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))?;
            if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
        };
        let socket = std::thread::scope(|scope| scope.spawn(create).join().unwrap())?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    /// It has a line for each request to the kubelet, with its `URI` and `srcIP`.
    pub fn kubelet_log(&self) -> String {
        let path = format!("{}/{}/kubelet.log", from_run_script("CLUSTER_STATE"), self.name);
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
    }

    /// A command that runs on this node's network.
    pub fn command(&self, program: &str) -> Command {
        lab_command(&format!("exec --node {} {program}", self.name))
    }
}

/// A node that one test has to itself. When dropped, it is thawed and stops lagging.
pub struct ReservedNode {
    node: Node,
    _reservation: MutexGuard<'static, ()>,
}

impl ReservedNode {
    pub async fn lag(&self, lag: Duration) {
        self.set_lag(lag).await;
    }

    /// Stops its kube-proxy, so that its rules stay as they are.
    pub async fn freeze(&self) {
        lab(&format!("freeze {}", self.name), "").await;
    }

    pub async fn thaw(&self) {
        lab(&format!("thaw {}", self.name), "").await;
    }

    /// Drops every packet between it and the other nodes, except those of TCP on the `open` ports.
    pub async fn disconnect(&self, open: &[u16]) {
        let open = open.iter().map(u16::to_string).collect::<Vec<_>>().join(", ");
        let rules = format!(
            "table inet disconnected {{
                chain in {{
                    type filter hook prerouting priority raw
                    tcp sport {{ {open} }} accept
                    iifname eth0 drop
                }}
                chain out {{
                    type filter hook postrouting priority raw
                    tcp dport {{ {open} }} accept
                    oifname eth0 drop
                }}
            }}"
        );
        command::run(&mut self.command("nft --file -"), &rules).await.unwrap();
    }

    pub async fn reconnect(&self) {
        command::run(&mut self.command("nft delete table inet disconnected"), "").await.unwrap();
    }

    pub async fn kill_containers(&self) {
        lab(&format!("kill {}", self.name), "").await;
    }
}

impl Deref for ReservedNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for ReservedNode {
    fn drop(&mut self) {
        for arguments in [format!("thaw {}", self.name), format!("lag {} 0", self.name)] {
            let _ = lab_command(&arguments).as_std_mut().output();
        }
    }
}

/// Runs `tests/cluster/lab` on `input`; `arguments` are split at spaces.
pub async fn lab(arguments: &str, input: &str) -> String {
    let output = command::run(&mut lab_command(arguments), input).await;
    output.unwrap_or_else(|complaint| panic!("lab {arguments}: {complaint}"))
}

fn lab_command(arguments: &str) -> Command {
    let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/lab"));
    lab.args(arguments.split(' '));
    lab
}

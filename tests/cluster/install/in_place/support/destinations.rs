//! Where kube-proxy sent each of the callers' connections, as the nodes' kernels saw it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::Value;
use socket2::SockRef;
use tokio::net::TcpStream;

use super::callers::nodes;
use crate::harness::command;
use crate::harness::node::Node;
use crate::install::support::{each, ip};

/// The chain runs after kube-proxy has chosen the destination.
const RULES: &str = "
    add table ip callers
    delete table ip callers
    table ip callers {
        set destinations { type mark . ipv4_addr; flags dynamic; size 10000000; }
        chain note {
            type filter hook output priority filter - 1
            meta mark > 0xffff tcp flags syn add @destinations { meta mark . ip daddr }
        }
    }
";

/// The mark on a connection's packets. Unlike its port, no other connection gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(u32);

impl ConnectionId {
    pub fn next() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Relaxed);
        // kube-proxy's own marks are bits 14 and 15.
        Self(((1 + count % 0xffff) << 16) | (count / 0xffff))
    }

    pub async fn connect(self, from: &Node, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = from.socket(address)?;
        SockRef::from(&socket).set_mark(self.0)?;
        socket.connect(address).await
    }
}

pub struct Destinations(());

impl Destinations {
    pub async fn trace() -> Self {
        for node in nodes().await {
            command::run(&mut node.command("nft --file -"), RULES).await.unwrap();
        }
        Self(())
    }

    pub async fn read(&self) -> HashMap<ConnectionId, IpAddr> {
        let mut found = HashMap::new();
        for node in nodes().await {
            let mut list = node.command("nft --json list set ip callers destinations");
            let listing = command::run(&mut list, "").await.unwrap();
            let listing: Value = serde_json::from_str(&listing).unwrap();
            for element in each(&listing["nftables"]).flat_map(|it| each(&it["set"]["elem"])) {
                let mark = element["concat"][0].as_u64().unwrap().try_into().unwrap();
                found.insert(ConnectionId(mark), ip(&element["concat"][1]));
            }
        }
        found
    }
}

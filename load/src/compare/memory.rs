//! wakegate's memory at rest, and for each request that it holds.

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::process::{START_LIMIT, resident_bytes};
use crate::wait;
use crate::wakegate::{Binary, LocalWakegate, State};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    idle_rss_bytes: u64,
    held_requests: u32,
    bytes_per_held_request: u64,
}

/// Sends `held` requests, each on its own connection, to an app that never listens.
pub async fn measure(wakegate: &Binary, held: u32) -> Result<Memory> {
    // One service may use only part of the limits of the whole process.
    let room = 2 * u64::from(held);
    let flags = [
        "--workers=1",
        &format!("--queue-size={held}"),
        &format!("--max-connections={room}"),
        &format!("--max-held-requests={room}"),
    ];
    let mut never_listens = Command::new("sleep");
    never_listens.arg("600");
    let gate = LocalWakegate::start(Command::new(wakegate.find()?), &flags, &never_listens).await?;
    let holding = async |count: u32| {
        wait::until(&format!("wakegate to hold {count} requests"), START_LIMIT, async || {
            let services = State::fetch(&gate.state_url).await?.services;
            Ok(services.iter().any(|service| service.waiting == u64::from(count)).then_some(()))
        })
        .await?;
        resident_bytes(gate.server.pid())
    };

    let idle = holding(0).await?;
    let mut callers = Vec::new();
    for index in 0..held {
        let mut caller = TcpStream::connect(gate.address)
            .await
            .with_context(|| format!("cannot open connection {index} of {held}; lower --held"))?;
        caller.write_all(REQUEST).await?;
        callers.push(caller);
    }
    let growth = holding(held).await?.saturating_sub(idle);
    Ok(Memory {
        idle_rss_bytes: idle,
        held_requests: held,
        bytes_per_held_request: growth / u64::from(held),
    })
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "wakegate's RSS: {:.1} MB idle, and {:.1} kB for each of {} held requests",
            self.idle_rss_bytes as f64 / 1e6,
            self.bytes_per_held_request as f64 / 1e3,
            self.held_requests
        )
    }
}

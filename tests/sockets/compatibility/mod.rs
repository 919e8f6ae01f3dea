//! The two promises: what release f7f287b offers still works, and what it stored is read whole.
//!
//! `samples/` holds what that release's binaries printed and wrote. These tests drive the binaries
//! from outside. They and the samples grow with a release, and are never changed to make code pass.

mod command_line;
mod graveyard;
mod http;
mod link;
mod objects;
mod peer;
mod sample;
mod schemas;

use std::process::ExitCode;

use self::command_line::assert_accepts;
use crate::init::support::{INIT, Plan};
use crate::support::*;

/// The library's public items.
const _: [fn() -> ExitCode; 2] = [wakegate::main, wakegate::init_main];

#[test]
fn wakegate_takes_every_command_flag_and_variable() {
    assert_accepts(BINARY, include_str!("samples/wakegate.txt"));
}

/// What each does is the subject of the tests in `init`.
#[tokio::test]
async fn wakegate_init_offers_every_flag_and_variable() {
    let init = Plan::through(INIT, &["--help"]).spawn();
    init.exits_with(0).await;
    let help = init.output();
    for name in include_str!("samples/wakegate-init.txt").lines() {
        assert!(help.split_whitespace().any(|word| word == name), "{name} is gone");
    }
}

fn released(name: &str) -> sample::Sample {
    sample::Sample::at(&format!("tests/sockets/compatibility/samples/{name}"))
}

/// A listening pod whose name is the one in the samples.
fn named_pod() -> Pod {
    Pod::listening().with(json!({"metadata": {"name": "shop-1", "uid": "uid-of-shop-1"}}))
}

/// A replica whose name is the one in the samples, if it is `released`.
async fn replica(api: &Api, name: &str, flags: &[&str]) -> (Wakegate, std::net::IpAddr) {
    let ip = Host::new().address.ip();
    let identity = ["--install", INSTALL, "--pod-name", name, "--pod-ip", &ip.to_string()];
    let launch = api.serve().args(&identity).args(&["--pod-uid", name, "--peer-port", "0"]);
    (launch.args(flags).ready().await, ip)
}

//! What the scenarios are made of: the real binary, a fake API server, pods and clients.

mod api;
mod app;
mod client;
mod ctl;
mod fleet;
pub mod grpc;
pub mod h2c;
mod host;
mod kubelet;
mod manifest;
mod pki;
mod pod;
mod preview;
mod process;
mod site;
mod wait;
mod websocket;
mod wire;

pub use std::time::{Duration, Instant};

pub use futures_util::future::join_all;
pub use serde_json::{Value, json};
pub use tokio::time::sleep;

pub use self::api::{Api, Expiry, Fault, Verb};
pub use self::app::{App, DIVERTED, HOST, NAMESPACE, scaled, serve, serve_with};
pub use self::client::{Call, Connection, Pending, Protocol, Streaming, piped};
pub use self::fleet::{FRONT, INSTALL, Replica, fronted, fronted_shop};
pub use self::host::Host;
pub use self::kubelet::{Kubelet, STATS_TOKEN};
pub use self::manifest::{Listed, timestamp};
pub use self::pki::{Authority, Identity};
pub use self::pod::{Pod, ServerOptions};
pub use self::preview::Preview;
pub use self::process::{BINARY, Launch, Signal, Wakegate};
pub use self::wait::{A_WHILE, eventually, eventually_within, millis, secs, throughout, within};
pub use self::websocket::WebSocket;
pub use self::wire::{EMPTY_OK, Wire};

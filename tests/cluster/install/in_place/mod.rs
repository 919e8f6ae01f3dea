//! Services that keep their selector, on three nodes of which one has a kube-proxy that lags.
//!
//! A sleep takes about a minute, so the tests run side by side, and most share one install.

mod balancing;
mod changes;
mod crowd;
mod database;
mod deploys;
mod direct;
mod environment;
mod idleness;
mod leaving;
mod manual;
mod refusals;
mod rounds;
mod services;
pub mod support;
mod waking;

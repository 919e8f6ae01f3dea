//! A Kubernetes proxy that lets any Service scale to zero without losing a request.
//!
//! This crate is two programs, and its public interface is [`main`] and [`init_main`].
//! `docs/architecture.md` describes the modules. They are declared from the top down, and each
//! imports only from the groups below its own.

#[doc(hidden)]
pub mod bench;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(test)]
mod simulator;

mod cli;
mod init;

mod app;
mod ctl;

mod admin;
mod knative;

mod kubernetes;
mod local;

mod keda;

mod fleet;

mod control;

mod probe;
mod proxy;

mod routing;

mod pool;
mod telemetry;

mod scaling;
mod tracker;

mod budget;
mod clock;
mod metrics;

mod connect;
mod crypto;
mod model;
mod side_port;
mod tasks;

pub use cli::main;
pub use init::main as init_main;

//! Has loom try every order in which threads can meet on a slot, the queue and the view.
//!
//! The real files are compiled a second time here, where `super::sync` means loom's stand-ins.

#![allow(clippy::duplicate_mod, dead_code, reason = "a second build, of which a part is used")]

#[path = "../backlog.rs"]
mod backlog;
#[path = "../balance.rs"]
mod balance;
#[path = "../endpoint.rs"]
mod endpoint;
#[path = "../pool.rs"]
mod pool;
#[path = "../queue.rs"]
mod queue;
#[path = "../route.rs"]
mod route;
#[path = "../service.rs"]
mod service;
#[path = "../slot.rs"]
mod slot;
mod sync;
#[path = "../target.rs"]
mod target;
mod tests;
#[path = "../visit.rs"]
mod visit;

use super::{glimpses, idle, limits, ramp, retry_budget, sharing};

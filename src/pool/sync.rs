//! The atomics and locks of the pool. `races` compiles the same files again, with loom's.

pub use std::sync::atomic::{AtomicU32, AtomicU64};

pub use arc_swap::ArcSwap;
pub use parking_lot::Mutex;

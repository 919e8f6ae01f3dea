//! What the hand-off of slots rests on. `races` compiles the same files again, on loom's stand-ins.

pub use std::sync::atomic::{AtomicU32, AtomicU64};

pub use arc_swap::ArcSwap;
pub use parking_lot::Mutex;

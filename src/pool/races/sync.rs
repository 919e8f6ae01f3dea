//! Replacements for `pool::sync` that loom can see into.
//!
//! loom takes a `SeqCst` access for an `AcqRel` one, so it lets a thread's write pass its own later
//! read, which is the very thing that `SeqCst` forbids. It does know fences. So one is put between
//! a `SeqCst` write and the thread's next `SeqCst` access, and nowhere else: weaken either of the
//! two in the real code, and the fence goes.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, SeqCst};

loom::thread_local! {
    static HAS_UNFENCED_WRITE: Cell<bool> = Cell::new(false);
}

fn before_access(order: Ordering) {
    if order == SeqCst && HAS_UNFENCED_WRITE.with(Cell::take) {
        loom::sync::atomic::fence(SeqCst);
    }
}

fn after_write(order: Ordering) {
    HAS_UNFENCED_WRITE.with(|it| it.set(it.get() || order == SeqCst));
}

macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Debug)]
        pub struct $name(loom::sync::atomic::$name);

        impl $name {
            pub fn new(value: $int) -> Self {
                Self(value.into())
            }

            pub fn load(&self, order: Ordering) -> $int {
                before_access(order);
                self.0.load(order)
            }

            pub fn store(&self, value: $int, order: Ordering) {
                before_access(order);
                self.0.store(value, order);
                after_write(order);
            }

            pub fn fetch_add(&self, value: $int, order: Ordering) -> $int {
                before_access(order);
                let former = self.0.fetch_add(value, order);
                after_write(order);
                former
            }

            pub fn fetch_sub(&self, value: $int, order: Ordering) -> $int {
                self.fetch_add(value.wrapping_neg(), order)
            }

            pub fn try_update(
                &self,
                write: Ordering,
                read: Ordering,
                change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                before_access(read);
                self.0.fetch_update(write, read, change).inspect(|_| after_write(write))
            }

            pub fn update(&self, write: Ordering, read: Ordering, change: impl Fn($int) -> $int) {
                self.try_update(write, read, |value| Some(change(value))).unwrap();
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

#[derive(Debug, Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// What arc-swap promises, not how it keeps the promise: a pointer that is accessed with `SeqCst`.
#[derive(Debug)]
pub struct ArcSwap<T> {
    current: AtomicU64,
    /// Behind a lock that loom cannot see, so that it orders nothing.
    versions: parking_lot::Mutex<Vec<Arc<T>>>,
}

impl<T: Default> Default for ArcSwap<T> {
    fn default() -> Self {
        Self { current: AtomicU64::new(0), versions: vec![Arc::default()].into() }
    }
}

impl<T> ArcSwap<T> {
    pub fn load(&self) -> Arc<T> {
        let index = self.current.load(SeqCst);
        self.versions.lock()[index as usize].clone()
    }

    pub fn store(&self, value: Arc<T>) {
        let mut versions = self.versions.lock();
        let index = versions.len();
        versions.push(value);
        drop(versions);
        self.current.store(index as u64, SeqCst);
    }
}

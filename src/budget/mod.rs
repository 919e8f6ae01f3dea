//! The process's budgets of memory and of file descriptors, and each service's share of them.
//!
//! Whatever takes up a resource holds a [`Charge`] on an [`Account`]. An account comes under
//! [`Pressure`] when it has several times what is still free. So the service that uses most feels
//! it first, heavy users end up with equal shares, and there is always room for a light one.

mod container;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::{Mutex, MutexGuard};

pub use container::{MemoryGauge, memory_limit};

/// The last eighth of a budget is for light accounts, and absorbs bursts.
const RESERVE_DIVISOR: u64 = 8;
/// An account is light while it has less than this part of the budget.
const LIGHT_DIVISOR: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// In bytes.
    Memory,
    Descriptors,
}

/// What an account has to do about its use of a resource. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// Close idle connections, and read ahead less.
    Trim,
    /// Take on nothing new.
    Refuse,
    /// Cut streams whose receiver has stalled, and open no connection to a pod.
    Shed,
}

#[derive(Debug)]
pub struct Budget {
    capacity: u64,
    charged: AtomicU64,
    /// What was measured beyond the charges, which are only estimates.
    uncharged: AtomicU64,
    /// What was measured is beyond the capacity.
    is_overdrawn: AtomicBool,
}

/// One budget for each [`Resource`].
#[derive(Debug)]
pub struct Budgets([Budget; 2]);

/// What one service uses. The connections that have yet to name a service share one too.
#[derive(Debug)]
pub struct Account {
    budgets: Arc<Budgets>,
    used: [AtomicU64; 2],
    line: Mutex<()>,
}

/// An amount that counts against an account until this is dropped.
#[derive(Debug)]
pub struct Charge {
    account: Arc<Account>,
    resource: Resource,
    amount: u64,
}

impl Budget {
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn used(&self) -> u64 {
        self.charged.load(Relaxed) + self.uncharged.load(Relaxed)
    }

    /// Whether any account may have to give something back.
    pub fn is_tight(&self) -> bool {
        self.is_overdrawn.load(Relaxed) || self.pressure() > Pressure::None
    }

    /// The pressure on an account that had all the charges, and so the most that any is under.
    fn pressure(&self) -> Pressure {
        self.pressure_on(self.charged.load(Relaxed))
    }

    /// Records how much the process really uses.
    pub fn measured(&self, used: u64) {
        self.is_overdrawn.store(used > self.capacity, Relaxed);
        // Requests keep some room even if something else has taken it all: refusing would not help.
        let most = self.capacity - self.capacity / RESERVE_DIVISOR - self.capacity / LIGHT_DIVISOR;
        self.uncharged.store(used.saturating_sub(self.charged.load(Relaxed)).min(most), Relaxed);
    }

    fn pressure_on(&self, own: u64) -> Pressure {
        let is_light = own < self.capacity / LIGHT_DIVISOR;
        let reserve = if is_light { 0 } else { self.capacity / RESERVE_DIVISOR };
        let free = (self.capacity - reserve).saturating_sub(self.used());
        match own {
            _ if own / 3 < free => Pressure::None,
            _ if own / 4 < free => Pressure::Trim,
            _ if own / 8 < free => Pressure::Refuse,
            _ => Pressure::Shed,
        }
    }
}

impl Budgets {
    pub fn new(memory: u64, descriptors: u64) -> Arc<Self> {
        let budget = |capacity| Budget {
            capacity,
            charged: 0.into(),
            uncharged: 0.into(),
            is_overdrawn: false.into(),
        };
        Arc::new(Self([memory, descriptors].map(budget)))
    }

    pub fn of(&self, resource: Resource) -> &Budget {
        &self.0[resource as usize]
    }

    pub fn open_account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budgets: self.clone(), used: Default::default(), line: Mutex::new(()) })
    }
}

impl Account {
    pub fn used(&self, resource: Resource) -> u64 {
        self.used[resource as usize].load(Relaxed)
    }

    pub fn pressure(&self, resource: Resource) -> Pressure {
        self.budgets.of(resource).pressure_on(self.used(resource))
    }

    /// Whether its stalled streams have to be cut. If memory is overdrawn, the charges have missed
    /// whoever has it, so all have to be.
    pub fn must_shed(&self) -> bool {
        self.pressure(Resource::Memory) == Pressure::Shed
            || self.budgets.of(Resource::Memory).is_overdrawn.load(Relaxed)
    }

    /// The pressure of the resource that it is shortest of.
    pub fn highest_pressure(&self) -> Pressure {
        self.pressure(Resource::Memory).max(self.pressure(Resource::Descriptors))
    }

    /// Lines up those who wait for the pressure to fall, so that only the first keeps looking.
    pub async fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.line.lock().await
    }

    /// Counts an amount against the account. It never fails, so a caller that can do without checks
    /// the [pressure](Self::pressure) first.
    pub fn charge(self: &Arc<Self>, resource: Resource, amount: u64) -> Charge {
        let mut charge = Charge { account: self.clone(), resource, amount: 0 };
        charge.set(amount);
        charge
    }
}

impl Charge {
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn pressure(&self) -> Pressure {
        self.account.pressure(self.resource)
    }

    pub fn set(&mut self, amount: u64) {
        let change = amount.wrapping_sub(std::mem::replace(&mut self.amount, amount));
        if change != 0 {
            self.account.used[self.resource as usize].fetch_add(change, Relaxed);
            self.account.budgets.of(self.resource).charged.fetch_add(change, Relaxed);
        }
    }

    pub fn move_to(&mut self, account: &Arc<Account>) {
        *self = account.charge(self.resource, self.amount);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

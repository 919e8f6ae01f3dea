//! The state that a container keeps across restarts, so that a death cannot cause a restart loop.
//!
//! A death that follows from another carries the origin of that one. Each container acts on an
//! origin once, and never on its own, so every chain of deaths ends however the dependencies run.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::tombstone::TombstoneName;
use crate::init::files;

/// How many origins are kept. Forgetting an older one costs at most one more restart.
const MAX_ORIGINS: usize = 256;

/// The death with which a chain of deaths began.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub name: TombstoneName,
    pub stamp: Timestamp,
}

/// The end of one run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    /// The tombstone's `Died`, or the beginning of a run that left none.
    pub stamp: Timestamp,
    pub origin: Origin,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    pub last: Option<Termination>,
    acted_on: Vec<Origin>,
    /// When a run under kubexit ended, which kept no record of the deaths that it had seen.
    pub acted_until: Option<Timestamp>,
}

impl Termination {
    /// A termination that no other death caused.
    pub fn own(name: &TombstoneName, stamp: Timestamp) -> Self {
        Self { stamp, origin: Origin { name: name.clone(), stamp } }
    }
}

impl History {
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_str(&files::read(path).ok()?).ok()
    }

    pub fn has_acted_on(&self, origin: &Origin) -> bool {
        self.acted_on.contains(origin) || self.acted_until.is_some_and(|end| origin.stamp <= end)
    }

    pub fn act_on(&mut self, origin: Origin) {
        self.acted_on.insert(0, origin);
        self.acted_on.truncate(MAX_ORIGINS);
    }
}

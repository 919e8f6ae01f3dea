//! Consistent hashing with a Maglev table: one look-up finds a session's pod, however many there are.
//!
//! The table depends only on the set of pods, so every replica builds the same one.

use crate::model::StableHash;

/// The table's size. It is a prime, so that every step size visits all entries. Changing it would
/// move every session.
const SIZE: usize = 65_521;
const EMPTY: u16 = u16::MAX;

#[derive(Debug)]
pub struct Maglev(Box<[u16]>);

impl Maglev {
    /// Builds the table. The pods take turns, in the order of their hashes, to claim the next free
    /// entry of their own sequences.
    pub fn new(pods: impl Iterator<Item = StableHash>) -> Self {
        let mut pods: Vec<_> = pods.zip(0..SIZE as u16).collect();
        pods.sort_unstable();
        let sequence = |(StableHash(hash), index)| {
            let (first, step) =
                ((hash >> 32) as usize % SIZE, hash as u32 as usize % (SIZE - 1) + 1);
            (index, first, step)
        };
        let mut sequences: Vec<_> = pods.into_iter().map(sequence).collect();
        let mut table = vec![EMPTY; SIZE];
        for turn in (0..sequences.len()).cycle().take(SIZE) {
            let (index, next, step) = &mut sequences[turn];
            while table[*next] != EMPTY {
                *next = (*next + *step) % SIZE;
            }
            table[*next] = *index;
        }
        Self(table.into())
    }

    /// The indices of pods in the session's order of preference, with repeats.
    pub fn pods_for(&self, session: StableHash) -> impl Iterator<Item = usize> {
        let (before, after) = self.0.split_at((session.0 % SIZE as u64) as usize);
        after.iter().chain(before).map(|it| usize::from(*it))
    }
}

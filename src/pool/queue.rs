//! One pool's queue: requests that wait for a slot, first in, first out.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::backlog::Counted;
use super::picker::Preference;
use super::slot::Slot;
use super::sync::{AtomicU32, Mutex};
use crate::model::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denied {
    /// The port's queue is full.
    ServiceFull,
    ProcessFull,
    Paused,
    Removed,
    /// The workload could not start, so no pod is coming.
    StartFailed,
}

pub type Answer = Result<Slot, Denied>;

/// The time of arrival, and a number that breaks ties.
type Place = (Moment, u64);

#[derive(Debug)]
pub struct Queue {
    /// The number of entries, for those who take no lock.
    length: AtomicU32,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    entries: BTreeMap<Place, Entry>,
    arrivals: u64,
}

#[derive(Debug)]
struct Entry {
    reply: oneshot::Sender<Answer>,
    preference: Preference,
    counted: Counted,
}

/// A place in the queue, which resolves to a slot. Dropping it leaves the queue.
pub struct Ticket {
    queue: Arc<Queue>,
    place: Place,
    reply: oneshot::Receiver<Answer>,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { length: AtomicU32::new(0), state: Mutex::default() })
    }

    pub fn length(&self) -> u32 {
        self.length.load(SeqCst)
    }

    /// When the request at the head arrived.
    pub fn first_arrival(&self) -> Option<Moment> {
        self.state.lock().entries.keys().next().map(|(arrived, _)| *arrived)
    }

    /// Adds a request if `admit`, which is given the queue's length, lets it in.
    pub fn join(
        self: &Arc<Self>,
        arrived: Moment,
        preference: Preference,
        admit: impl FnOnce(u32) -> Result<Counted, Denied>,
    ) -> Result<Ticket, Denied> {
        let mut state = self.state.lock();
        let counted = admit(state.entries.len() as u32)?;
        state.arrivals += 1;
        let (place, (sender, reply)) = ((arrived, state.arrivals), oneshot::channel());
        state.entries.insert(place, Entry { reply: sender, preference, counted });
        self.length.fetch_add(1, SeqCst);
        Ok(Ticket { queue: self.clone(), place, reply })
    }

    /// Gives the request at the head what `answer` has for it. Returns whether there was both.
    ///
    /// An answer whose request has just left goes to `unclaimed`, since dropping a slot dispatches.
    pub fn answer_head(
        &self,
        answer: impl FnOnce(Preference) -> Option<Answer>,
        unclaimed: &mut Vec<Answer>,
    ) -> bool {
        let mut state = self.state.lock();
        let Some(head) = state.entries.first_entry() else { return false };
        let Some(answer) = answer(head.get().preference) else { return false };
        let Entry { reply, counted, .. } = head.remove();
        self.length.fetch_sub(1, SeqCst);
        drop(counted);
        unclaimed.extend(reply.send(answer).err());
        true
    }
}

impl Future for Ticket {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        Pin::new(&mut self.reply).poll(cx).map(|reply| reply.unwrap_or(Err(Denied::Removed)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.queue.state.lock().entries.remove(&self.place).is_some() {
            self.queue.length.fetch_sub(1, SeqCst);
        }
    }
}

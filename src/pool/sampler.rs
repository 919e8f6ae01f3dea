//! Remembers a service's last request and its long ones, so that it can say why it is awake.
//!
//! A busy service is only sampled, and a request is listed as open only once it has lasted a while,
//! so the warm path pays one comparison.

use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use crate::clock::AtomicMoment;
use crate::model::{Moment, RequestSample, RequestSamples};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// The most open requests that are described. Further ones are only counted.
const MAX_LISTED: usize = 64;

#[derive(Debug, Default)]
pub struct RequestSampler {
    next_sample: AtomicMoment,
    last: Mutex<Option<Box<RequestSample>>>,
    open: Mutex<Slab<RequestSample>>,
}

impl RequestSampler {
    pub fn sample(&self, now: Moment, describe: impl FnOnce() -> RequestSample) {
        if self.next_sample.get() <= now
            && let Some(mut last) = self.last.try_lock()
        {
            self.next_sample.set(now + SAMPLE_EVERY);
            *last = Some(describe().into());
        }
    }

    pub(super) fn list(&self, describe: impl FnOnce() -> RequestSample) -> Option<usize> {
        let mut open = self.open.lock();
        (open.len() < MAX_LISTED).then(|| open.insert(describe()))
    }

    pub(super) fn unlist(&self, key: usize) {
        self.open.lock().try_remove(key);
    }

    pub fn samples(&self) -> RequestSamples {
        let open = self.open.lock().iter().map(|(_, sample)| sample.clone()).collect();
        let last = self.last.lock().as_deref().cloned();
        RequestSamples::default().merge(RequestSamples { last, open, ejections: Vec::new() })
    }
}

//! Holds a request in its service's queue until it gets a slot, runs out of time or is abandoned.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::alarm::TICK;
use super::caller::OpenRequest;
use super::limits::STREAM_WINDOW;
use super::refusal::Refusal;
use super::stand_in::StandIn;
use super::upstream::Outbound;
use crate::clock;
use crate::model::{Moment, Timeout};
use crate::routing::{Preference, Route, Slot, Visit, Waiter};

/// The buffers and state of a request that waits, apart from its head and body.
const OVERHEAD_BYTES: u64 = 16 * 1024;
/// For what wakes nobody: a close behind an unread body, or the loss of the last pod.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const ABANDONED: Refusal = Refusal::BadRequest("the caller closed its connection");

/// One request's record of waiting, over all its tries.
pub struct Hold {
    pub arrived: Moment,
    /// When it last began to look for a pod. `queue.timeout` counts from here.
    pub since: Moment,
    is_returning: bool,
    pub waited: Option<Duration>,
}

/// What it takes to keep something waiting.
#[derive(Clone, Copy)]
pub struct Burden {
    bytes: u64,
    /// Whether it has a body, behind which hyper would not see the caller's close.
    hides_close: bool,
    /// After this long it would rather have another answer than wait for a pod to start.
    patience: Timeout,
}

impl Burden {
    /// A plain TCP caller that closes may only be done sending, so it is not taken for gone.
    pub const CONNECTION: Self =
        Self { bytes: OVERHEAD_BYTES, hides_close: false, patience: Timeout::Never };

    pub fn of(request: &Outbound, stand_in: Option<StandIn>) -> Self {
        let patience = stand_in.map_or(Timeout::Never, |it| Timeout::After(it.after()));
        Self { bytes: cost(request), hides_close: request.upload.is_some(), patience }
    }
}

impl Hold {
    pub fn new(arrived: Moment) -> Self {
        Self { arrived, since: arrived, is_returning: false, waited: None }
    }

    fn deadline(&self, route: &Route) -> Moment {
        let policy = route.service.policy();
        policy.queue_timeout.deadline(self.since).min(policy.answer_within.deadline(self.arrived))
    }

    /// Counts another try, if there is time left for one.
    pub fn retry(&mut self, route: &Route) -> Result<(), Refusal> {
        if self.deadline(route) <= clock::now() {
            return Err(Refusal::HoldTimeout);
        }
        self.is_returning = true;
        route.service.counters.retries.add_one();
        Ok(())
    }

    pub async fn wait(
        &mut self,
        route: &Visit,
        open: &mut OpenRequest,
        burden: Burden,
    ) -> Result<Slot, Refusal> {
        let began = clock::now();
        let deadline = self.deadline(route);
        if !route.is_activity() && !route.has_pods() {
            return Err(Refusal::Waking);
        }
        let gives_up_at = burden.patience.deadline(self.arrived);
        let waiter = Waiter {
            preference: Preference::Any,
            arrived: self.arrived,
            bytes: burden.bytes,
            returning: self.is_returning,
            wakes: route.is_activity(),
        };
        let mut ticket = route.enqueue(waiter).map_err(Refusal::Denied)?;
        let caller = Rc::clone(open);
        let mut alarm = caller.worker.alarms.alarm();
        let mut spell = Spell { began, has_waited: false, total: &mut self.waited, route, open };
        poll_fn(|cx| {
            let mut look_at = deadline;
            if burden.hides_close {
                if caller.socket.peer_has_closed() {
                    return Poll::Ready(Err(ABANDONED));
                }
                look_at = deadline.min(clock::now() + LOOK_AGAIN);
            }
            if let Poll::Ready(answer) = Pin::new(&mut ticket).poll(cx) {
                return Poll::Ready(answer.map_err(Refusal::Denied));
            }
            spell.has_waited = true;
            let now = clock::now();
            if now < gives_up_at {
                look_at = look_at.min(gives_up_at.max(now + TICK));
            } else if route.has_pods() {
                look_at = look_at.min(now + LOOK_AGAIN);
            } else {
                return Poll::Ready(Err(Refusal::Waking));
            }
            alarm.poll(cx, look_at).map(|()| Err(Refusal::HoldTimeout))
        })
        .await
    }
}

/// One spell in the queue. It is counted when dropped, so also if the caller gives up.
struct Spell<'a> {
    began: Moment,
    has_waited: bool,
    total: &'a mut Option<Duration>,
    route: &'a Route,
    open: &'a mut OpenRequest,
}

impl Drop for Spell<'_> {
    fn drop(&mut self) {
        if self.has_waited {
            let waited = clock::now() - self.began;
            *self.total.get_or_insert_default() += waited;
            self.route.service.counters.queue_wait.observe(waited);
            self.open.recording.iter_mut().for_each(|recording| recording.held(waited));
        }
    }
}

/// The most memory that the request can take up while it waits.
fn cost(request: &Outbound) -> u64 {
    let headers =
        request.head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    let target = request.head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    // An HTTP/1 body stays in the kernel's buffers, but an HTTP/2 one is read up to its window.
    let body = match &request.upload {
        Some(upload) if request.head.version == http::Version::HTTP_2 => {
            upload.length().unwrap_or(u64::MAX).min(STREAM_WINDOW.into())
        }
        _ => 0,
    };
    OVERHEAD_BYTES + (headers.sum::<usize>() + target) as u64 + body
}

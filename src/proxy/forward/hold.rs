//! Holds a request in its service's queue until it gets a slot, goes to the fallback, runs out of
//! time or is abandoned.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use http::HeaderMap;

use super::deadline;
use super::direct_response::DirectResponse;
use super::local_reply::LocalReply;
use crate::clock;
use crate::model::{Moment, Timeout};
use crate::pool::{ActiveRequest, Denied, Preference, Route, Slot, Waiter};
use crate::proxy::connection::OpenRequest;
use crate::proxy::headers::HeadSize;
use crate::proxy::limits::STREAM_WINDOW;
use crate::proxy::request_body::RequestBody;
use crate::proxy::timer::TICK;
use crate::proxy::upstream::{ConnectionPool, UpstreamRequest};

/// The buffers and state of a request that waits, apart from its head and body.
const OVERHEAD_BYTES: u64 = 16 * 1024;
/// How often to check for the loss of the last pod, or the coming of a fallback's first. Neither
/// wakes the task.
const RECHECK_EVERY: Duration = Duration::from_millis(250);
const AT_ONCE: Timeout = Timeout::After(Duration::ZERO);

/// One request's record of waiting, over all its tries.
pub struct Hold {
    pub arrived: Moment,
    /// When it last began to look for a pod. `queue.timeout` counts from here.
    pub since: Moment,
    pub preference: Preference,
    callers_deadline: Option<Moment>,
    is_returning: bool,
    pub waited: Option<Duration>,
    /// Set while its slot is at a pod of this fallback.
    pub fallback: Option<Box<Route>>,
}

/// What a request costs while it waits, and how long it is willing to.
#[derive(Clone, Copy)]
pub struct HoldTerms<'a> {
    body: Option<&'a RequestBody>,
    bytes: u64,
    /// After this long it would rather have another answer than wait for a pod to start.
    max_wait: Timeout,
}

impl<'a> HoldTerms<'a> {
    pub const CONNECTION: Self =
        Self { body: None, bytes: OVERHEAD_BYTES, max_wait: Timeout::Never };

    pub fn of(request: &'a UpstreamRequest, direct_response: Option<DirectResponse>) -> Self {
        let body = request.body.as_ref().map_or(0, RequestBody::memory).min(STREAM_WINDOW.into());
        let bytes = OVERHEAD_BYTES + HeadSize::of(&request.head).memory() + body;
        let max_wait = direct_response.map_or(Timeout::Never, |it| Timeout::After(it.after()));
        Self { body: request.body.as_ref(), bytes, max_wait }
    }
}

impl Hold {
    pub fn new(arrived: Moment, preference: Preference) -> Self {
        let (since, callers_deadline) = (arrived, None);
        let (waited, fallback) = (None, None);
        Self { arrived, since, preference, callers_deadline, is_returning: false, waited, fallback }
    }

    /// A slot at once, if there is one.
    pub fn try_slot(&mut self, route: &Route) -> Option<Slot> {
        // One that is sent to a silent pod again and again never comes to the queue.
        let is_due =
            self.is_returning && !route.has_pods() && self.fallback_at(route) <= clock::now();
        let diverted = is_due.then(|| divert(route, &mut self.fallback));
        diverted.flatten().or_else(|| route.try_slot(self.preference))
    }

    fn fallback_at(&self, route: &Route) -> Moment {
        route.fallback().map_or(Moment::NEVER, |it| it.after.deadline(self.since))
    }

    /// Notes the deadline that the caller gave, once time has begun to pass.
    pub fn read_deadline(&mut self, headers: &HeaderMap) {
        self.callers_deadline.get_or_insert_with(|| deadline::read(headers, self.arrived));
    }

    /// Tells the pod what is left of the caller's time.
    pub fn write_deadline(&self, headers: &mut HeaderMap, now: Moment) {
        if let Some(deadline) = self.callers_deadline.filter(|it| *it < Moment::NEVER) {
            deadline::write(headers, deadline - now);
        }
    }

    fn deadline(&self, route: &Route) -> Moment {
        let policy = route.service.policy();
        let own = policy.queue_timeout.deadline(self.since);
        let callers = self.callers_deadline.unwrap_or(Moment::NEVER);
        own.min(policy.answer_within.deadline(self.arrived)).min(callers)
    }

    /// Waits while no file descriptor is to be had for a connection to a pod.
    pub async fn wait_for_socket(
        &self,
        route: &Route,
        pool: &ConnectionPool,
    ) -> Result<(), LocalReply> {
        tokio::select! {
            biased;
            () = pool.make_room(&route.service) => Ok(()),
            () = clock::sleep_until(self.deadline(route)) => Err(LocalReply::OverBudget),
        }
    }

    /// Counts another try, if there is time left for one.
    pub fn retry(&mut self, route: &Route) -> Result<(), LocalReply> {
        if self.deadline(route) <= clock::now() {
            return Err(LocalReply::HoldTimeout);
        }
        (self.is_returning, self.fallback) = (true, None);
        route.service.counters.retries.add_one();
        Ok(())
    }

    /// Waits for a slot. Where it would fail for lack of a pod, the fallback gets it sooner.
    pub async fn wait(
        &mut self,
        route: &ActiveRequest,
        open: &mut OpenRequest,
        terms: HoldTerms<'_>,
    ) -> Result<Slot, LocalReply> {
        let outcome = self.wait_in_queue(route, open, terms).await;
        let has_time = self.callers_deadline.is_none_or(|it| clock::now() < it);
        outcome.or_else(|reply| match reply {
            LocalReply::HoldTimeout
            | LocalReply::Denied(Denied::ServiceFull | Denied::ProcessFull | Denied::StartFailed)
                if has_time =>
            {
                divert(route, &mut self.fallback).ok_or(reply)
            }
            _ => Err(reply),
        })
    }

    async fn wait_in_queue(
        &mut self,
        route: &ActiveRequest,
        open: &mut OpenRequest,
        terms: HoldTerms<'_>,
    ) -> Result<Slot, LocalReply> {
        let began = clock::now();
        let deadline = self.deadline(route);
        if !route.is_activity() && terms.max_wait == AT_ONCE && !route.has_pods() {
            return Err(LocalReply::Waking);
        }
        let (gives_up_at, fallback_at) =
            (terms.max_wait.deadline(self.arrived), self.fallback_at(route));
        let waiter = Waiter {
            preference: self.preference,
            arrived: self.arrived,
            bytes: terms.bytes,
            returning: self.is_returning,
            wakes: route.is_activity(),
        };
        let mut ticket = route.enqueue(waiter).map_err(LocalReply::Denied)?;
        let mut timer = open.worker.timers.timer();
        let mut queue_time =
            QueueTime { began, has_waited: false, total: &mut self.waited, route, open };
        poll_fn(|cx| {
            terms.body.inspect(|body| body.compact());
            let mut look_at = deadline;
            if let Poll::Ready(answer) = Pin::new(&mut ticket).poll(cx) {
                return Poll::Ready(answer.map_err(LocalReply::Denied));
            }
            queue_time.has_waited = true;
            let now = clock::now();
            if now < fallback_at {
                look_at = look_at.min(fallback_at.max(now + TICK));
            } else if let Some(slot) = divert(route, &mut self.fallback) {
                return Poll::Ready(Ok(slot));
            } else {
                look_at = look_at.min(now + RECHECK_EVERY);
            }
            if now < gives_up_at {
                look_at = look_at.min(gives_up_at.max(now + TICK));
            } else if route.has_pods() {
                look_at = look_at.min(now + RECHECK_EVERY);
            } else {
                return Poll::Ready(Err(LocalReply::Waking));
            }
            timer.poll(cx, look_at).map(|()| Err(LocalReply::HoldTimeout))
        })
        .await
    }
}

/// A slot at the route's fallback, which is noted in `taken`. It is never waited for.
fn divert(route: &Route, taken: &mut Option<Box<Route>>) -> Option<Slot> {
    let fallback = route.fallback()?;
    let route = Route::new(fallback.service.clone(), fallback.port.clone());
    route.try_slot(Preference::Any).inspect(|_| *taken = Some(route.into()))
}

/// One stay in the queue. It is counted when dropped, so also if the caller gives up.
struct QueueTime<'a> {
    began: Moment,
    has_waited: bool,
    total: &'a mut Option<Duration>,
    route: &'a Route,
    open: &'a mut OpenRequest,
}

impl Drop for QueueTime<'_> {
    fn drop(&mut self) {
        if self.has_waited {
            let waited = clock::now() - self.began;
            *self.total.get_or_insert_default() += waited;
            self.route.service.counters.queue_wait.observe(waited);
            self.open.recording.iter_mut().for_each(|recording| recording.held(waited));
        }
    }
}

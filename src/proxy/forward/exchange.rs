//! The life of a request: take a slot, send, and decide what to do about a failure.
//!
//! A request that provably reached no pod is tried again, whatever its method. One that a pod may
//! have executed is repeated only if it is idempotent and no response began.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::header::{HOST, TE};
use http::{HeaderValue, Method, Response, Version};

use super::direct_response::DirectResponse;
use super::hold::{Hold, HoldTerms};
use super::in_flight::{InFlight, sample};
use super::local_reply::{LocalReply, ReplyFormat};
use super::relay::relay;
use super::response_body::ResponseBody;
use super::session::{self, NewCookie};
use super::websocket;
use crate::clock;
use crate::model::Moment;
use crate::pool::{ActiveRequest, DialError, Outcome, Preference, Slot};
use crate::proxy::connection::OpenRequest;
use crate::proxy::request_body::RequestBody;
use crate::proxy::upstream::{
    self, Attempt, Failure, OnInterim, Reuse, Upgrade, UpstreamRequest, UpstreamResponse,
};
use crate::proxy::{headers, limits};

/// After this many closed connections or refused streams, the pod counts as unreachable.
const MAX_UNSENT: u32 = 8;
/// The most interim responses that are passed on. Nothing else would bound them.
const MAX_INTERIM: u32 = 16;
/// A pod that gives up on a body of which nothing has come for so long is not to blame.
const STALLED_BODY: Duration = Duration::from_secs(1);

/// A request that is well formed and has a service to go to.
pub struct Exchange {
    request: Box<UpstreamRequest>,
    active: ActiveRequest,
    open: OpenRequest,
    hold: Hold,
    direct_response: Option<DirectResponse>,
    new_cookie: Option<Box<NewCookie>>,
    reuse: Reuse,
    /// Tries that a pod may have executed, and tries that it provably did not.
    lost: u32,
    unsent: u32,
}

impl Exchange {
    /// Starts an exchange. `direct_response` is for a request that a `noWake` rule matches.
    pub fn new(
        mut request: Box<UpstreamRequest>,
        active: ActiveRequest,
        open: OpenRequest,
        arrived: Moment,
        direct_response: Option<DirectResponse>,
    ) -> Box<Self> {
        let head = &mut request.head;
        let hop = headers::strip_hop_by_hop(&mut head.headers);
        if hop.takes_trailers {
            head.headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        if head.method == Method::CONNECT {
            websocket::ask_to_upgrade(head);
            request.upgrade = Some(Upgrade::Stream);
        } else if let Some(protocols) = hop.upgrade.filter(|_| head.version == Version::HTTP_11) {
            headers::ask_to_upgrade(&mut head.headers, protocols);
            request.upgrade = Some(Upgrade::Connection);
        }
        if !open.is_trusted() {
            headers::strip_forwarding(&mut head.headers);
        }
        headers::add_forwarded_for(&mut head.headers, open.forwarded_for());
        if request.came_over_tls {
            headers::add_forwarded_https(&mut head.headers);
        }
        if let Some(filter) = open.filter() {
            filter.rewrite(head);
        }
        let reuse = if head.method.is_idempotent() { Reuse::Any } else { Reuse::Recent };
        let (preference, new_cookie) = match open.logins.preference(&active) {
            Preference::Any => {
                session::of_request(&active.service, &head.headers).unwrap_or_default()
            }
            login => (login, None),
        };
        let hold = Hold::new(arrived, preference);
        Box::new(Self {
            request,
            active,
            open,
            hold,
            direct_response,
            new_cookie,
            reuse,
            lost: 0,
            unsent: 0,
        })
    }

    pub async fn run(mut self: Box<Self>, on_interim: OnInterim<'_>) -> Response<ResponseBody> {
        let count = Cell::new(0);
        let on_interim = |mut interim: Response<()>| {
            if count.get() < MAX_INTERIM {
                count.set(count.get() + 1);
                headers::strip_hop_by_hop(interim.headers_mut());
                on_interim(interim);
            }
        };
        let outcome = self.try_pods(&on_interim).await;
        self.respond(outcome)
    }

    async fn try_pods(
        &mut self,
        on_interim: OnInterim<'_>,
    ) -> Result<(Box<UpstreamResponse>, Slot), LocalReply> {
        if !headers::add_loop_header(&mut self.request.head.headers, &self.active.service.loop_id) {
            return Err(LocalReply::Loop);
        }
        let mut now = self.hold.arrived;
        loop {
            let mut slot = match self.hold.try_slot(&self.active) {
                Some(slot) => slot,
                None => {
                    let slot = Box::pin(self.wait()).await?;
                    now = clock::now();
                    slot
                }
            };
            self.prepare(&slot, now);
            slot.begin(now);
            match self.send(&mut slot, now, on_interim).await {
                Ok(response) => {
                    // A pod cannot be blamed for the time that a long upload takes.
                    let sent = self.request.body.as_ref().map_or(now, |it| it.last_read().max(now));
                    let answered = clock::now();
                    slot.report(Outcome::of_response(&response.head, answered - sent));
                    self.active
                        .service
                        .counters
                        .response_start
                        .observe(answered - self.hold.arrived);
                    return Ok((response, slot));
                }
                Err(failure) => Box::pin(self.recover(failure, slot, now)).await?,
            }
            now = clock::now();
        }
    }

    async fn wait(&mut self) -> Result<Slot, LocalReply> {
        let (head, service) = (&self.request.head, &self.active.service);
        self.direct_response =
            self.direct_response.or_else(|| DirectResponse::waiting_page(head, service));
        self.active.list_as_open(|| sample(head, &self.open, self.hold.arrived));
        self.hold.read_deadline(&head.headers);
        let terms = HoldTerms::of(&self.request, self.direct_response);
        self.hold.wait(&self.active, &mut self.open, terms).await
    }

    /// Changes what depends on the pod and on the time.
    fn prepare(&mut self, slot: &Slot, now: Moment) {
        let headers = &mut self.request.head.headers;
        if self.open.filter().is_some() {
            headers.insert(HOST, self.open.worker.pool.authority(slot));
        }
        self.hold.write_deadline(headers, now);
        let logs_in = headers::logs_in_connection(headers);
        self.request.login = self.open.logins.at(&self.active, slot, logs_in);
    }

    fn respond(
        self,
        outcome: Result<(Box<UpstreamResponse>, Slot), LocalReply>,
    ) -> Response<ResponseBody> {
        let Self { request, active, mut open, hold, direct_response, new_cookie, .. } = self;
        let mut response = match outcome {
            Ok((mut response, slot)) => {
                if hold.fallback.is_some() {
                    active.service.counters.fallbacks.add_one();
                    headers::mark_as_fallback(&mut response.head.headers);
                } else {
                    active.service.counters.responses.count(response.head.status);
                    new_cookie.inspect(|it| it.set(&mut response.head.headers));
                }
                open.answered(response.head.status, &response.head.headers);
                relay(response, request, InFlight { slot, active, open, arrived: hold.arrived })
            }
            Err(reply) => {
                let response = match direct_response.filter(|_| reply == LocalReply::Waking) {
                    Some(direct) => {
                        direct.respond(&active.service, &open.worker.shared.settings.waiting_page)
                    }
                    None => {
                        reply.count(&active.service);
                        reply.respond(ReplyFormat::of(&request.head.headers))
                    }
                };
                open.answered(response.status(), response.headers());
                response
            }
        };
        if let Some(waited) = hold.waited
            && let Ok(timing) = format!("wakegate-hold;dur={}", waited.as_millis()).try_into()
        {
            response.headers_mut().append("server-timing", timing);
        }
        response
    }

    /// One try, until the head of the response.
    async fn send(
        &self,
        slot: &mut Slot,
        now: Moment,
        on_interim: OnInterim<'_>,
    ) -> Result<Box<UpstreamResponse>, Failure> {
        let (worker, request) = (&self.open.worker, &*self.request);
        let policy = self.active.service.policy();
        let (timeout, answer_by) =
            (policy.response_start, policy.answer_within.deadline(self.hold.arrived));
        let endpoint = slot.endpoint().clone();
        let attempt = Attempt { request, reuse: self.reuse, now, on_interim };
        let protocol = self.hold.fallback.as_deref().unwrap_or(&self.active).port.protocol;
        let mut sending = pin!(upstream::send(&worker.pool, slot, protocol, attempt));
        let mut timer = worker.timers.timer();
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = sending.as_mut().poll(cx) {
                return Poll::Ready(outcome);
            }
            request.body.iter().for_each(RequestBody::compact);
            if request.body.as_ref().is_some_and(RequestBody::must_be_shed) {
                return Poll::Ready(Err(Failure::Shed));
            }
            let last_read = request.body.as_ref().map_or(now, RequestBody::last_read);
            let (late_at, cut_at) =
                (timeout.deadline(last_read.max(now)).min(answer_by), endpoint.cut_at());
            let long_at = worker.timers.once_past(now + limits::LONG_REQUEST, || {
                self.active.list_as_open(|| sample(&request.head, &self.open, self.hold.arrived));
            });
            timer.poll_movable(cx, late_at.min(cut_at).min(long_at)).map(|()| {
                Err(if late_at <= cut_at { Failure::Timeout } else { Failure::EndpointRemoved })
            })
        })
        .await
    }

    /// Handles a failed try. Returns `Ok` if the request is to be tried again.
    async fn recover(
        &mut self,
        failure: Failure,
        mut slot: Slot,
        began: Moment,
    ) -> Result<(), LocalReply> {
        tracing::debug!(service = %self.active.service.id, "a try failed: {failure}");
        self.check_body(&failure, began)?;
        self.unsent += u32::from(matches!(failure, Failure::Unsent));
        if failure.is_unreachable() || self.unsent > MAX_UNSENT {
            slot.report(Outcome::Unreachable);
        } else if let Some(error) = failure.pod_error() {
            slot.report(Outcome::Failed(error));
        }
        // A connection that was merely closed is no reason for a session to leave its pod.
        let is_closed = matches!(failure, Failure::Unsent | Failure::Lost { was_reused: true, .. });
        if !(is_closed && matches!(self.hold.preference, Preference::Session(_))) {
            self.hold.preference = Preference::Avoid(slot.endpoint().key());
        }
        self.hold.read_deadline(&self.request.head.headers);
        let can_replay = self.request.body.as_ref().is_none_or(RequestBody::rewind);
        match failure {
            Failure::Timeout => return Err(LocalReply::ResponseTimeout),
            Failure::Shed => return Err(LocalReply::OverBudget),
            Failure::HeadTooLarge => return Err(LocalReply::HeadTooLargeForPod),
            Failure::InvalidResponse(_) => {
                return Err(LocalReply::UpstreamFailed("the service sent an invalid response"));
            }
            Failure::Dial(DialError::OutOfSockets(_)) => {
                drop(slot);
                self.hold.wait_for_socket(&self.active, &self.open.worker.pool).await?;
            }
            Failure::Dial(_) | Failure::Handshake(_) | Failure::Unsent if can_replay => {}
            _ => self.repeat(&failure, can_replay)?,
        }
        self.hold.retry(&self.active)
    }

    /// Fails if the try failed through its caller, who broke off its body or let it stall.
    fn check_body(&self, failure: &Failure, began: Moment) -> Result<(), LocalReply> {
        let Some(body) = &self.request.body else { return Ok(()) };
        if body.is_broken() {
            return Err(LocalReply::BadRequest("the request's body broke off or is malformed"));
        }
        // A body of no declared length may be a stream, in which silence is normal.
        let is_stream = body.length().is_none();
        let has_stalled = body.awaits_caller()
            && match failure {
                Failure::Timeout => !is_stream || self.request.head.version < Version::HTTP_2,
                Failure::Lost { is_silent: false, .. } => {
                    !is_stream && body.last_read().max(began) + STALLED_BODY <= clock::now()
                }
                _ => false,
            };
        if has_stalled { Err(LocalReply::BodyTimeout) } else { Ok(()) }
    }

    /// Decides on a request that a pod may have executed.
    fn repeat(&mut self, failure: &Failure, can_replay: bool) -> Result<(), LocalReply> {
        let service = &self.active.service;
        let failed = Err(LocalReply::UpstreamFailed("the service failed before it answered"));
        if !(can_replay && self.request.head.method.is_idempotent()) {
            service.counters.unrepeatable.add_one();
            return failed;
        }
        self.lost += 1;
        // A pod may close an idle connection at any time. That is no sign of trouble, so it is
        // not charged to the budget; and it cannot recur, because the next connection is new.
        let is_routine = matches!(failure, Failure::Lost { was_reused: true, .. });
        if self.lost >= limits::TRIES || !(is_routine || service.may_retry()) {
            return failed;
        }
        self.reuse = Reuse::None;
        self.hold.since = clock::now();
        Ok(())
    }
}

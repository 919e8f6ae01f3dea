//! The life of a request: take a slot, send, and decide what to do about a failure.
//!
//! A request that provably reached no pod is tried again, whatever its method. One that a pod may
//! have executed is repeated only if it is idempotent and no response began.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use http::header::{HOST, TE};
use http::{HeaderValue, Response, Version};

use super::caller::{Caller, OpenRequest};
use super::edge::Routed;
use super::hold::{Burden, Hold};
use super::refusal::{Dialect, Refusal};
use super::reply::{self, InFlight, Reply, glimpse};
use super::stand_in::StandIn;
use super::upload::Upload;
use super::upstream::{self, Download, Failure, Outbound, Reuse};
use super::{headers, limits};
use crate::clock;
use crate::model::Moment;
use crate::routing::{Preference, Slot, Visit};

/// After this many closed connections or refused streams, the pod counts as unreachable.
const MOST_UNSENT: u32 = 8;

struct Exchange {
    request: Outbound,
    visit: Visit,
    open: OpenRequest,
    hold: Hold,
    stand_in: Option<StandIn>,
    reuse: Reuse,
    preference: Preference,
    /// Tries that a pod may have executed, and tries that it provably did not.
    lost: u32,
    unsent: u32,
}

/// The future is boxed because it is large, and every layer above would copy it.
pub fn forward(routed: Routed) -> Pin<Box<impl Future<Output = Response<Reply>>>> {
    let dialect = Dialect::of(&routed.request);
    let mut exchange = Exchange::new(routed);
    Box::pin(async move {
        let outcome = exchange.run().await;
        exchange.respond(outcome, dialect)
    })
}

impl Exchange {
    fn new(Routed { request, visit, open, arrived, stand_in }: Routed) -> Self {
        let (mut head, body) = request.into_parts();
        let hop = headers::strip_hop_by_hop(&mut head.headers);
        if hop.takes_trailers {
            head.headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        let upgrade = hop.upgrade.filter(|_| head.version == Version::HTTP_11);
        let is_upgrade = upgrade.is_some();
        if let Some(protocols) = upgrade {
            headers::ask_to_upgrade(&mut head.headers, protocols);
        }
        if !open.is_trusted() {
            headers::strip_forwarding(&mut head.headers);
        }
        headers::add_forwarded_for(&mut head.headers, open.forwarded_for());
        if let Some(convention) = open.convention() {
            convention.rewrite(&mut head);
        }
        let reuse = if head.method.is_idempotent() { Reuse::Any } else { Reuse::Recent };
        Self {
            request: Outbound { head, upload: Upload::new(body, &open), is_upgrade },
            visit,
            open,
            hold: Hold::new(arrived),
            stand_in,
            reuse,
            preference: Preference::Any,
            lost: 0,
            unsent: 0,
        }
    }

    async fn run(&mut self) -> Result<(Response<Download>, Slot), Refusal> {
        if !headers::add_pass(&mut self.request.head.headers, &self.visit.service.mark) {
            return Err(Refusal::Loop);
        }
        let mut now = self.hold.arrived;
        loop {
            let mut slot = match self.visit.try_slot(self.preference) {
                Some(slot) => slot,
                None => {
                    let slot = Box::pin(self.wait()).await?;
                    now = clock::now();
                    slot
                }
            };
            if self.open.convention().is_some() {
                let authority = self.open.worker.pool.authority(&slot);
                self.request.head.headers.insert(HOST, authority);
            }
            match self.send(&mut slot, now).await {
                Ok(response) => {
                    slot.answered();
                    return Ok((response, slot));
                }
                Err(failure) => Box::pin(self.recover(failure, slot)).await?,
            }
            now = clock::now();
        }
    }

    async fn wait(&mut self) -> Result<Slot, Refusal> {
        let (head, service) = (&self.request.head, &self.visit.service);
        self.stand_in = self.stand_in.or_else(|| StandIn::waiting_page(head, service));
        self.visit.lasts(|| glimpse(head, self.hold.arrived));
        self.hold.wait(&self.visit, &mut self.open, Burden::of(&self.request, self.stand_in)).await
    }

    fn respond(
        self,
        outcome: Result<(Response<Download>, Slot), Refusal>,
        dialect: Dialect,
    ) -> Response<Reply> {
        let Self { request, visit, mut open, hold, stand_in, .. } = self;

        let mut response = match outcome {
            Ok((response, slot)) => {
                visit.service.counters.responses.count(response.status());
                visit.service.counters.response_start.observe(clock::now() - hold.arrived);
                open.answered(&response);
                let in_flight = InFlight { slot, visit, open, arrived: hold.arrived };
                reply::relay(response, request, in_flight, dialect)
            }
            Err(refusal) => {
                let response = match stand_in.filter(|_| refusal == Refusal::Waking) {
                    Some(stand_in) => {
                        stand_in.respond(&visit.service, &open.worker.shared.settings.waiting_page)
                    }
                    None => {
                        refusal.count(&visit.service);
                        refusal.respond(dialect)
                    }
                };
                open.answered(&response);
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
    async fn send(&self, slot: &mut Slot, now: Moment) -> Result<Response<Download>, Failure> {
        let caller: &Caller = &self.open;
        let policy = self.visit.service.policy();
        let (timeout, answer_by) =
            (policy.response_start, policy.answer_within.deadline(self.hold.arrived));
        let endpoint = slot.endpoint().clone();
        let (pool, protocol) = (&caller.worker.pool, self.visit.port.protocol);
        let mut sending =
            pin!(upstream::send(pool, slot, protocol, &self.request, self.reuse, now));
        let mut alarm = caller.worker.alarms.alarm();
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = sending.as_mut().poll(cx) {
                return Poll::Ready(outcome);
            }
            // A pod cannot be blamed for the time that a long upload takes.
            let last_read = self.request.upload.as_ref().map_or(now, Upload::last_read);
            let (late_at, cut_at) =
                (timeout.deadline(last_read.max(now)).min(answer_by), endpoint.cut_at());
            let long_at = caller.worker.alarms.once_past(now + limits::LONG_REQUEST, || {
                self.visit.lasts(|| glimpse(&self.request.head, self.hold.arrived));
            });
            alarm
                .poll_movable(cx, late_at.min(cut_at).min(long_at))
                .map(|()| Err(if late_at <= cut_at { Failure::Late } else { Failure::Departed }))
        })
        .await
    }

    /// Returns `Ok` if the request is to be tried again.
    async fn recover(&mut self, failure: Failure, mut slot: Slot) -> Result<(), Refusal> {
        tracing::debug!(service = %self.visit.service.id, "a try failed: {failure}");
        if self.request.upload.as_ref().is_some_and(Upload::is_broken) {
            return Err(Refusal::BadRequest("the request's body broke off or is malformed"));
        }
        self.unsent += u32::from(matches!(failure, Failure::Unsent));
        if failure.is_unreachable() || self.unsent > MOST_UNSENT {
            slot.missed();
        }
        self.preference = Preference::Avoid(slot.endpoint().key());
        let can_replay = self.request.upload.as_ref().is_none_or(Upload::rewind);
        match failure {
            Failure::Late => return Err(Refusal::ResponseTimeout),
            Failure::Garbled(_) => {
                return Err(Refusal::UpstreamFailed("the service sent an invalid response"));
            }
            Failure::OutOfSockets(_) => self.open.worker.pool.make_room().await,
            Failure::Unreachable(_) | Failure::Unsent if can_replay => {}
            _ => self.repeat(&failure, can_replay)?,
        }
        self.hold.retry(&self.visit)
    }

    /// Decides on a request that a pod may have executed.
    fn repeat(&mut self, failure: &Failure, can_replay: bool) -> Result<(), Refusal> {
        let service = &self.visit.service;
        let failed = Err(Refusal::UpstreamFailed("the service failed before it answered"));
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

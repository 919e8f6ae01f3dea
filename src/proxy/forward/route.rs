//! A request's way in: it is checked, given its service, and counted.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http::Response;
use http::request::Parts;

use super::check::check;
use super::direct_response::DirectResponse;
use super::exchange::Exchange;
use super::local_reply::{LocalReply, ReplyFormat};
use super::response_body::ResponseBody;
use crate::budget::Resource;
use crate::clock;
use crate::model::{Protocol, RequestSample};
use crate::pool::{ActiveRequest, Route};
use crate::proxy::connection::Downstream;
use crate::proxy::filter::ConcurrencyGuard;
use crate::proxy::headers::HeadSize;
use crate::proxy::request_body::{RequestBody, Source};
use crate::proxy::shared::Stage;
use crate::proxy::upstream::{OnInterim, RawHead, UpstreamRequest};

/// The memory of an open request, apart from its head and bodies.
const REQUEST_BYTES: u64 = 8 * 1024;

/// A request that has been routed, or the answer to one that goes no further.
///
/// Requests and responses are boxed throughout, since every layer would copy them.
pub struct Forwarding(Result<Box<Exchange>, Box<Response<ResponseBody>>>);

impl Forwarding {
    /// Checks and routes a request. `raw_head` is from an HTTP/1 caller.
    pub fn begin(
        downstream: &Rc<Downstream>,
        head: Parts,
        body: Source,
        raw_head: Option<RawHead>,
    ) -> Self {
        Self(route(downstream, head, body, raw_head))
    }

    /// Resolves to the response of a pod, or to one of wakegate's own.
    pub async fn response(self, on_interim: OnInterim<'_>) -> Response<ResponseBody> {
        match self.0 {
            Ok(exchange) => exchange.run(on_interim).await,
            Err(response) => *response,
        }
    }
}

fn route(
    downstream: &Rc<Downstream>,
    mut head: Parts,
    body: Source,
    raw_head: Option<RawHead>,
) -> Result<Box<Exchange>, Box<Response<ResponseBody>>> {
    let arrived = clock::now();
    let mut open = downstream.open_request(arrived);
    let (shared, filter) = (&downstream.worker.shared, downstream.filter());
    if let Some(answer) =
        filter.and_then(|it| it.answer(&head.headers, downstream.stage() >= Stage::Leaving))
    {
        return Err(Box::new(answer.map(ResponseBody::text)));
    }
    let size = raw_head.as_ref().map_or_else(|| HeadSize::of(&head), |it| it.names.size());
    let found = check(&head, size, raw_head.as_ref()).and_then(|it| find(downstream, &head, it));
    if let Some(telemetry) = &shared.settings.telemetry {
        let service = found.as_ref().ok().map(|route| &route.service.id);
        open.recording = telemetry.record(&mut head, downstream.peer(), service, arrived);
    }
    let route = match found {
        Ok(route) if open.admit(&route.service.account) => route,
        refused => {
            let errors = refused.as_ref().map_or(&*shared.errors, |it| &it.service.counters.errors);
            let reply = refused.as_ref().err().copied().unwrap_or(LocalReply::OverBudget);
            errors.count(reply.kind());
            let response = reply.respond(ReplyFormat::of(&head.headers));
            open.answered(response.status(), response.headers());
            return Err(Box::new(response));
        }
    };

    let (service, peer) = (&route.service, downstream.peer());
    let direct_response = service.no_wake(&head).map(DirectResponse::NoWake);
    let active = if direct_response.is_some() || service.is_member(peer) {
        ActiveRequest::begin_passive(route)
    } else {
        service.sampler.sample(arrived, || RequestSample::of(&head, peer, SystemTime::now()));
        ActiveRequest::begin(route)
    };
    open.concurrency_guard = filter.map(|it| ConcurrencyGuard::enter(it, &active.service, arrived));
    let account = &active.service.account;
    let memory = account.charge(Resource::Memory, REQUEST_BYTES + size.memory());
    let body = RequestBody::new(body, &head.headers, account);
    let came_over_tls = downstream.socket.is_tls();
    let request = Box::new(UpstreamRequest {
        head,
        body,
        raw_head,
        came_over_tls,
        upgrade: None,
        login: None,
        memory,
    });
    Ok(Exchange::new(request, active, open, arrived, direct_response))
}

fn find(downstream: &Downstream, head: &Parts, host: &[u8]) -> Result<Arc<Route>, LocalReply> {
    if downstream.is_over_limit() {
        return Err(LocalReply::Overloaded);
    }
    let table = &downstream.worker.shared.table;
    let route = match downstream.filter() {
        Some(filter) => filter.find(&head.headers, host, table),
        None => downstream.listener_route().or_else(|| table.find_for(host, head)),
    };
    match route {
        Some(route)
            if route.port.protocol == Protocol::Tcp && downstream.origin().listener().is_none() =>
        {
            Err(LocalReply::Misdirected)
        }
        Some(route) => Ok(route),
        None if host.is_empty() => Err(LocalReply::BadRequest("the request names no host")),
        None if downstream.filter().is_none() && table.find(host).is_some() => {
            Err(LocalReply::NoMatch)
        }
        None => Err(LocalReply::UnknownHost),
    }
}

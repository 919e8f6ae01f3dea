//! A connection to a plain TCP port: it is held like a request, and then piped to a pod.
//!
//! Nothing is read from the caller before a pod has accepted, so any failure until then can be
//! tried again. A caller that cannot be served is reset.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::hold::{Hold, HoldTerms};
use super::in_flight::InFlight;
use super::local_reply::LocalReply;
use super::tunnel::Tunnel;
use crate::clock;
use crate::model::RequestSample;
use crate::pool::{ActiveRequest, DialError, Preference, Route, Slot};
use crate::proxy::close::ResetOnDrop;
use crate::proxy::connection::{Downstream, OpenRequest};
use crate::proxy::socket::{Raw, Socket};
use crate::proxy::upstream::{self, Failure};

pub async fn tcp(downstream: &Rc<Downstream>, route: Arc<Route>) {
    let arrived = clock::now();
    let mut open = downstream.open_request(arrived);
    let active = ActiveRequest::begin(route);
    let describe = || RequestSample::of_connection(&active.port.name, SystemTime::now());
    active.service.sampler.sample(clock::now(), describe);
    active.list_as_open(describe);
    let reset = ResetOnDrop::new(&downstream.socket);
    match connect(&mut open, &active).await {
        Ok((socket, slot)) => {
            reset.disarm();
            let pod = Raw { socket, unread: Bytes::new() };
            Tunnel::new(pod, InFlight { slot, active, open, arrived }).run(Bytes::new()).await;
        }
        Err(reply) => reply.count(&active.service),
    }
}

async fn connect(
    open: &mut OpenRequest,
    route: &ActiveRequest,
) -> Result<(Socket, Slot), LocalReply> {
    let account = &route.service.account;
    if open.is_over_limit() || !open.admit(account) {
        return Err(LocalReply::Overloaded);
    }
    let mut hold = Hold::new(clock::now(), Preference::Any);
    loop {
        let mut slot = match route.try_slot(hold.preference) {
            Some(slot) => slot,
            None => hold.wait(route, open, HoldTerms::CONNECTION).await?,
        };
        hold.preference = Preference::Avoid(slot.endpoint().key());
        match upstream::dial_raw(&mut slot, account).await {
            Ok(socket) => return Ok((socket, slot)),
            Err(Failure::Dial(DialError::Unreachable(_))) => {}
            Err(_) => {
                drop(slot);
                hold.wait_for_socket(route, &open.worker.pool).await?;
            }
        }
        hold.retry(route)?;
    }
}

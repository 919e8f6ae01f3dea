//! A connection to a plain TCP port: it is held like a request, and then piped to a pod.
//!
//! Nothing is sent on before a pod has accepted, so any failure until then can be
//! tried again. A caller that cannot be served is reset.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::hold::{Hold, HoldTerms};
use super::in_flight::{InFlight, activate_connection};
use super::local_reply::LocalReply;
use super::session;
use super::tunnel::Tunnel;
use crate::clock;
use crate::model::WakeOn;
use crate::pool::{ActiveRequest, DialError, Preference, Route, Slot};
use crate::proxy::close::ResetOnDrop;
use crate::proxy::connection::{Downstream, OpenRequest};
use crate::proxy::socket::{Raw, Socket};
use crate::proxy::upstream::{self, Failure};

/// Serves a connection to a tcp port. `unread` is what has been read from the caller already.
pub async fn tcp(downstream: &Rc<Downstream>, route: Arc<Route>, unread: Bytes) {
    let arrived = clock::now();
    let mut open = downstream.open_request(arrived);
    let active = ActiveRequest::begin_passive(route);
    let reset = ResetOnDrop::new(&downstream.socket);
    let mut awaits_data = active.port.wake_on == WakeOn::Data && unread.is_empty();
    if !awaits_data {
        activate_connection(&active, downstream);
    }
    // It is connected before its first byte, since the pod may be the one to speak first.
    let connected = {
        let mut connecting = pin!(connect(&mut open, &active));
        tokio::select! {
            biased;
            has_data = downstream.socket.has_data(), if awaits_data => {
                if !has_data {
                    return reset.disarm();
                }
                awaits_data = false;
                activate_connection(&active, downstream);
                connecting.await
            }
            connected = &mut connecting => connected,
        }
    };
    match connected {
        Ok((socket, slot)) => {
            reset.disarm();
            active.stays_open();
            let pod = Raw { socket, unread: Bytes::new() };
            let mut tunnel = Tunnel::new(pod, InFlight { slot, active, open, arrived });
            tunnel.awaits_data = awaits_data;
            tunnel.run(unread).await;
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
    let mut hold =
        Hold::new(clock::now(), session::of_connection(&route.service, open.forwarded_for()));
    loop {
        let mut slot = match hold.try_slot(route) {
            Some(slot) => slot,
            None => hold.wait(route, open, HoldTerms::CONNECTION).await?,
        };
        hold.preference = Preference::Avoid(slot.endpoint().key());
        match upstream::dial_raw(&mut slot, account).await {
            Ok(socket) => {
                hold.fallback.inspect(|_| route.service.counters.fallbacks.add_one());
                return Ok((socket, slot));
            }
            Err(Failure::Dial(DialError::Unreachable(_))) => {}
            Err(_) => {
                drop(slot);
                hold.wait_for_socket(route, &open.worker.pool).await?;
            }
        }
        hold.retry(route)?;
    }
}

//! A connection to a plain TCP port: it is held like a request, and then piped to a pod.
//!
//! Nothing is read from the caller before a pod has accepted, so any failure until then can be
//! tried again. A caller that cannot be served is reset.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::caller::{Caller, OpenRequest};
use super::hold::{Burden, Hold};
use super::refusal::Refusal;
use super::reply::InFlight;
use super::socket::Socket;
use super::tunnel::{Raw, Tunnel};
use super::upstream;
use crate::clock;
use crate::model::Glimpse;
use crate::routing::{Preference, Route, Slot, Visit};

pub async fn serve(caller: &Rc<Caller>, route: Arc<Route>) {
    let arrived = clock::now();
    let mut open = caller.open_request(arrived);
    let visit = Visit::begin(route);
    let describe = || Glimpse::of_connection(&visit.port.name, SystemTime::now());
    visit.service.lookout.sample(clock::now(), describe);
    visit.lasts(describe);
    caller.is_mid_response.set(true);
    match connect(&mut open, &visit).await {
        Ok((socket, slot)) => {
            let pod = Raw { socket, unread: Bytes::new() };
            Tunnel::new(pod, InFlight { slot, visit, open, arrived })
                .run(caller, Bytes::new())
                .await;
        }
        Err(refusal) => refusal.count(&visit.service),
    }
}

async fn connect(caller: &mut OpenRequest, route: &Visit) -> Result<(Socket, Slot), Refusal> {
    if caller.seat.is_surplus {
        return Err(Refusal::Overloaded);
    }
    let mut hold = Hold::new(clock::now());
    let mut preference = Preference::Any;
    loop {
        let mut slot = match route.try_slot(preference) {
            Some(slot) => slot,
            None => hold.wait(route, caller, Burden::CONNECTION).await?,
        };
        match upstream::dial_raw(&mut slot).await {
            Ok(socket) => return Ok((socket, slot)),
            Err(failure) if failure.is_unreachable() => slot.missed(),
            Err(_) => caller.worker.pool.make_room().await,
        }
        preference = Preference::Avoid(slot.endpoint().key());
        hold.retry(route)?;
    }
}

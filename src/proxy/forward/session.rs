//! Finds the session of a request, and gives it one if that is kept in a cookie.

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};

use crate::model::{Affinity, CookieName, StableHash};
use crate::pool::{Preference, Service};

/// A cookie that the response has to set.
pub struct NewCookie {
    name: CookieName,
    value: String,
}

/// The request's session. `None` if the service has no affinity, or the request no key.
pub fn of_request(
    service: &Service,
    headers: &HeaderMap,
) -> Option<(Preference, Option<Box<NewCookie>>)> {
    service.with_affinity(|affinity| match (affinity.session(headers), affinity) {
        (Some(session), _) => Some((Preference::Session(session), None)),
        (None, Affinity::Cookie(name)) => {
            // It only chooses a pod, so it need not be hard to guess.
            let value = format!("{:016x}", fastrand::u64(..));
            let session = Preference::Session(StableHash::of(&value));
            Some((session, Some(NewCookie { name: name.clone(), value }.into())))
        }
        (None, _) => None,
    })
}

/// The session of a TCP connection, whose only key is the caller's address.
pub fn of_connection(service: &Service, address: &HeaderValue) -> Preference {
    let session = |it: &Affinity| (*it == Affinity::ClientIp).then(|| StableHash::of(address));
    service.with_affinity(session).map_or(Preference::Any, Preference::Session)
}

impl NewCookie {
    /// Sets it, unless the pod has set one of that name itself.
    pub fn set(&self, headers: &mut HeaderMap) {
        let is_set = headers
            .get_all(SET_COOKIE)
            .iter()
            .any(|it| self.name.value_in(it.as_bytes()).is_some());
        let line = format!("{}={}; Path=/; HttpOnly; SameSite=Lax", self.name.as_str(), self.value);
        headers.extend(
            HeaderValue::try_from(line).ok().filter(|_| !is_set).map(|it| (SET_COOKIE, it)),
        );
    }
}

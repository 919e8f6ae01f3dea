//! Turns a WebSocket that is opened over HTTP/2 (RFC 8441) into the upgrade that pods expect.

use base64::prelude::{BASE64_STANDARD, Engine};
use h2::ext::Protocol;
use http::header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use http::{HeaderValue, Method, StatusCode, request, response};

use crate::proxy::headers;

const WEBSOCKET: &str = "websocket";

pub fn is_asked_for(head: &request::Parts) -> bool {
    head.extensions.get::<Protocol>().is_some_and(|it| it.as_str().eq_ignore_ascii_case(WEBSOCKET))
}

pub fn ask_to_upgrade(head: &mut request::Parts) {
    head.method = Method::GET;
    headers::ask_to_upgrade(&mut head.headers, HeaderValue::from_static(WEBSOCKET));
    if let Ok(key) = BASE64_STANDARD.encode(fastrand::u128(..).to_ne_bytes()).try_into() {
        head.headers.insert(SEC_WEBSOCKET_KEY, key);
    }
}

/// Makes the pod's 101 the answer that the caller expects.
pub fn accept(head: &mut response::Parts) {
    head.status = StatusCode::OK;
    head.headers.remove(SEC_WEBSOCKET_ACCEPT);
}

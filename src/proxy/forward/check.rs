//! Refuses requests that are past a limit, or that two servers could read in two ways.

use http::header::{HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Version};

use super::local_reply::LocalReply;
use super::websocket;
use crate::proxy::headers::{self, HeadSize};
use crate::proxy::upstream::RawHead;

/// Checks a request, and returns the host that it names.
pub fn check<'a>(
    head: &'a Parts,
    size: HeadSize,
    raw_head: Option<&RawHead>,
) -> Result<&'a [u8], LocalReply> {
    let bad = |cause| Err(LocalReply::BadRequest(cause));
    if head.version == Version::HTTP_2 && !size.is_within_limits() {
        return Err(LocalReply::HeadTooLarge);
    }
    if head.method == Method::CONNECT && !websocket::is_asked_for(head) {
        return bad("CONNECT is not supported");
    }
    if head.uri.authority().is_some() && head.uri.scheme().is_none() {
        return bad("the target is neither a path nor a URL");
    }
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter();
    if let Some(coding) = codings.next() {
        if codings.next().is_some() || !headers::is_chunked(coding) {
            return bad("the only transfer coding supported is chunked");
        }
        if raw_head.is_none_or(|it| it.names.lookup().find(b"content-length").is_some()) {
            return bad("the request has both Content-Length and Transfer-Encoding");
        }
    }
    let mut hosts = head.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
    let host = hosts.next();
    if hosts.next().is_some() {
        return bad("the request has more than one Host");
    }
    match head.uri.authority().map(|authority| authority.as_str().as_bytes()).or(host) {
        Some(host) if host.iter().any(|byte| is_foreign_to_hosts(*byte)) => {
            bad("the host is invalid")
        }
        Some(host) => Ok(host),
        None if head.version == Version::HTTP_10 => Ok(b""),
        None => bad("the request has no Host"),
    }
}

fn is_foreign_to_hosts(byte: u8) -> bool {
    !(byte.is_ascii_alphanumeric()
        || matches!(byte, b'.' | b'-' | b':' | b'_' | b'[' | b']' | b'~'))
}

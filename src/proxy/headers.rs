//! The header rules of a proxy (RFC 9110, section 7.6): what stops here and what is added.

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, Entry, FORWARDED, HOST,
    PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, request};

use super::limits::{HEAD_BYTES, HEADERS};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const WAKEGATE_FALLBACK: HeaderName = HeaderName::from_static("wakegate-fallback");
const WAKEGATE_VIA: HeaderName = HeaderName::from_static("wakegate-via");

/// How often a request may pass through one service. An app may call itself and pass its headers
/// on, so a second pass is not yet a loop.
const MAX_PASSES: usize = 3;

/// What the headers that stop at this hop asked for.
#[derive(Default)]
pub struct HopByHop {
    pub upgrade: Option<HeaderValue>,
    pub takes_trailers: bool,
}

/// The size of a head or of trailers, in each of the ways that receivers limit it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct HeadSize {
    /// Of names and values alone.
    pub bytes: usize,
    pub fields: usize,
    pub largest_field: usize,
}

impl HeadSize {
    pub fn of(head: &request::Parts) -> Self {
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        let Self { bytes, fields, largest_field } = Self::of_fields(&head.headers);
        Self { bytes: bytes + target, fields, largest_field: largest_field.max(target) }
    }

    pub fn of_fields(headers: &HeaderMap) -> Self {
        let mut size = Self::default();
        headers.iter().for_each(|(name, value)| size.add(name.as_str().len() + value.len()));
        size
    }

    pub fn add(&mut self, field: usize) {
        self.bytes += field;
        self.fields += 1;
        self.largest_field = self.largest_field.max(field);
    }

    /// The larger of the two in each respect.
    pub fn max(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            fields: self.fields.max(other.fields),
            largest_field: self.largest_field.max(other.largest_field),
        }
    }

    pub fn is_within(self, limit: Self) -> bool {
        self.max(limit) == limit
    }

    pub fn is_within_limits(self) -> bool {
        self.bytes <= HEAD_BYTES && self.fields <= HEADERS
    }

    /// As `SETTINGS_MAX_HEADER_LIST_SIZE` counts it.
    pub fn as_http2(self) -> usize {
        self.bytes + 32 * self.fields
    }

    /// The memory that it takes: as it came, as it was parsed, and its place in a table.
    pub fn memory(self) -> u64 {
        (2 * self.bytes + 200 * self.fields) as u64
    }
}

/// Whether these credentials log in the connection, and so every later request on it.
pub fn logs_in_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|credentials| {
        let starts_with = |scheme: &str| {
            let start = credentials.as_bytes().trim_ascii_start().get(..scheme.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        ["NTLM", "Negotiate", "Nego2", "Kerberos"].into_iter().any(starts_with)
    })
}

pub fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub fn is_chunked(coding: &HeaderValue) -> bool {
    coding.as_bytes().trim_ascii().eq_ignore_ascii_case(b"chunked")
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TE | TRANSFER_ENCODING | UPGRADE)
        || matches!(*name, PROXY_AUTHENTICATE | PROXY_AUTHORIZATION)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "http2-settings")
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) -> HopByHop {
    let mut found = HopByHop::default();
    let mut asks_to_upgrade = false;
    let mut named = Vec::new();
    // One pass over the names is cheaper than a look-up for each one that could be there.
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        let Entry::Occupied(entry) = headers.entry(&name) else { break };
        for value in entry.iter() {
            match name {
                UPGRADE => found.upgrade = Some(value.clone()),
                TE => found.takes_trailers |= tokens(value).any(|it| it == b"trailers"),
                CONNECTION => {
                    for token in tokens(value) {
                        if token.eq_ignore_ascii_case(b"upgrade") {
                            asks_to_upgrade = true;
                        } else if !token.eq_ignore_ascii_case(b"keep-alive") {
                            named.extend(HeaderName::from_bytes(token));
                        }
                    }
                }
                _ => {}
            }
        }
        entry.remove();
    }
    // These two decide where a message goes and where it ends, so no sender can take them away.
    for name in named.iter().filter(|name| !matches!(**name, HOST | CONTENT_LENGTH)) {
        headers.remove(name);
    }
    // A tunnel that spoke HTTP/2 would carry requests past every limit; the offer is ignored.
    let is_h2c =
        |protocols: &HeaderValue| tokens(protocols).any(|it| it.eq_ignore_ascii_case(b"h2c"));
    found.upgrade = found.upgrade.filter(|protocols| asks_to_upgrade && !is_h2c(protocols));
    found
}

pub fn ask_to_upgrade(headers: &mut HeaderMap, protocols: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocols);
}

/// Drops what a caller says about where the request came from.
pub fn strip_forwarding(headers: &mut HeaderMap) {
    let is_forwarding = |name: &&HeaderName| {
        *name == FORWARDED || *name == "x-real-ip" || name.as_str().starts_with("x-forwarded-")
    };
    for name in headers.keys().filter(is_forwarding).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

pub fn add_forwarded_for(headers: &mut HeaderMap, address: &HeaderValue) {
    append_to_list(headers, X_FORWARDED_FOR, address);
}

/// Says that the request came over TLS, unless a trusted proxy has said how it came.
pub fn add_forwarded_https(headers: &mut HeaderMap) {
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("https"));
}

/// Marks a fallback's response, which no cache should take for the service's own.
pub fn mark_as_fallback(headers: &mut HeaderMap) {
    headers.insert(WAKEGATE_FALLBACK, HeaderValue::from_static("true"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
}

/// Records a pass through the service with this id. Returns false for a request in a loop.
pub fn add_loop_header(headers: &mut HeaderMap, loop_id: &HeaderValue) -> bool {
    let list = append_to_list(headers, WAKEGATE_VIA, loop_id);
    list.len() == loop_id.len()
        || tokens(list).filter(|it| *it == loop_id.as_bytes()).count() <= MAX_PASSES
}

/// Appends to a header's list. It keeps that on one line, because many apps read only the first.
fn append_to_list<'a>(
    headers: &'a mut HeaderMap,
    name: HeaderName,
    item: &HeaderValue,
) -> &'a HeaderValue {
    match headers.entry(name) {
        Entry::Vacant(entry) => entry.insert(item.clone()),
        Entry::Occupied(mut entry) => {
            let list = join(entry.iter().chain([item]));
            entry.insert(list);
            entry.into_mut()
        }
    }
}

fn join<'a>(values: impl Iterator<Item = &'a HeaderValue>) -> HeaderValue {
    let parts: Vec<_> = values.map(HeaderValue::as_bytes).collect();
    // Valid values joined by plain text are a valid value.
    HeaderValue::from_maybe_shared(Bytes::from(parts.join(&b", "[..])))
        .unwrap_or(HeaderValue::from_static(""))
}

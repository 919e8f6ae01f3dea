//! The fuzz targets for the heads of requests and for pods' responses.

use std::time::SystemTime;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request};

use super::downstream::http1::framing::Framing;
use super::downstream::http1::head::HeadFinder;
use super::forward::ReplyFormat;
use super::headers;
use super::upstream::http1::oracle;
use crate::model::RequestSample;
use crate::routing::Table;
use crate::telemetry::Span;

/// The first byte says how many bytes arrive at a time.
pub fn request(input: &[u8]) {
    let [step, wire @ ..] = input else { return };
    let pieces = || wire.chunks(usize::from(*step) + 1);
    let mut framing = Framing::new(None);
    let in_pieces: usize = pieces().map(|piece| framing.advance(piece)).sum();
    assert_eq!(in_pieces, Framing::new(None).advance(wire));

    let (mut finder, mut unread) = (HeadFinder::default(), Vec::new());
    let found = pieces().find_map(|piece| {
        unread.extend(piece);
        finder.take(&mut unread).transpose()
    });
    let found = found.and_then(Result::ok);
    assert!(found.is_some() || as_hyper_reads_it(wire).is_none(), "a sound head is not found");
    let Some(found) = found else { return };
    let Some(request) = as_hyper_reads_it(&found.bytes) else { return };
    let has_length = found.raw_head.names.lookup().find(b"content-length").is_some();
    assert_eq!(has_length, request.headers().contains_key(CONTENT_LENGTH));

    ReplyFormat::of(request.headers());
    let mut head = request.into_parts().0;
    RequestSample::of(&head, [127, 0, 0, 1].into(), SystemTime::UNIX_EPOCH);
    let headers = &mut head.headers;
    let host = headers.get(HOST).cloned();
    let table = Table::default();
    assert!(host.as_ref().is_none_or(|host| table.find(host.as_bytes()).is_none()));

    headers::strip_hop_by_hop(headers);
    headers::strip_forwarding(headers);
    headers::add_loop_header(headers, &HeaderValue::from(7));
    assert_eq!(headers.get(HOST), host.as_ref());
    assert!(!headers.contains_key(CONNECTION) && !headers.contains_key(TRANSFER_ENCODING));
    if let Some(ours) = Span::join(headers, 1.0) {
        let pods = Span::join(headers, 0.0).expect("the header that we wrote is followed");
        assert_eq!((pods.trace_id(), pods.parent), (ours.trace_id(), Some(ours.id)));
    }
}

fn as_hyper_reads_it(wire: &[u8]) -> Option<Request<()>> {
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Request::new(&mut fields);
    head.parse(wire).ok().filter(httparse::Status::is_complete)?;
    let start = Request::builder().method(head.method?).uri(head.path?);
    head.headers.iter().fold(start, |all, it| all.header(it.name, it.value)).body(()).ok()
}

/// Two bytes choose a start, a method and how many bytes arrive at a time.
pub fn response(input: &[u8]) {
    /// Random bytes would seldom get past a head.
    const STARTS: [&[u8]; 4] = [
        b"",
        b"HTTP/1.1 200 OK\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length:",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    ];
    let [choice, step, rest @ ..] = input else { return };
    let wire = [STARTS[usize::from(*choice) % STARTS.len()], rest].concat();
    let method = if *choice < 224 { Method::GET } else { Method::HEAD };
    oracle::agreed_reading(&wire, &method, usize::from(*step) + 1);
}

//! Differential tests against hyper: its client for responses, and its server for requests.

use std::cell::RefCell;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Version, request};
use http_body_util::{BodyExt, Collected, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::decode::{self, Malformed};
use super::encode::{self, Framing, Unfinished};
use super::oracle::agreed_reading;
use crate::proxy::limits::{HEAD_BYTES, HEADERS};

const STATUS_LINES: &[&str] = &[
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 Fine",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 404",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 101 Switching Protocols",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 201 Created",
];
const FRAMING_LINES: &[&str] = &[
    "Content-Length: 3",
    "content-length: 3, 3",
    "Content-Length: +3",
    "Content-Length: 18446744073709551615",
    "Transfer-Encoding: Chunked",
    "Transfer-Encoding: gzip, chunked",
    "Connection: keep-alive",
    "Connection: x, Close",
    "Content-Length : 3",
    "A: b \r\n\t c",
];

fn lines() -> impl Strategy<Value = String> {
    let line = prop_oneof![
        4 => "[A-Ca-c-]{1,3}:[ \t]?[ -~é]{0,12}",
        1 => select(FRAMING_LINES).prop_map(String::from),
    ];
    vec(line, 0..4).prop_map(|lines| lines.iter().map(|line| format!("{line}\r\n")).collect())
}

fn responses() -> impl Strategy<Value = Vec<u8>> {
    let chunks = vec(("[a-z0\r\n]{1,20}", select(&["", " ", ";a=b", "\t;"][..])), 0..4);
    (select(STATUS_LINES), lines(), 0..3, chunks, lines()).prop_map(
        |(status, headers, framing, chunks, trailers)| {
            let data: String = chunks.iter().map(|(data, _)| data.as_str()).collect();
            let chunk =
                |(data, more): &(String, _)| format!("{:x}{more}\r\n{data}\r\n", data.len());
            let chunks: String = chunks.iter().map(chunk).collect();
            let rest = match framing {
                0 => format!("\r\n{data}"),
                1 => format!("Content-Length: {}\r\n\r\n{data}", data.len()),
                _ => format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailers}\r\n"),
            };
            format!("{status}\r\n{headers}{rest}").into_bytes()
        },
    )
}

fn fields(names: &'static [&'static str]) -> impl Strategy<Value = HeaderMap> {
    let field = (select(names), "[!-~]{0,8}").prop_map(|(name, value)| {
        (HeaderName::from_static(name), HeaderValue::try_from(value).unwrap())
    });
    vec(field, 0..6).prop_map(HeaderMap::from_iter)
}

fn encoded(
    head: &request::Parts,
    framing: Framing,
    frames: Vec<Frame<Bytes>>,
) -> Result<Vec<u8>, Unfinished> {
    let body = StreamBody::new(stream::iter(frames.into_iter().map(Ok::<_, Infallible>)));
    let (unsent, allowed) =
        (encode::head(head, None, framing), encode::allowed_trailers(&head.headers));
    let mut wire = Vec::new();
    encode::body(&mut wire, unsent, body, framing, &allowed).now_or_never().unwrap()?;
    Ok(wire)
}

/// Every request that hyper's server finds in `wire`.
fn served(wire: &[u8]) -> Vec<Request<Collected<Bytes>>> {
    let requests = RefCell::new(Vec::new());
    let record = service_fn(|request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?);
        requests.borrow_mut().push(request);
        Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
    });
    let io = TokioIo::new(tokio::io::join(wire, tokio::io::sink()));
    let serving = Builder::new().half_close(true).serve_connection(io, record);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(serving).unwrap();
    requests.take()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_response_whole_or_damaged_is_read_as_hyper_reads_it(
        mut wire in responses(),
        damage in vec((any::<Index>(), 0..3usize, vec(select(&b"\r\n\0 :;,0fx"[..]), 0..2)), 0..3),
        method in select(vec![Method::GET, Method::POST, Method::HEAD]),
        step in 1..200usize,
    ) {
        for (at, removed, inserted) in damage {
            let at = at.index(wire.len());
            wire.splice(at..wire.len().min(at + removed), inserted);
        }
        agreed_reading(&wire, &method, step);
    }

    #[test]
    fn hyper_reads_back_the_request_that_was_written(
        method in select(vec![Method::GET, Method::POST, Method::DELETE]),
        target in "/[a-z/%]{0,8}(\\?[a-z=&?]{0,8})?",
        mut headers in fields(&["a", "b", "cookie", "content-length", "transfer-encoding"]),
        chunks in vec("[a-z0\r\n]{0,20}", 0..4),
        mut trailers in fields(&["announced", "unannounced", "host"]),
        is_chunked: bool,
    ) {
        headers.insert("trailer", HeaderValue::from_static("Announced, host"));
        let (mut head, ()) = Request::new(()).into_parts();
        (head.method, head.uri, head.headers) = (method, target.parse().unwrap(), headers);
        let data = chunks.concat();
        let framing = if is_chunked { Framing::Chunked } else { Framing::Length(data.len() as u64) };
        let frames = chunks.into_iter().map(|chunk| Frame::data(chunk.into()));
        let wire = encoded(&head, framing, frames.chain([Frame::trailers(trailers.clone())]).collect());

        // Twice over, so that a wrong end of the first would spoil the second.
        let requests = served(&wire.unwrap().repeat(2));
        prop_assert_eq!(requests.len(), 2);
        trailers.remove("unannounced");
        trailers.remove("host");
        for (mut read, body) in requests.into_iter().map(Request::into_parts) {
            for framing in ["content-length", "transfer-encoding"] {
                read.headers.remove(framing);
                head.headers.remove(framing);
            }
            prop_assert_eq!((&read.method, &read.uri), (&head.method, &head.uri));
            prop_assert_eq!(&read.headers, &head.headers);
            prop_assert_eq!(body.trailers(), (is_chunked && !trailers.is_empty()).then_some(&trailers));
            prop_assert_eq!(body.to_bytes(), data.as_bytes());
        }
    }
}

#[test]
fn a_head_is_limited_in_bytes_and_in_fields() {
    let is_read = |fields: String| {
        let wire = format!("HTTP/1.1 200 OK\r\n{fields}\r\n");
        agreed_reading(wire.as_bytes(), &Method::GET, 5000).is_some()
    };
    assert!(is_read("a: b\r\n".repeat(HEADERS)));
    assert!(!is_read("a: b\r\n".repeat(HEADERS + 1)));
    assert!(is_read(format!("a: {}\r\n", "b".repeat(HEAD_BYTES - 24))));
    assert!(!is_read(format!("a: {}\r\n", "b".repeat(HEAD_BYTES - 23))));
}

#[test]
fn an_endless_chunk_line_or_trailer_is_refused() {
    for start in ["1;", "0\r\na: "] {
        let endless = "a".repeat(HEAD_BYTES);
        let wire = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{start}{endless}");
        let mut unread = Bytes::from(wire);
        let mut decoder = decode::head(&mut unread, &Method::GET).unwrap().unwrap().into_body();
        assert_eq!(decoder.frame(&mut unread).unwrap_err(), Malformed::TooLong);
    }
}

#[test]
fn a_connection_is_reused_only_where_the_response_allows_it() {
    for (head, allows_reuse) in [
        ("1.1 200 OK\r\nContent-Length: 0", true),
        ("1.1 200 OK\r\nContent-Length: 1", false),
        ("1.1 200 OK", false),
        ("1.1 204 No Content\r\nConnection: keep-alive\r\nConnection: a, Close", false),
        ("1.0 204 No Content", false),
        ("1.0 204 No Content\r\nConnection: Keep-Alive", true),
        ("1.1 101 Switching Protocols", false),
    ] {
        let mut unread = Bytes::from(format!("HTTP/{head}\r\n\r\n"));
        let mut decoder = decode::head(&mut unread, &Method::GET).unwrap().unwrap().into_body();
        decoder.closed();
        assert_eq!(decoder.allows_reuse(), allows_reuse, "{head}");
    }
}

#[test]
fn an_http2_request_gets_one_host_and_one_cookie_line() {
    let request = Request::get("http://shop.test?q").version(Version::HTTP_2);
    let request = request.header("cookie", "a=1").header("host", "other").header("cookie", "b=2");
    let wire = encode::head(&request.body(()).unwrap().into_parts().0, None, Framing::NoBody);
    assert_eq!(wire, b"GET /?q HTTP/1.1\r\nhost: shop.test\r\ncookie: a=1; b=2\r\n\r\n");
}

#[test]
fn a_body_of_another_length_than_declared_is_not_completed() {
    let (head, ()) = Request::new(()).into_parts();
    for declared in [2, 4] {
        let wire = encoded(&head, Framing::Length(declared), vec![Frame::data("abc".into())]);
        assert!(matches!(wire, Err(Unfinished::Body)));
    }
}

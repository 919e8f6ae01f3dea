//! Holds the decoder to hyper's client: on any bytes, both must find the same response or none.
//!
//! The property tests and the fuzz target share it.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::Builder;
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};

use super::decode;
use crate::proxy::headers::{is_chunked, tokens};
use crate::proxy::limits::{HEAD_BYTES, HEADERS};

/// A whole response, as a caller would get it.
#[derive(Debug, PartialEq)]
pub struct Reading {
    status: StatusCode,
    version: Version,
    reason: Option<ReasonPhrase>,
    headers: HeaderMap,
    /// Without repeats, which we merge and hyper leaves.
    lengths: Vec<Option<u64>>,
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Reading {
    fn of<B>(response: &Response<B>) -> Self {
        let is_kept = |(name, value): &(_, _)| {
            name != CONTENT_LENGTH && !(name == CONNECTION && value == "keep-alive")
        };
        let lengths = response.headers().get_all(CONTENT_LENGTH).iter().flat_map(tokens);
        let mut lengths: Vec<_> = lengths.map(|it| str::from_utf8(it).ok()?.parse().ok()).collect();
        lengths.dedup();
        let headers = response.headers().iter().map(|(name, value)| (name.clone(), value.clone()));
        Self {
            status: response.status(),
            version: response.version(),
            reason: response.extensions().get().cloned(),
            headers: headers.filter(is_kept).collect(),
            lengths,
            data: Vec::new(),
            trailers: None,
        }
    }
}

/// Reads `wire`, which arrives `step` bytes at a time and ends in a close, in both ways.
///
/// # Panics
/// If they disagree.
pub fn agreed_reading(wire: &[u8], method: &Method, step: usize) -> Option<Reading> {
    let ours = by_decoder(wire, method, step);
    assert_eq!(ours, by_hyper(wire, method), "{method} got \"{}\"", wire.escape_ascii());
    ours
}

fn by_decoder(wire: &[u8], method: &Method, step: usize) -> Option<Reading> {
    let mut arrivals = wire.chunks(step);
    let mut fill =
        |unread: &mut Bytes| arrivals.next().map(|bytes| *unread = [unread, bytes].concat().into());
    let mut unread = Bytes::new();
    let response = loop {
        match decode::head(&mut unread, method).ok()? {
            Some(response) if decode::is_interim(response.status()) => {}
            Some(response) => break response,
            None => fill(&mut unread)?,
        }
    };
    let (mut reading, mut decoder) = (Reading::of(&response), response.into_body());
    while !decoder.has_ended() {
        match decoder.frame(&mut unread).ok()?.map(|frame| frame.into_data()) {
            Some(Ok(data)) => reading.data.extend(data),
            Some(Err(frame)) => reading.trailers = frame.into_trailers().ok(),
            None if fill(&mut unread).is_some() => {}
            None => {
                decoder.closed();
                return decoder.has_ended().then_some(reading);
            }
        }
    }
    Some(reading)
}

fn by_hyper(wire: &[u8], method: &Method) -> Option<Reading> {
    let pod = tokio::io::join(Answer { wire, is_due: false }, tokio::io::sink());
    let handshake = Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .max_header_size(HEAD_BYTES)
        .max_headers(HEADERS)
        .handshake(TokioIo::new(pod));
    let (mut sender, connection) = handshake.now_or_never()?.ok()?;
    let request = Request::builder().method(method).body(Empty::<Bytes>::new()).ok()?;
    let answer = sender.send_request(request);
    let mut reading = pin!(async {
        let response = answer.await.ok()?;
        // hyper hands on codings that it cannot undo. A proxy that drops the header must not.
        response.headers().get_all(TRANSFER_ENCODING).iter().all(is_chunked).then_some(())?;
        let reading = Reading::of(&response);
        let body = response.into_body().collect().await.ok()?;
        let trailers = body.trailers().cloned();
        Some(Reading { trailers, data: body.to_bytes().into(), ..reading })
    });
    let mut connection = Some(connection);
    let cx = &mut Context::from_waker(Waker::noop());
    // Nothing here waits for the outside, so every turn makes progress.
    loop {
        connection.take_if(|connection| connection.poll_unpin(cx).is_ready());
        if let Poll::Ready(reading) = reading.as_mut().poll(cx) {
            return reading;
        }
    }
}

/// Lets the request go out before the response comes in.
struct Answer<'a> {
    wire: &'a [u8],
    is_due: bool,
}

impl AsyncRead for Answer<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_due, true) {
            return Poll::Pending;
        }
        Pin::new(&mut self.wire).poll_read(cx, buf)
    }
}

//! Writes a request as HTTP/1.1, straight from the parts that the caller sent.
//!
//! The framing headers are always our own, so they cannot disagree with the body that follows.

use std::io;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    COOKIE, HOST, MAX_FORWARDS, SET_COOKIE, TE, TRAILER, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Version, request};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::proxy::headers::tokens;
use crate::proxy::upstream::request::RawHead;

/// The first size of a head's buffer, which holds a browser's without growing.
const USUAL_HEAD_BYTES: usize = 1024;

/// Fields that frame, route or authorise a message, and so may not follow its body.
static NEVER_TRAILERS: [HeaderName; 12] = [
    AUTHORIZATION,
    CACHE_CONTROL,
    CONTENT_ENCODING,
    CONTENT_LENGTH,
    CONTENT_RANGE,
    CONTENT_TYPE,
    HOST,
    MAX_FORWARDS,
    SET_COOKIE,
    TE,
    TRAILER,
    TRANSFER_ENCODING,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    NoBody,
    Length(u64),
    Chunked,
    /// After a switch of protocols.
    UntilClose,
}

#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("the request's body broke off, or is not of its declared length")]
    Body,
    #[error(transparent)]
    Socket(#[from] io::Error),
}

pub fn head(request: &request::Parts, raw_head: Option<&RawHead>, framing: Framing) -> Vec<u8> {
    let request::Parts { method, uri, version, headers, .. } = request;
    let mut out = Vec::with_capacity(USUAL_HEAD_BYTES);
    put(&mut out, [method.as_str().as_bytes(), b" "]);
    if let Some(target) = raw_head.and_then(|it| it.target.as_ref()) {
        put(&mut out, [target]);
    } else {
        let path = Some(uri.path()).filter(|path| !path.is_empty()).unwrap_or("/");
        put(&mut out, [path.as_bytes()]);
        uri.query().inspect(|query| put(&mut out, [b"?", query.as_bytes()]));
    }
    put(&mut out, [b" HTTP/1.1\r\n"]);
    let mut lookup = raw_head.map(|it| it.names.lookup());
    let mut put_field = |out: &mut Vec<u8>, name: &HeaderName, value: &[u8]| {
        let spelled = lookup.as_mut().and_then(|it| it.find(name.as_ref()));
        put(out, [spelled.unwrap_or(name.as_ref()), b": ", value, b"\r\n"]);
    };
    match uri.authority() {
        Some(authority) => put_field(&mut out, &HOST, authority.as_str().as_bytes()),
        None if *version == Version::HTTP_10 && !headers.contains_key(HOST) => {
            put_field(&mut out, &HOST, b"localhost");
        }
        None => {}
    }
    let mut follows_cookie = false;
    for (name, value) in headers {
        match *name {
            HOST if uri.authority().is_some() => {}
            CONTENT_LENGTH if framing == Framing::NoBody => put_field(&mut out, name, b"0"),
            CONTENT_LENGTH | TRANSFER_ENCODING => {}
            // HTTP/2 may split cookies over several lines; HTTP/1 may not.
            COOKIE if *version == Version::HTTP_2 && follows_cookie => {
                out.truncate(out.len() - b"\r\n".len());
                put(&mut out, [b"; ", value.as_bytes(), b"\r\n"]);
            }
            _ => put_field(&mut out, name, value.as_bytes()),
        }
        follows_cookie = name == COOKIE;
    }
    match framing {
        Framing::NoBody | Framing::UntilClose => {}
        Framing::Length(length) => {
            put_field(&mut out, &CONTENT_LENGTH, HeaderValue::from(length).as_bytes());
        }
        Framing::Chunked => put_field(&mut out, &TRANSFER_ENCODING, b"chunked"),
    }
    put(&mut out, [b"\r\n"]);
    out
}

/// The trailers that a request has announced and may send.
pub fn allowed_trailers(headers: &HeaderMap) -> Vec<HeaderName> {
    let announced = headers.get_all(TRAILER).iter().flat_map(tokens);
    let names = announced.filter_map(|name| HeaderName::from_bytes(name).ok());
    names.filter(|name| !NEVER_TRAILERS.contains(name)).collect()
}

/// Writes `unsent` and then the body, together where the body is at hand.
pub async fn body(
    mut socket: impl AsyncWrite + Unpin,
    mut unsent: Vec<u8>,
    mut body: impl Body<Data = Bytes> + Unpin,
    framing: Framing,
    allowed_trailers: &[HeaderName],
) -> Result<(), Unfinished> {
    let (mut sent, mut trailers) = (0, HeaderMap::new());
    loop {
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => {
                socket.write_all(&unsent).await?;
                unsent.clear();
                body.frame().await
            }
        };
        let Some(frame) = frame else { break };
        let data = match frame.or(Err(Unfinished::Body))?.into_data() {
            Ok(data) if data.is_empty() => continue,
            Ok(data) => data,
            Err(frame) => {
                trailers = frame.into_trailers().unwrap_or_default();
                break;
            }
        };
        sent += data.len() as u64;
        let end: &[u8] = match framing {
            Framing::Length(length) if sent <= length => b"",
            Framing::UntilClose => b"",
            Framing::Length(_) | Framing::NoBody => return Err(Unfinished::Body),
            Framing::Chunked => {
                io::Write::write_fmt(&mut unsent, format_args!("{:X}\r\n", data.len()))?;
                b"\r\n"
            }
        };
        socket.write_all_buf(&mut Buf::chain(&unsent[..], data).chain(end)).await?;
        unsent.clear();
    }
    match framing {
        Framing::Length(length) if sent < length => return Err(Unfinished::Body),
        Framing::Length(_) | Framing::NoBody | Framing::UntilClose => {}
        Framing::Chunked => {
            put(&mut unsent, [b"0\r\n"]);
            for (name, value) in trailers.iter().filter(|it| allowed_trailers.contains(it.0)) {
                put(&mut unsent, [name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
            }
            put(&mut unsent, [b"\r\n"]);
        }
    }
    Ok(socket.write_all(&unsent).await?)
}

/// Inlined, so that the constant parts become plain stores.
#[inline(always)]
fn put<const N: usize>(out: &mut Vec<u8>, parts: [&[u8]; N]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

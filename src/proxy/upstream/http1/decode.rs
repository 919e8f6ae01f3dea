//! Reads an HTTP/1 response out of the bytes that have arrived so far (RFC 9112).
//!
//! It does no I/O. It accepts what hyper's client accepts, which `oracle.rs` checks.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use httparse::{Header, ParserConfig, Status};
use hyper::body::Frame;
use hyper::ext::ReasonPhrase;

use crate::proxy::header_case::HeaderCase;
use crate::proxy::headers::{is_chunked, tokens};
use crate::proxy::limits::{HEAD_BYTES, HEADERS};

/// A chunk's size with its extensions, which nothing in common use sends.
const CHUNK_LINE_BYTES: usize = 16 * 1024;
/// The longest `Content-Length`. hyper, which passes it on, keeps the two numbers above this for
/// itself.
const LONGEST_BODY: u64 = u64::MAX - 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error(transparent)]
    Syntax(#[from] httparse::Error),
    #[error("the head, the trailers or a chunk's size line is too long")]
    TooLong,
    #[error("an invalid Content-Length")]
    Length,
    #[error("a transfer coding other than HTTP/1.1's chunked")]
    Coding,
    #[error("an invalid chunk")]
    Chunk,
}

/// Takes a response's body off the front of the connection's bytes.
#[derive(Debug)]
pub struct Decoder {
    next: Next,
    keeps_alive: bool,
    header_case: HeaderCase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Counted { left: u64 },
    UntilClose,
    ChunkSize,
    Chunk { left: u64 },
    ChunkEnd,
    Trailers,
    Nothing,
}

/// Takes one head, which may be an interim one, off `unread`. `None` if it is not all there.
pub fn head(unread: &mut Bytes, method: &Method) -> Result<Option<Response<Decoder>>, Malformed> {
    let mut space = [const { MaybeUninit::uninit() }; HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let within_limit = &unread[..unread.len().min(HEAD_BYTES)];
    let mut parser = ParserConfig::default();
    // Both are obsolete, and are passed on in today's form.
    parser.allow_spaces_after_header_name_in_responses(true);
    parser.allow_obsolete_multiline_headers_in_responses(true);
    let Status::Complete(length) =
        parser.parse_response_with_uninit_headers(&mut parsed, within_limit, &mut space)?
    else {
        return wait_for_more(unread, HEAD_BYTES);
    };
    let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
    let status = status.ok_or(httparse::Error::Status)?;
    let version = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };

    let mut framing = Framing::default();
    let mut headers = HeaderMap::with_capacity(parsed.headers.len());
    let mut lines = Vec::with_capacity(parsed.headers.len());
    for header in parsed.headers.iter() {
        lines.push((header.name.as_ptr().addr() - unread.as_ptr().addr()) as u16);
        // Most responses have this line, and it would only be taken out again.
        if header.value == b"keep-alive" && header.name.eq_ignore_ascii_case("connection") {
            framing.asks_to_keep = true;
            continue;
        }
        let (name, value) = field(header, unread)?;
        framing.note(&name, &value)?;
        headers.append(name, value);
    }
    if framing.is_chunked {
        headers.remove(CONTENT_LENGTH);
    } else if let Some(length) =
        framing.length.filter(|_| framing.repeats_length && !framing.has_bad_length)
    {
        // Callers may refuse a list, even of equal lengths.
        headers.insert(CONTENT_LENGTH, length.into());
    }

    let mut response = Response::new(framing.decoder(method, status, version)?);
    (*response.status_mut(), *response.version_mut()) = (status, version);
    *response.headers_mut() = headers;
    if let Some(reason) = parsed.reason.filter(|reason| Some(*reason) != status.canonical_reason())
        && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
    {
        response.extensions_mut().insert(reason);
    }
    response.body_mut().header_case = HeaderCase::new(unread.split_to(length), lines);
    Ok(Some(response))
}

/// Whether another head follows one with this status.
pub fn is_interim(status: StatusCode) -> bool {
    status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
}

fn wait_for_more<T>(unread: &[u8], limit: usize) -> Result<Option<T>, Malformed> {
    if unread.len() < limit { Ok(None) } else { Err(Malformed::TooLong) }
}

#[inline(always)]
fn field(header: &Header<'_>, source: &Bytes) -> Result<(HeaderName, HeaderValue), Malformed> {
    let name = HeaderName::from_bytes(header.name.as_bytes());
    let value = match HeaderValue::from_maybe_shared(source.slice_ref(header.value)) {
        Ok(value) => value,
        Err(_) => unfold(header.value).ok_or(httparse::Error::HeaderValue)?,
    };
    Ok((name.or(Err(httparse::Error::HeaderName))?, value))
}

/// Joins the lines of a folded value.
#[cold]
fn unfold(value: &[u8]) -> Option<HeaderValue> {
    let lines: Vec<_> = value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
    lines.join(&b' ').try_into().ok()
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let append = |number: u64, digit: &u8| {
        number.checked_mul(radix.into())?.checked_add(char::from(*digit).to_digit(radix)?.into())
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// What a head says about the end of its body and of its connection.
#[derive(Default)]
struct Framing {
    length: Option<u64>,
    has_bad_length: bool,
    repeats_length: bool,
    is_chunked: bool,
    asks_to_close: bool,
    asks_to_keep: bool,
}

impl Framing {
    fn note(&mut self, name: &HeaderName, value: &HeaderValue) -> Result<(), Malformed> {
        let says = |word: &[u8]| tokens(value).any(|token| token.eq_ignore_ascii_case(word));
        match *name {
            CONTENT_LENGTH => {
                for token in tokens(value) {
                    let length = number(token, 10).filter(|length| *length <= LONGEST_BODY);
                    self.repeats_length |= self.length.is_some();
                    self.length = self.length.or(length);
                    self.has_bad_length |= length.is_none() || length != self.length;
                }
            }
            TRANSFER_ENCODING if is_chunked(value) => self.is_chunked = true,
            TRANSFER_ENCODING => return Err(Malformed::Coding),
            CONNECTION => {
                self.asks_to_close |= says(b"close");
                self.asks_to_keep |= says(b"keep-alive");
            }
            _ => {}
        }
        Ok(())
    }

    fn decoder(
        &self,
        method: &Method,
        status: StatusCode,
        version: Version,
    ) -> Result<Decoder, Malformed> {
        let has_no_body = method == Method::HEAD || matches!(status.as_u16(), ..200 | 204 | 304);
        let next = match self.length {
            _ if has_no_body => Next::Nothing,
            _ if self.is_chunked && version == Version::HTTP_10 => return Err(Malformed::Coding),
            _ if self.is_chunked => Next::ChunkSize,
            _ if self.has_bad_length => return Err(Malformed::Length),
            Some(0) => Next::Nothing,
            Some(left) => Next::Counted { left },
            None => Next::UntilClose,
        };
        let keeps_alive = (version == Version::HTTP_11 || self.asks_to_keep)
            && !self.asks_to_close
            && next != Next::UntilClose
            && status != StatusCode::SWITCHING_PROTOCOLS;
        Ok(Decoder { next, keeps_alive, header_case: HeaderCase::default() })
    }
}

impl Decoder {
    /// Takes the next frame. `None` if the body has ended, or if more bytes are needed.
    pub fn frame(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Malformed> {
        while !unread.is_empty() {
            self.next = match self.next {
                Next::Counted { left } | Next::Chunk { left } => {
                    let length = left.min(unread.len() as u64) as usize;
                    self.skip(length);
                    return Ok(Some(Frame::data(unread.split_to(length))));
                }
                Next::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Next::ChunkSize => match chunk_size(unread)? {
                    Some(0) => Next::Trailers,
                    Some(left) => Next::Chunk { left },
                    None => break,
                },
                Next::ChunkEnd => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        Next::ChunkSize
                    }
                    _ => return Err(Malformed::Chunk),
                },
                Next::Trailers => {
                    let Some(trailers) = trailers(unread)? else { break };
                    self.next = Next::Nothing;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
                Next::Nothing => break,
            };
        }
        Ok(None)
    }

    /// How many of the connection's next bytes are known to be plain data.
    pub fn data_ahead(&self) -> u64 {
        match self.next {
            Next::Counted { left } | Next::Chunk { left } => left,
            _ => 0,
        }
    }

    /// Counts off bytes of [`Self::data_ahead`].
    pub fn skip(&mut self, length: usize) {
        self.next = match (self.next, self.data_ahead().saturating_sub(length as u64)) {
            (Next::Counted { .. }, 0) => Next::Nothing,
            (Next::Counted { .. }, left) => Next::Counted { left },
            (Next::Chunk { .. }, 0) => Next::ChunkEnd,
            (Next::Chunk { .. }, left) => Next::Chunk { left },
            (other, _) => other,
        };
    }

    /// The pod closed the connection, which is how a body of no declared length ends.
    pub fn closed(&mut self) {
        if self.next == Next::UntilClose {
            self.next = Next::Nothing;
        }
    }

    /// Takes all that follows for the body, as after a switch of protocols.
    pub fn read_until_close(&mut self) {
        self.next = Next::UntilClose;
    }

    pub fn take_header_case(&mut self) -> HeaderCase {
        std::mem::take(&mut self.header_case)
    }

    pub fn has_ended(&self) -> bool {
        self.next == Next::Nothing
    }

    /// Whether the connection may now carry another request.
    pub fn allows_reuse(&self) -> bool {
        self.has_ended() && self.keeps_alive
    }
}

fn chunk_size(unread: &mut Bytes) -> Result<Option<u64>, Malformed> {
    let Some(end) = memchr::memchr(b'\n', &unread[..unread.len().min(CHUNK_LINE_BYTES)]) else {
        return wait_for_more(unread, CHUNK_LINE_BYTES);
    };
    let line = unread[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
    let mut digits = line.and_then(|it| it.split(|byte| *byte == b';').next()).unwrap_or_default();
    while let [rest @ .., b' ' | b'\t'] = digits {
        digits = rest;
    }
    let size = number(digits, 16).ok_or(Malformed::Chunk)?;
    unread.advance(end + 1);
    Ok(Some(size))
}

fn trailers(unread: &mut Bytes) -> Result<Option<HeaderMap>, Malformed> {
    if unread.starts_with(b"\r\n") {
        unread.advance(2);
        return Ok(Some(HeaderMap::new()));
    }
    let mut space = vec![httparse::EMPTY_HEADER; HEADERS];
    let within_limit = &unread[..unread.len().min(HEAD_BYTES)];
    let Status::Complete((length, fields)) = httparse::parse_headers(within_limit, &mut space)?
    else {
        return wait_for_more(unread, HEAD_BYTES);
    };
    // A bare line feed is tolerated in a head, but here it would decide where the message ends.
    let mut lines = unread[..length].split_inclusive(|byte| *byte == b'\n');
    if !lines.all(|line| line.ends_with(b"\r\n")) {
        return Err(Malformed::Chunk);
    }
    let trailers = fields.iter().map(|it| field(it, unread)).collect::<Result<_, _>>()?;
    unread.advance(length);
    Ok(Some(trailers))
}

//! Finds a request's head in a connection's bytes, and keeps it as it came.
//!
//! hyper parses it. But hyper forgets how names were spelled, drops `Content-Length` beside
//! `Transfer-Encoding`, and refuses targets that browsers send, such as `/?q="a"`.

use bytes::Bytes;
use http::Uri;

use crate::proxy::forward::LocalReply;
use crate::proxy::header_case::HeaderCase;
use crate::proxy::limits::{HEAD_BYTES, HEADERS};
use crate::proxy::upstream::RawHead;

/// The headers that room is made for at first. Most heads have no more, and growing would cost more
/// than the room.
const USUAL_HEADERS: usize = 32;

/// Remembers how far the search for a head's end has come.
#[derive(Default)]
pub struct HeadFinder {
    searched: usize,
    /// Where each line after the first starts.
    lines: Vec<u16>,
}

pub struct Head {
    /// In a form that hyper takes.
    pub bytes: Bytes,
    pub raw_head: RawHead,
}

impl HeadFinder {
    /// Takes a head off the front of `unread`. `None` if it is not all there.
    pub fn take(&mut self, unread: &mut Vec<u8>) -> Result<Option<Head>, LocalReply> {
        if let [b'\r' | b'\n', ..] = unread[..] {
            unread.drain(..unread.iter().take_while(|it| matches!(it, b'\r' | b'\n')).count());
        }
        let Some(length) = self.find_end(unread)? else { return self.check_start(unread) };
        let rest = unread.split_off(length);
        let head = Bytes::from(std::mem::replace(unread, rest));
        let lines = std::mem::take(self).lines;
        let start_line = &head[..lines.first().map_or(length, |second| usize::from(*second))];
        let (bytes, target) = match foreign_target(start_line) {
            Some(target) => (escape(&head, target), Some(head.slice_ref(target))),
            None => (head.clone(), None),
        };
        Ok(Some(Head { bytes, raw_head: RawHead { names: HeaderCase::new(head, lines), target } }))
    }

    fn find_end(&mut self, unread: &[u8]) -> Result<Option<usize>, LocalReply> {
        let unread = &unread[..unread.len().min(HEAD_BYTES)];
        if self.lines.is_empty() {
            self.lines = Vec::with_capacity(USUAL_HEADERS);
        }
        while let Some(found) = memchr::memchr(b'\n', &unread[self.searched..]) {
            let next = self.searched + found + 1;
            match unread[next..] {
                [b'\n', ..] => return Ok(Some(next + 1)),
                [b'\r', b'\n', ..] => return Ok(Some(next + 2)),
                [] | [b'\r'] => return Ok(None),
                _ if self.lines.len() == HEADERS => return Err(LocalReply::HeadTooLarge),
                _ => {}
            }
            self.lines.push(next as u16);
            self.searched = next;
        }
        self.searched = unread.len();
        Ok(None)
    }

    /// Refuses at once what can never become a head, such as the start of a TLS handshake.
    fn check_start(&self, unread: &[u8]) -> Result<Option<Head>, LocalReply> {
        let start_line = memchr::memchr(b'\n', unread).map(|end| unread[..end].trim_ascii_end());
        let has_version = |line: &[u8]| line.ends_with(b"HTTP/1.1") || line.ends_with(b"HTTP/1.0");
        if unread.len() >= HEAD_BYTES {
            Err(LocalReply::HeadTooLarge)
        } else if unread.first().is_none_or(u8::is_ascii_graphic)
            && start_line.is_none_or(has_version)
        {
            Ok(None)
        } else {
            Err(LocalReply::BadRequest("this port speaks HTTP/1 and HTTP/2, without TLS"))
        }
    }
}

fn is_foreign_to_urls(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
}

/// The path and query in `start_line`, if they hold characters that hyper refuses.
fn foreign_target(start_line: &[u8]) -> Option<&[u8]> {
    // With no early exit, many bytes are looked at in one step.
    let is_suspect = start_line.iter().fold(false, |found, it| found | is_foreign_to_urls(*it));
    let target = is_suspect.then(|| start_line.split(|byte| *byte == b' ').nth(1))??;
    let target = target.split(|byte| *byte == b'#').next()?;
    let target = match memchr::memmem::find(target, b"://").filter(|_| !target.starts_with(b"/")) {
        Some(scheme) => &target[scheme + 3 + memchr::memchr(b'/', &target[scheme + 3..])?..],
        None => target,
    };
    (target.starts_with(b"/") && Uri::try_from(target).is_err()).then_some(target)
}

/// Percent-encodes `target`, which is a part of `head`.
fn escape(head: &[u8], target: &[u8]) -> Bytes {
    let start = target.as_ptr().addr() - head.as_ptr().addr();
    let mut escaped = head[..start].to_vec();
    for &byte in target {
        match is_foreign_to_urls(byte) {
            true => escaped.extend(format!("%{byte:02X}").bytes()),
            false => escaped.push(byte),
        }
    }
    escaped.extend(&head[start + target.len()..]);
    escaped.into()
}

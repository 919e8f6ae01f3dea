//! How an HTTP/1 sender spelled its header names.
//!
//! Names are the same in any case, and the `http` crate keeps them in lower case. But some
//! programs compare them exactly, so the next HTTP/1 hop gets them as they came.

use bytes::Bytes;

/// A message's head as it came, and where each header's line starts.
#[derive(Clone, Debug, Default)]
pub struct HeaderCase {
    head: Bytes,
    lines: Vec<u16>,
}

/// Looks up names, and is quickest if they are asked for in the order in which they came.
pub struct Speller<'a> {
    case: &'a HeaderCase,
    next: usize,
}

impl HeaderCase {
    pub fn new(head: Bytes, lines: Vec<u16>) -> Self {
        Self { head, lines }
    }

    pub fn speller(&self) -> Speller<'_> {
        Speller { case: self, next: 0 }
    }

    /// Respells the names in `head`, which is a start line and header lines.
    pub fn restore(&self, head: &mut [u8]) {
        let mut speller = self.speller();
        let mut rest = head;
        while let Some(end) = memchr::memchr(b'\n', rest) {
            rest = &mut rest[end + 1..];
            if rest.starts_with(b"\r") {
                return;
            }
            let length = memchr::memchr(b':', rest).unwrap_or(0);
            if let Some(name) = speller.find(&rest[..length]) {
                rest[..length].copy_from_slice(name);
            }
        }
    }
}

impl<'a> Speller<'a> {
    /// `None` if the head had no such header.
    pub fn find(&mut self, name: &[u8]) -> Option<&'a [u8]> {
        let HeaderCase { head, lines } = self.case;
        let mut index = self.next;
        for _ in 0..lines.len() {
            let line = if index < lines.len() { index } else { 0 };
            index = line + 1;
            let start = usize::from(lines[line]);
            if let Some([found @ .., b':' | b' ' | b'\t']) = head.get(start..=start + name.len())
                && found.eq_ignore_ascii_case(name)
            {
                self.next = index;
                return Some(found);
            }
        }
        None
    }
}

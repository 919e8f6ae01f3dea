//! How an HTTP/1 sender spelled its header names.
//!
//! Names are the same in any case, and the `http` crate keeps them in lower case. But some
//! programs compare them exactly, so the next HTTP/1 hop gets them as they came.

use bytes::Bytes;

use super::headers::HeadSize;

/// A message's head as it came, and where each header's line starts.
#[derive(Clone, Debug, Default)]
pub struct HeaderCase {
    head: Bytes,
    lines: Vec<u16>,
}

/// Looks up names, and is quickest if they are asked for in the order in which they came.
pub struct NameLookup<'a> {
    case: &'a HeaderCase,
    next: usize,
}

impl HeaderCase {
    pub fn new(head: Bytes, lines: Vec<u16>) -> Self {
        Self { head, lines }
    }

    pub fn size(&self) -> HeadSize {
        let bytes = self.head.len();
        HeadSize { bytes, fields: self.lines.len(), largest_field: bytes }
    }

    pub fn lookup(&self) -> NameLookup<'_> {
        NameLookup { case: self, next: 0 }
    }

    /// Respells the names in `head`, which is a start line and header lines.
    pub fn restore(&self, head: &mut [u8]) {
        let mut lookup = self.lookup();
        let mut rest = head;
        while let Some(end) = memchr::memchr(b'\n', rest) {
            rest = &mut rest[end + 1..];
            if rest.starts_with(b"\r") {
                return;
            }
            let length = memchr::memchr(b':', rest).unwrap_or(0);
            if let Some(name) = lookup.find(&rest[..length]) {
                rest[..length].copy_from_slice(name);
            }
        }
    }
}

impl<'a> NameLookup<'a> {
    /// The spelling of a name that is given in lower case. `None` if the head had no such header.
    pub fn find(&mut self, name: &[u8]) -> Option<&'a [u8]> {
        let HeaderCase { head, lines } = self.case;
        let mut index = self.next;
        for _ in 0..lines.len() {
            let line = if index < lines.len() { index } else { 0 };
            index = line + 1;
            let start = usize::from(lines[line]);
            if let Some([found @ .., b':' | b' ' | b'\t']) = head.get(start..=start + name.len())
                && is_spelling_of(found, name)
            {
                self.next = index;
                return Some(found);
            }
        }
        None
    }
}

/// Compares with a lower-case `name` of the same length, four bytes at a time.
fn is_spelling_of(found: &[u8], name: &[u8]) -> bool {
    let matches = |found: &[u8; 4], name: &[u8; 4]| {
        let (found, name) = (u32::from_ne_bytes(*found), u32::from_ne_bytes(*name));
        // The case bit of each byte that the sums show to be at least `a` and at most `z`.
        let letters =
            (name.wrapping_add(0x1f1f_1f1f) & !name.wrapping_add(0x0505_0505)) >> 2 & 0x2020_2020;
        found | letters == name
    };
    match found.last_chunk().zip(name.last_chunk()) {
        Some((found_end, name_end)) => {
            let mut words = found.as_chunks().0.iter().zip(name.as_chunks().0);
            matches(found_end, name_end) && words.all(|(found, name)| matches(found, name))
        }
        None => found.eq_ignore_ascii_case(name),
    }
}

#[test]
fn the_quick_comparison_agrees_with_the_plain_one() {
    let tokens = (0..=u8::MAX).filter(|byte| http::HeaderName::from_lowercase(&[*byte]).is_ok());
    for (wanted, found) in tokens.flat_map(|wanted| (0..=u8::MAX).map(move |it| (wanted, it))) {
        let expected = found.eq_ignore_ascii_case(&wanted);
        assert_eq!(
            is_spelling_of(&[found, b'~', b'Z', b'-', found], &[wanted, b'~', b'z', b'-', wanted]),
            expected
        );
    }
}

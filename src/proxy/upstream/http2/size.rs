//! The size of a request's head, in the ways that HTTP/2 servers limit it.

use httlib_huffman::encoder::table::ENCODE_TABLE;
use http::Request;

use crate::proxy::headers::HeadSize;

/// What every common server takes.
pub const SAFE_HEAD: HeadSize = HeadSize { bytes: 6 * 1024, fields: 64, largest_field: 4000 };
/// A byte takes at most this many once it is encoded.
const MAX_GROWTH: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Http2Size {
    pub plain: HeadSize,
    /// In HPACK's Huffman code, which nginx goes by. Left at zero if it cannot matter.
    encoded: HeadSize,
}

impl Http2Size {
    pub const SAFE: Self = Self { plain: SAFE_HEAD, encoded: SAFE_HEAD };

    pub fn of(request: &Request<()>) -> Self {
        let plain = measure(request, <[u8]>::len);
        let may_matter = plain.bytes * MAX_GROWTH > SAFE_HEAD.largest_field;
        let bits = |byte: &u8| usize::from(ENCODE_TABLE[usize::from(*byte)].0);
        let encoded_length = |text: &[u8]| text.iter().map(bits).sum::<usize>().div_ceil(8);
        Self {
            plain,
            encoded: if may_matter {
                measure(request, encoded_length)
            } else {
                HeadSize::default()
            },
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self { plain: self.plain.max(other.plain), encoded: self.encoded.max(other.encoded) }
    }

    pub fn is_within(self, limit: Self) -> bool {
        self.plain.is_within(limit.plain) && self.encoded.is_within(limit.encoded)
    }
}

fn measure(request: &Request<()>, length: impl Fn(&[u8]) -> usize) -> HeadSize {
    let (uri, mut size) = (request.uri(), HeadSize::default());
    for (name, value) in [
        (":method", request.method().as_str()),
        (":scheme", uri.scheme_str().unwrap_or_default()),
        (":authority", uri.authority().map_or("", |it| it.as_str())),
        (":path", uri.path_and_query().map_or("", |it| it.as_str())),
    ] {
        size.add(name.len() + length(value.as_bytes()));
    }
    for (name, value) in request.headers() {
        size.add(length(name.as_ref()) + length(value.as_bytes()));
    }
    size
}

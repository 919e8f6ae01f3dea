//! Follows a request's body to where it ends, so that the next head is known for one.
//!
//! hyper decodes and checks the body. This only counts along, and is never stricter than hyper.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Counted {
        left: u64,
    },
    ChunkSize {
        size: u64,
        is_past_digits: bool,
    },
    /// A chunk's data and the line end that follows it.
    Chunk {
        left: u64,
    },
    Trailers {
        is_line_empty: bool,
    },
    Ended,
}

impl Framing {
    const NEXT_CHUNK: Self = Self::ChunkSize { size: 0, is_past_digits: false };

    /// For a body of this length, or else a chunked one.
    pub fn new(length: Option<u64>) -> Self {
        match length {
            Some(0) => Self::Ended,
            Some(left) => Self::Counted { left },
            None => Self::NEXT_CHUNK,
        }
    }

    /// Returns how many of `bytes` belong to the body.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let step = match *self {
                Self::Ended => break,
                Self::Counted { left } | Self::Chunk { left } => {
                    left.min((bytes.len() - at) as u64)
                }
                _ => 1,
            };
            at += step as usize;
            *self = self.after(byte, step);
        }
        at
    }

    fn after(self, byte: u8, step: u64) -> Self {
        match (self, byte) {
            (Self::Counted { left }, _) => Self::new(Some(left - step)),
            (Self::Chunk { left }, _) if left == step => Self::NEXT_CHUNK,
            (Self::Chunk { left }, _) => Self::Chunk { left: left - step },
            (Self::ChunkSize { size: 0, .. }, b'\n') => Self::Trailers { is_line_empty: true },
            (Self::ChunkSize { size, .. }, b'\n') => Self::Chunk { left: size.saturating_add(2) },
            (Self::ChunkSize { size, is_past_digits }, _) => {
                let digit = char::from(byte).to_digit(16).filter(|_| !is_past_digits);
                let size = digit.map_or(size, |it| size.saturating_mul(16) | u64::from(it));
                Self::ChunkSize { size, is_past_digits: digit.is_none() }
            }
            (Self::Trailers { is_line_empty: true }, b'\n') | (Self::Ended, _) => Self::Ended,
            (Self::Trailers { .. }, b'\r') => self,
            (Self::Trailers { .. }, _) => Self::Trailers { is_line_empty: byte == b'\n' },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_is_found_wherever_the_bytes_are_split() {
        for (length, body) in [
            (Some(5), "a\r\n\r\n"),
            (None, "0\r\n\r\n"),
            (None, "A ;x=1f\r\n0\r\n\r\nGET /\r\n01\r\n\n\r\n00\r\nA: b\r\n\r\n"),
        ] {
            let wire = format!("{body}GET / HTTP/1.1\r\n\r\n");
            for split in 0..=wire.len() {
                let (first, second) = wire.as_bytes().split_at(split);
                let mut framing = Framing::new(length);
                assert_eq!(
                    framing.advance(first) + framing.advance(second),
                    body.len(),
                    "{body:?}"
                );
            }
        }
    }
}

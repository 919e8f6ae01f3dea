//! Reads the items of a list one by one, as its response arrives.
//!
//! kube holds a whole response three times over, and the API server's cache answers in one piece.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::{AsyncBufRead, AsyncBufReadExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};

use crate::kubernetes::client::ApiError;

/// How long the server may be silent.
pub const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest item of a list: several times what etcd stores.
const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Decodes the value at the start of some JSON, and says how many bytes that took.
pub type Decode<T> = fn(&[u8]) -> serde_json::Result<(T, usize)>;

/// The [`Decode`] of any type.
pub fn first_value<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next().ok_or_else(|| serde_json::Error::custom("a value is missing"))??;
    Ok((value, values.byte_offset()))
}

/// Passes on each item of one response, and returns the list's own metadata.
pub async fn read_list<T, F: Future<Output = ()>>(
    body: impl AsyncBufRead + Unpin,
    decode: Decode<T>,
    mut send: impl FnMut(T) -> F,
) -> Result<ListMeta, ApiError> {
    let (mut reader, mut metadata) = (Reader { body, buffer: BytesMut::new() }, None);
    reader.expect(b'{').await?;
    while !reader.skip(b'}').await? {
        let field: String = reader.value().await?;
        reader.expect(b':').await?;
        if field == "items" && reader.skip(b'[').await? {
            while !reader.skip(b']').await? {
                let sending = send(reader.decode(decode).await?);
                sending.await;
                reader.skip(b',').await?;
            }
        } else if field == "metadata" {
            metadata = reader.value().await?;
        } else {
            reader.value::<IgnoredAny>().await?;
        }
        reader.skip(b',').await?;
    }
    // Only a response that is read to its end leaves its connection for the next call.
    reader.fill().await?;
    metadata.ok_or_else(|| ApiError::Undecodable("a list has no metadata".into()))
}

struct Reader<B> {
    body: B,
    buffer: BytesMut,
}

impl<B: AsyncBufRead + Unpin> Reader<B> {
    /// Takes this byte if it comes next, after any white space.
    async fn skip(&mut self, byte: u8) -> Result<bool, ApiError> {
        loop {
            self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
            if let Some(is_next) = self.buffer.first().map(|next| *next == byte) {
                self.buffer.advance(is_next.into());
                return Ok(is_next);
            }
            if !self.fill().await? {
                return Err(ApiError::Undecodable("a list ends too soon".into()));
            }
        }
    }

    async fn expect(&mut self, byte: u8) -> Result<(), ApiError> {
        let missing = || ApiError::Undecodable(format!("a list lacks a {:?}", char::from(byte)));
        self.skip(byte).await?.then_some(()).ok_or_else(missing)
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        self.decode(|json| first_value(json)).await
    }

    async fn decode<T>(&mut self, decode: Decode<T>) -> Result<T, ApiError> {
        loop {
            let error = match decode(&self.buffer) {
                Ok((value, length)) => {
                    self.buffer.advance(length);
                    return Ok(value);
                }
                Err(error) => error,
            };
            // Any error may only mean that the value goes on. Doubling keeps the tries few.
            let tried = self.buffer.len();
            while self.buffer.len() <= (tried * 2).min(MAX_OBJECT_BYTES) && self.fill().await? {}
            if self.buffer.len() == tried {
                return Err(ApiError::Undecodable(error.to_string()));
            }
        }
    }

    /// Reads some more. Returns whether there was any.
    async fn fill(&mut self) -> Result<bool, ApiError> {
        let read = tokio::time::timeout(LIST_TIMEOUT, self.body.fill_buf()).await;
        let read = read.map_err(|_| ApiError::TimedOut(LIST_TIMEOUT))?;
        let chunk = read.map_err(|error| ApiError::Transport(error.to_string()))?;
        self.buffer.extend_from_slice(chunk);
        let length = chunk.len();
        self.body.consume_unpin(length);
        Ok(length > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::future::ready;

    use futures_util::{TryStreamExt, stream};
    use serde_json::{Value, json};

    use super::*;

    /// The items, each with the bytes that had arrived by then, and the list's version.
    async fn read(text: &str, chunk: usize) -> Result<(Vec<(Value, usize)>, String), ApiError> {
        let (arrived, items) = (Cell::new(0), RefCell::new(Vec::new()));
        let chunks = text.as_bytes().chunks(chunk).inspect(|it| arrived.update(|n| n + it.len()));
        let body = stream::iter(chunks.map(Ok::<_, std::io::Error>)).into_async_read();
        let send = |item| {
            items.borrow_mut().push((item, arrived.get()));
            ready(())
        };
        let metadata = read_list(body, |json| first_value(json), send).await?;
        Ok((items.take(), metadata.resource_version.unwrap()))
    }

    #[tokio::test]
    async fn a_list_reads_the_same_in_any_pieces_and_fails_if_it_is_cut_anywhere() {
        let items = [json!({"a": "]},\"é", "items": [-1.5e30]}), json!({})];
        let list = json!({"items": items, "kind": "List", "metadata": {"resourceVersion": "7"}});
        for text in [format!("{list}"), format!("{list:#}")] {
            for size in 1..=text.len() {
                let (found, version) = read(&text, size).await.unwrap();
                assert!(found.iter().map(|it| &it.0).eq(&items) && version == "7", "{size}");
                assert!(read(&text[..text.floor_char_boundary(size - 1)], 3).await.is_err());
            }
        }
    }

    #[tokio::test]
    async fn an_empty_list_may_say_null_and_other_json_is_no_list() {
        let empty = r#"{"metadata": {"resourceVersion": "7"}, "items": null}"#;
        assert_eq!(read(empty, 5).await.unwrap().0, []);
        for text in ["{}", "[]", "<html>", r#"{"items": [nonsense], "metadata": {}}"#] {
            assert!(matches!(read(text, 5).await, Err(ApiError::Undecodable(_))), "{text}");
        }
    }

    #[tokio::test]
    async fn an_item_is_passed_on_before_the_rest_has_arrived() {
        let list = json!({"items": vec![json!({}); 1000], "metadata": {"resourceVersion": "7"}});
        let (items, _) = read(&list.to_string(), 10).await.unwrap();
        assert!(items.iter().enumerate().all(|(index, (_, arrived))| *arrived < index * 3 + 50));
    }
}

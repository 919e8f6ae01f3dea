//! A request's body on its way to a pod, with its first bytes kept for another try.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::h2_body;
use super::limits::REPLAY_BYTES;
use crate::budget::{Account, Charge, Resource};
use crate::clock;
use crate::model::Moment;

#[derive(Debug, thiserror::Error)]
#[error("the caller's request body broke off")]
pub struct BrokenBody;

/// The body as it comes from the caller.
pub enum Source {
    Http1(Incoming),
    Http2(h2_body::Receiver),
}

/// Each try reads it from the start. Only one try may be under way at a time.
#[derive(Clone)]
pub struct RequestBody(Rc<RefCell<State>>);

struct State {
    source: Source,
    length: Option<u64>,
    read: u64,
    /// All that was read, while that is little enough.
    kept: Option<Vec<u8>>,
    trailers: Option<HeaderMap>,
    progress: Progress,
    last_read: Moment,
    /// How far the current try is.
    sent: u64,
    trailers_sent: bool,
    memory: Charge,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// The caller may have sent more than has been asked for.
    AwaitsPod,
    AwaitsCaller,
    Ended,
    Broken,
}

impl Source {
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ()>>> {
        match self {
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(drop),
            Self::Http2(body) => body.poll_frame(cx).map_err(drop),
        }
    }
}

impl RequestBody {
    /// `None` for a request with no body.
    pub fn new(source: Source, headers: &HeaderMap, account: &Arc<Account>) -> Option<Self> {
        let length = match &source {
            _ if source.is_end_stream() => return None,
            Source::Http1(body) => body.size_hint().exact(),
            // `h2` has checked it, and holds the body to it.
            Source::Http2(_) => {
                headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok())
            }
        };
        let mut state = State {
            source,
            length,
            read: 0,
            kept: Some(Vec::new()),
            trailers: None,
            progress: Progress::AwaitsPod,
            last_read: Moment::START,
            sent: 0,
            trailers_sent: false,
            memory: account.charge(Resource::Memory, 0),
        };
        state.charge();
        Some(Self(Rc::new(RefCell::new(state))))
    }

    pub fn length(&self) -> Option<u64> {
        self.0.borrow().length
    }

    /// The most memory that it can take up while nothing more is asked of it.
    pub fn memory(&self) -> u64 {
        self.0.borrow().memory()
    }

    /// Goes back to the start for another try, if nothing that was read has been let go.
    pub fn rewind(&self) -> bool {
        let mut state = self.0.borrow_mut();
        (state.sent, state.trailers_sent) = (0, false);
        state.kept.is_some()
    }

    /// A response has begun, so there will be no other try.
    pub fn commit(&self) {
        let mut state = self.0.borrow_mut();
        if state.sent == state.read {
            state.kept = None;
            state.charge();
        }
    }

    pub fn is_broken(&self) -> bool {
        self.0.borrow().progress == Progress::Broken
    }

    /// Whether the pod has all that the caller has sent, and the caller has not finished.
    pub fn awaits_caller(&self) -> bool {
        self.0.borrow().progress == Progress::AwaitsCaller
    }

    /// Whether it has to be cut, because its pod has stopped reading and memory is short.
    pub fn must_be_shed(&self) -> bool {
        let state = self.0.borrow();
        state.progress == Progress::AwaitsPod
            && state.read > 0
            && state.memory.account().must_shed()
    }

    /// Keeps what waits for the pod within the memory that is charged for it.
    pub fn compact(&self) {
        if let Source::Http2(body) = &mut self.0.borrow_mut().source {
            body.compact();
        }
    }

    pub fn last_read(&self) -> Moment {
        self.0.borrow().last_read
    }
}

impl State {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenBody>>> {
        if self.sent < self.read {
            self.sent = self.read;
            let replay = self.kept.clone().map(|kept| Frame::data(kept.into()));
            return Poll::Ready(Some(replay.ok_or(BrokenBody)));
        }
        if matches!(self.progress, Progress::AwaitsPod | Progress::AwaitsCaller) {
            self.progress = Progress::AwaitsCaller;
            match ready!(self.source.poll_frame(cx)).map(|it| it.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    self.took(&data);
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Ok(Err(frame))) => {
                    (self.trailers, self.progress) = (frame.into_trailers().ok(), Progress::Ended);
                }
                Some(Err(())) => self.progress = Progress::Broken,
                None => self.progress = Progress::Ended,
            }
        }
        Poll::Ready(match self.progress {
            Progress::Broken => Some(Err(BrokenBody)),
            _ if std::mem::replace(&mut self.trailers_sent, true) => None,
            _ => self.trailers.clone().map(|trailers| Ok(Frame::trailers(trailers))),
        })
    }

    fn took(&mut self, data: &Bytes) {
        self.read += data.len() as u64;
        self.sent = self.read;
        self.last_read = clock::now();
        self.progress =
            if self.source.is_end_stream() { Progress::Ended } else { Progress::AwaitsPod };
        match &mut self.kept {
            Some(kept) if self.length.unwrap_or(self.read) <= REPLAY_BYTES as u64 => {
                kept.extend_from_slice(data);
            }
            kept => *kept = None,
        }
    }

    fn memory(&self) -> u64 {
        // An HTTP/1 body stays in the kernel's buffers, but an HTTP/2 one is read up to its window.
        let read_ahead = match (&self.source, self.progress) {
            (Source::Http2(_), Progress::AwaitsPod) => {
                let left = self.length.map_or(u64::MAX, |it| it.saturating_sub(self.read));
                left.min(h2_body::READ_AHEAD_BYTES)
            }
            _ => 0,
        };
        read_ahead + self.kept.as_ref().map_or(0, |kept| kept.capacity() as u64)
    }

    fn charge(&mut self) {
        let memory = self.memory();
        self.memory.set(memory);
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenBody>>> {
        let mut state = self.0.borrow_mut();
        let frame = state.poll_frame(cx);
        state.charge();
        frame
    }

    fn is_end_stream(&self) -> bool {
        let state = self.0.borrow();
        state.progress == Progress::Ended
            && state.sent == state.read
            && (state.trailers.is_none() || state.trailers_sent)
    }

    fn size_hint(&self) -> SizeHint {
        let state = self.0.borrow();
        let left = state.length.map(|length| length.saturating_sub(state.sent));
        left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

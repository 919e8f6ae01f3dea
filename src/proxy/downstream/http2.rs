//! Serves a caller's HTTP/2 connection, with a task for each stream.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::Cursor;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use h2::Reason;
use h2::server::{Builder, SendResponse};
use http::header::{CONNECTION, CONTENT_LENGTH, DATE};
use http::{HeaderValue, Method, Response};
use hyper::body::Body;
use tokio::io::AsyncReadExt;
use tokio::task::spawn_local;

use crate::clock;
use crate::model::Moment;
use crate::proxy::connection::{CLOSE_GRACE, Downstream};
use crate::proxy::forward::{Forwarding, ResponseBody};
use crate::proxy::h2_body::{Chunk, Receiver, Sender};
use crate::proxy::request_body::Source;
use crate::proxy::timer::{TICK, Timer};
use crate::proxy::{close, limits};

/// How long a caller has to take the end of its last response and acknowledge a GOAWAY.
const LAST_BYTES: Duration = Duration::from_secs(10);
/// The buffers and header tables of one connection.
const BUFFERED_BYTES: usize = 48 * 1024;
/// The most that `h2` decodes of one head. It is above wakegate's own limit, which is enforced
/// stream by stream. Past this one, `h2` drops trailers or ends the connection, and an ingress may
/// have other people's streams on that.
const MAX_DECODED_BYTES: u32 = 4 * limits::HEAD_BYTES as u32;
/// How many streams may be cancelled before they are accepted. While this process is stalled, a
/// caller may cancel all its streams, and all that replace them.
const MAX_UNSEEN_CANCELS: usize = 2 * limits::STREAMS as usize;

pub async fn serve(downstream: &Rc<Downstream>, timer: &mut Timer, first_bytes: Vec<u8>) {
    downstream.set_buffered(BUFFERED_BYTES);
    serve_streams(downstream, timer, first_bytes).await;
    if downstream.must_be_shed() {
        return downstream.socket.reset_on_close();
    }
    // A caller sends window updates for as long as it reads.
    close::gracefully(&downstream.socket, CLOSE_GRACE).await;
}

async fn serve_streams(downstream: &Rc<Downstream>, timer: &mut Timer, first_bytes: Vec<u8>) {
    let socket = &downstream.socket;
    let io = tokio::io::join(Cursor::new(first_bytes).chain(socket.clone()), socket.clone());
    let mut handshake = Builder::new()
        .enable_connect_protocol()
        .max_concurrent_streams(limits::STREAMS)
        .max_pending_accept_reset_streams(MAX_UNSEEN_CANCELS)
        .max_header_list_size(MAX_DECODED_BYTES)
        .initial_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buffer_size(limits::STREAM_SEND_BYTES)
        .handshake::<_, Chunk>(io);
    let handshake = poll_fn(|cx| match Pin::new(&mut handshake).poll(cx) {
        Poll::Ready(http) => Poll::Ready(http.ok()),
        Poll::Pending => timer.poll(cx, downstream.idle_deadline()).map(|()| None),
    });
    let Some(mut http) = handshake.await else { return };

    let mut asked_to_close = None;
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(next) = http.poll_accept(cx) {
                let Some(Ok((request, respond))) = next else { return Poll::Ready(()) };
                let (head, body) = request.into_parts();
                let is_head = head.method == Method::HEAD;
                let forwarding =
                    Forwarding::begin(downstream, head, Source::Http2(Receiver::new(body)), None);
                spawn_local(serve_stream(
                    forwarding,
                    is_head,
                    respond,
                    downstream.worker.timers.timer(),
                ));
            }
            if downstream.must_be_shed() {
                return Poll::Ready(());
            }
            let deadline = match asked_to_close {
                None => goaway_at(downstream),
                Some(_) if downstream.is_busy() => clock::now() + TICK,
                Some(asked) if downstream.last_request().is_none() => asked + CLOSE_GRACE,
                Some(asked) => (downstream.idle_since() + LAST_BYTES).max(asked + CLOSE_GRACE),
            };
            ready!(timer.poll(cx, deadline));
            if asked_to_close.replace(clock::now()).is_some() {
                return Poll::Ready(());
            }
            http.graceful_shutdown();
        }
    })
    .await;
}

fn goaway_at(downstream: &Downstream) -> Moment {
    if downstream.should_close() {
        // Not at once: a caller that reconnects to us should get some work done.
        downstream.accepted + CLOSE_GRACE
    } else if downstream.is_busy() {
        // Streams end in other tasks, which do not wake this one.
        downstream.worker.timers.last_tick().max(downstream.accepted) + limits::IDLE_CONNECTION
    } else {
        downstream.idle_deadline()
    }
}

async fn serve_stream(
    forwarding: Forwarding,
    is_head: bool,
    respond: SendResponse<Chunk>,
    mut timer: Timer,
) {
    let respond = RefCell::new(respond);
    let response = {
        // It fails only on a stream that is over.
        let on_interim = |interim| _ = respond.borrow_mut().send_informational(interim);
        let mut forwarding = pin!(forwarding.response(&on_interim));
        poll_fn(|cx| {
            // First, so that a request which is cancelled already costs its pod nothing.
            if respond.borrow_mut().poll_reset(cx).is_ready() {
                return Poll::Ready(None);
            }
            forwarding.as_mut().poll(cx).map(Some)
        })
        .await
    };
    let Some((head, mut body)) = response.map(split) else { return };
    let has_body = !(is_head || body.is_end_stream());
    let mut respond = respond.into_inner();
    if body.is_reset() {
        return respond.send_reset(Reason::CANCEL);
    }
    let stream = match respond.send_response(head, !has_body) {
        Ok(stream) if has_body => stream,
        Ok(_) => return,
        Err(_) => return respond.send_reset(Reason::INTERNAL_ERROR),
    };

    let mut sender = Sender::new(stream, body.account().cloned(), usize::MAX);
    let failure = poll_fn(|cx| {
        if let Poll::Ready(sent) = sender.poll_send(cx, &mut body) {
            return Poll::Ready(sent.err());
        }
        let Some(account) = sender.stalled_account() else { return Poll::Pending };
        if account.must_shed() {
            body.count_cut();
            return Poll::Ready(Some(h2::Error::from(Reason::ENHANCE_YOUR_CALM).into()));
        }
        // It never fires, but is woken when the pressure rises.
        timer.poll(cx, Moment::NEVER).map(|()| None)
    });
    if let Some(error) = failure.await {
        let reason = error.downcast_ref().and_then(h2::Error::reason);
        sender.reset(reason.unwrap_or(Reason::INTERNAL_ERROR));
    }
}

/// Gives the head what a server adds to it, and takes out what HTTP/2 forbids.
fn split(response: Response<ResponseBody>) -> (Response<()>, ResponseBody) {
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONNECTION);
    head.headers.entry(DATE).or_insert_with(date);
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    (Response::from_parts(head, ()), body)
}

fn date() -> HeaderValue {
    thread_local! {
        static LATEST: RefCell<(u64, HeaderValue)> =
            const { RefCell::new((0, HeaderValue::from_static(""))) };
    }
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second
            && let Ok(date) = httpdate::fmt_http_date(now).try_into()
        {
            *latest = (second, date);
        }
        latest.1.clone()
    })
}

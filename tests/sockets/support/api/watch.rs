//! Watches: the store's history as a stream, which can stall, be cut or have expired.

use std::time::Duration;

use http::{Response, StatusCode};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::call::Call;
use super::store::Change;
use super::{Api, Expiry, respond, verbs};
use crate::support::client::{Body, piped};

const DEFAULT_TIMEOUT_SECONDS: usize = 300;

pub fn start(api: Api, call: Call) -> Response<Body> {
    let (lines, body) = piped();
    api.edit(|state| state.streams.push((call.resource.clone(), lines.downgrade())));
    let send = move |kind: &str, object: Value| {
        lines
            .send(Frame::data(format!("{}\n", json!({"type": kind, "object": object})).into()))
            .ok();
    };
    let mut state = api.state.subscribe();
    let (watches, expired) = (state.borrow().watches.clone(), state.borrow().expired);
    let mut version = call.number("resourceVersion").unwrap_or(1);
    if let Some((_, form)) = expired.filter(|(oldest, _)| version < *oldest) {
        if form == Expiry::AsHttpStatus {
            return respond(&call, Err(StatusCode::GONE));
        }
        send("ERROR", verbs::failure(&call, StatusCode::GONE));
        return Response::new(body);
    }
    let seconds = call.number("timeoutSeconds").unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let deadline = Instant::now() + Duration::from_secs(seconds as u64);
    tokio::spawn(watches.cut.run_until_cancelled_owned(async move {
        let mut timed_out = false;
        while !watches.stalled.is_cancelled() {
            for (made, change) in state.borrow_and_update().store.changes_since(version) {
                if let Some((kind, mut object)) = event(&call, change) {
                    object["metadata"]["resourceVersion"] = made.to_string().into();
                    send(kind, object);
                }
                version = made;
            }
            if timed_out {
                let metadata = json!({"resourceVersion": version.to_string()});
                return send("BOOKMARK", json!({"apiVersion": call.api_version, "kind": "Bookmark", "metadata": metadata}));
            }
            timed_out = !matches!(timeout_at(deadline, state.changed()).await, Ok(Ok(())));
        }
        std::future::pending().await
    }));
    Response::new(body)
}

fn event(call: &Call, change: &Change) -> Option<(&'static str, Value)> {
    let selected = |object: &Option<Value>| {
        object.as_ref().filter(|it| call.selects(&change.key, it)).cloned()
    };
    match (selected(&change.before), selected(&change.after)) {
        (None, Some(after)) => Some(("ADDED", after)),
        (Some(_), Some(after)) => Some(("MODIFIED", after)),
        (Some(before), None) => Some(("DELETED", before)),
        (None, None) => None,
    }
}

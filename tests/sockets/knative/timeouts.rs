//! A Revision's three timeouts, which all run from a request's arrival.

use bytes::Bytes;
use hyper::body::Frame;

use super::fixture::*;
use crate::support::*;

const TIMEOUTS: [&str; 3] = ["timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds"];

#[tokio::test]
async fn each_timeout_ends_the_wait_for_a_pod_and_for_its_answer() {
    let (serving, pod) = (Serving::start(), Pod::listening());
    let mut cases = Vec::new();
    for (index, timeout) in TIMEOUTS.into_iter().enumerate() {
        let [asleep, slow] = ["asleep", "slow"]
            .map(|it| serving.revision(&format!("{it}-{index}"), json!({timeout: 1})));
        slow.list([pod.ready()]);
        cases.extend([(asleep, "hold-timeout"), (slow, "response-timeout")]);
    }
    let gate = serving.activator(&[]).await;
    join_all(cases.iter().map(async |(revision, error)| {
        let began = Instant::now();
        revision.get(&gate, "/hold").await.assert_error(504, error);
        assert!(began.elapsed() >= secs(1));
    }))
    .await;
}

#[tokio::test]
async fn time_in_the_queue_is_taken_from_the_time_for_an_answer() {
    let pod = Pod::listening();
    let (_serving, shop, gate) = activate(json!({"responseStartTimeoutSeconds": 6}), []).await;
    let began = Instant::now();
    let held = gate.enqueue(shop.get(&gate, "/hold")).await;
    sleep(secs(3)).await;
    shop.list([pod.ready()]);
    assert_eq!(held.reply().await.status, 504);
    assert!(began.elapsed() < secs(9), "its time began anew at the pod");
}

#[tokio::test]
async fn a_busy_stream_is_cut_only_by_the_whole_timeout_and_a_silent_one_by_the_idle_timeout() {
    let (serving, pod) = (Serving::start(), Pod::listening());
    let [whole, start, idle] = TIMEOUTS.map(|timeout| {
        let revision = serving.revision(&timeout.to_lowercase(), json!({timeout: 3}));
        revision.list([pod.ready()]);
        revision
    });
    let gate = serving.activator(&[]).await;
    let chatter = |revision: &Revision| {
        let (words, body) = piped();
        tokio::spawn(async move {
            for _ in 0..60 {
                words.send(Frame::data(Bytes::from("."))).ok();
                sleep(millis(100)).await;
            }
        });
        revision.address(gate.call("POST", "/echo")).streamed(body).start()
    };
    tokio::join!(
        async { chatter(&whole).await.assert_cut().await },
        async { WebSocket::open_to(&whole.host(), &gate).await.assert_cut().await },
        async { assert_eq!(chatter(&start).await.finish().await.body.len(), 60) },
        async { assert_eq!(chatter(&idle).await.finish().await.body.len(), 60) },
        async { idle.get(&gate, "/stream").start().await.assert_cut().await },
    );
}

//! `containerConcurrency` across several activators.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::fixture::*;
use crate::support::*;

#[tokio::test]
async fn three_activators_take_turns_at_one_slot() {
    let (serving, slot) = (Serving::start(), Arc::new(Semaphore::new(1)));
    let pod = Pod::scripted(move |mut wire| {
        let slot = slot.clone();
        async move {
            wire.head().await;
            let turn = slot.try_acquire();
            sleep(millis(5)).await;
            let status = if turn.is_ok() { "200 OK" } else { "429 Too Many Requests" };
            drop(turn);
            wire.send(&format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            ))
            .await;
        }
    });
    let shop = serving.revision("shop", json!({"containerConcurrency": 1}));
    shop.list([pod.ready()]);
    let gates = join_all([(); 3].map(|()| serving.activator(&[]))).await;
    let requests = gates.iter().cycle().take(45).map(|gate| shop.get(gate, "/").spawn());
    Pending::all_succeed(requests.collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_slot_stays_taken_while_its_activator_is_replaced() {
    let pod = Pod::listening();
    let (serving, shop, old) = activate(json!({"containerConcurrency": 1}), [pod.ready()]).await;
    let stream = shop.get(&old, "/stream").start().await;
    let new = serving.activator(&[]).await;
    let held = new.enqueue(shop.get(&new, "/")).await;
    old.signal(Signal::TERM);
    new.logs("is now the leader").await;
    throughout(A_WHILE, "the pod has one request", async || pod.served() == 1).await;

    pod.release();
    assert_eq!(stream.finish().await.body, "firstlast");
    held.reply().await.assert_from(&pod);
    old.exits_with(0).await;
}

#[tokio::test]
async fn one_activator_may_use_the_slots_that_the_others_do_not() {
    let pods = Pod::several::<3>();
    let listed = pods.iter().map(Pod::ready);
    let (serving, shop, idle) = activate(json!({"containerConcurrency": 2}), listed).await;
    let busy = serving.activator(&[]).await;
    let mut open: Vec<_> = (0..6).map(|_| shop.get(&busy, "/hold").spawn()).collect();
    join_all(pods.iter().map(|pod| pod.receives(2))).await;
    open.push(idle.enqueue(shop.get(&idle, "/hold")).await);
    throughout(A_WHILE, "each pod has two", async || pods.iter().all(|pod| pod.served() == 2))
        .await;
    pods.iter().for_each(Pod::release);
    Pending::all_succeed(open).await;
}

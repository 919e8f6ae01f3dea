//! The scheduling policy of a worker, as the kernel shows it.

use std::cell::Cell;

use crate::support::*;

fn is_batching(gate: &Wakegate) -> bool {
    const POLICY_FIELD: usize = 41;
    const SCHED_BATCH: &str = "3";
    let threads = std::fs::read_dir(format!("/proc/{}/task", gate.pid())).unwrap();
    let stats = threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("stat")).ok());
    let workers: Vec<_> = stats.filter(|stat| stat.contains("(worker)")).collect();
    assert_eq!(workers.len(), 1);
    workers[0].split(' ').nth(POLICY_FIELD - 1) == Some(SCHED_BATCH)
}

#[tokio::test]
async fn a_worker_batches_only_while_it_is_busy_and_unless_told_not_to() {
    let pod = Pod::listening();
    let (shop, auto) = serve_with(&["--workers", "1"], json!({}), [pod.ready()]).await;
    let off = shop.api.serve().args(&["--workers", "1", "--batching", "off"]).ready().await;
    let mut to_auto = Connection::open(auto.address, Protocol::Http1).await;
    let mut to_off = Connection::open(off.address, Protocol::Http1).await;
    throughout(A_WHILE, "an idle worker does not batch", async || !is_batching(&auto)).await;

    let has_batched = Cell::new(false);
    let load = async |gate: &Wakegate, connection: &mut Connection| {
        while !has_batched.get() {
            connection.send(gate.get("/")).await.assert_from(&pod);
            assert!(!is_batching(&off));
            has_batched.update(|has| has || is_batching(&auto));
        }
    };
    let both = async { tokio::join!(load(&auto, &mut to_auto), load(&off, &mut to_off)) };
    tokio::time::timeout(secs(120), both).await.expect("a busy worker batches");
    drop(to_auto);
    // Its reviews would come a little later than the other's.
    let began = Instant::now();
    while began.elapsed() < A_WHILE {
        to_off.send(off.get("/")).await.assert_from(&pod);
        assert!(!is_batching(&off));
    }
    eventually("it has stopped batching", async || !is_batching(&auto)).await;
}

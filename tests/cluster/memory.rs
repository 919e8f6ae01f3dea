//! Large bodies pass through without being stored.

use http::Method;
use tonic::body::Body;

use crate::harness::caller::{self, Connection};
use crate::harness::workload::{Protocol, Workload};
use crate::harness::{Fixture, command, in_time, measured};
use crate::wire::{self, MIB};

/// Far above what streaming needs, and far below what buffering would take.
const MAX_GROWTH_MIB: f64 = 32.0;

#[tokio::test]
async fn a_gibibyte_each_way_over_http1_leaves_memory_flat() {
    transfer(Protocol::Http1, 1024).await;
}

/// Smaller, because an unoptimised build takes a minute to frame a gibibyte.
#[tokio::test]
async fn a_quarter_gibibyte_each_way_over_h2c_leaves_memory_flat() {
    transfer(Protocol::H2c, 256).await;
}

async fn transfer(protocol: Protocol, mebibytes: usize) {
    let Fixture { gate, .. } = &Fixture::new(Workload { protocol, ..Workload::AWAKE }).await;
    let mib =
        |field| command::status_field(gate.process.id(), field)[0].parse::<f64>().unwrap() / 1024.0;
    let send =
        async |request| Connection::open(gate.address, protocol).await.send(request).await.unwrap();
    assert_eq!(caller::get(gate.address, "/").await.status(), 200);
    let before = mib("VmRSS");

    let upload = async {
        let response = send(caller::request(Method::POST, "/upload", wire::bulk(mebibytes))).await;
        assert_eq!(*caller::finish(response).await.unwrap().body(), (mebibytes * MIB).to_string());
    };
    let download = async {
        let path = format!("/download/{mebibytes}");
        let body = send(caller::request(Method::GET, &path, Body::empty())).await.into_body();
        assert_eq!(
            in_time("the download", wire::read_slowly(body)).await.unwrap(),
            mebibytes * MIB
        );
    };
    tokio::join!(upload, download);

    let peak = mib("VmHWM");
    measured(format!(
        "{mebibytes} MiB each way over {protocol:?}: RSS {before:.1} MiB before, {peak:.1} at the peak"
    ));
    assert!(peak - before < MAX_GROWTH_MIB);
}

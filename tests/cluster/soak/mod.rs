//! The soak: load through every kind of fault, round after round, and then an audit of each request.
//!
//! It freezes the API server, so only `tests/cluster/run --soak` runs it. See `docs/soak.md`.

mod audit;
mod call;
mod callers;
mod faults;
mod node;
mod record;
mod report;
mod usage;
mod workloads;

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use self::audit::Verdict;
use self::callers::Callers;
use self::faults::{Fault, FaultInjector};
use self::node::Dials;
use self::record::Record;
use self::usage::Usage;
use self::workloads::Service;
use crate::harness::{from_run_script, measured};

/// Twenty minutes make a million.
const REQUESTS_PER_MINUTE: u32 = 50_000;

#[tokio::test]
async fn every_request_is_accounted_for() {
    let minutes: u32 = from_run_script("CLUSTER_SOAK_MINUTES").parse().unwrap();
    let seed = from_run_script("CLUSTER_SOAK_SEED").parse().unwrap();
    let length = Duration::from_mins(minutes.into());
    let enough = (minutes * REQUESTS_PER_MINUTE) as usize;

    let (dials, injector) = (Dials::trace().await, FaultInjector::set().await);
    let mut soak = Soak { injector, dials, rng: Rng::with_seed(seed), record: Record::default() };
    let (unused, mut rests) = (Usage::of(soak.injector.spared), Vec::new());
    let began = Instant::now();
    loop {
        let mut faults = Fault::ROUND;
        soak.rng.shuffle(&mut faults);
        let violations = soak.round(&faults).await.violations;
        let rest = Usage::at_rest(soak.injector.spared, unused).await;
        rests.push(rest);
        let (elapsed, requests) = (began.elapsed(), soak.record.calls.len());
        println!(
            "{elapsed:.0?}: {requests} requests; {rest:?}; {}",
            report::violations(&violations)
        );
        // A slow machine gets up to twice the time to make its requests.
        if elapsed >= length && (requests >= enough || elapsed >= length * 2) {
            break;
        }
    }
    // Last, because it ends the process whose levels are compared.
    let mut verdict = soak.round(&[Fault::UpgradeEverything]).await;
    verdict.violations.extend(usage::leaks(unused, &rests));

    measured(format!("seed {seed}: {} rounds in {:.0?}", rests.len(), began.elapsed()));
    report::print(&soak.record, &verdict);
    usage::print(unused, &rests);
    assert!(verdict.violations.is_empty(), "{}", report::violations(&verdict.violations));
    assert!(soak.record.calls.len() >= enough, "this machine is too slow for {enough} requests");
}

struct Soak {
    injector: FaultInjector,
    dials: Dials,
    rng: Rng,
    record: Record,
}

impl Soak {
    /// Wakes every workload with the full load, injects the faults in turn, and lets all sleep
    /// again. The verdict covers the earlier rounds too.
    async fn round(&mut self, faults: &[Fault]) -> Verdict {
        let Self { injector, dials, rng, record } = self;
        let callers = Callers::start(&injector.services, rng);
        injector.until_recovered().await;
        for fault in faults {
            // So that a fault meets the callers and wakegate's timers at any point of their cycles.
            tokio::time::sleep(Duration::from_millis(rng.u64(500..2500))).await;
            injector.inject(*fault, &mut rng.fork(), record).await;
        }
        record.calls.extend(callers.stop().await);
        join_all(injector.services.iter().map(|service| service.shop.until_replicas(0))).await;

        record.pods = injector.services.iter().flat_map(Service::pods).collect();
        record.dialed = dials.destinations().await;
        audit::audit(record)
    }
}

//! The soak: load through every kind of fault, round after round, and then an audit of each request.
//!
//! It freezes the API server, so only `tests/cluster/run --soak` runs it. See `docs/soak.md`.

mod audit;
mod call;
mod callers;
mod faults;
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
use self::record::Record;
use self::report::Coverage;
use self::usage::Usage;
use self::workloads::{Role, Service};
use crate::harness::{from_run_script, measured};
use crate::install::in_place::support::destinations::Destinations;

/// Twenty minutes make five million.
const REQUESTS_PER_MINUTE: u32 = 250_000;

#[tokio::test]
async fn every_request_is_accounted_for() {
    let minutes: u32 = from_run_script("CLUSTER_SOAK_MINUTES").parse().unwrap();
    let seed = from_run_script("CLUSTER_SOAK_SEED").parse().unwrap();
    let length = Duration::from_mins(minutes.into());
    let enough = (minutes * REQUESTS_PER_MINUTE) as usize;

    let (destinations, injector) = (Destinations::trace().await, FaultInjector::install().await);
    let (rng, record) = (Rng::with_seed(seed), Record::default());
    let mut soak = Soak { injector, destinations, rng, record };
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
    for role in Role::ALL {
        let Coverage { calls, direct, pods } = Coverage::of(&soak.record, role);
        assert!(pods > rests.len() / 3, "{role:?} hardly slept: it had {pods} processes");
        assert!(direct < calls, "wakegate was never in the path of {role:?}");
        // The entry may wake during a failover, so the audit judges its direct calls one by one.
        if role != Role::Entry {
            assert_eq!(direct > 0, role.may_be_direct(), "{direct} calls to {role:?} were direct");
        }
    }
    join_all(soak.injector.services.iter().map(Service::until_asleep)).await;
    assert!(soak.record.calls.len() >= enough, "this machine is too slow for {enough} requests");
}

struct Soak {
    injector: FaultInjector,
    destinations: Destinations,
    rng: Rng,
    record: Record,
}

impl Soak {
    /// Wakes every workload with the full load, injects the faults in turn, and lets those with a
    /// steady load sleep again. The verdict covers the earlier rounds too.
    async fn round(&mut self, faults: &[Fault]) -> Verdict {
        let Self { injector, destinations, rng, record } = self;
        let callers = Callers::start(&injector.services, rng).await;
        injector.until_recovered().await;
        for fault in faults {
            // So that a fault meets the callers and wakegate's timers at any point of their cycles.
            tokio::time::sleep(Duration::from_millis(rng.u64(500..2500))).await;
            injector.inject(*fault, &mut rng.fork(), record).await;
        }
        callers.stop(record).await;
        join_all(injector.steady().map(Service::until_asleep)).await;

        record.pods = injector.services.iter().flat_map(Service::pods).collect();
        record.destinations = destinations.read().await;
        audit::audit(record)
    }
}

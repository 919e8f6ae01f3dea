//! A seeded simulator: several replicas of the real control, routing and fleet, on a paused clock,
//! in a cluster that delays, loses and reorders whatever it may.
//!
//! Only what lies around that code is made up: callers, pods, the API server, the election and the
//! network. Everything runs on one thread and draws from one generator, so a seed repeats its run.

mod api;
mod callers;
mod checker;
mod fault_injector;
mod faults;
mod leases;
mod network;
mod plan;
mod random;
mod recovery;
mod replica;
mod tests;
mod workload;
mod world;

use std::time::Duration;

use self::checker::Violation;
use self::plan::Plan;
use self::world::World;
use crate::clock;

/// How long callers come and things go wrong. The run goes on until all has settled.
const FAULT_PHASE: Duration = Duration::from_secs(60);

pub struct Outcome {
    violation: Option<Violation>,
    journal: Vec<String>,
}

fn run(seed: u64, plan: impl FnOnce() -> Plan) -> Outcome {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let outcome = runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let world = World::start(plan());
        let scenario = async {
            let faults = async { tokio::join!(callers::run(&world), fault_injector::run(&world)) };
            // Neither ends by itself.
            let _ = tokio::time::timeout(FAULT_PHASE, faults).await;
            recovery::check(&world).await;
        };
        tokio::select! {
            biased;
            () = checker::watch(&world) => {}
            () = scenario => {}
        }
        world.end().await
    });
    clock::SIMULATED_ORIGIN.set(None);
    outcome
}

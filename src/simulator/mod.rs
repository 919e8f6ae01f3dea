//! A seeded simulator: several replicas of the real control, routing and fleet, on a paused clock,
//! in a cluster that delays, loses and reorders whatever it may.
//!
//! Only what lies around that code is made up: callers, pods, the API server, the election and the
//! network. Everything runs on one thread and draws from one generator, so a seed repeats its run.

mod api;
mod callers;
mod chance;
mod ending;
mod fault_injector;
mod judge;
mod leases;
mod network;
mod plan;
mod replica;
mod tests;
mod trouble;
mod workload;
mod world;

use std::time::Duration;

use self::judge::Violation;
use self::plan::Plan;
use self::world::World;
use crate::clock;

/// How long callers come and things go wrong. The run goes on until all has settled.
const STORM: Duration = Duration::from_secs(60);

pub struct Outcome {
    violation: Option<Violation>,
    journal: Vec<String>,
}

fn run(seed: u64, plan: impl FnOnce() -> Plan) -> Outcome {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let outcome = runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let world = World::start(plan());
        let story = async {
            let storm = async { tokio::join!(callers::come(&world), fault_injector::make(&world)) };
            // Neither ends by itself.
            let _ = tokio::time::timeout(STORM, storm).await;
            ending::settle(&world).await;
        };
        tokio::select! {
            biased;
            () = judge::watch(&world) => {}
            () = story => {}
        }
        world.end().await
    });
    clock::SIMULATED_ORIGIN.set(None);
    outcome
}

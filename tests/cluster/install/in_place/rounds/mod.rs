//! Services go round through every path under load, while leaders are killed. Every request counts.
//!
//! `tests/cluster/run --rounds COUNT` sets the number of rounds.

mod audit;
mod callers;
mod killer;
mod round;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;

use self::audit::Evidence;
use self::callers::Callers;
use self::killer::{Killer, Switch};
use super::support::app::App;
use super::support::destinations::Destinations;
use super::support::{install, tenant};
use crate::harness::{from_run_script, measured};

const MAX_SERVICES: usize = 20;
const IDLE_SECONDS: u64 = 10;

#[tokio::test]
async fn no_request_is_lost_that_a_plain_service_would_serve() {
    let rounds: usize = from_run_script("CLUSTER_ROUNDS").parse().unwrap();
    let services = rounds.min(MAX_SERVICES);
    let release = install::own(json!({})).await;
    let destinations = Destinations::trace().await;
    let killer = Killer::default();
    let (began, last_switches) = (Instant::now(), RefCell::new(Vec::new()));

    let serve = async |first: usize| {
        let ports = json!([
            {"name": "http", "port": callers::HTTP_PORT, "targetPort": "http"},
            {"name": "grpc", "port": callers::GRPC_PORT, "targetPort": "admin", "appProtocol": "kubernetes.io/h2c"},
        ]);
        let values = json!({"service": {"ports": ports}});
        let app = App::start(&release, values, tenant::idle_after(IDLE_SECONDS)).await;
        let callers = Callers::start(&app).await;
        round::use_until_direct(&app, &callers).await;
        for number in (first..rounds).step_by(services) {
            // Each service has both kinds of round in turn.
            let is_interrupted = (first + number / services) % 2 == 1;
            let last = round::run(&app, &callers, &killer, is_interrupted).await;
            last_switches.borrow_mut().push(last);
        }
        (callers.finish().await, app)
    };
    let served = tokio::select! {
        served = join_all((0..services).map(serve)) => served,
        never = killer.run(&release) => match never {},
    };

    let (kills, destinations) = (killer.kills(), destinations.read().await);
    let (mut counts, mut lost) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (calls, app) in &served {
        let pods = app.journal.pods();
        let evidence = Evidence::new(&pods, &kills);
        for call in calls {
            let destination = destinations.get(&call.connection).copied();
            let class = evidence.classify(call, destination);
            *counts.entry((class, call.kind, call.node)).or_default() += 1;
            if !class.is_acceptable() {
                lost.push(format!(
                    "{class:?} in {}, at {destination:?}: {call}",
                    app.namespace.name
                ));
            }
        }
    }

    let total: usize = counts.values().sum();
    let elapsed = began.elapsed();
    measured(format!("{rounds} rounds of {services} services in {elapsed:.0?}: {total} requests"));
    for ((class, kind, node), count) in &counts {
        measured(format!("{class:?}, {kind:?} from {node}: {count}"));
    }
    for kill in &kills {
        measured(kill);
    }
    assert!(lost.is_empty(), "{} of {total} requests:\n{}", lost.len(), lost.join("\n"));
    assert!(!kills.is_empty(), "no leader was killed");
    assert!(last_switches.borrow().contains(&Switch::HoldingToDirect), "no round held requests");
}

fn clock(time: std::time::SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_millis(time)
}

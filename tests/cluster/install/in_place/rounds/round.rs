//! One round of one service: from Direct to Proxied and back, then through a sleep to Direct again.

use std::time::Duration;

use serde_json::Value;

use super::callers::{Callers, Traffic};
use super::killer::{Killer, Switch};
use crate::harness::node::LAG;
use crate::install::in_place::support::app::{App, DEPLOYMENT};
use crate::install::in_place::support::tenant::ACTIVATION;
use crate::install::support::each;

const SLICE: &str = "endpointslices/shop-wakegate";

/// If `is_interrupted`, requests come back in the middle of the first switch. If not, the callers
/// keep that switch under a load that is not activity, until it is complete. Gives the last switch.
pub async fn run(app: &App, callers: &Callers, killer: &Killer, is_interrupted: bool) -> Switch {
    callers.send(Traffic::Nothing);
    killer
        .after_last_kill(async || app.api.until(SLICE, "the replicas", lists_a_ready_replica).await)
        .await;
    if is_interrupted {
        pause_up_to(Duration::from_secs(10)).await;
    } else {
        callers.send(Traffic::Scrapes);
        killer.offer(Switch::DirectToProxied);
        // So many scrapes show in the counters, and wakegate may turn back because of them.
        tokio::select! {
            () = until_path(app, "Proxied") => killer.offer(Switch::ProxiedToDirect),
            _ = app.api.until(SLICE, "a retreat", |it| !lists_a_ready_replica(it)) => {}
        }
    }
    use_until_direct(app, callers).await;

    callers.send(Traffic::Nothing);
    killer.after_last_kill(async || until_path(app, "Proxied").await).await;
    killer.after_last_kill(async || app.until_replicas(0).await).await;
    // The pod may still be stopping, and the lagging node still has the rules from before.
    pause_up_to(LAG + Duration::from_secs(2)).await;
    callers.send(Traffic::Requests);
    // If the wake comes before Kubernetes has acted on the zero, the pod stays and nothing is held.
    let woken = app.api.until(ACTIVATION, "a new path", |it| it["status"]["path"] != "Proxied");
    let last = if woken.await["status"]["path"] == "Holding" {
        app.api.until(DEPLOYMENT, "a ready pod", |it| it["status"]["readyReplicas"] == 1).await;
        killer.offer(Switch::HoldingToDirect);
        Switch::HoldingToDirect
    } else {
        Switch::ProxiedToDirect
    };
    use_until_direct(app, callers).await;
    last
}

/// Sends requests until every node has heard that wakegate is out of the path.
pub async fn use_until_direct(app: &App, callers: &Callers) {
    callers.send(Traffic::Requests);
    app.api.until(SLICE, "no replica", |it| each(&it["endpoints"]).next().is_none()).await;
    app.until_direct().await;
    tokio::time::sleep(LAG + Duration::from_secs(2)).await;
}

async fn until_path(app: &App, path: &str) {
    app.api.until(ACTIVATION, path, |it| it["status"]["path"] == path).await;
}

fn lists_a_ready_replica(slice: &Value) -> bool {
    each(&slice["endpoints"]).any(|it| it["conditions"]["ready"] == true)
}

/// Over many rounds, what follows meets every step of a switch.
pub async fn pause_up_to(longest: Duration) {
    tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
}

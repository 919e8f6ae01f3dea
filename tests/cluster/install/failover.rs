//! The leader dies or hangs.

use std::time::{Duration, Instant};

use serde_json::json;

use super::support::release::{Release, Replica};
use super::support::shell::Shell;
use super::support::shop::Shop;
use super::support::steady_load::{Call, SteadyLoad};
use crate::harness::{caller, measured};

#[tokio::test]
async fn killing_the_leader_fails_only_requests_that_reach_it() {
    let fixture = Fixture::new().await;
    let stream = caller::begin(fixture.quiet.front_at(&fixture.follower).await, "/hold").await;
    fixture.disturb("KILL", stream).await;
}

#[tokio::test]
async fn freezing_the_leader_delays_only_requests_that_reach_it() {
    let fixture = Fixture::new().await;
    // Nobody but the frozen replica knows that this workload is in use.
    let stream = caller::begin(fixture.quiet.front_at(&fixture.leader).await, "/hold").await;
    fixture.disturb("STOP", stream).await;
}

struct Fixture {
    /// Gets a steady load.
    busy: Shop,
    /// Has one stream open.
    quiet: Shop,
    /// Is woken while there is no leader.
    cold: Shop,
    leader: Replica,
    follower: Replica,
    release: Release,
}

impl Fixture {
    async fn new() -> Self {
        let release = Release::install().await;
        let open = || Shop::open(&release, 0, json!({"scale": {"idleAfter": "4s"}}));
        let (busy, quiet, cold) = tokio::join!(open(), open(), open());
        let leader = release.leader().await;
        let follower =
            release.replicas().await.into_iter().find(|it| it.name != leader.name).unwrap();
        Self { busy, quiet, cold, leader, follower, release }
    }

    async fn disturb(&self, signal: &str, stream: http::Response<hyper::body::Incoming>) {
        let Self { busy, quiet, cold, leader, follower, release } = self;
        let shell = Shell::beside(leader, &cold.namespace).await;
        let anywhere = SteadyLoad::start(busy.front().await);
        let past_leader = SteadyLoad::start(busy.front_at(follower).await);
        anywhere.until_steady().await;
        let awake = (busy.generation().await, quiet.generation().await);
        let cold_front = cold.front_at(follower).await;

        let before = Instant::now();
        shell.signal(leader, signal).await;
        let struck = Instant::now();
        assert_eq!(caller::get(cold_front, "/").await.status(), 200);
        let woke = struck.elapsed();
        anywhere.until_steady().await;
        let steady = Instant::now();
        // Two idle periods under the next leader, which might take missing data for idleness.
        tokio::time::sleep(Duration::from_secs(8)).await;
        let mut hit = anywhere.unserved();
        // The newest are merely still on their way.
        hit.retain(|call| call.began < steady || call.outcome.is_some());
        if signal == "STOP" {
            assert_eq!(release.leader().await, *follower);
            shell.signal(leader, "CONT").await;
        }

        // A thawed leader must not act on what it believed before.
        busy.until_fronted_by(&release.replicas().await).await;
        cold.until_replicas(0).await;
        assert_eq!((busy.generation().await, quiet.generation().await), awake, "it slept in use");
        quiet.journal.pods()[0].call("/release").await;
        assert_eq!(caller::finish(stream).await.unwrap().body(), "held, released");
        past_leader.all_served().await;

        let calls = anywhere.finish().await;
        let failed: Vec<&Call> = calls.iter().filter(|call| !call.succeeded()).collect();
        for call in hit.iter().chain(failed.iter().copied()) {
            assert!(call.was_open_during(&(before..steady)), "{struck:?}: {call:?}");
        }
        let last = hit.iter().map(|call| call.began.duration_since(struck)).max();
        measured(format!(
            "SIG{signal} to the leader hit {} of {} requests and failed {}, the last {:.1?} after it; \
             a wake meanwhile took {woke:.1?}",
            hit.len(),
            calls.len(),
            failed.len(),
            last.unwrap_or_default(),
        ));
        quiet.until_replicas(0).await;
    }
}

//! Containers that are started again in a graveyard that remembers them.

use super::birth::born_after;
use super::server::Server;
use super::support::*;
use crate::support::*;

#[tokio::test]
async fn the_old_tombstone_goes_before_the_wait_for_birth() {
    let (graveyard, api) = (Graveyard::new(), Server::secure());
    graveyard.container("main", "true").spawn().exits_with(0).await;
    let main = born_after("db", graveyard.container("main", RUNS), &api).spawn();
    main.logs("waiting for db").await;
    assert_eq!(graveyard.summary("main"), "");
    graveyard.container("late", RUNS).dies_with("main").started().await.keeps_running().await;
}

#[tokio::test]
async fn each_death_is_acted_on_once_also_one_from_between_two_runs() {
    let graveyard = Graveyard::new();
    let sidecar = || graveyard.container("sidecar", OBEYS).dies_with("main, other");
    graveyard.write("main", DEAD);
    graveyard.write("other", DEAD);
    sidecar().spawn().exits_unstarted_with(0).await;
    for _ in 0..2 {
        let again = sidecar().started().await;
        again.tell(1);
        again.exits_with(1).await;
    }
    graveyard.container("main", "true").spawn().exits_with(0).await;
    sidecar().spawn().exits_unstarted_with(0).await;
}

#[tokio::test]
async fn a_ring_of_dependencies_comes_back_in_any_order() {
    let graveyard = Graveyard::new();
    let start = async |(name, dependency)| {
        graveyard.container(name, OBEYS).dies_with(dependency).started().await
    };
    let [a, b, c] = [("a", "c"), ("b", "a"), ("c", "b")];
    for (order, is_killed) in
        [([a, b, c], false), ([a, c, b], true), ([c, b, a], false), ([b, a, c], true)]
    {
        let ring = [start(order[0]).await, start(order[1]).await, start(order[2]).await];
        join_all(ring.iter().map(Init::keeps_running)).await;
        if is_killed {
            ring[0].kill().await
        } else {
            ring[0].tell(1)
        }
        join_all(ring.iter().map(Init::exit)).await;
    }
}

#[tokio::test]
async fn a_slow_partners_death_does_not_end_the_next_run() {
    let graveyard = Graveyard::new();
    let main = || graveyard.container("main", OBEYS).dies_with("slow").started();
    let first_life = main().await;
    let script = format!("trap '' TERM; {OBEYS}");
    let slow = graveyard.container("slow", &script).dies_with("main").started().await;
    first_life.tell(1);
    first_life.exits_with(1).await;
    slow.logs("main has died").await;

    let second_life = main().await;
    slow.tell(0);
    slow.exits_with(0).await;
    second_life.keeps_running().await;
}

#[tokio::test]
async fn a_death_is_noticed_even_if_a_restart_has_covered_it_up() {
    for signal in [Signal::TERM, Signal::KILL] {
        let graveyard = Graveyard::new();
        let main = graveyard.container("main", RUNS).started().await;
        let sidecar = graveyard.container("sidecar", RUNS).dies_with("main").started().await;
        sidecar.signal(Signal::STOP);
        main.signal(signal);
        main.exit().await;
        let _second_life = graveyard.container("main", RUNS).started().await;
        sidecar.signal(Signal::CONT);
        sidecar.exits_with(255).await;
    }
}

#[tokio::test]
async fn a_run_under_kubexit_has_acted_on_the_deaths_before_its_own() {
    let graveyard = Graveyard::new();
    graveyard.write("main", DEAD);
    graveyard.write("later", DEAD.replace("2020", "2021"));
    graveyard.write("earlier", DEAD.replace("2020", "2019"));
    graveyard.container("later", RUNS).dies_with("main").started().await;
    graveyard.container("earlier", RUNS).dies_with("main").spawn().exits_unstarted_with(0).await;
}

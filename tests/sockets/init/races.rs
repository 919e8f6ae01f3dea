//! Seeded races of starts, deaths and signals among real processes.
//!
//! A pod's containers all depend on the first, directly or not, and at random on each other. However
//! and whenever the first ends, all must end; restarted, all must come to run again.

use std::panic::AssertUnwindSafe;

use fastrand::Rng;
use futures_util::FutureExt;

use super::birth::born_after;
use super::server::Server;
use super::support::*;
use crate::support::*;

const SEEDS: u64 = 100;
/// Pods that play at the same time.
const CONCURRENT_PODS: u64 = 4;
const CONTAINERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Runs,
    IgnoresTerm,
    WaitsForBirth,
    Exits,
    TimesOut,
    CannotStart,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Start,
    Send(Signal),
}

#[derive(Debug)]
struct Container {
    name: String,
    kind: Kind,
    dependencies: Vec<usize>,
    /// What is yet to happen to it, last first.
    steps: Vec<Step>,
}

impl Container {
    fn draw(index: usize, rng: &mut Rng) -> Self {
        use Kind::*;
        let kind =
            rng.choice([Runs, Runs, IgnoresTerm, WaitsForBirth, Exits, TimesOut, CannotStart]);
        let mut dependencies: Vec<_> = (0..CONTAINERS).filter(|_| rng.u8(..4) == 0).collect();
        let mut steps = vec![Step::Start];
        let signal = Step::Send(rng.choice([Signal::TERM, Signal::INT, Signal::KILL]).unwrap());
        if index == 0 || rng.u8(..3) == 0 {
            steps.insert(0, signal);
        }
        if index > 0 {
            dependencies.push(rng.usize(..index));
        }
        let kind = kind.filter(|&kind| index > 0 || kind != IgnoresTerm).unwrap_or(Runs);
        Self { name: index.to_string(), kind, dependencies, steps }
    }

    fn start(&self, kind: Kind, graveyard: &Graveyard, api: &Server) -> Init {
        let waiting = || born_after("db", Plan::script(RUNS), api);
        let plan = match kind {
            Kind::Runs => Plan::script(RUNS),
            Kind::IgnoresTerm => Plan::script(&format!("trap '' TERM; {RUNS}")),
            Kind::WaitsForBirth => waiting(),
            Kind::Exits => Plan::script("echo started; exit 7"),
            Kind::TimesOut => waiting().env("KUBEXIT_BIRTH_TIMEOUT", "5ms"),
            Kind::CannotStart => Plan::new(&["no-such-command"]),
        };
        let names: Vec<_> = self.dependencies.iter().map(usize::to_string).collect();
        let plan = plan.dies_with(&names.join(",")).env("KUBEXIT_GRACE_PERIOD", "10ms");
        graveyard.hosts(&self.name, plan).spawn()
    }
}

/// Plays the steps in a random order. Gives each process, and whether it came after a death.
async fn race(
    containers: &mut [Container],
    (graveyard, api): (&Graveyard, &Server),
    rng: &mut Rng,
) -> Vec<(Init, bool)> {
    let mut lives: [Option<(Init, bool)>; CONTAINERS] = Default::default();
    while containers.iter().any(|container| !container.steps.is_empty()) {
        let index = rng.usize(..CONTAINERS);
        let container = &mut containers[index];
        match (container.steps.pop(), &lives[index]) {
            (Some(Step::Start), _) => {
                let is_dead = |&other: &usize| {
                    lives[other].as_ref().is_some_and(|(init, _)| init.has_exited())
                };
                let is_late = container.dependencies.iter().any(is_dead);
                lives[index] = Some((container.start(container.kind, graveyard, api), is_late));
            }
            (Some(Step::Send(signal)), Some((init, _))) => {
                // No program can answer for a signal that comes before its first instruction.
                let lock = graveyard.path.join(format!(".wakegate.{index}.lock"));
                eventually("it has begun", async || lock.exists() || !init.is_running()).await;
                rustix::process::kill_process(init.pid, signal).unwrap();
            }
            _ => continue,
        }
        sleep(millis(rng.choice([0, 0, 1, 3, 10, 30]).unwrap())).await;
    }
    lives.into_iter().flatten().collect()
}

async fn check_ending(
    container: &Container,
    (init, is_late): &(Init, bool),
    graveyard: &Graveyard,
) {
    let status = init.exit().await;
    assert!(!is_late || init.output().is_empty(), "{container:?} ran after a death");
    let (expected, may_have_run) = match status {
        // It was killed.
        None => return,
        Some(0) => ("Died ExitCode: 0", false),
        Some(1) if !is_late => ("Died ExitCode: -1", false),
        Some(7) => ("Born Died ExitCode: 7", true),
        Some(255) => ("Born Died ExitCode: -1", true),
        Some(other) => panic!("{container:?} exited with {other}"),
    };
    assert_eq!(graveyard.summary(&container.name), expected, "{container:?}");
    assert!(may_have_run || init.output().is_empty(), "{container:?} ran");
}

/// Restarts what has ended, as the kubelet would. Each death can cost each container one restart.
async fn restart_until_all_run(containers: &[Container], graveyard: &Graveyard, api: &Server) {
    let mut lives: [Option<Init>; CONTAINERS] = Default::default();
    for _ in 0..=CONTAINERS * (CONTAINERS + 1) {
        let has_ended = |life: &Option<Init>| !life.as_ref().is_some_and(Init::is_running);
        let Some(index) = lives.iter().position(has_ended) else { return };
        let init = containers[index].start(Kind::Runs, graveyard, api);
        eventually("it runs or has ended", async || {
            !init.output().is_empty() || !init.is_running()
        })
        .await;
        lives[index] = Some(init);
    }
    panic!("the restarts go round and round");
}

async fn play(seed: u64) {
    let (api, graveyard, rng) = (Server::plain(), Graveyard::new(), &mut Rng::with_seed(seed));
    let mut containers: Vec<_> = (0..CONTAINERS).map(|index| Container::draw(index, rng)).collect();
    println!("seed {seed}: {containers:?}");
    let lives = race(&mut containers, (&graveyard, &api), rng).await;
    for (container, life) in containers.iter().zip(&lives) {
        check_ending(container, life, &graveyard).await;
    }
    restart_until_all_run(&containers, &graveyard, &api).await;
}

#[tokio::test]
async fn every_pod_ends_and_can_start_again() {
    let lane = async |first| {
        for seed in (first..SEEDS).step_by(CONCURRENT_PODS as usize) {
            let outcome = AssertUnwindSafe(play(seed)).catch_unwind().await;
            assert!(outcome.is_ok(), "seed {seed} failed");
        }
    };
    join_all((0..CONCURRENT_PODS).map(lane)).await;
}

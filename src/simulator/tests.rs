use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::checker::{Violation, ViolationKind};
use super::plan::{Crash, InjectedBug, Plan};
use super::run;

/// `SEEDS` is one seed, or a range such as `0..1000`.
fn seeds(quick: Range<u64>) -> Vec<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return quick.collect() };
    let number = |text: &str| text.trim().parse::<u64>().expect("SEEDS is like 7 or 0..1000");
    match text.split_once("..") {
        Some((first, end)) => (number(first)..number(end)).collect(),
        None => vec![number(&text)],
    }
}

#[test]
fn every_promise_is_kept() {
    run_all(&seeds(0..12), Plan::any);
}

#[test]
fn in_place_no_request_is_lost() {
    run_all(&seeds(0..4), Plan::in_place);
}

fn run_all(seeds: &[u64], plan: fn() -> Plan) {
    let mut failures = Vec::new();
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| run(*seed, plan));
        let outcome = outcome.unwrap_or_else(|_| panic!("SEEDS={seed} panics"));
        if seeds.len() == 1 {
            println!("{}", outcome.journal.join("\n"));
        }
        if let Some(Violation { kind, detail }) = outcome.violation {
            println!("SEEDS={seed} ends in {kind:?}: {detail}");
            failures.push(seed);
        }
    }
    assert!(failures.is_empty(), "run one of {failures:?} alone to see its journal");
}

#[test]
fn the_leader_may_crash_at_every_step_of_a_switch() {
    // From Holding to Direct, to Proxied, to sleep and to Holding again takes six.
    for (step, is_sent) in (0..6).flat_map(|step| [(step, false), (step, true)]) {
        let crash = Some(Crash { step, is_sent });
        let plan = || Plan {
            length: Duration::from_secs(100),
            replicas: 2,
            limit: None,
            between_bursts: 45_000..60_000,
            crash,
            ..Plan::in_place()
        };
        let outcome = run(step.into(), plan);
        assert!(outcome.violation.is_none(), "{}", outcome.journal.join("\n"));
        assert!(outcome.steps > step, "{crash:?} was not reached");
    }
}

#[test]
fn a_node_that_lags_too_far_loses_requests() {
    let plan = || Plan { node_lag: Duration::from_secs(40), ..Plan::in_place() };
    let found = (0..100).find_map(|seed| run(seed, plan).violation);
    assert_eq!(found.map(|it| it.kind), Some(ViolationKind::LostRequest));
}

#[test]
fn each_check_can_fail() {
    for (bug, plan, kind) in [
        (InjectedBug::DropWakes, Plan::often_asleep as fn() -> Plan, ViolationKind::LostWake),
        (InjectedBug::SkipAgreement, Plan::often_asleep, ViolationKind::SleepWhileInUse),
        (InjectedBug::FreeSlotsAtTheHead, Plan::contended, ViolationKind::LimitExceeded),
        (InjectedBug::ForgetSlots, Plan::contended, ViolationKind::LeakedSlot),
        (InjectedBug::HideTraffic, Plan::in_place, ViolationKind::SleepWhileInUse),
    ] {
        let plan = || Plan { bug: Some(bug), ..plan() };
        let found = (0..100).find_map(|seed| run(seed, plan).violation);
        assert_eq!(found.map(|it| it.kind), Some(kind), "{bug:?}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    for directory in ["control", "fleet", "pool", "simulator"] {
        assert_selects_are_biased(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(directory),
        );
    }
    assert_eq!(run(1, Plan::any).journal, run(1, Plan::any).journal);
}

/// Otherwise tokio chooses among ready branches by a generator that cannot be seeded.
fn assert_selects_are_biased(path: &Path) {
    if let Ok(entries) = path.read_dir() {
        return entries.for_each(|entry| assert_selects_are_biased(&entry.unwrap().path()));
    }
    for select in std::fs::read_to_string(path).unwrap().split("select! {\n").skip(1) {
        assert!(select.trim_start().starts_with("biased;"), "a select in {path:?} is not biased");
    }
}

//! What release f7f287b of `wakegate-load` offers and writes is still there.

#[path = "../../../tests/sockets/compatibility/command_line.rs"]
mod command_line;
#[path = "../../../tests/sockets/compatibility/sample.rs"]
mod sample;

use serde_json::{Value, json};

use self::sample::{Sample, assert_keeps};
use crate::support::{Backend, passing};

#[test]
fn every_command_and_flag_is_taken() {
    let program = env!("CARGO_BIN_EXE_wakegate-load");
    command_line::assert_accepts(program, include_str!("samples/wakegate-load.txt"));
}

fn sample(name: &str) -> Sample {
    Sample::at(&format!("tests/commands/samples/{name}"))
}

fn assert_keeps_format_1(name: &str, mut report: Value) {
    assert_eq!(report["formatVersion"], 1);
    // These lists depend on the machine's speed, so one point stands in with the fields of all.
    report["bottlenecks"].as_array_mut().unwrap().clear();
    let points = report["timeline"].as_array().unwrap().iter();
    let fields = points.flat_map(|point| point.as_object().unwrap().clone());
    report["timeline"] = json!([fields.filter(|(_, it)| !it.is_null()).collect::<Value>()]);
    assert_keeps(&sample(name).or_record(&report), &report);
}

#[test]
fn the_report_of_a_run_and_the_backends_journal_keep_their_fields() {
    let backend = Backend::start("");
    assert_keeps_format_1("run", passing(&backend.run("--rate=20 --duration=500ms")));
    backend.await_arrivals(1);
    sample("journal").assert_kept_in(&json!(backend.arrivals()[0]));
}

#[test]
fn the_report_of_a_scenario_keeps_its_fields() {
    assert_keeps_format_1("cold-start", passing("cold-start --starts=1 --idle-after=300ms"));
}

//! Compares what a binary writes now with a sample from the release. The load harness's tests use
//! it too.

use std::fs;

use serde_json::Value;

/// Set it, and run the tests on a release's binaries, to record the samples.
const RECORD: &str = "RECORD_SAMPLES";
/// Fields whose text differs from run to run, or is meant for people.
const FREE_TEXT: &str =
    "found load message note notes replica rule runId title uid wakegate.dev/certificate";

/// A JSON file, by its path from the package's root.
pub struct Sample(String);

impl Sample {
    pub fn at(path: &str) -> Self {
        Self(format!("{}/{path}.json", env!("CARGO_MANIFEST_DIR")))
    }

    pub fn read(&self) -> Value {
        serde_json::from_str(&fs::read_to_string(&self.0).unwrap()).unwrap()
    }

    /// Reads the sample, which while recording is `current`.
    pub fn or_record(&self, current: &Value) -> Value {
        if std::env::var_os(RECORD).is_some() {
            fs::write(&self.0, format!("{current:#}\n")).unwrap();
        }
        self.read()
    }

    #[track_caller]
    pub fn assert_kept_in(&self, current: &Value) {
        assert_keeps(&self.or_record(current), current);
    }
}

/// Checks that `current` has every field of `released`, with the same type and the same words.
/// It may have more. Numbers may differ, and so may times and addresses.
#[track_caller]
pub fn assert_keeps(released: &Value, current: &Value) {
    let losses = losses("", released, current);
    assert!(losses.is_empty(), "{losses:#?} in {current:#}");
}

fn losses(path: &str, released: &Value, current: &Value) -> Vec<String> {
    let is_kept = match (released, current) {
        (Value::Object(released), Value::Object(current)) => {
            let compare = |(key, value): (&String, _)| match current.get(key) {
                None => vec![format!("{path}.{key} is gone")],
                Some(_) if FREE_TEXT.split(' ').any(|it| it == key) => Vec::new(),
                Some(current) => losses(&format!("{path}.{key}"), value, current),
            };
            return released.iter().flat_map(compare).collect();
        }
        (Value::Array(released), Value::Array(current)) => {
            let compare = |element| {
                let tries = current.iter().map(|it| losses(&format!("{path}[]"), element, it));
                tries.min_by_key(Vec::len).unwrap_or_else(|| vec![format!("{path} is empty")])
            };
            return released.iter().flat_map(compare).collect();
        }
        (Value::String(released), Value::String(current)) => {
            let is_figure = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
            match [released, current].map(|text| serde_json::from_str(text)) {
                [Ok(released @ Value::Object(_)), Ok(current)] => {
                    return losses(path, &released, &current);
                }
                _ => released == current || (is_figure(released) && is_figure(current)),
            }
        }
        (Value::Null, _) | (Value::Number(_), Value::Number(_)) => true,
        _ => released == current,
    };
    if is_kept { Vec::new() } else { vec![format!("{path} was {released}, and is {current}")] }
}

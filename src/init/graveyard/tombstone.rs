//! kubexit's tombstone: YAML with `Born`, `Died` and `ExitCode`, in which unset keys are left out.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::init::files::{self, OWN_PREFIX};

/// The longest name. It leaves room for our prefix and suffixes in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 230;

/// The name of a tombstone: a file directly in the graveyard.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TombstoneName(pub(super) String);

impl FromStr for TombstoneName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.contains('/') || matches!(name, "." | "..") {
            Err(format!("{name:?} is a path, not a name"))
        } else if name.starts_with(OWN_PREFIX) {
            Err(format!("names that begin with {OWN_PREFIX} are reserved"))
        } else if name.len() > MAX_NAME_BYTES {
            Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"))
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl fmt::Display for TombstoneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The text of a tombstone. `death` is its time and exit code.
pub fn render(born: Option<Timestamp>, death: Option<(Timestamp, i32)>) -> String {
    let born = born.map(|born| format!("Born: \"{born}\"\n"));
    let died = death.map(|(died, code)| format!("Died: \"{died}\"\nExitCode: {code}\n"));
    born.into_iter().chain(died).collect()
}

/// The time of death, if the file has a whole one. kubexit may be in the middle of writing it.
pub fn died(path: &Path) -> Option<Timestamp> {
    time_of_death(&files::read(path).ok()?)
}

pub fn time_of_death(text: &str) -> Option<Timestamp> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Tombstone {
        died: Timestamp,
    }
    let parse = |text| serde_saphyr::from_str(text).ok().map(|it: Tombstone| it.died);
    // A writer that was cut short after `Died` is dead all the same.
    parse(text).or_else(|| parse(text.rsplit_once('\n')?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "2020-05-04T10:20:30.123456789Z";

    #[test]
    fn every_prefix_is_alive_until_the_time_of_death_is_whole() {
        let stamp = TIME.parse().unwrap();
        let text = render(Some(stamp), Some((stamp, -1)));
        assert_eq!(text, format!("Born: \"{TIME}\"\nDied: \"{TIME}\"\nExitCode: -1\n"));
        let whole = text.rfind('"').unwrap() + 1;
        for length in 0..=text.len() {
            let prefix = text[..length].trim();
            assert_eq!(time_of_death(prefix), (length >= whole).then_some(stamp), "{prefix}");
        }
    }

    #[test]
    fn reads_other_spellings_of_yaml() {
        for text in [
            format!("Died: {TIME}"),
            format!("---\r\nExitCode: 0\r\nDied: '{TIME}' # at last\r\nOther: [1]"),
            format!("{{\"Died\": \"{TIME}\"}}"),
            "Died: \"2020-05-04T12:20:30.123456789+02:00\"".into(),
        ] {
            assert_eq!(time_of_death(&text), Some(TIME.parse().unwrap()), "{text}");
        }
        for text in ["{}", "Died: null", "Died: soon", "# Died: 2020-05-04T10:20:30Z", "[", "\0"] {
            assert_eq!(time_of_death(text), None, "{text}");
        }
    }
}

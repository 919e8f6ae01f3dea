//! The fuzz target for tombstones and for the values of the supervisor's variables.

use std::path::{Component, Path};

use super::config::host_and_port;
use super::graveyard::TombstoneName;
use super::graveyard::tombstone::{render, time_of_death};
use super::http::authority;

/// The whole is tried as a tombstone, and each line as a name and as an address.
pub fn texts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(died) = time_of_death(&text) {
        assert_eq!(time_of_death(&render(None, Some((died, 0)))), Some(died));
    }
    for line in text.lines().filter(|line| !line.is_empty()) {
        if line.parse::<TombstoneName>().is_ok() {
            let parts: Vec<_> = Path::new(line).components().collect();
            assert!(matches!(parts[..], [Component::Normal(_)]), "{line} is not in the graveyard");
        }
        if let Some((host, port)) = host_and_port(line) {
            assert_eq!(host_and_port(&authority(&host, port)), Some((host, port)));
        }
    }
}

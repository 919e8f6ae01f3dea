//! The files of `wakegate-init`, which containers of two releases may share.

use std::fs;

use super::released;
use super::sample::assert_keeps;
use crate::init::support::{Graveyard, OBEYS, RUNS};
use crate::support::*;

/// Each file's name with its text.
fn files(graveyard: &Graveyard) -> Value {
    let entries = fs::read_dir(&graveyard.path).unwrap().map(Result::unwrap);
    let file = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())
    };
    entries.map(file).collect()
}

fn parsed(files: &Value) -> Value {
    let parse = |text: &Value| serde_saphyr::from_str::<Value>(text.as_str().unwrap()).unwrap();
    files.as_object().unwrap().iter().map(|(name, text)| (name, parse(text))).collect()
}

/// `app` has exited. `sidecar` stopped for that, was started again, and was then killed.
#[tokio::test]
async fn the_files_are_written_with_all_that_the_release_wrote() {
    let graveyard = Graveyard::new();
    let sidecar = || graveyard.container("sidecar", RUNS).dies_with("app");
    let app = graveyard.container("app", OBEYS).started().await;
    let first = sidecar().started().await;
    app.tell(3);
    app.exits_with(3).await;
    first.exit().await;
    let second = sidecar().started().await;
    graveyard.shows("sidecar", "Born").await;
    second.kill().await;

    let current = files(&graveyard);
    assert_keeps(&parsed(&released("graveyard").or_record(&current)), &parsed(&current));
}

#[tokio::test]
async fn released_tombstones_locks_and_memories_are_read() {
    let graveyard = Graveyard::new();
    for (name, text) in released("graveyard").read().as_object().unwrap() {
        graveyard.write(name, text.as_str().unwrap());
    }
    // The first death is known by its tombstone, and the second by its abandoned lock.
    for dead in ["app", "sidecar"] {
        let dependent = graveyard.container(&format!("after-{dead}"), RUNS).dies_with(dead);
        dependent.spawn().exits_unstarted_with(0).await;
    }
    // Its memory says that it has already stopped once for this death.
    graveyard.container("sidecar", RUNS).dies_with("app").started().await.keeps_running().await;
}

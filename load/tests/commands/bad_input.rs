//! Bad input gets a clear error, and no cluster is touched unless it is named.

use std::process::Command;

use crate::support::{Backend, command};

const BAD_FLAG: i32 = 2;
const CANNOT_RUN: i32 = 1;

#[track_caller]
fn refused(command: &mut Command, status: i32, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && error.contains(words), "{command:?}: {error}");
}

#[test]
fn a_run_needs_one_sensible_load() {
    let backend = Backend::start("");
    let cases = [
        ("", BAD_FLAG, "--rate"),
        ("--rate=1 --concurrency=1", BAD_FLAG, "cannot be used with"),
        ("--rate=fast", BAD_FLAG, "`fast` is not a number"),
        ("--rate=1 --duration=5", BAD_FLAG, "`5` is not a duration"),
        ("--rate=1 -H nothing", BAD_FLAG, "Name: value"),
        ("--rate=0", CANNOT_RUN, "zero throughout"),
        ("--rate=1 --body=@no-such-file", CANNOT_RUN, "cannot read no-such-file"),
        (&format!("--rate=1 --admin={}healthz", backend.url), CANNOT_RUN, "not wakegate's state"),
    ];
    for (flags, status, words) in cases {
        refused(&mut command(&backend.run(flags)), status, words);
    }
    assert!(backend.arrivals().is_empty());
}

#[test]
fn a_scale_run_needs_a_context_rising_sizes_and_addresses_fit_for_a_slice() {
    let cases = [
        ("--addresses=10.245.0.1", BAD_FLAG, "--context"),
        ("--context=none --addresses=10.245.0.1 --activations=2", BAD_FLAG, "2 is not in 3.."),
        ("--context=none --addresses=10.245.0.1 --activations=50,5", CANNOT_RUN, "must rise"),
        ("--context=none --addresses=127.0.0.1", CANNOT_RUN, "refuses 127.0.0.1 in a slice"),
    ];
    for (flags, status, words) in cases {
        refused(command(&format!("scale {flags}")).env("KUBECONFIG", "/dev/null"), status, words);
    }
}

#[test]
fn the_ambient_context_is_never_used() {
    let backend = Backend::start("");
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let ambient = serde_json::json!({
        "current-context": "ambient",
        "contexts": [{"name": "ambient", "context": {"cluster": "ambient"}}],
        "clusters": [{"name": "ambient", "cluster": {"server": backend.url}}],
    });
    std::fs::write(kubeconfig.path(), ambient.to_string()).unwrap();
    let site = format!("--url={} --image=backend", backend.url);
    let cases = [
        (&*format!("burst {site}"), BAD_FLAG, "--context"),
        ("rollout --namespace=shop", BAD_FLAG, "--context"),
        ("rollout --replicas=2", BAD_FLAG, "--context"),
        ("burst --context=ambient", BAD_FLAG, "--image"),
        (&format!("burst {site} --context="), BAD_FLAG, "--context"),
        (&format!("burst {site} --context=other"), CANNOT_RUN, "cannot use the context other"),
        ("clean abcd1234", BAD_FLAG, "--context"),
        ("clean abcd1234 --context=ambient --namespace=", BAD_FLAG, "a namespace's name"),
    ];
    for (arguments, status, words) in cases {
        refused(command(arguments).env("KUBECONFIG", kubeconfig.path()), status, words);
    }
    let mut empty_id = command("clean --context=ambient");
    refused(empty_id.arg("").env("KUBECONFIG", kubeconfig.path()), BAD_FLAG, "a run id has");
}

#[test]
fn a_missing_program_is_named() {
    let empty = tempfile::tempdir().unwrap();
    let mut compare = command("compare --proxies=nginx");
    refused(compare.env("PATH", empty.path()), CANNOT_RUN, "wrk is not on PATH");
    refused(
        &mut command("burst --wakegate=no-such-file"),
        CANNOT_RUN,
        "no-such-file is not a file",
    );
}

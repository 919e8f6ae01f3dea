//! Tries a list of released command lines on a binary. The load harness's tests use it too.
//!
//! | Line | Holds if |
//! |---|---|
//! | `local --protocol=h2c` | the words are accepted |
//! | `local --max VALUE` | the flag takes a value |
//! | `local --max $WAKEGATE_MAX` | the variable sets the flag |

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);

pub fn assert_accepts(program: &str, lines: &str) {
    assert!(!lines.is_empty());
    let broken: Vec<_> = lines.lines().filter(|line| !holds(program, line)).collect();
    assert!(broken.is_empty(), "no longer accepted: {broken:#?}");
}

fn holds(program: &str, line: &str) -> bool {
    // The help ends the command before it does anything, but after the words are checked.
    let help = |words: &[&str]| command(program, words).arg("-h").output().unwrap();
    match &line.split(' ').collect::<Vec<_>>()[..] {
        [words @ .., "VALUE"] => text(&help(words).stderr).contains("a value is required"),
        [name, flag, variable] if variable.starts_with('$') => {
            let (flag, variable) = (format!("{flag} "), &variable[1..]);
            let listing = text(&help(&[name]).stdout);
            let mut terms = listing.lines().filter_map(|line| line.trim().split_once("  "));
            match terms.find(|(term, _)| format!("{term} ").contains(&flag)) {
                Some((_, meaning)) => meaning.contains(&format!("[env: {variable}=")),
                None => refuses_nonsense_in(variable, command(program, &[name])),
            }
        }
        words => help(words).status.success(),
    }
}

/// For a flag that the help hides: a bad value shows that its variable is still read.
fn refuses_nonsense_in(variable: &str, mut command: Command) -> bool {
    const NONSENSE: &str = "?nonsense?";
    command.env("WAKEGATE_LISTEN", "127.0.0.1:0").env("WAKEGATE_ADMIN", "127.0.0.1:0");
    let mut child = command.env(variable, NONSENSE).stderr(Stdio::piped()).spawn().unwrap();
    let began = Instant::now();
    while child.try_wait().unwrap().is_none() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    text(&child.wait_with_output().unwrap().stderr).contains(NONSENSE)
}

fn command(program: &str, words: &[&str]) -> Command {
    let mut command = Command::new(program);
    let inherited = std::env::vars_os().filter(|(name, _)| name == "LLVM_PROFILE_FILE");
    // So wide that no help is wrapped.
    command.args(words).env_clear().envs(inherited).env("COLUMNS", "10000");
    command.env("KUBECONFIG", "/dev/null");
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

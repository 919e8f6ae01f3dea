//! The operator's commands, run in an app's namespace.

use super::app::App;
use super::process::Launch;

impl App {
    /// A command line in the app's namespace; `line` is split at spaces.
    pub fn wakegate(&self, line: &str) -> Launch {
        let words: Vec<_> = line.split(' ').collect();
        self.api.command(words[0]).args(&["-n", &self.namespace]).args(&words[1..])
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub async fn output(&self, line: &str) -> String {
        let process = self.wakegate(line).spawn();
        process.exits_with(0).await;
        process.file("stdout")
    }

    pub async fn refuses(&self, line: &str, cause: &str) {
        self.wakegate(line).spawn().fails_with(1, cause).await;
    }
}

//! A folder of files behind `wakegate local`, whose server starts only once the test lets it.

use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::gate::{self, Wakegate};

const SERVER: &str =
    "until [ -e start ]; do sleep 0.1; done; exec python3 -m http.server --bind 127.0.0.1 $PORT";

pub struct Site {
    pub gate: Wakegate,
    folder: TempDir,
}

impl Site {
    pub async fn asleep(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut local = Command::new(gate::binary());
        local.args(["local", "--idle-after", "never"]).args(flags).args(["--", "sh", "-c", SERVER]);
        Self { gate: Wakegate::start(local.current_dir(&folder)).await, folder }
    }

    pub fn let_start(&self) {
        self.write("start", "");
    }

    /// Replaces the file in one step, so that no reader sees half of it.
    pub fn write(&self, name: &str, content: &str) {
        let draft = self.folder.path().join("draft");
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(draft, self.folder.path().join(name)).unwrap();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.gate.address)
    }
}

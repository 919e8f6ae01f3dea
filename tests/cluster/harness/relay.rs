//! A relay to the API server, through which a client hears everything late.

use std::time::Duration;

use http::Uri;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::command::Background;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/lab.d/relay.py");

pub struct Relay {
    _process: Background,
    _lag: NamedTempFile,
}

impl Relay {
    /// Starts it, and rewrites `kubeconfig` to go through it.
    pub async fn start(kubeconfig: &NamedTempFile, lag: Duration) -> Self {
        let mut config: Value = serde_json::from_reader(kubeconfig.reopen().unwrap()).unwrap();
        let cluster = &mut config["clusters"][0]["cluster"];
        let server: Uri = cluster["server"].as_str().unwrap().parse().unwrap();
        let (host, port) = (server.host().unwrap(), server.port_u16().unwrap_or(443));

        let lag_file = NamedTempFile::new().unwrap();
        std::fs::write(&lag_file, lag.as_secs_f64().to_string()).unwrap();
        let mut python = Command::new("python3");
        python.args([SCRIPT, "0", host, &port.to_string()]).arg(lag_file.path());
        let mut process = Background::start(&mut python);

        let address = process.logged_address("listening on ").await;
        cluster["server"] = format!("https://{address}").into();
        cluster["tls-server-name"] = host.into();
        std::fs::write(kubeconfig, config.to_string()).unwrap();
        Self { _process: process, _lag: lag_file }
    }
}

//! A headless Chromium, driven through ChromeDriver. It can reach only 127.0.0.1.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::curl;
use crate::harness::command::Background;
use crate::harness::eventually;

pub struct Browser {
    session: String,
    _driver: Background,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        // In a PID namespace, all of Chromium's processes end with the driver.
        let mut unshare = Command::new("unshare");
        unshare.args("--map-root-user --pid --kill-child --mount-proc".split(' '));
        // Below the ephemeral ports. With port 0 it takes one for IPv6, and exits if IPv4's is in use.
        static PORTS: AtomicU16 = AtomicU16::new(9515);
        let port = PORTS.fetch_add(1, Relaxed);
        unshare.args(["chromedriver", &format!("--port={port}")]).env("TMPDIR", profile.path());
        let driver = Background::start(&mut unshare);
        let has_started = async || driver.log().contains("started successfully").then_some(());
        eventually("ChromeDriver to start", has_started).await;

        let flags = [
            "--headless",
            "--disable-gpu",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // It is root in that namespace, and Chromium's sandbox refuses root.
            "--no-sandbox",
        ];
        let wanted = json!({"pageLoadStrategy": "none", "goog:chromeOptions": {"args": flags}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let created = post(&sessions, json!({"capabilities": {"alwaysMatch": wanted}})).await;
        let session = format!("{sessions}/{}", created.unwrap()["sessionId"].as_str().unwrap());
        Self { session, _driver: driver, _profile: profile }
    }

    /// Does not wait for the page.
    pub async fn open(&self, url: &str) {
        post(&format!("{}/url", self.session), json!({"url": url})).await.unwrap();
    }

    /// Stops the scripts of pages, but not the expressions of tests.
    pub async fn allow_scripts(&self, allow: bool) {
        let setting = json!({"value": !allow});
        self.devtools("Emulation.setScriptExecutionDisabled", setting).await.unwrap();
    }

    /// Types into whatever `selector` finds.
    pub async fn type_into(&self, selector: &str, text: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).select()")).await;
        self.devtools("Input.insertText", json!({"text": text})).await.unwrap();
    }

    /// The value of a JavaScript expression. It is tried again if the page is replaced meanwhile.
    pub async fn evaluate(&self, expression: &str) -> Value {
        eventually(expression, async || {
            let call = json!({"expression": expression, "returnByValue": true});
            let outcome = self.devtools("Runtime.evaluate", call).await.ok()?;
            assert_eq!(outcome.get("exceptionDetails"), None, "{expression}");
            Some(outcome["result"]["value"].clone())
        })
        .await
    }

    /// Waits until the visible text of an element contains `wanted`, and gives all of that text.
    /// Each run of white space counts as one space.
    pub async fn until_text(&self, selector: &str, wanted: &str) -> String {
        let expression = format!("document.querySelector({selector:?})?.innerText");
        eventually(&format!("{wanted:?} in {selector}"), async || {
            let text = self.evaluate(&expression).await;
            let text = text.as_str()?.split_whitespace().collect::<Vec<_>>().join(" ");
            text.contains(wanted).then_some(text)
        })
        .await
    }

    async fn devtools(&self, method: &str, parameters: Value) -> Result<Value, Value> {
        let call = json!({"cmd": method, "params": parameters});
        post(&format!("{}/goog/cdp/execute", self.session), call).await
    }
}

async fn post(url: &str, body: Value) -> Result<Value, Value> {
    let answer = curl(&["--json", &body.to_string(), url]).await.unwrap();
    let value = serde_json::from_str::<Value>(&answer).unwrap()["value"].take();
    if value.get("error").is_some() { Err(value) } else { Ok(value) }
}

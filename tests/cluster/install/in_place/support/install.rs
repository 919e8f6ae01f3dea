//! The installs that serve the tests.

use std::sync::{Arc, Weak};

use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::install::support::release::Release;

/// An install with the chart's defaults, for tests that leave it alone. The last one removes it.
pub async fn shared() -> Arc<Release> {
    static SHARED: Mutex<Weak<Release>> = Mutex::const_new(Weak::new());
    let mut shared = SHARED.lock().await;
    if let Some(release) = shared.upgrade() {
        return release;
    }
    let release = own(requesting("500m")).await;
    *shared = Arc::downgrade(&release);
    release
}

/// An install for one test.
pub async fn own(changes: Value) -> Arc<Release> {
    let mut values = requesting("100m");
    json_patch::merge(&mut values, &changes);
    let _turn = turn_to_set_up().await;
    Arc::new(Release::install_with(values).await)
}

/// A request is also the share of a busy CPU. With less, the replicas starve among a hundred pods.
fn requesting(cpu: &str) -> Value {
    json!({"resources": {"requests": {"cpu": cpu}}})
}

/// Lets a few tests at a time start pods, so that none starves while it is being timed.
pub async fn turn_to_set_up() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    TURNS.acquire().await.unwrap()
}

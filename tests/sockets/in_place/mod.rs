//! Services that are served in place: their paths, what wakegate adds to them, and handing them back.

mod changes;
mod leaving;
mod paths;

use std::net::SocketAddr;

use crate::support::*;

fn shop(spec: Value, pods: impl IntoIterator<Item = Listed>) -> App {
    Api::with_controllers().app("shop").running(pods).in_place(spec)
}

fn never_bypassed(idle_after: &str) -> Value {
    let mut spec = scaled(idle_after);
    spec["bypass"] = json!({"mode": "never"});
    spec
}

impl App {
    async fn has_path(&self, path: &str, reason: &str) {
        eventually_within(secs(60), &format!("the path is {path}: {reason}"), async || {
            let status = self.status();
            status["path"] == path && status["pathReason"] == reason
        })
        .await;
    }

    fn own_slice(&self) -> Option<Value> {
        self.api.find("endpointslices", &self.namespace, &format!("{}-wakegate", self.name))
    }

    fn pod_service(&self) -> Option<Value> {
        self.api.find("services", &self.namespace, &format!("{}-wakegate", self.name))
    }

    /// The one place where a new connection goes.
    fn destination(&self) -> SocketAddr {
        let all = self.destinations();
        assert_eq!(all.len(), 1, "{all:?}");
        all[0]
    }

    fn call(&self, path: &str) -> Call {
        Call::new(self.destination(), "GET", path)
    }
}

//! Requests a kubelet's `/stats/summary`, and reads the pods' network counters from it.

use std::collections::HashMap;
use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::node_clock::NodeClock;
use crate::connect::connect;
use crate::model::TrafficSample;
use crate::probe::connect_tls;
use crate::tasks::{BoxError, OwnedTask};

/// The largest summary that is read. A pod takes a few kilobytes of it.
const MAX_BYTES: usize = 16 << 20;

/// The latest sample of each pod on a node, by the pod's UID.
pub type Samples = HashMap<Box<str>, TrafficSample>;

#[derive(Deserialize)]
pub struct Summary {
    pods: Option<Vec<PodStats>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodStats {
    pod_ref: PodReference,
    network: Option<Network>,
}

#[derive(Deserialize)]
struct PodReference {
    uid: Box<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    time: Option<Timestamp>,
    /// Of `eth0` alone.
    rx_bytes: Option<u64>,
    interfaces: Option<Vec<Interface>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    name: Box<str>,
    rx_bytes: Option<u64>,
}

/// Sends the request, to a certificate that is not verified. The connection lives as long as the
/// second value.
pub async fn request(
    kubelet: SocketAddr,
    token: &str,
) -> Result<(Response<Incoming>, OwnedTask), BoxError> {
    let request = Request::get("/stats/summary")
        .header(HOST, kubelet.to_string())
        .header(USER_AGENT, "wakegate")
        .header(AUTHORIZATION, format!("Bearer {token}"))
        .body(Empty::<Bytes>::new())?;
    let stream = connect_tls(kubelet.ip(), connect(kubelet).await?).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let connection = OwnedTask::new(tokio::spawn(async { drop(connection.await) }));
    Ok((sender.send_request(request).await?, connection))
}

impl Summary {
    pub async fn read(body: Incoming) -> Result<Self, BoxError> {
        Ok(serde_json::from_slice(&Limited::new(body, MAX_BYTES).collect().await?.to_bytes())?)
    }

    pub fn samples(self, clock: NodeClock) -> Samples {
        let sample = |pod: PodStats| {
            let network = pod.network?;
            let (at, received) = (clock.moment(network.time?)?, network.received()?);
            Some((pod.pod_ref.uid, TrafficSample { at, received }))
        };
        self.pods.into_iter().flatten().filter_map(sample).collect()
    }
}

impl Network {
    /// The sum over all interfaces but loopback. Some network plugins bring callers in on another
    /// one than `eth0`, and counting too much only keeps a pod awake.
    fn received(&self) -> Option<u64> {
        let outer = self.interfaces.iter().flatten().filter(|it| &*it.name != "lo");
        outer.filter_map(|it| it.rx_bytes).reduce(u64::saturating_add).or(self.rx_bytes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Moment;

    #[test]
    fn every_interface_but_loopback_counts_and_no_figure_is_no_sample() {
        let time = "2026-01-01T00:00:30Z";
        let interfaces = [("lo", 1_000), ("eth0", 1), ("net1", 20)]
            .map(|(name, bytes)| json!({"name": name, "rxBytes": bytes}));
        let networks = [
            (json!({"time": time, "rxBytes": 1, "interfaces": interfaces}), Some(21)),
            (json!({"time": time, "name": "eth0", "rxBytes": 7}), Some(7)),
            (json!({"time": time, "name": "", "interfaces": [interfaces[0]]}), None),
            (json!({"time": null, "rxBytes": 7}), None),
            (json!(null), None),
        ];
        let date = "2026-01-01T00:00:00Z".parse().unwrap();
        let clock = NodeClock::observe(None, date, Moment::START..=Moment::START);
        for (network, expected) in networks {
            let summary = json!({"pods": [{"podRef": {"uid": "a"}, "network": network}]});
            let samples = serde_json::from_value::<Summary>(summary).unwrap().samples(clock);
            assert_eq!(samples.get("a").map(|it| it.received), expected, "{network}");
        }
    }
}

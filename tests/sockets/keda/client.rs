//! KEDA's side of the external scaler, through messages that are written here from its contract.

use std::collections::HashMap;
use std::net::SocketAddr;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::support::*;

#[derive(Clone, Message)]
pub struct ScaledObject {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
}

#[derive(Message)]
pub struct GetMetricsRequest {
    #[prost(message, optional, tag = "1")]
    pub object: Option<ScaledObject>,
    #[prost(string, tag = "2")]
    pub metric: String,
}

#[derive(Message)]
pub struct MetricList {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Metric>,
}

#[derive(PartialEq, Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub metric: String,
    #[prost(int64, tag = "2")]
    pub integer: i64,
    #[prost(double, tag = "3")]
    pub float: f64,
}

#[derive(Clone)]
pub struct Keda {
    channel: Channel,
    pub object: ScaledObject,
}

impl Keda {
    pub fn at(port: SocketAddr) -> Self {
        let channel = Endpoint::from_shared(format!("http://{port}")).unwrap().connect_lazy();
        let (name, namespace) = ("shop".into(), NAMESPACE.into());
        Self { channel, object: ScaledObject { name, namespace, metadata: HashMap::new() } }
    }

    pub fn with(&self, key: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.object.metadata.insert(key.into(), value.into());
        changed
    }

    pub async fn stream<A: Message + Default + 'static>(
        &self,
        method: &str,
        question: impl Message + 'static,
    ) -> Result<Streaming<A>, Status> {
        let path: PathAndQuery =
            format!("/externalscaler.ExternalScaler/{method}").parse().unwrap();
        let mut client = Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let call = client.server_streaming(Request::new(question), path, ProstCodec::default());
        Ok(within(method, call).await?.into_inner())
    }

    pub async fn ask<A: Message + Default + 'static>(
        &self,
        method: &str,
        question: impl Message + 'static,
    ) -> Result<A, Status> {
        Ok(self.stream(method, question).await?.message().await?.unwrap())
    }

    pub async fn is_active(&self) -> Result<bool, Status> {
        self.ask("IsActive", self.object.clone()).await
    }

    pub async fn finds_active(&self, wanted: bool) {
        let is_so = async || self.is_active().await.is_ok_and(|it| it == wanted);
        eventually(&format!("IsActive is {wanted}"), is_so).await;
    }

    pub async fn finds_pods(&self, integer: i64, float: f64) {
        let metric = "wakegate-shop".to_owned();
        let wanted = [Metric { metric: metric.clone(), integer, float }];
        eventually(&format!("the metric is {float}"), async || {
            let question =
                GetMetricsRequest { object: Some(self.object.clone()), metric: metric.clone() };
            self.ask("GetMetrics", question).await.is_ok_and(|it: MetricList| it.all == wanted)
        })
        .await;
    }

    pub async fn pushes(&self) -> Streaming<bool> {
        self.stream("StreamIsActive", self.object.clone()).await.unwrap()
    }
}

pub async fn next(pushes: &mut Streaming<bool>) -> Option<bool> {
    within("a push", pushes.message()).await.unwrap()
}

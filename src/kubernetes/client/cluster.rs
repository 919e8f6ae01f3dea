//! The connection to one cluster.

use std::time::Duration;

use dashmap::DashMap;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{ApiResource, DynamicObject};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Config, Resource};

use super::config::{self, Access};
use super::error::StartError;
use super::list_cache::ListCache;
use crate::kubernetes::crd::Activation;
use crate::model::Name;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub client: Client,
    pub url: http::Uri,
    /// Whether this process runs in a pod of the cluster.
    pub is_in_cluster: bool,
    /// The only namespace that is served, if there is such a limit.
    pub namespace: Option<Name>,
    /// The resources of workloads, by API version and kind.
    pub kinds: DashMap<(Box<str>, Box<str>), ApiResource>,
    pub autoscalers: ListCache<HorizontalPodAutoscaler>,
    pub scaled_objects: ListCache<DynamicObject>,
}

impl Cluster {
    pub async fn connect(settings: Access) -> Result<Self, StartError> {
        let mut config =
            config::load(&settings).map_err(|error| StartError::NoConfig(error.to_string()))?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Callers retry for themselves, and know how long they can afford to.
        config.default_retry = false;
        let url = config.cluster_url.clone();
        let is_in_cluster = Config::incluster().is_ok_and(|own| own.cluster_url == url);
        let client =
            Client::try_from(config).map_err(|error| StartError::NoConfig(error.to_string()))?;
        Ok(Self { url, is_in_cluster, namespace: settings.namespace, ..Self::new(client) })
    }

    /// Wraps a client that somebody else has configured.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            url: http::Uri::default(),
            is_in_cluster: false,
            namespace: None,
            kinds: DashMap::new(),
            autoscalers: ListCache::default(),
            scaled_objects: ListCache::default(),
        }
    }

    /// The API for a kind in one namespace, or in all.
    pub fn api<K>(&self, namespace: Option<&Name>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    /// The API for Activations. It is untyped, so that one with a bad spec still has a name and status.
    pub fn activations(&self, namespace: Option<&Name>) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<Activation>(&());
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }
}

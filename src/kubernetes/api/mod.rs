//! The connection to the API server, and the bound on every call to it.

mod config;
mod proxy;

use std::error::Error as _;
use std::time::Duration;

use dashmap::DashMap;
use kube::api::{ApiResource, DynamicObject, PatchParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Config, Resource};
use tokio::sync::Semaphore;

use super::crd::Activation;
use super::scale::Autoscalers;
use super::{Access, StartError};
use crate::control::CallError;
use crate::model::{Name, Reason};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Status writes and look-ups that may be under way at once.
const BACKGROUND_CALLS: usize = 16;

pub struct Cluster {
    pub client: Client,
    pub url: http::Uri,
    /// It runs in a pod of this cluster.
    pub is_in_cluster: bool,
    /// The only namespace that is served, if there is such a limit.
    pub namespace: Option<Name>,
    pub background_calls: Semaphore,
    /// The resources of workloads, by API version and kind.
    pub kinds: DashMap<(Box<str>, Box<str>), ApiResource>,
    pub autoscalers: Autoscalers,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("no answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("{0}")]
    Undecodable(String),
    #[error("{0}")]
    Transport(String),
}

impl Cluster {
    pub async fn connect(settings: Access) -> Result<Self, StartError> {
        let mut config =
            config::load(&settings).map_err(|error| StartError::NoConfig(error.to_string()))?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Callers retry for themselves, and know how long they can afford to.
        config.default_retry = false;
        Ok(Self {
            url: config.cluster_url.clone(),
            is_in_cluster: Config::incluster()
                .is_ok_and(|own| own.cluster_url == config.cluster_url),
            client: Client::try_from(config)
                .map_err(|error| StartError::NoConfig(error.to_string()))?,
            namespace: settings.namespace,
            background_calls: Semaphore::new(BACKGROUND_CALLS),
            kinds: DashMap::new(),
            autoscalers: Autoscalers::default(),
        })
    }

    /// In one namespace, or in all.
    pub fn api<K>(&self, namespace: Option<&Name>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    /// Untyped, so that an Activation with a bad spec still yields its name and status.
    pub fn activations(&self, namespace: Option<&Name>) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<Activation>(&());
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }
}

/// For a create or a replace.
pub fn creating() -> PostParams {
    PostParams { field_manager: Some("wakegate".into()), ..PostParams::default() }
}

pub fn patching() -> PatchParams {
    PatchParams { field_manager: creating().field_manager, ..PatchParams::default() }
}

/// For a change that an object which is gone no longer needs.
pub fn unless_gone<T>(outcome: Result<T, ApiError>) -> Result<(), ApiError> {
    found(outcome).map(drop)
}

/// Takes an object that does not exist for an answer.
pub fn found<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    outcome.map(Some).or_else(|error| if error.code() == Some(404) { Ok(None) } else { Err(error) })
}

pub fn call<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T, ApiError>> {
    call_within(CALL_TIMEOUT, request)
}

pub fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T, ApiError>> {
    // Boxed, so that those who call now and then do not carry a request's state all the time.
    // An `async fn` would keep room for its argument all the same.
    Box::pin(async move {
        Ok(tokio::time::timeout(limit, request).await.map_err(|_| ApiError::TimedOut(limit))??)
    })
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(cause) => Self::Undecodable(cause.to_string()),
            _ => {
                let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
                Self::Transport(root.map_or_else(|| error.to_string(), ToString::to_string))
            }
        }
    }
}

impl From<ApiError> for CallError {
    fn from(error: ApiError) -> Self {
        match (&error, error.code()) {
            (ApiError::Undecodable(_), _) => Reason::UndecodableObject.because(error).into(),
            (_, Some(403)) => Reason::Forbidden.because(error).into(),
            (_, Some(400 | 405 | 422)) => Reason::Rejected.because(error).into(),
            (_, Some(409)) => Self::Conflict,
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

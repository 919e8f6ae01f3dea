//! Follows a list through its pages.

use std::fmt::Debug;
use std::pin::pin;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use kube::core::Request;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::list::{Decode, LIST_TIMEOUT, first_value, read_list};
use crate::kubernetes::client::{ApiError, call_within};

/// The objects in one page. Smaller pages make a long list much slower.
pub const PAGE_SIZE: u32 = 500;

pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

/// Passes on each object of a list as it arrives, and returns the version to watch from.
pub async fn list_each<K: Watched, T, F: Future<Output = ()>>(
    api: &Api<K>,
    mut params: ListParams,
    decode: Decode<T>,
    mut send: impl FnMut(T) -> F,
) -> Result<String, ApiError> {
    let client = api.clone().into_client();
    loop {
        let request = Request::new(api.resource_url()).list(&params);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let body = pin!(call_within(LIST_TIMEOUT, client.request_stream(request)).await?);
        let page = read_list(body, decode, &mut send).await?;
        match next_page(params, &page) {
            Some(next) => params = next,
            None => return Ok(page.resource_version.unwrap_or_default()),
        }
    }
}

/// Lists all pages, and keeps what `keep` makes of each object.
pub async fn list_where<K: Watched, T>(
    api: &Api<K>,
    params: ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut kept = Vec::new();
    let send = |object: K| {
        kept.extend(keep(object));
        std::future::ready(())
    };
    list_each(api, params.limit(PAGE_SIZE), |json| first_value(json), send).await?;
    Ok(kept)
}

/// The parameters for the page after this one, unless it is the last.
pub fn next_page(params: ListParams, page: &ListMeta) -> Option<ListParams> {
    let token = page.continue_.as_deref().filter(|token| !token.is_empty())?;
    Some(params.continue_token(token))
}

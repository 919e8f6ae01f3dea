//! A short-lived cache for kinds that are listed but not watched.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use super::call::call;
use super::error::ApiError;
use crate::clock;
use crate::model::{Moment, Name};

/// The objects of one kind in the namespaces that were listed just now.
pub struct ListCache<K>(DashMap<Name, (Moment, Arc<[K]>)>);

impl<K> Default for ListCache<K> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

impl<K: Clone + Debug + DeserializeOwned> ListCache<K> {
    /// Services tend to ask at the same time, and one list answers for their whole namespace.
    const MAX_AGE: Duration = Duration::from_secs(1);

    pub async fn of(&self, api: Api<K>, namespace: &Name) -> Result<Arc<[K]>, ApiError> {
        let now = clock::now();
        self.0.retain(|_, (asked, _)| now < *asked + Self::MAX_AGE);
        if let Some(all) = self.0.get(namespace).map(|known| known.1.clone()) {
            return Ok(all);
        }
        let all = Arc::<[_]>::from(call(api.list(&ListParams::default())).await?.items);
        self.0.insert(namespace.clone(), (now, all.clone()));
        Ok(all)
    }
}

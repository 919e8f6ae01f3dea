//! What Knative expects of a request at its activator: probes, the revision's name, and headers.

use std::sync::Arc;

use http::header::{HOST, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Uri};

use super::concurrency::FirstRequests;
use crate::clock::AtomicMoment;
use crate::model::{HostPattern, Moment, ServiceId};
use crate::pool::{Route, Service};
use crate::proxy::Filter;
use crate::routing::Table;

pub const NETWORK_PROBE: HeaderName = HeaderName::from_static("k-network-probe");
const NETWORK_HASH: HeaderName = HeaderName::from_static("k-network-hash");
const KUBELET_PROBE: HeaderName = HeaderName::from_static("k-kubelet-probe");
const NAMESPACE: HeaderName = HeaderName::from_static("knative-serving-namespace");
const REVISION: HeaderName = HeaderName::from_static("knative-serving-revision");
const ORIGINAL_HOST: HeaderName = HeaderName::from_static("k-original-host");
/// Marks a request as proxied. Without it the sidecar reports the request too, and the autoscaler
/// counts it twice.
const PROXY_REQUEST: HeaderName = HeaderName::from_static("k-proxy-request");

#[derive(Default)]
pub struct Activator {
    pub domain: String,
    pub first_requests: FirstRequests,
    /// Until when Knative's Services may send callers here.
    pub listed_until: AtomicMoment,
}

impl Activator {
    /// The name under which a revision is in the table.
    pub fn host_of(&self, ServiceId { namespace, name }: &ServiceId) -> HostPattern {
        HostPattern::Exact(format!("{name}.{namespace}.svc.{}", self.domain).into())
    }
}

/// A header's value, unless it is empty: Knative takes that for absent.
fn given<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    headers.get(name).filter(|value| !value.is_empty())
}

fn reply(status: StatusCode, body: &str) -> Response<String> {
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    response
}

impl Filter for Activator {
    fn answer(&self, headers: &HeaderMap, is_stopping: bool) -> Option<Response<String>> {
        let agent = headers.get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
        if agent.starts_with(b"kube-probe/") || given(headers, &KUBELET_PROBE).is_some() {
            // Healthy also without the autoscaler: running pods can be served all the same.
            return Some(match is_stopping {
                true => reply(StatusCode::INTERNAL_SERVER_ERROR, "shutting down\n"),
                false => reply(StatusCode::OK, ""),
            });
        }
        Some(match (given(headers, &NETWORK_PROBE)?.as_bytes(), given(headers, &NETWORK_HASH)) {
            (b"activator", _) => reply(StatusCode::OK, "activator"),
            (b"probe", Some(hash)) => {
                let mut response = reply(StatusCode::OK, "");
                response.headers_mut().insert(NETWORK_HASH, hash.clone());
                response
            }
            (b"probe", None) => reply(StatusCode::BAD_REQUEST, "the probe has no K-Network-Hash\n"),
            _ => reply(StatusCode::BAD_REQUEST, "the probe is for another component\n"),
        })
    }

    fn find(&self, headers: &HeaderMap, host: &[u8], table: &Table) -> Option<Arc<Route>> {
        let Some((name, namespace)) = given(headers, &REVISION).zip(given(headers, &NAMESPACE))
        else {
            return table.find(host);
        };
        let host = [name.as_bytes(), b".", namespace.as_bytes(), b".svc.", self.domain.as_bytes()];
        table.find(&host.concat())
    }

    fn first_request(&self, service: &Arc<Service>, arrived: Moment) {
        self.first_requests.push(service, arrived);
    }

    fn rewrite(&self, Parts { uri, headers, .. }: &mut Parts) {
        let mut host = headers.remove(HOST);
        if let Some(authority) = uri.authority() {
            host = authority.as_str().try_into().ok();
            *uri = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        }
        for name in [NAMESPACE, REVISION, NETWORK_HASH] {
            headers.remove(name);
        }
        headers.insert(PROXY_REQUEST, HeaderValue::from_static("activator"));
        if let (Some(host), None) = (host, given(headers, &ORIGINAL_HOST)) {
            headers.insert(ORIGINAL_HOST, host);
        }
    }
}

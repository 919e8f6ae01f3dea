//! Knative's settings: the cluster's domain, the autoscaler, and what wakegate does not support.

use std::collections::BTreeMap;

use http::uri::Authority;
use k8s_openapi::api::core::v1::ConfigMap;

use super::error::{Error, allow_retry};
use crate::kubernetes::{Cluster, call};
use crate::model::{Backoff, Name};

const RETRY: Backoff = Backoff::millis(200, 5_000);
/// The ways in which Go reads a boolean as true, but for case.
const TRUE: &[&str] = &["true", "t", "1"];
const UNSUPPORTED: [(&str, &[&str]); 4] = [
    ("system-internal-tls", &["enabled"]),
    ("internal-encryption", TRUE),
    ("mesh-compatibility-mode", &["enabled"]),
    ("enable-mesh-pod-addressability", TRUE),
];

pub fn cluster_domain(given: Option<&str>) -> String {
    let resolver = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let domain = given.map(str::trim).filter(|it| !it.is_empty()).or(searched_domain(&resolver));
    domain.unwrap_or("cluster.local").trim_end_matches('.').to_ascii_lowercase()
}

pub fn searched_domain(resolver: &str) -> Option<&str> {
    let searches = resolver.lines().filter_map(|line| line.strip_prefix("search"));
    searches.flat_map(str::split_whitespace).find_map(|domain| domain.strip_prefix("svc."))
}

pub fn autoscaler_address(given: Option<&Authority>, home: &Name, domain: &str) -> String {
    given.map_or_else(|| format!("autoscaler.{home}.svc.{domain}:8080"), ToString::to_string)
}

/// Fails if `config-network` asks for something that wakegate does not do.
pub async fn check_network(cluster: &Cluster, home: &Name) -> Result<(), Error> {
    let (api, mut failures) = (cluster.api::<ConfigMap>(Some(home)), 0u32);
    loop {
        match call(api.get_opt("config-network")).await {
            Ok(Some(found)) => return check(&found.data.unwrap_or_default()),
            Ok(None) => {
                tracing::warn!("{home} has no config-network, so Knative's defaults are assumed");
                return Ok(());
            }
            Err(error) => allow_retry(error, cluster)?,
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(RETRY.jittered(failures)).await;
    }
}

fn check(network: &BTreeMap<String, String>) -> Result<(), Error> {
    let in_force = UNSUPPORTED.iter().filter_map(|(key, ways_on)| {
        let value = network.get(*key)?.trim();
        ways_on.iter().any(|on| on.eq_ignore_ascii_case(value)).then(|| format!("`{key}: {value}`"))
    });
    let in_force = in_force.collect::<Vec<_>>().join(" and ");
    if in_force.is_empty() { Ok(()) } else { Err(Error::Unsupported(in_force)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_autoscaler_is_a_service_in_knatives_own_namespace() {
        let address = autoscaler_address(None, &Name::literal("serving"), "corp.test");
        assert_eq!(address, "autoscaler.serving.svc.corp.test:8080");
    }

    #[test]
    fn the_domain_is_the_one_that_services_are_searched_under() {
        let resolver =
            "nameserver 10.0.0.10\nsearch team.svc.corp.example\tsvc.corp.example corp.example\n";
        assert_eq!(searched_domain(resolver), Some("corp.example"));
        assert_eq!(searched_domain("# search svc.old\nsearch lan\n"), None);
        assert_eq!(cluster_domain(Some("Corp.Example.")), "corp.example");
    }
}

//! Decides who holds each host, from nothing but what is stored, so that every replica agrees.
//!
//! A host stays with the holder that status records; otherwise the oldest Activation that claims it
//! gets it. Claims from different namespaces may not overlap.

use std::collections::HashMap;
use std::str::FromStr;

use crate::model::{Fault, HostPattern, Name, Reason, ServiceId};

const PLACEHOLDER: &str = "{namespace}";

/// `NAMESPACE=DOMAIN`. The namespace `*` stands for those that have no rule of their own.
#[derive(Clone, Debug)]
pub struct DomainRule {
    namespace: Option<Name>,
    domain: String,
}

impl FromStr for DomainRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write it like team-a=a.example.com or *={namespace}.example.com";
        let (namespace, domain) = text.split_once('=').ok_or(HINT)?;
        let domain =
            domain.trim().trim_start_matches("*.").trim_end_matches('.').to_ascii_lowercase();
        domain.replace(PLACEHOLDER, "a").parse::<HostPattern>().map_err(|_| HINT)?;
        let namespace = Some(namespace.trim()).filter(|it| *it != "*").map(str::parse).transpose();
        Ok(Self { namespace: namespace.map_err(|_| HINT)?, domain })
    }
}

/// Checks that a namespace may use a host. The error lists the domains that it may use.
pub fn check_domain(
    rules: &[DomainRule],
    namespace: &Name,
    host: &HostPattern,
) -> Result<(), Vec<String>> {
    let own =
        Some(namespace).filter(|_| rules.iter().any(|it| it.namespace.as_ref() == Some(namespace)));
    let applying = rules.iter().filter(|rule| rule.namespace.as_ref() == own);
    let domains: Vec<_> =
        applying.map(|rule| rule.domain.replace(PLACEHOLDER, namespace)).collect();
    let (HostPattern::Exact(name) | HostPattern::Under(name)) = host else { return Err(domains) };
    let mut enclosing = std::iter::once(&**name).chain(HostPattern::parents(name));
    let is_allowed =
        domains.is_empty() || enclosing.any(|name| domains.iter().any(|it| it == name));
    if is_allowed { Ok(()) } else { Err(domains) }
}

/// The hosts that one Activation asks for, and those that its status records.
pub struct HostClaim<'a> {
    pub id: &'a ServiceId,
    pub hosts: &'a [HostPattern],
    pub recorded: &'a [String],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeldHosts {
    pub hosts: Vec<HostPattern>,
    pub conflict: Option<Fault>,
}

/// Takes the claims oldest first, and returns the hosts of each in the same order.
pub fn assign(claims: &[HostClaim<'_>], rules: &[DomainRule]) -> Vec<HeldHosts> {
    let mut results = vec![HeldHosts::default(); claims.len()];
    let mut holders = Holders::default();
    for recorded_first in [true, false] {
        for (claim, held) in claims.iter().zip(&mut results) {
            let is_recorded = |host: &HostPattern| claim.recorded.contains(&host.to_string());
            for host in claim.hosts.iter().filter(|host| is_recorded(host) == recorded_first) {
                if let Err(allowed) = check_domain(rules, &claim.id.namespace, host) {
                    held.conflict = Some(Reason::DomainNotAllowed.because(format_args!(
                        "host {host} is outside the domains that this namespace may use: {}",
                        allowed.join(", ")
                    )));
                    continue;
                }
                match holders.claim(host, claim.id) {
                    Ok(()) => held.hosts.push(host.clone()),
                    Err(holder) => held.conflict = Some(conflict(host, claim.id, holder)),
                }
            }
        }
    }
    // The host that it does not get may be a typo for one that it had. These come last, so that
    // two Activations can swap their hosts.
    let dropped = |(claim, held): (&HostClaim<'_>, &HeldHosts)| -> Vec<HostPattern> {
        let recorded = claim.recorded.iter().filter(|_| held.conflict.is_some());
        recorded.filter_map(|it| it.parse().ok()).filter(|it| !claim.hosts.contains(it)).collect()
    };
    let dropped: Vec<_> = claims.iter().zip(&results).map(dropped).collect();
    for ((claim, held), dropped) in claims.iter().zip(&mut results).zip(&dropped) {
        for host in dropped {
            if check_domain(rules, &claim.id.namespace, host).is_ok()
                && holders.claim(host, claim.id).is_ok()
            {
                held.hosts.push(host.clone());
            }
        }
        held.hosts.sort();
        held.hosts.shrink_to_fit();
    }
    results
}

fn conflict(host: &HostPattern, claim: &ServiceId, holder: &ServiceId) -> Fault {
    // One tenant is not told the names of another's objects.
    Reason::HostConflict.because(match holder.namespace == claim.namespace {
        true => format!("host {host} is held by Activation {}", holder.name),
        false => format!("host {host} overlaps one that is held in another namespace"),
    })
}

#[derive(Default)]
struct Holders<'a> {
    exact: HashMap<&'a str, &'a ServiceId>,
    under: HashMap<&'a str, &'a ServiceId>,
    /// For each domain, holders of names below it: one from each of up to two namespaces.
    below: HashMap<&'a str, Vec<&'a ServiceId>>,
}

impl<'a> Holders<'a> {
    fn claim(&mut self, host: &'a HostPattern, id: &'a ServiceId) -> Result<(), &'a ServiceId> {
        let (name, is_wildcard) = match host {
            HostPattern::Exact(name) => (&**name, false),
            HostPattern::Under(domain) => (&**domain, true),
            HostPattern::Any => return Ok(()),
        };
        let above = HostPattern::parents(name).filter_map(|domain| self.under.get(domain));
        let below = self.below.get(name).filter(|_| is_wildcard).into_iter().flatten();
        let foreign = above.chain(below).find(|holder| holder.namespace != id.namespace).copied();
        let same = if is_wildcard { &mut self.under } else { &mut self.exact };
        if let Some(holder) = same.get(name).copied().or(foreign) {
            return Err(holder);
        }
        same.insert(name, id);
        for domain in HostPattern::parents(name) {
            let holders = self.below.entry(domain).or_default();
            if holders.len() < 2 && holders.iter().all(|holder| holder.namespace != id.namespace) {
                holders.push(id);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each claim is a namespace, a host, and whether status records it. Returns who won.
    fn winners<const N: usize>(claims: [(&str, &str, bool); N]) -> Vec<bool> {
        let parts = claims.map(|(namespace, host, is_recorded)| {
            let id =
                ServiceId { namespace: namespace.parse().unwrap(), name: "x".parse().unwrap() };
            (id, [host.parse().unwrap()], Vec::from_iter(is_recorded.then(|| host.to_owned())))
        });
        let claims =
            parts.each_ref().map(|(id, hosts, recorded)| HostClaim { id, hosts, recorded });
        assign(&claims, &[]).iter().map(|held| held.conflict.is_none()).collect()
    }

    #[test]
    fn the_recorded_holder_beats_an_older_claimant() {
        assert_eq!(winners([("a", "x.test", false), ("a", "x.test", false)]), [true, false]);
        assert_eq!(winners([("a", "x.test", false), ("b", "x.test", true)]), [false, true]);
    }

    #[test]
    fn claims_may_overlap_only_within_a_namespace() {
        for (first, second) in
            [("*.test", "x.test"), ("x.y.test", "*.test"), ("*.y.test", "*.test")]
        {
            assert_eq!(winners([("a", first, false), ("a", second, false)]), [true, true]);
            assert_eq!(winners([("a", first, false), ("b", second, false)]), [true, false]);
        }
        assert_eq!(winners([("a", "*.x.test", false), ("b", "x.test", false)]), [true, true]);
    }

    #[test]
    fn a_namespace_gets_its_own_rules_or_else_the_general_ones() {
        let rules = ["a=a.test", "*={namespace}.preview.test"].map(|rule| rule.parse().unwrap());
        for (namespace, host, is_allowed) in [
            ("a", "a.test", true),
            ("a", "*.x.a.test", true),
            ("a", "nota.test", false),
            ("a", "*.test", false),
            ("a", "a.preview.test", false),
            ("b", "shop.b.preview.test", true),
            ("b", "c.preview.test", false),
        ] {
            let checked = check_domain(&rules, &Name::literal(namespace), &host.parse().unwrap());
            assert_eq!(checked.is_ok(), is_allowed, "{namespace} {host}");
        }
    }
}

//! The operator's limits on which domains each namespace may claim.

use std::fmt::Debug;
use std::str::FromStr;

use crate::model::{HostPattern, Name};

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
pub fn check(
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

#[cfg(test)]
mod tests {
    use super::*;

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
            let checked = check(&rules, &Name::literal(namespace), &host.parse().unwrap());
            assert_eq!(checked.is_ok(), is_allowed, "{namespace} {host}");
        }
    }
}

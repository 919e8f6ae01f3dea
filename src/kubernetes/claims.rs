//! Decides who holds each host, from nothing but what is stored, so that every replica agrees.
//!
//! A host stays with the holder that status records; otherwise the oldest claimant gets it. Claims
//! from different namespaces may not overlap.

use std::collections::HashMap;

use super::domains::{self, DomainRule};
use crate::model::{Fault, HostPattern, Reason, ServiceId};

/// Claimants must be given oldest first.
pub struct Claimant<'a> {
    pub id: &'a ServiceId,
    pub hosts: &'a [HostPattern],
    pub recorded: &'a [String],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Award {
    pub hosts: Vec<HostPattern>,
    pub conflict: Option<Fault>,
}

/// One award for each claimant, in their order.
pub fn settle(claimants: &[Claimant<'_>], rules: &[DomainRule]) -> Vec<Award> {
    let mut awards = vec![Award::default(); claimants.len()];
    let mut holders = Holders::default();
    for recorded_first in [true, false] {
        for (claimant, award) in claimants.iter().zip(&mut awards) {
            let is_recorded = |host: &HostPattern| claimant.recorded.contains(&host.to_string());
            for host in claimant.hosts.iter().filter(|host| is_recorded(host) == recorded_first) {
                if let Err(allowed) = domains::check(rules, &claimant.id.namespace, host) {
                    award.conflict = Some(Reason::DomainNotAllowed.because(format_args!(
                        "host {host} is outside the domains that this namespace may use: {}",
                        allowed.join(", ")
                    )));
                    continue;
                }
                match holders.claim(host, claimant.id) {
                    Ok(()) => award.hosts.push(host.clone()),
                    Err(holder) => award.conflict = Some(conflict(host, claimant.id, holder)),
                }
            }
        }
    }
    // The host that it does not get may be a typo for one that it had. These come last, so that
    // two Activations can swap their hosts.
    let dropped = |(claimant, award): (&Claimant<'_>, &Award)| -> Vec<HostPattern> {
        let recorded = claimant.recorded.iter().filter(|_| award.conflict.is_some());
        recorded
            .filter_map(|it| it.parse().ok())
            .filter(|it| !claimant.hosts.contains(it))
            .collect()
    };
    let dropped: Vec<_> = claimants.iter().zip(&awards).map(dropped).collect();
    for ((claimant, award), dropped) in claimants.iter().zip(&mut awards).zip(&dropped) {
        for host in dropped {
            if domains::check(rules, &claimant.id.namespace, host).is_ok()
                && holders.claim(host, claimant.id).is_ok()
            {
                award.hosts.push(host.clone());
            }
        }
        award.hosts.sort();
        award.hosts.shrink_to_fit();
    }
    awards
}

fn conflict(host: &HostPattern, claimant: &ServiceId, holder: &ServiceId) -> Fault {
    // One tenant is not told the names of another's objects.
    Reason::HostConflict.because(match holder.namespace == claimant.namespace {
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
        let claimants =
            parts.each_ref().map(|(id, hosts, recorded)| Claimant { id, hosts, recorded });
        settle(&claimants, &[]).iter().map(|award| award.conflict.is_none()).collect()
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
}

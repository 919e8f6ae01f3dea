//! `wakeWith`: services that wake and stay awake with another.
//!
//! Only a service's own reasons to be awake are passed on, never those that it was passed. So a
//! cycle cannot keep itself awake.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select_all;

use super::{Control, ServiceController};
use crate::model::{Moment, Name, ServiceId};
use crate::scaling::Company;

/// A warm request tells nobody, so the services are looked at this often.
const REFRESH: Duration = Duration::from_secs(1);
/// The least time between two looks, however many requests are held.
const SPACING: Duration = Duration::from_millis(20);

/// The services that `wakeWith` links, as a graph that one task keeps up to date.
#[derive(Default)]
pub struct Companions {
    controllers: Vec<Weak<ServiceController>>,
    /// For each of them, the indices of those that it names.
    links: Vec<Vec<usize>>,
}

impl Control {
    /// Builds the graph anew from the specs.
    pub(super) fn link_companions(&self) {
        let controllers: Vec<_> = self.services.iter().map(|entry| entry.0.clone()).collect();
        let (mut graph, mut indices) = (Companions::default(), BTreeMap::new());
        for controller in &controllers {
            let namespace = &controller.service.id.namespace;
            let names = controller.state.lock().spec.wake_with.clone();
            let named = |name| self.controller(&ServiceId { namespace: namespace.clone(), name });
            for companion in names.into_iter().filter_map(named) {
                let [from, to] = [controller, &companion].map(|it| {
                    *indices.entry(it.service.id.clone()).or_insert_with(|| graph.add(it))
                });
                graph.links[from].push(to);
            }
        }
        let graph = Arc::new(graph);
        for controller in controllers {
            let is_linked = indices.contains_key(&controller.service.id);
            controller.state.lock().companions = is_linked.then(|| graph.clone());
            if !is_linked {
                controller.set_company(Company::default());
            }
        }
        *self.companions_task.lock() =
            (!indices.is_empty()).then(|| self.tasks().spawn_owned("companions", graph.run()));
    }
}

impl Companions {
    fn add(&mut self, controller: &Arc<ServiceController>) -> usize {
        self.controllers.push(Arc::downgrade(controller));
        self.links.push(Vec::new());
        self.links.len() - 1
    }

    async fn run(self: Arc<Self>) {
        let sources =
            self.controllers.iter().zip(&self.links).filter(|(_, named)| !named.is_empty());
        let services: Vec<_> = sources
            .filter_map(|(controller, _)| Some(controller.upgrade()?.service.clone()))
            .collect();
        while !services.is_empty() {
            let held: Vec<_> = services.iter().map(|it| Box::pin(it.next_waiter())).collect();
            self.refresh();
            tokio::time::sleep(SPACING).await;
            // Over either way: a request is held, or it is time to look.
            let _ = tokio::time::timeout(REFRESH, select_all(held)).await;
        }
    }

    /// Tells each service of the use of those that name it, directly or not.
    fn refresh(&self) {
        let controllers: Vec<_> = self.controllers.iter().map(Weak::upgrade).collect();
        let own: Vec<_> =
            controllers.iter().map(|it| it.as_deref().map(own_use).unwrap_or_default()).collect();
        let is_in_use = spread(&self.links, |index| own[index].is_in_use);
        let last_used = spread(&self.links, |index| own[index].last_used);
        let last_held = spread(&self.links, |index| own[index].last_held);
        let awake_until = spread(&self.links, |index| own[index].awake_until);
        for (index, controller) in controllers.iter().enumerate() {
            let Some(controller) = controller else { continue };
            controller.set_company(Company {
                is_in_use: is_in_use[index],
                last_used: last_used[index],
                last_held: last_held[index],
                awake_until: awake_until[index],
            });
        }
    }

    /// The names of the other services from which links lead to this one.
    fn leading_to(&self, controller: &ServiceController) -> Vec<Name> {
        let mut named_by = vec![Vec::new(); self.links.len()];
        for (from, named) in self.links.iter().enumerate() {
            named.iter().for_each(|to| named_by[*to].push(from));
        }
        let own = self.controllers.iter().position(|it| std::ptr::eq(it.as_ptr(), controller));
        let is_reached = spread(&named_by, |index| Some(index) == own);
        let reached = self.controllers.iter().zip(is_reached).filter(|(_, is_reached)| *is_reached);
        let names = reached.filter_map(|(it, _)| Some(it.upgrade()?.service.id.name.clone()));
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// For each node, the greatest value among the other nodes from which links lead to it.
///
/// Values spread greatest first. A node passes on only the first two, since at most one of them can
/// be a later node's own. So no link is followed more than twice.
fn spread<T: Copy + Default + Ord>(links: &[Vec<usize>], value: impl Fn(usize) -> T) -> Vec<T> {
    let mut origins: Vec<_> = (0..links.len()).filter(|it| value(*it) > T::default()).collect();
    origins.sort_by_key(|origin| Reverse(value(*origin)));
    let (mut seen, mut next) = (vec![[None; 2]; links.len()], Vec::new());
    for origin in origins {
        next.push(origin);
        while let Some(node) = next.pop() {
            if !seen[node].contains(&Some(origin))
                && let Some(free) = seen[node].iter_mut().find(|it| it.is_none())
            {
                *free = Some(origin);
                next.extend(&links[node]);
            }
        }
    }
    let greatest = |(node, origins): (usize, [Option<usize>; 2])| {
        origins.into_iter().flatten().find(|it| *it != node).map(&value).unwrap_or_default()
    };
    seen.into_iter().enumerate().map(greatest).collect()
}

fn own_use(controller: &ServiceController) -> Company {
    let (usage, state) = (controller.total_usage(), controller.state.lock());
    if state.spec.paused {
        return Company::default();
    }
    Company {
        is_in_use: usage.active > 0,
        last_used: usage.last_used,
        last_held: controller.service.last_held(),
        awake_until: state
            .scaler_status
            .idle_clock
            .map_or(Moment::START, |it| it.until(usage.last_used)),
    }
}

impl ServiceController {
    /// The services that it wakes and stays awake with.
    pub(super) fn accompanied(&self) -> Vec<Name> {
        let graph = self.state.lock().companions.clone();
        graph.map(|graph| graph.leading_to(self)).unwrap_or_default()
    }

    /// For a decision that must not rest on a look from a second ago.
    pub(super) fn refresh_company(&self) {
        let graph = self.state.lock().companions.clone();
        graph.inspect(|graph| graph.refresh());
    }

    fn set_company(&self, company: Company) {
        if std::mem::replace(&mut self.state.lock().company, company) != company {
            self.nudge();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::spread;

    proptest! {
        #[test]
        fn each_node_gets_the_greatest_of_the_others_that_lead_to_it(
            links in vec(vec(0..8usize, 0..3), 8),
            values in vec(0..6u8, 8),
        ) {
            let mut expected = vec![0; 8];
            for origin in 0..8 {
                let mut reached = links[origin].clone();
                for _ in 0..8 {
                    reached.extend(reached.clone().into_iter().flat_map(|node| &links[node]));
                    reached.sort_unstable();
                    reached.dedup();
                }
                for node in reached.into_iter().filter(|node| *node != origin) {
                    expected[node] = values[origin].max(expected[node]);
                }
            }
            prop_assert_eq!(spread(&links, |node| values[node]), expected);
        }
    }
}

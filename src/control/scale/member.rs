//! What a service of a group runs in place of a scale loop: it passes its changes to the group's
//! scaler, and takes over what that decides.

use std::pin::pin;
use std::sync::Arc;

use dashmap::DashMap;
use futures_util::future::select;
use tokio::sync::Notify;

use super::phases;
use crate::control::controller::ServiceController;
use crate::control::group::GroupView;
use crate::model::{Membership, Moment, Phase, Role, ServiceId};
use crate::tasks::OwnedTask;

/// The controllers of the groups.
#[derive(Default)]
pub struct Groups {
    pub all: DashMap<ServiceId, (Arc<ServiceController>, OwnedTask)>,
    pub added: Notify,
}

/// Runs for as long as the service has this place. The group may come later, and go sooner.
pub async fn follow(member: &Arc<ServiceController>, place: &Membership, groups: &Groups) {
    let id =
        ServiceId { namespace: member.service.id.namespace.clone(), name: place.group.clone() };
    // Weak, since the views end only when the group's controller is dropped.
    let mut joined = None;
    while member.with_spec(|it| it.membership.as_ref() == Some(place)) {
        let added = groups.added.notified();
        joined = joined.or_else(|| {
            let controller = groups.all.get(&id)?.0.clone();
            let group = controller.group.as_ref()?;
            if place.role == Role::Entry {
                group.join(member);
            }
            Some((Arc::downgrade(&controller), group.views()))
        });
        let view = joined.as_mut().and_then(|(_, views)| views.borrow_and_update().clone());
        take_over(member, view);
        let (changed, held) = (pin!(member.changed()), pin!(member.service.next_waiter()));
        let new_input = select(changed, held);
        let Some((group, views)) = &mut joined else {
            select(new_input, pin!(added)).await;
            continue;
        };
        if place.role == Role::Entry {
            group.upgrade().inspect(|it| it.notify_scaler());
        }
        let has_ended = tokio::select! {
            biased;
            changed = views.changed() => changed.is_err(),
            _ = new_input => false,
        };
        joined.take_if(|_| has_ended);
    }
    take_over(member, None);
    joined.and_then(|(group, _)| group.upgrade()).inspect(|it| it.notify_scaler());
}

fn take_over(member: &ServiceController, view: Option<Arc<GroupView>>) {
    let (of_group, awake_since) =
        view.as_ref().map_or((None, Moment::START), |it| (it.phase, it.awake_since));
    let is_sleep_due = view.as_ref().is_some_and(|it| it.is_sleep_due);
    member.follow_group(view);
    let (former, was_sleep_due) =
        member.with_scaler_status(|it| (it.health.phase, it.is_sleep_due));
    let has_served = former == Some(Phase::Awake) || member.with_endpoints(|it| it.is_serving());
    let phase = of_group.map(|phase| match phase {
        Phase::Waking | Phase::Awake if has_served => Phase::Awake,
        Phase::Waking | Phase::Awake => Phase::Waking,
        other => other,
    });
    if phase != former {
        phases::time(member, former, phase, awake_since);
    }
    if (phase, is_sleep_due) != (former, was_sleep_due) {
        member.with_scaler_status(|it| (it.health.phase, it.is_sleep_due) = (phase, is_sleep_due));
        member.notify_scaler();
    }
}

//! A controller's links to others: its group, its entries and its companions.

use std::sync::Arc;
use std::time::Duration;

use super::{ServiceController, State};
use crate::clock;
use crate::control::companions::{Companion, Graph};
use crate::control::group::{self, GroupView};
use crate::control::usage::Usage;
use crate::model::{Moment, Name, Phase, Role};
use crate::pool::Service;
use crate::scaling::{CompanionUsage, DIVERT_TIMEOUT};

/// A longer gap between two orders restarts that wait, as the API or the lead was lost in between.
const MAX_ORDER_GAP: Duration = Duration::from_secs(5);

impl ServiceController {
    pub fn is_group(&self) -> bool {
        self.group.is_some()
    }

    /// The entries, if this is the controller of a group.
    pub fn entries(&self) -> Vec<Arc<Self>> {
        let is_entry = |it: &Arc<Self>| {
            let state = it.state.lock();
            let place = state.spec.membership.as_ref().filter(|_| !state.is_closed);
            place.is_some_and(|it| it.role == Role::Entry && it.group == self.service.id.name)
        };
        self.group.iter().flat_map(|it| it.joined()).filter(is_entry).collect()
    }

    /// Takes what the service's group has decided, or that it has none.
    pub(in crate::control) fn follow_group(&self, view: Option<Arc<GroupView>>) {
        if self.state.lock().group.as_ref().map(Arc::as_ptr) == view.as_ref().map(Arc::as_ptr) {
            return;
        }
        let phase = view.as_ref().and_then(|it| it.phase);
        let former = self.state.lock().group.as_ref().and_then(|it| it.phase);
        self.update(|State { spec, endpoints, group, path, .. }, _| {
            group::inherit(spec, view.as_deref());
            endpoints.is_withheld = phase == Some(Phase::Asleep) && spec.group.is_some();
            path.stop_ordered.take_if(|_| phase != former);
            if view.is_none() {
                endpoints.set_slept_at(None);
            }
            *group = view;
        });
        let (arrivals, mut state) = (self.service.arrivals(), self.state.lock());
        if former.is_some() {
            state.arrivals_in_group = arrivals;
        } else if state.endpoints.is_withheld && arrivals > state.arrivals_in_group {
            // A new replica has served from a pod that still runs, before it learned of the sleep.
            self.service.note_demand();
        }
    }

    /// Has wakegate enter the path of a group's dependency, and tells whether its pods may stop now.
    ///
    /// If they stopped while Direct, a node that lags would send the callers of a wake to a pod that
    /// is gone.
    pub fn prepare_to_stop(&self) -> bool {
        let (now, State { spec, endpoints, path, .. }) = (clock::now(), &mut *self.state.lock());
        let former = path.stop_ordered.take().filter(|it| now < it.end + MAX_ORDER_GAP);
        if former.is_none() {
            self.notify_scaler();
        }
        let since = path.stop_ordered.insert(former.map_or(now, |it| it.start)..now).start;
        let direct = path.direct_traffic(spec, endpoints);
        let is_diverted = direct.until <= now && !direct.may_begin;
        let is_overdue = !is_diverted && since + DIVERT_TIMEOUT <= now;
        if is_overdue {
            tracing::warn!(service = %self.service.id, "stopping its pods, though callers still go past wakegate");
        }
        is_diverted || is_overdue
    }

    /// The earliest time at which its group could sleep.
    pub(in crate::control) fn group_sleeps_at(&self) -> Moment {
        self.state.lock().group.as_ref().map_or(Moment::START, |it| it.sleep_at)
    }
}

impl Companion for ServiceController {
    fn service(&self) -> &Arc<Service> {
        &self.service
    }

    fn wake_with(&self) -> Vec<Name> {
        self.state.lock().spec.wake_with.clone()
    }

    fn own_usage(&self) -> CompanionUsage {
        let (Usage { active, last_used, .. }, state) = (self.total_usage(), self.state.lock());
        if state.spec.paused {
            return CompanionUsage::default();
        }
        let awake_until = state.scaler.idle_clock.map_or(Moment::START, |it| it.until(last_used));
        let last_held = self.service.last_held();
        CompanionUsage { is_in_use: active > 0, last_used, last_held, awake_until }
    }

    fn set_graph(&self, graph: Option<Arc<Graph<ServiceController>>>) {
        self.state.lock().companion_graph = graph;
    }

    fn set_companion_usage(&self, usage: CompanionUsage) {
        if std::mem::replace(&mut self.state.lock().companions, usage) != usage {
            self.notify_scaler();
        }
    }
}

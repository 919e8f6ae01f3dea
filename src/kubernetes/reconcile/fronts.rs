//! What is known of one Activation's fronts.
//!
//! A front that the spec no longer names leads here for as long as it is annotated for the
//! Activation. The new name may be a typo, and the old front's callers must still wake the
//! workload.

use std::net::IpAddr;
use std::sync::Arc;

use super::sources::Cache;
use super::state::ActivationState;
use crate::kubernetes::crd::ValidSpec;
use crate::kubernetes::front::check_front;
use crate::kubernetes::install::Listing;
use crate::kubernetes::service::{Manager, ServiceView, SliceView};
use crate::model::{Condition, Fault, Name, Reason};

#[derive(Default)]
pub struct Fronts {
    pub recorded: Vec<RecordedFront>,
    /// The front that the spec names and the recorded ones, once they have been read.
    pub observed: Vec<ObservedFront>,
    /// The latest front that somebody else made.
    pub adopted: Option<Name>,
    /// The latest front that was seen with this Activation's leave record.
    taken_over: Option<Name>,
}

/// A front that has a leave record, so it has yet to be handed back.
#[derive(Clone, PartialEq)]
pub struct RecordedFront {
    pub name: Name,
    pub backend: Name,
    /// It is still annotated for the Activation, and has no selector.
    pub is_offered: bool,
}

pub struct ObservedFront {
    pub name: Name,
    pub view: Option<Arc<ServiceView>>,
    pub slices: Vec<Arc<SliceView>>,
    pub fault: Option<Fault>,
}

impl ObservedFront {
    pub fn our_slice(&self) -> Option<&Arc<SliceView>> {
        self.slices.iter().find(|it| it.is_ours())
    }

    /// Whether it has this Activation's leave record. Another may name the same front.
    pub fn has_record_of(&self, state: &ActivationState) -> bool {
        let record = self.view.as_ref().and_then(|it| it.leave.as_ref());
        record.is_some_and(|it| {
            it.activation == state.stored.id.name && it.install == state.install.id
        })
    }
}

impl Fronts {
    /// The front that the spec names, once it has been read.
    fn current(&self, state: &ActivationState) -> Option<&ObservedFront> {
        self.observed.iter().find(|it| Some(&it.name) == state.front_name())
    }

    pub fn is_loading(&self, state: &ActivationState) -> bool {
        state.front_name().is_some() && self.current(state).is_none()
    }

    /// The fronts that the spec no longer names, and that go on leading here.
    pub fn former(&self, state: &ActivationState) -> impl Iterator<Item = &Name> {
        let spec = state.declared.as_ref().filter(|it| it.front.is_some());
        let offered = self.recorded.iter().filter(|it| it.is_offered);
        let kept = offered.filter(move |it| spec.is_some_and(|spec| spec.service == it.backend));
        kept.map(|it| &it.name).filter(|name| Some(*name) != state.front_name())
    }

    pub fn is_former(&self, state: &ActivationState, name: &str) -> bool {
        self.former(state).any(|it| **it == *name)
    }

    /// The fronts that should lead here, and can.
    pub fn usable(&self, state: &ActivationState) -> impl Iterator<Item = &ObservedFront> {
        self.observed.iter().filter(|it| it.fault.is_none()).filter(|it| {
            Some(&it.name) == state.front_name()
                || (it.view.is_some() && self.is_former(state, &it.name))
        })
    }

    /// Checks a Service as a front for `spec`. `None` until it has been read.
    pub fn check(
        &self,
        state: &ActivationState,
        name: &Name,
        spec: Option<&ValidSpec>,
        cache: &Cache,
    ) -> Option<ObservedFront> {
        let service = state.service(name);
        let view = cache.services.get(&service)?.views().next().cloned();
        let slices = cache.slices.get(&service)?.views().cloned().collect();
        let fault = match spec {
            _ if state.install.replica.is_none() => Some(
                Reason::FrontUnavailable
                    .because("a front needs wakegate to run in the cluster, with --install"),
            ),
            _ if view.is_none() && self.adopted.as_ref() == Some(name) => {
                Some(Reason::ServiceNotFound.because(format_args!(
                    "Service {name} does not exist, and wakegate does not create a front that was somebody else's; create it again"
                )))
            }
            Some(spec) => {
                let backend = cache.services.get(&state.service(&spec.service))?.views().next();
                let (activation, front) = (&state.stored.id.name, (name, view.as_deref()));
                backend.and_then(|it| check_front(activation, front, (&spec.service, it)).err())
            }
            None => None,
        };
        Some(ObservedFront { name: name.clone(), view, slices, fault })
    }

    /// Reads the fronts from the cache. Returns whether that changes their need for port numbers.
    pub fn observe(&mut self, state: &ActivationState, cache: &Cache) -> bool {
        let recorded = self.recorded.iter().map(|it| &it.name);
        let others = recorded.filter(|it| Some(*it) != state.front_name());
        let names = state.front_name().into_iter().chain(others);
        let observed =
            names.filter_map(|it| self.check(state, it, state.declared.as_deref(), cache));
        let before = (self.usable(state).count(), self.is_loading(state));
        self.observed = observed.collect();
        self.observed.shrink_to_fit();
        if let Some(front) = self.observed.iter().find(|it| Some(&it.name) == state.front_name())
            && let Some(view) = &front.view
        {
            if front.has_record_of(state) {
                self.taken_over = Some(front.name.clone());
            }
            match view.is_ours {
                true => _ = self.adopted.take_if(|it| *it == front.name),
                false => self.adopted = Some(front.name.clone()),
            }
        }
        before != (self.usable(state).count(), self.is_loading(state))
    }

    pub fn has_selector(&self, state: &ActivationState) -> bool {
        self.current(state).and_then(|it| it.view.as_ref()).is_some_and(|it| it.selector.is_some())
    }

    /// The front, if it led to wakegate and has been given a selector since.
    pub fn bypassed(&self, state: &ActivationState) -> Option<&Name> {
        self.taken_over
            .as_ref()
            .filter(|it| Some(*it) == state.front_name() && self.has_selector(state))
    }

    /// How the fronts list the replica with this address.
    pub fn listing_of(&self, address: IpAddr) -> Option<Listing> {
        let slices = self.observed.iter().filter_map(ObservedFront::our_slice);
        let own = slices.flat_map(|it| &it.endpoints).filter(|it| it.address == address);
        let is_ready = own.map(|it| it.condition).min()? == Condition::Ready;
        Some(if is_ready { Listing::Ready } else { Listing::Terminating })
    }

    /// Whatever keeps the front's callers, or some of them, from coming through wakegate.
    pub fn fault(&self, state: &ActivationState, shortage: Option<&Fault>) -> Option<Fault> {
        let name = state.front_name()?;
        let pending = |why| Reason::FrontPending.because(format_args!("Service {name} {why}"));
        let unpublished = || pending("does not lead to wakegate yet");
        let Some(front) = self.current(state) else { return Some(unpublished()) };
        let mut slices = front.slices.iter();
        if let Some(fault) = front.fault.as_ref().or(shortage) {
            Some(fault.clone())
        } else if slices.clone().any(|it| it.manager == Manager::Other && !it.endpoints.is_empty())
        {
            Some(pending(
                "has an EndpointSlice of its own, which leads callers past wakegate; delete it",
            ))
        } else {
            let has_leftover = slices.any(|it| matches!(it.manager, Manager::Kubernetes { .. }));
            (has_leftover || front.our_slice().is_none_or(|it| it.endpoints.is_empty()))
                .then(unpublished)
        }
    }
}

//! Asks one service's switch for its next step, and has the platform take that.

use std::pin::pin;

use futures_util::future::{join_all, select};

use crate::clock;
use crate::control::controller::ServiceController;
use crate::control::platform::{EventReason, ServicePath};
use crate::model::{Backoff, InPlace, Moment, ObservedPath, Phase, Timeout, TrafficPath};
use crate::path::{Decision, PathInput, PathReason, PortCheck, Switch};

const PORT_RECHECK: Backoff = Backoff::millis(100, 10_000);
const MAX_CHECKED_PODS: usize = 32;

pub async fn run(controller: &ServiceController) {
    let Some(platform) = controller.platform.path.as_deref() else { return };
    let mut running = None;
    loop {
        let (changed, held) = (pin!(controller.changed()), pin!(controller.service.next_waiter()));
        let new_input = select(changed, held);
        let Some((in_place, observed)) =
            controller.with_spec(|it| it.in_place).zip(platform.observed())
        else {
            if running.take().is_some() {
                platform.steer(None);
                controller.set_path(None, None);
            }
            new_input.await;
            continue;
        };
        let path_loop =
            running.get_or_insert_with(|| PathLoop::new(controller, platform, observed));
        let decision = path_loop.decide(in_place, observed);
        let check_at =
            if decision.needs_port_check { path_loop.check.next_at } else { Moment::NEVER };
        if check_at <= clock::now() {
            path_loop.check_ports().await;
            continue;
        }
        tokio::select! {
            biased;
            _ = new_input => {}
            () = clock::sleep_until(decision.next_at.min(check_at)) => {}
        }
    }
}

struct PathLoop<'a> {
    controller: &'a ServiceController,
    platform: &'a dyn ServicePath,
    switch: Switch,
    check: Check,
}

/// The latest port check.
#[derive(Default)]
struct Check {
    result: PortCheck,
    /// It is about the pods that have served since then.
    last_change: Moment,
    tries: u32,
    next_at: Moment,
}

impl<'a> PathLoop<'a> {
    fn new(
        controller: &'a ServiceController,
        platform: &'a dyn ServicePath,
        observed: ObservedPath,
    ) -> Self {
        let switch = Switch::new(observed, platform.recorded().was_direct, clock::now());
        Self { controller, platform, switch, check: Check::default() }
    }

    fn decide(&mut self, in_place: InPlace, observed: ObservedPath) -> Decision {
        let (controller, now) = (self.controller, clock::now());
        let input = self.input(in_place, observed, now);
        let decision = self.switch.next(&input, now);
        if !decision.needs_port_check && decision.reached == Some(PathReason::InUse) {
            self.check = Check::default();
        }
        self.platform.steer(Some(decision.transition));

        let former = controller.path();
        let cause = controller.with_path(|path, _, _| path.failure.clone());
        let reached = decision.reached.map(|it| controller.with_spec(|spec| it.as_shown_for(spec)));
        let reached = reached.map(|it| it.status(cause.as_ref().map(|it| &*it.0.0)));
        if let Some(new) =
            reached.as_ref().filter(|it| Some(it.path) != former.as_ref().map(|it| it.path))
        {
            let event = match new.path {
                TrafficPath::Holding => EventReason::Holding,
                TrafficPath::Direct => EventReason::Direct,
                TrafficPath::Proxied => EventReason::Proxied,
            };
            controller.record(event, new.message.clone());
            former.iter().for_each(|_| controller.service.counters.path_switches.count(new.path));
        }
        controller.set_path(Some(decision), reached.or(former));
        decision
    }

    fn input(&mut self, in_place: InPlace, observed: ObservedPath, now: Moment) -> PathInput {
        let controller = self.controller;
        let usage = controller.scaler_input();
        let (phase, floor, is_sleep_due) =
            controller.with_scaler_status(|it| (it.health.phase, it.floor, it.is_sleep_due));
        let may_sleep = floor == 0 && controller.leadership().is_some_and(|it| it.may_scale_up());
        if self.check.last_change != usage.last_change {
            self.check = Check { last_change: usage.last_change, ..Check::default() };
        }
        let companions = if usage.companions.is_in_use { now } else { usage.companions.last_used };
        controller.with_path(|path, spec, endpoints| {
            let scale = spec.scale.as_ref().filter(|_| may_sleep);
            let is_stopping = path.stop_ordered.is_some() && phase == Some(Phase::Asleep);
            let is_ordered =
                spec.paused || is_stopping || (spec.commands.sleep.is_some() && scale.is_some());
            PathInput {
                observed,
                pods: endpoints.counts(in_place.publishes_all_pods, now),
                must_proxy: is_ordered
                    .then_some(PathReason::SleepOrdered)
                    .or(PathReason::to_always_proxy(spec)),
                ready_comes_early: in_place.ready_comes_early,
                idle_after: scale
                    .filter(|it| it.floor() == 0)
                    .map_or(Timeout::Never, |it| it.idle_after),
                is_wanted: usage.waiting > 0 || matches!(phase, Some(Phase::Waking | Phase::Awake)),
                is_sleep_due,
                has_open_requests: usage.active > 0,
                last_used: usage.last_used.max(companions).max(path.meter.in_use_at),
                counters: path.access(now),
                quiet_at: usage.direct.quiet_at,
                port_check: self.check.result,
            }
        })
    }

    /// Connects once to each serving pod.
    async fn check_ports(&mut self) {
        let addresses: Vec<_> = self.controller.with_path(|_, spec, endpoints| {
            endpoints.addresses(&spec.port.name).take(MAX_CHECKED_PODS).collect()
        });
        let accepted = join_all(addresses.iter().map(|it| self.platform.accepts(*it))).await;
        self.check.result = match accepted.iter().filter(|it| **it).count() {
            0 => PortCheck::NoPod,
            count if count < accepted.len() => PortCheck::SomePods,
            _ => PortCheck::AllPods,
        };
        self.check.tries = self.check.tries.saturating_add(1);
        self.check.next_at = clock::now() + PORT_RECHECK.after(self.check.tries);
    }
}

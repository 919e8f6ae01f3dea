//! Writes the metrics in Prometheus's text format, at the moment of a scrape.
//!
//! Label values are checked names and our own constants, so none needs escaping and their number is
//! bounded by that of the Activations and their pods. Client libraries would add a lock to the request path.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::budget::{Budgets, Resource};
use crate::clock;
use crate::control::{Control, ServiceController};
use crate::metrics::{ErrorCounters, Histogram, PROCESS, ServiceCounters, Watched};
use crate::model::{EndpointState, Resources, TrafficPath};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The response being written. Writes fail only once the client has gone, so errors are ignored.
struct Page<'a> {
    text: &'a mut dyn Write,
    /// Each service with its labels.
    services: &'a [(String, Arc<ServiceController>)],
}

/// A metric whose header has been written, and whose samples follow.
struct Family<'a> {
    name: &'static str,
    text: &'a mut dyn Write,
}

pub fn render(
    text: &mut dyn Write,
    control: &Control,
    unrouted: &ErrorCounters,
    budgets: &Budgets,
    connections: usize,
) {
    let label = |kind, controller: Arc<ServiceController>| {
        let id = &controller.service.id;
        (format!(r#"namespace="{}",{kind}="{}""#, id.namespace, id.name), controller)
    };
    let services =
        Vec::from_iter(control.controllers().into_iter().map(|it| label("activation", it)));
    let groups = Vec::from_iter(control.groups().into_iter().map(|it| label("environment", it)));
    let mut page = Page { text, services: &services };
    page.requests(unrouted);
    page.workloads();
    page.ejections();
    page.savings(&groups);
    page.paths();
    page.budgets(budgets);
    page.tls();
    page.process(connections);
}

impl Page<'_> {
    fn requests(&mut self, unrouted: &ErrorCounters) {
        self.per_service(
            "wakegate_requests_total",
            "Requests and TCP connections routed to the service.",
            |it| it.service.counters.requests.get(),
        );
        self.per_service("wakegate_retries_total", "Tries after a request's first.", |it| {
            it.service.counters.retries.get()
        });
        self.per_service(
            "wakegate_unrepeatable_failures_total",
            "Requests that failed because a pod may have executed them.",
            |it| it.service.counters.unrepeatable.get(),
        );
        self.per_service(
            "wakegate_fallbacks_total",
            "Requests and TCP connections that the fallback served.",
            |it| it.service.counters.fallbacks.get(),
        );
        self.per_service(
            "wakegate_active_requests",
            "Open requests, waiting ones included.",
            |it| it.service.active(),
        );
        self.per_service("wakegate_queue_depth", "Requests that wait for a pod.", |it| {
            it.service.waiting()
        });

        let services = self.services;
        let mut family =
            self.family("wakegate_responses_total", "Responses from pods, by class of status.");
        for (labels, controller) in services {
            for (class, count) in controller.service.counters.responses.seen() {
                family.sample("", format_args!(r#"{labels},class="{class}xx""#), count);
            }
        }
        let mut family = self
            .family("wakegate_errors_total", "wakegate's own errors, and responses that were cut.");
        let routed =
            services.iter().map(|(labels, it)| (format!("{labels},"), &it.service.counters.errors));
        for (labels, errors) in routed.chain([(String::new(), unrouted)]) {
            for (kind, count) in errors.seen() {
                family.sample("", format_args!(r#"{labels}error="{}""#, kind.name()), count);
            }
        }
        self.histogram(
            "wakegate_response_start_seconds",
            "From a request's arrival to the head of its pod's response.",
            |it| &it.response_start,
        );
        self.histogram(
            "wakegate_queue_wait_seconds",
            "How long requests that had to wait did so.",
            |it| &it.queue_wait,
        );
    }

    fn workloads(&mut self) {
        let now = clock::now();
        self.histogram(
            "wakegate_cold_start_seconds",
            "From a wake to the first pod that serves.",
            |it| &it.starts.durations,
        );
        self.per_service(
            "wakegate_early_seconds_total",
            "Time for which pods served before Kubernetes called them ready.",
            |it| it.service.counters.served_early.get().as_secs_f64(),
        );
        self.per_service("wakegate_asleep", "1 while the workload is at zero.", |it| {
            u8::from(it.service.counters.sleeps.is_asleep())
        });
        self.per_service(
            "wakegate_asleep_seconds_total",
            "Time that the workload has spent at zero.",
            |it| it.service.counters.sleeps.total(now).as_secs_f64(),
        );
        self.per_service(
            "wakegate_front_bypassed",
            "1 while the service's front has a selector, so that nothing sleeps.",
            |it| u8::from(it.service.counters.front_bypassed.load(Relaxed)),
        );
        let services = self.services;
        let mut family = self.family("wakegate_endpoints", "The service's pods, by state.");
        for (labels, controller) in services {
            for (state, count) in EndpointState::ALL.into_iter().zip(controller.count_endpoints()) {
                family.sample("", format_args!(r#"{labels},state="{state:?}""#), count);
            }
        }
    }

    fn ejections(&mut self) {
        self.per_service(
            "wakegate_ejections_total",
            "Pods that were ejected for their errors.",
            |it| it.service.counters.ejections.get(),
        );
        let services = self.services;
        let mut family = self.family(
            "wakegate_pod_ejected",
            "1 while this replica has ejected the pod. Its last error is ServerError, GrpcError, Reset or Timeout.",
        );
        for (labels, controller) in services {
            for (pod, why) in controller.ejected() {
                family.sample(
                    "",
                    format_args!(r#"{labels},endpoint="{pod}",error="{:?}""#, why.last_error),
                    1,
                );
            }
        }
    }

    /// Writes the savings. Every replica has the same figures, since they come from status.
    fn savings(&mut self, groups: &[(String, Arc<ServiceController>)]) {
        let mut family =
            self.family("wakegate_environment_asleep", "1 while the Environment sleeps.");
        for (labels, it) in groups {
            family.sample("", labels, u8::from(it.service.counters.sleeps.is_asleep()));
        }
        let all = self.services.iter().chain(groups);
        let saved: Vec<_> = all.filter_map(|(labels, it)| Some((labels, it.saved()?))).collect();
        let mut counter = |name, help, read: fn(&Resources) -> f64| {
            let mut family = self.family(name, help);
            saved.iter().for_each(|(labels, it)| family.sample("", labels, read(it)));
        };
        counter("wakegate_saved_pod_seconds_total", "Pod time that sleeping has freed.", |it| {
            it.pods
        });
        counter(
            "wakegate_saved_cpu_core_seconds_total",
            "Requested CPU that sleeping has freed, over time.",
            |it| it.cpu_cores,
        );
        counter(
            "wakegate_saved_memory_byte_seconds_total",
            "Requested memory that sleeping has freed, over time.",
            |it| it.memory_bytes,
        );
    }

    /// Writes the metrics of paths, which only services that are served in place have.
    fn paths(&mut self) {
        let services = self.services;
        let in_place = || services.iter().filter_map(|(labels, it)| Some((labels, it, it.path()?)));
        let mut family =
            self.family("wakegate_path", "1 for the path of an in-place service, and its reason.");
        for (labels, _, status) in in_place() {
            // A follower takes the reason from the Activation's status, which can hold any text.
            let reason = status.reason.replace(|it: char| !it.is_ascii_alphanumeric(), "");
            let path = status.path;
            family.sample("", format_args!(r#"{labels},path="{path:?}",reason="{reason}""#), 1);
        }
        let mut family = self
            .family("wakegate_path_switches_total", "Switches of an in-place service to the path.");
        for (labels, controller, _) in in_place() {
            for path in TrafficPath::ALL {
                let count = controller.service.counters.path_switches.get(path);
                family.sample("", format_args!(r#"{labels},path="{path:?}""#), count);
            }
        }
    }

    fn budgets(&mut self, budgets: &Budgets) {
        let [memory, files] = [Resource::Memory, Resource::Descriptors].map(|it| budgets.of(it));
        self.single(
            "wakegate_memory_budget_bytes",
            "The memory that wakegate keeps within.",
            memory.capacity(),
        );
        self.single(
            "wakegate_memory_used_bytes",
            "How much of that is in use or promised.",
            memory.used(),
        );
        self.single(
            "wakegate_descriptor_budget",
            "The file descriptors that are for callers and pods.",
            files.capacity(),
        );
        self.single("wakegate_descriptors_used", "How many of those are in use.", files.used());
        self.per_service(
            "wakegate_service_memory_bytes",
            "The memory that the service's connections and requests are charged for.",
            |it| it.service.account.used(Resource::Memory),
        );
    }

    fn tls(&mut self) {
        let mut family =
            self.family("wakegate_tls_handshakes_total", "Handshakes on the TLS port, by outcome.");
        family.sample("", r#"outcome="completed""#, PROCESS.handshakes_completed.get());
        family.sample("", r#"outcome="passed-through""#, PROCESS.handshakes_passed_through.get());
        family.sample("", r#"outcome="failed""#, PROCESS.handshakes_failed.get());
        self.single(
            "wakegate_tls_bad_certificates",
            "Folders of --tls-dir whose certificate is bad or has expired.",
            PROCESS.bad_certificates(),
        );
    }

    fn process(&mut self, connections: usize) {
        self.single("wakegate_connections", "Open connections from callers.", connections);
        self.single(
            "wakegate_leader",
            "1 in the replica that sleeps, scales and writes status.",
            u8::from(PROCESS.leads()),
        );
        self.single(
            "wakegate_telemetry_dropped_total",
            "Access log lines and spans that were dropped.",
            PROCESS.telemetry_dropped.get(),
        );
        self.single(
            "wakegate_log_lines_dropped_total",
            "Log lines that were dropped, because standard error did not take them.",
            PROCESS.log_lines_dropped.get(),
        );
        let mut family = self
            .family("wakegate_announcements_total", "Announcements by starting pods, by outcome.");
        family.sample("", r#"outcome="accepted""#, PROCESS.announcements_accepted.get());
        family.sample("", r#"outcome="refused""#, PROCESS.announcements_refused.get());
        let watches = || {
            Watched::ALL.into_iter().filter_map(|it| {
                Some((format!(r#"resource="{}""#, it.plural()), PROCESS.watch(it).read()?))
            })
        };
        let mut family =
            self.family("wakegate_watch_up", "1 while the watch of the resource works.");
        watches().for_each(|(labels, (is_up, _))| family.sample("", labels, u8::from(is_up)));
        let mut family = self.family(
            "wakegate_watch_failures_total",
            "Lists and watches of the resource that failed.",
        );
        watches().for_each(|(labels, (_, failures))| family.sample("", labels, failures));
        if let Some((is_up, _)) = PROCESS.autoscaler.read() {
            let help = "1 while Knative's autoscaler can be told of requests.";
            self.single("wakegate_knative_autoscaler_up", help, u8::from(is_up));
        }
    }

    /// Begins a counter or a gauge. By Prometheus's convention, only counters end in `_total`.
    fn family(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.header(if name.ends_with("_total") { "counter" } else { "gauge" }, name, help)
    }

    fn header(&mut self, kind: &str, name: &'static str, help: &str) -> Family<'_> {
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { name, text: self.text }
    }

    /// Writes a metric that has one sample and no labels.
    fn single(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, help).sample("", "", value);
    }

    fn per_service<T: Display>(
        &mut self,
        name: &'static str,
        help: &str,
        read: impl Fn(&ServiceController) -> T,
    ) {
        let services = self.services;
        let mut family = self.family(name, help);
        services.iter().for_each(|(labels, it)| family.sample("", labels, read(it)));
    }

    /// Writes a histogram for each service that has samples: most of a large install has none.
    fn histogram(
        &mut self,
        name: &'static str,
        help: &str,
        read: fn(&ServiceCounters) -> &Histogram,
    ) {
        let services = self.services;
        let mut family = self.header("histogram", name, help);
        for (labels, controller) in services {
            let histogram = read(&controller.service.counters);
            let (buckets, count) = histogram.cumulative();
            if count > 0 {
                for (bound, count) in buckets {
                    family.sample(
                        "_bucket",
                        format_args!(r#"{labels},le="{}""#, bound.as_secs_f64()),
                        count,
                    );
                }
                family.sample("_bucket", format_args!(r#"{labels},le="+Inf""#), count);
                family.sample("_sum", labels, histogram.sum.get().as_secs_f64());
                family.sample("_count", labels, count);
            }
        }
    }
}

impl Family<'_> {
    fn sample(&mut self, suffix: &str, labels: impl Display, value: impl Display) {
        let (name, labels) = (self.name, labels.to_string());
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        _ = writeln!(self.text, "{name}{suffix}{open}{labels}{close} {value}");
    }
}
